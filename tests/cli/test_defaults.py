"""The upstream defaults, and the line with which a run opens."""

import json
import shutil
from pathlib import Path

import forms
import numpy as np
import pytest
from support import CIRCLE, FOX, LTX, MAGI, ROOT, WAN, edit_json, made, relative_error, report, run, write_tensors
from test_single_files import comfy_wan, needs_ffmpeg

IMAGES = WAN.parent / "wan_images"
DOUBLING_VAE = ROOT / "tests/cases/reports/doubling_vae.safetensors"
TINY_WAN = ["generate", *FOX, "--type", "f32"]
TINY_LTX = ["generate", "-m", LTX / "dev", "-p", "rain", "-W", 32, "-H", 32, "--video-frames", 1, "--steps", 2]


def settings_of(*arguments):
    return report(*arguments, "--dry-run")["settings"]


def latents(*arguments):
    return made(*arguments, "--no-decode")["latents"]


@pytest.mark.parametrize(
    ("job", "start", "end"),
    [([*TINY_WAN, "-m", WAN / "t2v"], "色调艳丽", "倒着走"), (TINY_LTX, "has_subtitles", "or AI artifacts.")],
    ids=["wan", "ltx"],
)
def test_the_upstream_negative_prompt_is_used_and_recorded_unless_one_is_given(job, start, end):
    by_default = latents(*job)
    own = report("info", "made.safetensors")["negative_prompt"]
    assert own.startswith(start)
    assert own.endswith(end)
    assert np.array_equal(by_default, latents(*job, "-n", own))
    assert not np.array_equal(by_default, latents(*job, "-n", ""))
    assert report("info", "made.safetensors")["negative_prompt"] == ""
    assert settings_of(*job, "--cfg-scale", 1)["negative_prompt"] == ""


def test_the_demo_has_no_negative_prompt():
    assert settings_of(*CIRCLE)["negative_prompt"] == ""


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "size", "shift", "scale", "negative"),
    [
        ("i2v", (832, 480), 3, 5, "镜头晃动"),
        ("i2v", (1280, 720), 5, 5, "镜头晃动"),
        ("flf2v", (832, 480), 16, 5, "镜头切换"),
        ("two_experts", (832, 480), 5, 3.5, "色调艳丽"),
    ],
)
def test_each_image_to_video_model_has_its_upstream_settings(model, name, size, shift, scale, negative):
    shutil.copytree(IMAGES / name, model, dirs_exist_ok=True)
    flags = [*comfy_wan(model), "-i", IMAGES / "first.png", "-W", size[0], "-H", size[1]]
    flags += ["--clip_vision", model] if name != "two_experts" else []
    flags += ["--end-img", IMAGES / "last.png"] if name == "flf2v" else []
    settings = settings_of("generate", *flags)
    assert (settings["flow_shift"], settings["cfg_scale"]) == (shift, scale)
    assert settings["negative_prompt"].startswith(negative)


def test_cfg_scale_sets_both_experts_unless_the_other_is_given():
    def scales(*flags):
        settings = settings_of("generate", "-m", WAN / "two_experts", *flags)
        return settings["high_noise_cfg_scale"], settings["cfg_scale"]

    assert scales() == (4, 3)
    assert scales("--cfg-scale", 1) == (1, 1)
    assert scales("--cfg-scale", 1, "--high-noise-cfg-scale", 2) == (2, 1)
    assert scales("--high-noise-cfg-scale", 2) == (2, 3)


def test_cfg_scale_1_leaves_ltx_only_the_guidance_that_is_asked_for():
    off = {"audio_cfg_scale": 1, "stg_scale": 0, "modality_scale": 1, "guidance_rescale": 0}
    job = [*TINY_LTX, "--stg-blocks", 1, "--cfg-scale", 1]
    assert settings_of(*job).items() >= off.items()
    assert settings_of(*job, "--stg-scale", 2).items() >= (off | {"stg_scale": 2}).items()


def test_a_run_opens_with_what_it_took_the_model_for():
    job = [*TINY_WAN, "-m", WAN / "two_experts", "-W", 33, "--steps", 4, "--high-noise-steps", 2, "--cfg-scale", 1]
    done = run(*job, "--json", "-o", "clip.safetensors")
    line = "Wan 2.2 T2V-A14B, 6 steps (2 high-noise, 4 low-noise), cfg 1, shift 5, unipc, 32x32x5"
    assert done.stderr.splitlines()[0] == json.loads(done.stdout)["summary"] == line
    assert "33 is adjusted" in done.stderr
    assert run("decode", "clip.safetensors", "-m", WAN / "two_experts", "-o", "again.safetensors").stderr.startswith(
        "Wan's VAE, 32x32x5\n"
    )


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        ([], "A toy model"),
        (["-m", "demo-causal"], "A toy model"),
        (["-m", WAN / "ti2v"], "Wan 2.2 TI2V-5B, 50 steps, cfg 5, shift 5, unipc, 1280x704x121\n"),
        (["-m", LTX / "dev"], "LTX-2.3 dev, 30 steps, cfg 3, audio cfg 7, modality 3, shift 7.77, euler"),
        (["-m", LTX / "distilled"], "LTX-2.3 distilled, 8 steps, cfg 1, euler, 768x512x121\n"),
        (["-m", MAGI / "distill", "--t5xxl", WAN / "t2v"], "MAGI-1, "),
    ],
)
def test_a_dry_run_opens_with_it_too(flags, start):
    assert run("generate", *flags, "--dry-run").stdout.startswith(start)


def test_a_dry_run_counts_both_experts_steps():
    lines = run("generate", "-m", WAN / "two_experts", "--dry-run").stdout.splitlines()
    assert "40 steps (17 high-noise, 23 low-noise), cfg 4 then 3" in lines[0]
    assert ["steps", "40"] in [line.split() for line in lines]


def test_a_vae_that_doubles_the_size_changes_only_the_decoding():
    job = [*TINY_WAN, "-m", WAN / "t2v", "-W", 48]
    done = run(*job, "--vae", DOUBLING_VAE, "-o", "large.safetensors")
    assert "96x64x5" in done.stderr.splitlines()[0]
    assert "(96x64, 5 frames" in done.stdout
    large = made(*job, "--vae", DOUBLING_VAE)
    assert large["video"].shape == (5, 64, 96, 3)
    assert np.array_equal(large["latents"], latents(*job))
    assert "doubles the size" in run("info", DOUBLING_VAE).stdout


def test_that_vae_gives_the_same_frames_in_tiles():
    write_tensors("wide.safetensors", {"latents": np.random.default_rng(0).normal(size=(1, 16, 2, 40, 48))})
    job = ["decode", "wide.safetensors", "--vae", DOUBLING_VAE, "--type", "f32"]
    plan = report(*job, "-o", "whole.safetensors")["plan"]
    budget = ["--max-memory", plan["peak_bytes"] - plan["networks"]["vae"]["peak_bytes"] // 5]
    assert report(*job, *budget, "-o", "tiled.safetensors")["plan"]["networks"]["vae"]["tiles"] > 1
    whole, tiled = (forms.read_tensors(f"{name}.safetensors")["video"] for name in ("whole", "tiled"))
    assert relative_error(tiled, whole) < 1e-5


@needs_ffmpeg
def test_fun_inpaint_5b_runs_as_the_5b_with_more_channels():
    """With zeros for the weights of those channels it must be TI2V, which holds the first frame too."""
    folder = shutil.copytree(WAN / "ti2v", Path("fun"))
    tensors = forms.weights_of(folder / "transformer")
    patches = tensors["patch_embedding.weight"]
    edit_json(folder / "transformer/config.json", in_channels=100)

    def flags_with(extra):
        tensors["patch_embedding.weight"] = np.concatenate([patches, extra * patches[:, :4], extra * patches], 1)
        write_tensors(folder / "transformer/diffusion_pytorch_model.safetensors", tensors)
        return [*comfy_wan(folder), "-i", IMAGES / "first.png"]

    job = [*TINY_WAN, "--cfg-scale", 3]
    expected = latents(*job, "-m", WAN / "ti2v", "-i", IMAGES / "first.png")
    assert relative_error(latents(*job, *flags_with(0)), expected) < 1e-5
    assert relative_error(latents(*job, *flags_with(1)), expected) > 1e-2
    summary = report("generate", *flags_with(1), "-W", 1280, "-H", 704, "--dry-run")["summary"]
    assert summary == "Wan 2.2 Fun Inpaint 5B, 50 steps, cfg 6, shift 5, unipc, 1280x704x121"
    assert settings_of("generate", *flags_with(1))["fps"] == 24
