"""Which files a name on Hugging Face fetches, from mocks on 127.0.0.1."""

import json
import shutil
import subprocess
from pathlib import Path

import forms
import numpy as np
import pytest
from comfy_formats import int8_convrot, write_comfy
from downloads import TINY, TRANSFORMER, VAE, assert_cache_is_sound, cache, failure, weights_fetched
from mock_hub import COMMIT, entry_of
from support import BUILD, FOX, LTX, MAGI, PROGRAM, ROOT, WAN, made, read_tensors, report, run, write_tensors
from test_single_files import LTX_JOB, assert_same, comfy_wan, kijai_ltx, ltx_parts, scale_of, write_json

LORA = ROOT / "tests/cases/wan_lora/first.safetensors"
QWEN = ROOT / "tests/cases/qwen3_moe/dense"


def test_a_name_gives_its_folders_video_from_a_cache_laid_out_as_pythons(hub):
    done = run(*TINY, "-o", "hub.safetensors")
    assert "100% of" in done.stderr
    assert np.array_equal(read_tensors("hub.safetensors")["video"], made(*TINY, "-m", WAN / "t2v")["video"])
    assert_cache_is_sound(hub)
    assert (cache() / "refs/main").read_text() == COMMIT
    blob = hub.entries["acme/wan"][VAE]["lfs"]["oid"]
    assert (cache() / "snapshots" / COMMIT / VAE).readlink() == Path("../../../blobs", blob)
    assert (cache().parent / ".locks" / cache().name / f"{blob}.lock").exists()
    assert sorted(path.name for path in cache().iterdir()) == ["blobs", "refs", "snapshots"]
    assert report("info", "hub.safetensors")["model"] == f"acme/wan@{COMMIT}"

    hub.seen.clear()
    assert "download" not in run(*TINY).stderr
    assert hub.fetched() == set()


def test_only_one_variant_of_the_weights_is_fetched(hub):
    hub.put_folder("acme/sharded", WAN / "t2v_odd_heads")
    needed = set(hub.files["acme/sharded"])
    for path in (
        "README.md",
        "all-in-one.safetensors",
        "assets/demo.mp4",
        "vae/diffusion_pytorch_model.bin",
        "vae/diffusion_pytorch_model.fp16.safetensors",
        "transformer/diffusion_pytorch_model-00001-of-00009.safetensors",
        "tokenizer/spiece.model",
    ):
        hub.put("acme/sharded", path, b"not needed")
    run(*TINY, "-m", "acme/sharded")
    assert hub.fetched() == needed


@pytest.mark.parametrize(
    ("flags", "embeddings", "parts"),
    [
        (["--no-decode"], [], {"transformer", "text_encoder"}),
        (["--vae", WAN / "t2v/vae"], [], {"transformer", "text_encoder"}),
        (["--t5xxl", WAN / "t2v/text_encoder/model.safetensors"], [], {"transformer", "vae"}),
        (["--diffusion-model", WAN / "t2v" / TRANSFORMER], [], {"text_encoder", "vae"}),
        ([], ["prompt_embeds", "negative_prompt_embeds"], {"transformer", "vae"}),
        (["--cfg-scale", 1], ["prompt_embeds"], {"transformer", "vae"}),
        ([], ["prompt_embeds"], {"transformer", "text_encoder", "vae"}),
    ],
)
def test_parts_that_the_job_does_not_read_stay_away(hub, flags, embeddings, parts):
    if embeddings:
        width = json.loads((WAN / "t2v/transformer/config.json").read_text())["text_dim"]
        write_tensors("given.safetensors", dict.fromkeys(embeddings, np.ones((1, 4, width))))
        flags = [*flags, "--inputs", "given.safetensors"]
    run(*TINY, *flags)
    assert weights_fetched(hub) == parts
    assert ("tokenizer/tokenizer.json" in hub.fetched()) == ("text_encoder" in parts or not embeddings)


def test_decode_fetches_only_what_decodes(hub):
    hub.put_folder("acme/ltx", LTX / "distilled")
    size = ["-W", 64, "-H", 64, "--video-frames", 9, "--sigmas", "1,0.5"]
    whole = made("generate", "-p", "rain", *size, "-m", LTX / "distilled")
    shutil.move("made.safetensors", "latents.safetensors")
    assert np.array_equal(made("decode", "latents.safetensors", "-m", "acme/ltx")["audio"], whole["audio"])
    assert weights_fetched(hub) == {"vae", "audio_vae", "vocoder"}
    assert np.array_equal(made("generate", "-p", "rain", *size, "-m", "acme/ltx")["video"], whole["video"])


def test_a_given_transformer_replaces_only_the_low_noise_expert(hub):
    hub.put_folder("acme/two", WAN / "two_experts")
    run(*TINY, "-m", "acme/two", "--diffusion-model", WAN / "two_experts/transformer_2")
    assert weights_fetched(hub) == {"transformer", "text_encoder", "vae"}


@pytest.mark.parametrize("form", ["inference_weight.distill", "inference_weight.fp8.distill"])
def test_one_of_magis_models_comes_with_the_shared_parts(hub, form):
    hub.put_folder("acme/magi", MAGI / "distill/vae", "ckpt/vae/")
    for part in ("text_encoder", "tokenizer"):
        hub.put_folder("acme/magi", WAN / "t2v" / part, "ckpt/t5/t5-v1_1-xxl/")
    weights = f"ckpt/magi/tiny/{form}/model.safetensors"
    for path in (weights, weights.replace("tiny", "other")):
        hub.put("acme/magi", path, (MAGI / "distill/model.safetensors").read_bytes())
    flags = ["-m", "acme/magi/ckpt/magi/tiny", "--config", MAGI / "distill/config.json"]
    job = ["generate", "-p", "a red fox", "-W", 32, "-H", 32, "--steps", 4, "--video-frames", 24]
    t5 = ["--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
    video = made(*job, "-m", MAGI / "distill", *t5)["video"]
    shutil.move("made.safetensors", "latents.safetensors")
    assert np.array_equal(made("decode", "latents.safetensors", *flags)["video"], video)
    assert None not in hub.ranges_of(weights)
    assert np.array_equal(made(*job, *flags)["video"], video)
    assert not any("other" in path for path in hub.fetched())
    assert "Name one, or one model's folder" in failure(*job, "-m", "acme/magi")
    shutil.rmtree(cache("acme--magi"))
    assert np.array_equal(made(*job, *flags, "-m", f"acme/magi/ckpt/magi/tiny/{form}")["video"], video)


def test_magis_special_tokens_may_be_on_the_hub(hub):
    np.savez("tokens.npz", other_tokens=np.random.default_rng(0).normal(size=(17, 24)))
    hub.put("acme/code", "assets/special_tokens.npz", Path("tokens.npz").read_bytes())
    t5 = ["--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
    job = ["generate", "-m", MAGI / "distill", *t5, "-p", "a fox", "-W", 32, "-H", 32, "--steps", 4, "--no-decode"]
    job += ["--video-frames", 24, "--special-tokens"]
    expected = made(*job, "tokens.npz")["latents"]
    for name in ("acme/code/assets/special_tokens.npz", "acme/code/assets"):
        assert np.array_equal(made(*job, name)["latents"], expected)
    assert "has no 'special_tokens.npz'" in failure(*job, "acme/code", "-o", "other.safetensors")


def test_the_upstream_files_of_wan_are_known_by_their_names(hub):
    needed = {"Wan2.1_VAE.pth", "models_t5_umt5-xxl-enc-bf16.pth", "google/umt5-xxl/tokenizer.json"}
    for expert in ("high_noise_model", "low_noise_model"):
        needed |= {f"{expert}/config.json", f"{expert}/diffusion_pytorch_model.safetensors"}
    for path in needed | {"models_clip_open-clip-xlm-roberta-large-vit-huge-14.pth", "assets/logo.png"}:
        hub.put("acme/upstream", path, json.dumps({"name": path}).encode())
    failure(*TINY, "-m", "acme/upstream")  # they are no real weights
    assert hub.fetched() == needed


def test_parts_adapters_and_rewriters_have_names_too(hub):
    hub.put("acme/styles", "ink wash/ä#1.safetensors", LORA.read_bytes())
    hub.put_folder("acme/odd", WAN / "t2v_odd_heads")
    hub.put_folder("acme/qwen", QWEN)
    local = [*TINY, "-m", WAN / "t2v_odd_heads"]
    expected = made(*local, "--lora", f"{LORA}:0.5")["video"]
    for lora in ("acme/styles/ink wash/ä#1.safetensors:0.5", f"acme/styles@{COMMIT}:0.5"):
        parts = ["--vae", f"acme/odd/{VAE}", "--t5xxl", "acme/odd", "--tokenizer", "acme/odd/tokenizer"]
        assert np.array_equal(made(*local, *parts, "--lora", lora)["video"], expected)
    assert "transformer" not in weights_fetched(hub)
    hub.put("acme/other", "first.safetensors", LORA.read_bytes())
    assert "accounted for" in run(*local, "--dry-run", "--lora", "acme/other").stdout
    rewrite = ["rewrite", "-p", "a cat", "--raw", "--max-tokens", 4, "-m"]
    assert "accounted for" in run(*rewrite, "acme/qwen", "--dry-run").stdout
    assert run(*rewrite, "acme/qwen").stdout == run(*rewrite, QWEN).stdout


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_dry_run_takes_only_headers_and_keeps_none(hub, has_ranges, monkeypatch, tmp_path):
    hub.has_ranges = has_ranges
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    plan = report(*TINY, "--dry-run")["plan"]["networks"]
    assert plan == report(*TINY, "--dry-run", "-m", WAN / "t2v")["plan"]["networks"]
    assert hub.ranges_of(VAE) == ["bytes=0-65535"]
    assert not list(cache().rglob("*.safetensors"))
    assert not list(tmp_path.iterdir())


def test_a_dry_run_takes_one_marker_for_quantised_layers_that_are_alike(hub):
    tensors = read_tensors(WAN / "t2v" / TRANSFORMER)
    decoded = write_comfy("int8.safetensors", tensors, int8_convrot, lambda name: name.startswith("blocks."))
    hub.put("acme/parts", "int8.safetensors", Path("int8.safetensors").read_bytes())
    job = [*TINY, "--dry-run", "--diffusion-model"]
    plan = report(*job, "acme/parts/int8.safetensors")["plan"]["networks"]
    assert plan == report(*job, "int8.safetensors")["plan"]["networks"]
    shapes = {values.shape for name, values in decoded.items() if values is not tensors[name]}
    assert len(hub.ranges_of("int8.safetensors")) == 1 + len(shapes)


def test_a_dry_run_reads_the_start_of_an_archive_and_refuses_a_large_pickle(hub):
    archive = subprocess.check_output(["zstd", "-c", WAN / "t2v" / VAE]) + bytes(20 << 20)
    hub.put("acme/parts", "vae.safetensors.zst", archive)
    run(*TINY, "--dry-run", "--vae", "acme/parts/vae.safetensors.zst")
    assert hub.ranges_of("vae.safetensors.zst") == [f"bytes=0-{(16 << 20) - 1}"]
    hub.entries["acme/parts"]["t5.pth"] = entry_of("t5.pth", b"") | {"size": 11 * 10**9}
    assert "without all 11 GB of it" in failure(*TINY, "--dry-run", "--t5xxl", "acme/parts/t5.pth")


def make_large(hub, name, model):
    spare = {"encoder.spare.weight": np.zeros(63_000_000, np.float32)}
    write_tensors("vae.safetensors", read_tensors(model / VAE) | spare)
    hub.put(name, VAE, Path("vae.safetensors").read_bytes())
    Path("vae.safetensors").unlink()


def test_a_large_download_waits_until_the_job_is_checked(hub):
    make_large(hub, "acme/wan", WAN / "t2v")
    for flags, words in [
        (["--sampling-method", "dpm"], "Use unipc, euler,"),
        (["--max-memory", "1M"], "Raise --max-memory"),
        (["--lora", "typo.safetensors"], "no such file"),
        (["--lora", LTX / "comfy.safetensors"], "comfy.safetensors"),
        (["-o", "nowhere/fox.safetensors"], "nowhere"),
    ]:
        assert words in failure(*TINY, *flags)
    assert None not in hub.ranges_of(VAE)
    job = [*TINY, "--lora", LORA.with_name("kohya.safetensors")]
    assert_same(made(*job), made(*job, "-m", WAN / "t2v"))
    shutil.rmtree(cache())


def test_ranks_check_a_large_download_together(hub):
    if not shutil.which("mpirun") or not (BUILD / "lib/libmutoscope-mpi.so").exists():
        pytest.skip("there is no Open MPI")
    hub.put_folder("acme/ltx", LTX / "distilled")
    make_large(hub, "acme/ltx", LTX / "distilled")
    job = [
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        2,
        PROGRAM,
        *LTX_JOB,
        "-m",
        "acme/ltx",
        "-o",
        "a.safetensors",
    ]
    assert "Raise --max-memory" in run(*job, "--max-memory", "1M", program="mpirun", status=2).stderr
    assert None not in hub.ranges_of(VAE)
    run(*job, program="mpirun")
    assert hub.ranges_of(VAE).count(None) == 1
    shutil.rmtree(cache("acme--ltx"))


def test_what_describes_an_idle_part_does_not_need_its_weights(hub):
    run(*TINY, "--config", write_json("scale.json", {"vae": scale_of(WAN / "t2v")}), "--no-decode")
    assert "vae" not in weights_fetched(hub)
    model = LTX / "distilled"
    hub.put_folder("acme/ltx", model)
    expected = made(*LTX_JOB, "-m", model)
    shutil.move("made.safetensors", "latents.safetensors")
    decoded = made("decode", "latents.safetensors", "--type", "f32", "-m", "acme/ltx", *kijai_ltx(model)[:2])
    assert np.array_equal(decoded["video"], expected["video"])
    assert "connectors" not in weights_fetched(hub)


def test_a_given_vocoder_leaves_the_models_audio_vae(hub):
    model = LTX / "distilled"
    hub.put_folder("acme/ltx", model)
    vocoder = forms.save("vocoder.safetensors", forms.ltx_vocoder(model / "vocoder"))
    assert_same(made(*LTX_JOB, "-m", "acme/ltx", "--audio-vae", vocoder), made(*LTX_JOB, "-m", model))


def test_a_named_file_comes_whole_only_if_a_part_in_it_runs(hub):
    for name in comfy_wan(WAN / "t2v")[1::2]:
        hub.put("acme/parts", name, Path(name).read_bytes())
    run(*TINY, "--no-decode", "--vae", "acme/parts/vae.safetensors", "-o", "latents.safetensors")
    decode = ["decode", "latents.safetensors", "--type", "f32"]
    for flag in ("-m", "--diffusion-model"):
        run(*decode, flag, "acme/parts/transformer.safetensors", "--vae", "vae.safetensors")
    assert None not in hub.ranges_of("vae.safetensors") + hub.ranges_of("transformer.safetensors")

    model = LTX / "distilled"
    transformer, _, vae, audio = ltx_parts(model)
    whole = forms.save("all.safetensors", transformer | forms.under("vae.", vae) | audio, forms.ltx_config(model))
    hub.put("acme/all", whole, Path(whole).read_bytes())
    expected = made(*LTX_JOB, "-m", model)
    shutil.move("made.safetensors", "latents.safetensors")
    assert np.array_equal(made(*decode, "--diffusion-model", "acme/all")["video"], expected["video"])


@pytest.mark.parametrize("is_local", [False, True])
def test_a_part_flag_takes_its_part_of_a_diffusers_model(hub, is_local):
    hub.put_folder("acme/ltx", LTX / "distilled")
    wan, ltx = (WAN / "t2v", LTX / "distilled") if is_local else ("acme/wan", "acme/ltx")
    job = ["generate", *FOX, "--flow-shift", 5]
    assert_same(made(*job, *comfy_wan(WAN / "t2v")[:2], "--vae", wan, "--t5xxl", wan), made(*job, "-m", WAN / "t2v"))
    flags = [*kijai_ltx(LTX / "distilled")[:4], "--audio-vae", ltx, "--llm", ltx, "--embeddings-connectors", ltx]
    assert_same(made(*LTX_JOB, *flags), made(*LTX_JOB, "-m", LTX / "distilled"))
    assert "transformer" not in weights_fetched(hub)
    if is_local:
        assert "with no 'audio_vae'" in failure(*LTX_JOB, *flags, "--audio-vae", wan)
