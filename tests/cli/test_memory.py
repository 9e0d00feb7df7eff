"""What doesn't fit is done in pieces, inside the budget and to the same result."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from comfy_formats import int8_convrot, write_comfy
from support import (
    FOX,
    H3,
    LTX,
    PROGRAM,
    WAN,
    edit_json,
    read_tensors,
    refused,
    relative_error,
    report,
    run,
    write_sparse,
    write_tensors,
)


def deepened(source, folder, pattern, layers, grown, **config):
    """A copy whose transformer has this many blocks of random weights, with some sizes grown."""
    shutil.copytree(source, folder)
    path = folder / "transformer/diffusion_pytorch_model.safetensors"
    rng = np.random.default_rng(0)
    shapes = {
        re.sub(rf"^{pattern}\.\d+", f"{pattern}.{layer}", name): [grown.get(size, size) for size in values.shape]
        for name, values in read_tensors(path).items()
        for layer in range(layers)
    }
    write_tensors(path, {name: rng.standard_normal(shape, "f4") / 30 for name, shape in shapes.items()})
    edit_json(folder / "transformer/config.json", num_layers=layers, **config)
    return folder


def within(budget, *command):
    done = run(*command, "--max-memory", budget, "--json", "-o", "tight.safetensors")
    result = json.loads(done.stdout)
    assert result["peak_bytes"] <= budget
    return result["plan"]["networks"], done.stderr


@pytest.mark.parametrize("mode", ["immediately", "at_runtime"])
def test_wans_blocks_stream_with_their_adapters(tmp_path, mode):
    model = deepened(WAN / "two_experts", tmp_path / "deep", "blocks", 24, {72: 30000}, ffn_dim=30000)
    edit_json(model / "model_index.json", transformer_2=[None, None], boundary_ratio=None)
    rng = np.random.default_rng(1)
    factors = {"lora_A": rng.normal(size=(2, 40)), "lora_B": rng.normal(size=(40, 2))}
    write_tensors("a.safetensors", {f"blocks.23.attn1.to_v.{name}.weight": values for name, values in factors.items()})
    plain = ["generate", "-m", model, *FOX, "--no-decode", "--type", "f32"]
    command = [*plain, "--lora", "a.safetensors:1/0.5", "--lora-apply-mode", mode]

    assert report(*command, "-o", "roomy.safetensors")["peak_bytes"] > 230e6
    networks, notes = within(180_000_000, *command)
    assert 120e6 < networks["transformer"]["streamed_bytes"] < 230e6
    assert "is loaded again" in notes
    run(*plain, "-o", "plain.safetensors")
    roomy, tight, without = (read_tensors(f"{name}.safetensors")["latents"] for name in ("roomy", "tight", "plain"))
    assert np.array_equal(tight, roomy)
    assert not np.array_equal(tight, without)


def test_ltxs_blocks_stream_through_both_stages(tmp_path):
    model = deepened(LTX / "distilled", tmp_path / "deep", "transformer_blocks", 70, {})
    command = ["generate", "-m", model, "-p", "rain", "-W", 64, "-H", 64, "--video-frames", 1, "--steps", 1]
    command += ["--upsampler", LTX.parent / "ltx2_options/upsampler", "--no-decode", "--type", "f32"]
    peak = report(*command, "-o", "roomy.safetensors")["plan"]["peak_bytes"]
    networks, _ = within(peak - 15_000_000, *command)
    assert networks["transformer"]["streamed_bytes"] > 15e6
    assert np.array_equal(read_tensors("tight.safetensors")["latents"], read_tensors("roomy.safetensors")["latents"])


@pytest.mark.parametrize("model", [LTX / "dev", LTX.parent / "ltx2_options/other"], ids=["published", "reflecting"])
def test_tiles_leave_no_seam(model, tmp_path):
    write_tensors("in.safetensors", {"latents": np.random.default_rng(0).normal(size=(1, 8, 2, 19, 23))})
    command = ["decode", "in.safetensors", "-m", model, "--type", "f32"]
    whole = report(*command, "-o", "roomy.safetensors")["plan"]
    networks, notes = within(whole["peak_bytes"] - whole["networks"]["vae"]["peak_bytes"] * 2 // 5, *command)
    assert networks["vae"]["tiles"] >= 4
    assert "tiles" in notes
    tight, roomy = (read_tensors(f"{name}.safetensors")["video"] for name in ("tight", "roomy"))
    assert np.abs(tight - roomy).max() < 1e-5
    assert relative_error(roomy, np.full_like(roomy, roomy.mean())) > 0.1, "a flat image would show nothing"
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "in.safetensors",
        "roomy.safetensors",
        "tight.safetensors",
    ]


def test_a_large_adapter_is_never_held_whole(tmp_path):
    shapes = {}
    for name, values in read_tensors(LTX / "dev/transformer/diffusion_pytorch_model.safetensors").items():
        if name.endswith(".weight") and values.ndim == 2:
            shapes[name.replace(".weight", ".lora_A.weight")] = (4096, values.shape[1])
            shapes[name.replace(".weight", ".lora_B.weight")] = (values.shape[0], 4096)
    write_sparse("large.safetensors", shapes)
    assert (tmp_path / "large.safetensors").stat().st_size > 250e6
    command = ["generate", "-m", LTX / "dev", "-p", "rain", "-W", 32, "-H", 32, "--video-frames", 1, "--steps", 1]
    within(200_000_000, *command, "--no-decode", "--lora", "large.safetensors")


def test_only_the_running_experts_lora_is_held_and_a_dry_run_holds_none():
    # Eight blocks keep one layer's scratch small beside the LoRA, also where the processor computes in f32.
    model = deepened(WAN / "two_experts", Path("model"), "blocks", 8, {})
    shutil.copytree(model / "transformer", model / "transformer_2", dirs_exist_ok=True)
    for path in model.glob("transformer*/*.safetensors"):
        tensors = write_comfy(path, read_tensors(path), int8_convrot, lambda name: name.startswith("blocks."))
    shapes = {}
    for name, values in tensors.items():
        if name.startswith("blocks.") and name.endswith(".weight") and values.ndim == 2:
            shapes[name.replace(".weight", ".lora_A.weight")] = (4096, values.shape[1])
            shapes[name.replace(".weight", ".lora_B.weight")] = (values.shape[0], 4096)
    for name in ("first", "second"):
        write_sparse(f"{name}.safetensors", shapes)
    size = Path("first.safetensors").stat().st_size
    assert size > 100e6
    plain = ["generate", "-m", "model", *FOX, "--no-decode", "-o", "out.safetensors"]
    adapted = [*plain, "--high-noise-lora", "first.safetensors", "--low-noise-lora", "second.safetensors"]

    without, ran, planned = report(*plain), report(*adapted), report(*adapted, "--dry-run")
    assert ran["peak_bytes"] <= planned["plan"]["peak_bytes"] < without["plan"]["peak_bytes"] + 1.9 * size
    assert ran["peak_bytes"] < without["peak_bytes"] + 1.5 * size
    assert planned["peak_bytes"] < report(*plain, "--dry-run")["peak_bytes"] + 0.2 * size


def test_a_refusal_names_what_is_too_large_and_only_remedies_that_can_work():
    write_tensors("in.safetensors", {"latents": np.zeros((1, 8, 2, 19, 23))})
    message = refused("decode", "in.safetensors", "-m", LTX / "dev", "--max-memory", "100MB")
    assert "for the vae" in message
    assert "Raise --max-memory" in message
    assert "-W" not in message


def test_a_longer_clip_takes_no_more_memory_to_decode():
    def peak(frames):
        write_tensors("in.safetensors", {"latents": np.random.default_rng(0).normal(size=(1, 8, frames, 4, 4))})
        return report("decode", "in.safetensors", "-m", LTX / "dev", "-o", "out.safetensors")["peak_bytes"]

    assert peak(80) < 1.1 * peak(12)


@pytest.mark.parametrize(
    "job",
    [
        ["-m", WAN / "two_experts", *FOX, "-W", 256, "-H", 256, "--steps", 2],
        ["-m", LTX / "dev", "-p", "rain", "-W", 256, "-H", 256, "--video-frames", 9, "--sigmas", 1, "--stg-blocks", 1],
        ["-m", "demo-causal", "-p", "a red circle moving left", "--video-frames", 21, "--steps", 1],
        [
            "-m",
            H3 / "model",
            "-p",
            "rain",
            "-W",
            288,
            "-H",
            64,
            "--steps",
            1,
            "--video-frames",
            124,
            "--ref-video",
            H3 / "clip",
        ],
    ],
    ids=["wan", "ltx", "causal", "h3"],
)
def test_a_refusal_gives_the_smallest_budget_that_works(job):
    least = int(re.findall(r"--max-memory to (\d+)MB", refused("generate", *job, "--max-memory", "1MB"))[0])
    assert f"to {least}MB" in refused("generate", *job, "--max-memory", f"{least - 1}MB")
    within(least * 10**6, "generate", *job)


@pytest.mark.parametrize("megabytes", [[2], [7], [1, 3, 6.5, 7.5]])
@pytest.mark.parametrize("mode", ["immediately", "at_runtime"])
def test_the_advised_budget_works_with_loras_that_it_would_copy(megabytes, mode):
    job = ["generate", "-m", WAN / "two_experts", *FOX, "--lora-apply-mode", mode]
    factors = {
        "blocks.0.attn1.to_v.lora_A.weight": np.ones((2, 40)),
        "blocks.0.attn1.to_v.lora_B.weight": np.ones((40, 2)),
    }
    for size in megabytes:
        write_tensors(f"{size}.safetensors", factors | {"bundle_emb.ballast": np.zeros(int(size * 250_000))})
        job += ["--lora", f"{size}.safetensors:0.01"]
    for budget in ("1MB", "60MB", "90MB"):
        message = run(*job, "--max-memory", budget, status=2).stderr
        within(int(re.findall(r"--max-memory to (\d+)MB", message)[0]) * 10**6, *job)


def test_a_huge_image_is_refused_before_it_is_decoded():
    Path("huge.pbm").write_bytes(b"P4\n8000 8000\n" + bytes(8_000_000))
    # A small parent, since a child's peak starts from its parent's. The figure takes in ffmpeg's too.
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    job = ["generate", "-m", WAN / "ti2v", *FOX, "-i", "huge.pbm", "--max-memory", "300M"]
    done = run("-c", script, PROGRAM, *job, program=sys.executable)
    assert "scale the images down" in done.stderr
    assert int(done.stdout) << 10 < 300e6


@pytest.mark.parametrize(
    "job",
    [["-m", WAN / "ti2v", *FOX, "-i"], ["-m", LTX / "dev", *FOX, "--sigmas", 1, "--video-frames", 9, "--end-img"]],
    ids=["wan", "ltx"],
)
def test_a_large_photograph_counts_against_the_budget(job):
    Path("photo.pgm").write_bytes(b"P5\n3000 2000\n255\n" + bytes(range(250)) * 24000)
    command = ["generate", *job, "photo.pgm", "--no-decode"]
    message = run(*command, "--max-memory", "150MB", status=2).stderr
    assert "scale the images down" in message
    within(int(re.findall(r"--max-memory to (\d+)MB", message)[0]) * 10**6, *command)


def test_feed_forwards_take_tokens_in_slices(tmp_path):
    model = deepened(WAN / "two_experts", tmp_path / "deep", "blocks", 1, {72: 4000}, ffn_dim=4000)
    edit_json(model / "model_index.json", transformer_2=[None, None], boundary_ratio=None)
    command = ["generate", "-m", model, *FOX, "-W", 1024, "-H", 1024, "--video-frames", 21, "--no-decode", "--dry-run"]
    tokens = 6 * 64 * 64
    assert report(*command, "--type", "f32")["plan"]["networks"]["transformer"]["peak_bytes"] < tokens * 4000 * 4 * 0.75
