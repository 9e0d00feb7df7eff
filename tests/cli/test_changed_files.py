"""Weights that move, change or are another model's never give a wrong video."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from outputs import files, in_the_middle_of
from support import (
    CIRCLE,
    FOX,
    LTX,
    MAGI,
    ROOT,
    WAN,
    made,
    read_header,
    read_tensors,
    refused,
    relative_error,
    report,
    run,
    write_tensors,
)

WEIGHTS = "diffusion_pytorch_model.safetensors"
# It samples for a second or two, nearly all of it with the high-noise expert.
SLOW = ["generate", *FOX, "-W", 192, "-H", 192, "--sampling-method", "euler", "--type", "f32", "-t", 1]
SLOW_BY_BOUNDARY = [*SLOW, "--steps", 400, "--moe-boundary", 0.1]
SLOW += ["--high-noise-steps", 400]


def flipped(path):
    """The file's bytes, with the signs of its f32 or bf16 values turned."""
    raw, data = path.read_bytes(), read_header(path)[1]
    return raw[: -len(data)] + (np.frombuffer(data, "<u2") ^ 0x8000).tobytes()


def overwrite(path):
    path.write_bytes(flipped(path))


def overwrite_and_keep_the_time(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def blank(path, start, end):
    """Turns that share of a file's data into zeros."""
    raw, size = bytearray(path.read_bytes()), len(read_header(path)[1])
    first, last = (len(raw) - size + int(share * size) for share in (start, end))
    raw[first:last] = bytes(last - first)
    path.write_bytes(raw)


def truncate(path):
    os.truncate(path, 0)


@pytest.fixture
def experts(tmp_path_factory):
    return shutil.copytree(WAN / "two_experts", tmp_path_factory.mktemp("model") / "experts")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    path = tmp_path_factory.mktemp("undisturbed") / "clip.safetensors"
    run(*SLOW, "-m", WAN / "two_experts", "--backend", "cpu", "-o", path)
    return read_tensors(path)["video"]


@pytest.mark.parametrize("how", ["moved", "deleted", "replaced"])
def test_a_run_keeps_the_files_that_it_checked(experts, undisturbed, how):
    def disturb():
        path = experts / "transformer_2" / WEIGHTS
        path.chmod(0o400)
        if how == "replaced":
            path.with_name("new").write_bytes(flipped(path))
            path.with_name("new").replace(path)
        else:
            shutil.rmtree(experts) if how == "deleted" else experts.rename(experts.with_name("elsewhere"))

    in_the_middle_of([*SLOW, "-m", experts, "-o", "clip.safetensors"], disturb, status=0)
    assert np.array_equal(read_tensors("clip.safetensors")["video"], undisturbed)


@pytest.mark.parametrize("harm", [overwrite, overwrite_and_keep_the_time, truncate])
def test_a_vae_that_changes_is_named_and_the_latents_are_saved(experts, undisturbed, harm):
    path = experts / "vae" / WEIGHTS
    message = in_the_middle_of([*SLOW, "-m", experts, "-o", "clip.mp4"], lambda: harm(path))
    assert f"{path}: changed on disk" in message
    assert files() == ["clip.latents.safetensors", "clip.mp4.state"]
    finished = made("decode", "-m", WAN / "two_experts", "clip.latents.safetensors", "--type", "f32")
    assert np.array_equal(finished["video"], undisturbed)


def resumed(*moved):
    assert files() == ["clip.safetensors.state"]
    run("resume", "clip.safetensors", *moved)
    return read_tensors("clip.safetensors")


def test_a_second_expert_that_changes_costs_no_step(experts, undisturbed):
    path = experts / "transformer_2" / WEIGHTS
    message = in_the_middle_of([*SLOW, "-m", experts, "-o", "clip.safetensors"], lambda: truncate(path))
    assert f"{path}: changed on disk" in message
    assert "after step 400" in message
    assert np.array_equal(resumed("-m", WAN / "two_experts")["video"], undisturbed)


def test_a_run_that_changes_experts_at_a_boundary_goes_on_too(experts):
    path = experts / "transformer_2" / WEIGHTS
    in_the_middle_of([*SLOW_BY_BOUNDARY, "-m", experts, "-o", "clip.safetensors"], lambda: truncate(path))
    model = ["-m", WAN / "two_experts"]
    assert np.array_equal(resumed(*model)["video"], made(*SLOW_BY_BOUNDARY, *model)["video"])


def test_an_upsampler_that_changes_costs_no_step(tmp_path_factory):
    source = LTX.parent / "ltx2_options/upsampler"
    upsampler = shutil.copytree(source, tmp_path_factory.mktemp("model") / "upsampler")
    sigmas = ",".join(str(1 - step / 128) for step in range(128))
    job = ["generate", "-m", LTX / "distilled", "-p", "rain", "-W", 512, "-H", 512, "--video-frames", 9, "-t", 1]
    job += ["--sigmas", sigmas, "--stage-two-sigmas", 0.4, "--type", "f32", "--no-decode"]
    command = [*job, "--upsampler", upsampler, "-o", "clip.safetensors"]
    message = in_the_middle_of(command, lambda: truncate(upsampler / WEIGHTS))
    assert f"{upsampler / WEIGHTS}: changed on disk" in message
    finished, whole = resumed("--upsampler", source), made(*job, "--upsampler", source)
    assert all(np.array_equal(finished[name], whole[name]) for name in ("latents", "audio_latents"))


@pytest.mark.parametrize("mode", ["immediately", "at_runtime"])
@pytest.mark.parametrize("harm", [overwrite, truncate])
def test_a_large_lora_that_changes_is_named(mode, harm, tmp_path_factory):
    path = tmp_path_factory.mktemp("lora") / "large.safetensors"
    factors = {"lora_A.weight": np.full((2, 40), 0.1), "lora_B.weight": np.full((40, 2), 0.1)}
    tensors = {f"blocks.0.attn1.to_v.{name}": values for name, values in factors.items()}
    write_tensors(path, tensors | {"bundle_emb.ballast": np.zeros(17_000_000)})  # too large to be copied
    command = [*SLOW, "-m", WAN / "two_experts", "--low-noise-lora", path, "--lora-apply-mode", mode, "-o", "clip.mp4"]
    assert f"{path}: changed on disk" in in_the_middle_of(command, lambda: harm(path))
    assert files() == ["clip.mp4.state"]


@pytest.mark.parametrize("part", ["vae", "transformer", "text_encoder"])
@pytest.mark.parametrize("gap", [(0.5, 1), (0.31, 0.72), (0, 0.8)], ids=["end", "middle", "start"])
def test_weights_that_are_half_downloaded_are_refused(part, gap, tmp_path_factory):
    model = shutil.copytree(ROOT / "models/demo", tmp_path_factory.mktemp("model") / "demo")
    (path,) = (model / part).glob("*.safetensors")
    blank(path, *gap)
    assert f"{path}: has only zeros" in refused(*CIRCLE, "-m", model)


def test_a_half_downloaded_lora_or_upsampler_is_refused():
    lora = Path(shutil.copy(ROOT / "models/loras/grow.safetensors", "."))
    blank(lora, 0.31, 1)
    assert "grow.safetensors: has only zeros" in refused(*CIRCLE, "--lora", lora)
    upsampler = Path(shutil.copytree(LTX.parent / "ltx2_options/upsampler", "upsampler"))
    blank(upsampler / WEIGHTS, 0.5, 1)
    job = ["generate", "-m", LTX / "distilled", "-p", "rain", "-W", 64, "-H", 64, "--video-frames", 9]
    assert "has only zeros" in refused(*job, "--upsampler", upsampler)


def test_a_shard_of_nothing_but_zeros_is_refused():
    model = Path(shutil.copytree(WAN / "t2v_odd_heads", "model"))
    (shard,) = model.glob("transformer/*00002-of-*")
    blank(shard, 0, 1)
    assert f"{shard}: has only zeros" in refused("generate", "-m", model, *FOX)


def test_a_network_of_nothing_but_zeros_gets_a_note(model):
    blank(model / "vae" / WEIGHTS, 0, 1)
    assert "holds only zeros" in run("generate", "-m", model, *FOX).stderr


def test_a_lora_may_have_layers_of_zeros():
    tensors = read_tensors(ROOT / "models/loras/grow.safetensors")
    write_tensors(
        "lora", {name: values * (index < len(tensors) // 2) for index, (name, values) in enumerate(tensors.items())}
    )
    assert not np.array_equal(made(*CIRCLE, "--lora", "lora")["video"], made(*CIRCLE)["video"])


def test_layers_of_zeros_are_no_download(model):
    path = model / "transformer" / WEIGHTS
    tensors = read_tensors(path)
    write_tensors(path, {name: values * ("blocks.0.attn2" not in name) for name, values in tensors.items()})
    assert made("generate", "-m", model, *FOX)["video"].std() > 0


def test_records_tell_models_of_one_name_apart(model):
    def fingerprints(folder):
        run("generate", "-m", folder, *FOX, "-o", "clip.mp4")
        record = report("info", "clip.mp4")
        assert record["family"] == "Wan"
        return record["fingerprints"]

    own = fingerprints(WAN / "t2v")
    assert own.keys() == {"text_encoder", "transformer", "vae"}
    assert fingerprints(model) == own
    overwrite(next((model / "transformer").glob("*.safetensors")))
    assert [part for part, value in fingerprints(model).items() if value != own[part]] == ["transformer"]


def test_decode_refuses_another_familys_latents():
    run("generate", "-m", WAN / "t2v", *FOX, "--no-decode", "--no-record", "-o", "wan.safetensors")
    for model in (MAGI / "distill", LTX / "distilled"):
        assert "latents of the family 'Wan'" in refused("decode", "wan.safetensors", "-m", model)
    assert "'Wan'" in refused("decode", "wan.safetensors", "-m", MAGI / "base", "--vae", MAGI / "distill/vae")


def test_decode_takes_another_vae_only_if_it_is_named(model):
    video = made("generate", "-m", WAN / "t2v", *FOX)["video"]
    Path("made.safetensors").rename("clip.safetensors")
    path = model / "vae" / WEIGHTS
    tensors, rng = read_tensors(path), np.random.default_rng(0)
    # It is tuned a little.
    write_tensors(
        path, {name: values + rng.normal(0, values.std() / 20 + 1e-9, values.shape) for name, values in tensors.items()}
    )
    assert relative_error(made("decode", "clip.safetensors", "-m", model)["video"], video) < 0.5

    write_tensors(
        path, {name: rng.permutation(values.ravel()).reshape(values.shape) for name, values in tensors.items()}
    )
    message = refused("decode", "clip.safetensors", "-m", model)
    assert "another VAE" in message
    assert "'t2v'" in message
    assert made("decode", "clip.safetensors", "-m", model, "--vae", model / "vae")["video"].shape == video.shape


def test_latents_that_name_no_model_still_decode():
    whole = made(*CIRCLE)
    metadata = {"mutoscope.version": "1", "mutoscope.fps": "8", "mutoscope.record": '{"mutoscope":1,"model":"demo"}'}
    write_tensors("old.safetensors", {"latents": whole["latents"]}, metadata)
    assert np.array_equal(made("decode", "old.safetensors")["video"], whole["video"])
