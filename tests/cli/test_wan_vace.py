"""Wan VACE, against diffusers' latents in tests/data/wan_vace.safetensors."""

import json
import shutil
import subprocess
from pathlib import Path

import forms
import numpy as np
import pytest
import vace
from support import (
    BUILD,
    ROOT,
    WAN,
    edit_json,
    made,
    read_tensors,
    refused,
    relative_error,
    report,
    run,
    write_tensors,
)

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="images are read by ffmpeg")

EXPECTED = read_tensors(ROOT / "tests/data/wan_vace.safetensors")
UNSIZED = ["generate", "-m", "model", "-p", "a red fox", "-n", "blurry", "--steps", 3, "--cfg-scale", 3, "-s", 5]
UNSIZED += ["--type", "f32", "--no-decode", "-t", 1]
JOB = [*UNSIZED, "-W", vace.WIDTH, "-H", vace.HEIGHT, "--video-frames", vace.FRAMES]
CLIP = ["--control-video", "control"]
INPUTS = {
    "nothing": [],
    "references": ["-r", "wide.png", "-r", "tall.png"],
    "clip": CLIP,
    "still_mask": [*CLIP, "--mask", "mask/0.png"],
    "everything": [*CLIP, "--mask", "mask", "-i", "wide.png", "-r", "tall.png", "--vace-strength", 0.7],
}
EVERYTHING = [*JOB, *INPUTS["everything"]]
WEIGHTS = "transformer/diffusion_pytorch_model.safetensors"


@pytest.fixture(autouse=True)
def files(tmp_path):
    vace.write_all(tmp_path)


def latents(*command, **options):
    return made(*command, **options)["latents"]


def upstream_names(tensors):
    return forms.renamed(tensors, (r"\.proj_in", ".before_proj"), (r"\.proj_out", ".after_proj"))


@pytest.mark.parametrize("name", ["nothing", "references", "clip", "still_mask"])
def test_each_input_matches_diffusers(name):
    assert relative_error(latents(*JOB, *INPUTS[name]), EXPECTED[name]) < 1e-4


def test_all_inputs_match_diffusers(backend):
    result = latents(*EVERYTHING, "--backend", backend.name, **backend.options)
    assert relative_error(result, EXPECTED["everything"]) < 1e-4


@pytest.mark.skipif(not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="built without Open MPI")
@pytest.mark.parametrize(("ranks", "sequence"), [(2, 2), (4, 1)])
def test_ranks_match_diffusers(ranks, sequence):
    result = latents(*EVERYTHING, "--sequence-ranks", sequence, ranks=ranks)
    assert relative_error(result, EXPECTED["everything"]) < 1e-4


def test_eight_bits_stay_close():
    assert 1e-4 < relative_error(latents(*EVERYTHING, "--type", "int8"), EXPECTED["everything"]) < 0.1


def test_flowcache_skips_steps():
    flags = ["--steps", 6, "--cache-mode", "flowcache", "--cache-warmup", 1, "--cache-threshold", 1]
    assert report(*EVERYTHING, *flags, "-o", "a.safetensors")["cache"]["reused_steps"] > 0


def test_both_kinds_of_block_stream():
    job = [*EVERYTHING, "--steps", 2, "--diffusion-model", vace.write_transformer(Path("heavy"), hidden=30000)]
    peak = report(*job, "-o", "roomy.safetensors")["plan"]["peak_bytes"]
    plan = report(*job, "--max-memory", peak - 45_000_000, "-o", "tight.safetensors")["plan"]
    assert plan["networks"]["transformer"]["streamed_bytes"] > 50e6, "which is more than the four main blocks"
    assert np.array_equal(read_tensors("tight.safetensors")["latents"], read_tensors("roomy.safetensors")["latents"])


def test_sparse_attention_counts_the_references_in_its_grid():
    job = [*JOB, "-r", "wide.png", "-W", 384, "-H", 368, "--video-frames", 1, "--steps", 1, "--cfg-scale", 1]
    assert 0 < relative_error(latents(*job, "--attention-density", 0.5), latents(*job)) < 0.2


def test_given_noise_has_the_references_frames():
    write_tensors("noise.safetensors", {"noise": np.ones((1, 16, 5, 4, 6))})
    assert latents(*EVERYTHING, "--inputs", "noise.safetensors").shape == (1, 16, 3, 4, 6)
    assert "[1, 16, 3, 4, 6]" in refused(*JOB, "--inputs", "noise.safetensors")


def test_the_clip_sets_the_size_and_the_length():
    for frame in (9, 10, 11):
        shutil.copy("control/0.png", f"control/{frame}.png")
    assert "takes the first 9" in run(*UNSIZED, *CLIP, "-o", "a.safetensors").stderr
    assert relative_error(read_tensors("a.safetensors")["latents"], EXPECTED["clip"]) < 1e-4
    vace.write_png(Path("large.png"), np.zeros((1920, 1080, 3)))
    settings = report(*UNSIZED, "--control-video", "large.png", "--dry-run")["settings"]
    assert [settings[key] for key in ("width", "height", "frames")] == [720, 1280, 1]


def test_a_video_is_taken_frame_for_frame_unless_fps_is_given():
    subprocess.run(["ffmpeg", "-v", "error", "-r", "10", "-i", "control/%d.png", "-c:v", "png", "clip.mkv"], check=True)
    job = [*UNSIZED, "--control-video", "clip.mkv"]
    assert relative_error(latents(*job), EXPECTED["clip"]) < 1e-4
    assert report(*job, "--fps", 20, "--dry-run")["settings"]["frames"] == 17


def test_single_files_and_upstreams_folder():
    even = vace.write_transformer(Path("even"), [0, 2])
    job = [*JOB, *INPUTS["references"], "--flow-shift", 3]
    expected = latents(*job, "--diffusion-model", even)
    tensors = upstream_names(forms.wan_transformer(even))
    Path("heads.json").write_text('{"num_heads": 4}')
    for file in (
        forms.save("comfy.safetensors", forms.under("model.diffusion_model.", tensors)),
        forms.save_gguf("vace.gguf", tensors, {"general.architecture": "wan"}),
    ):
        assert np.array_equal(latents(*job, "--diffusion-model", file, "--config", "heads.json"), expected)
        assert "Wan 2.1 VACE transformer" in run("info", file).stdout

    Path("upstream").mkdir()
    uneven = Path("model/transformer")
    forms.save("upstream/diffusion_pytorch_model.safetensors", upstream_names(forms.wan_transformer(uneven)))
    own = {"_class_name": "VaceWanModel", "model_type": "vace", "vace_layers": vace.VACE_LAYERS, "vace_in_dim": 96}
    Path("upstream/config.json").write_text(json.dumps(forms.wan_config(uneven) | own))
    parts = ["-m", "upstream", "--vae", "model/vae", "--t5xxl", "model/text_encoder", "--tokenizer", "model/tokenizer"]
    assert np.array_equal(latents(*job, *parts), latents(*job))
    assert report(*JOB, *parts, "--dry-run")["settings"]["flow_shift"] == 16
    assert "Wan 2.1 VACE" in run(*JOB, *parts, "--dry-run").stdout

    forms.save("module.safetensors", {name: values for name, values in tensors.items() if name.startswith("vace")})
    assert "a VACE module without" in refused(*JOB, "--diffusion-model", "module.safetensors")
    forms.save("uneven.safetensors", upstream_names(forms.wan_transformer(uneven)))
    assert "vace_layers" in refused(
        *JOB, "-m", WAN / "t2v", "--diffusion-model", "uneven.safetensors", "--config", "heads.json"
    )


@pytest.mark.parametrize(
    "layers",
    [
        {"diffusion_model.blocks.2.self_attn.v": "blocks.2.attn1.to_v"},
        {
            "vace_blocks.1.cross_attn.k": "vace_blocks.1.attn2.to_k",
            "vace_blocks.0.before_proj": "vace_blocks.0.proj_in",
            "vace_blocks.2.after_proj": "vace_blocks.2.proj_out",
        },
    ],
    ids=["plain", "vace"],
)
def test_a_lora_equals_its_change_to_the_weights(layers):
    rng = np.random.default_rng(0)
    weights, factors = read_tensors(f"model/{WEIGHTS}"), {}
    for original, name in layers.items():
        down, up = rng.normal(size=(2, 48)) / 4, rng.normal(size=(48, 2)) / 4
        factors |= {f"{original}.lora_A.weight": down, f"{original}.lora_B.weight": up}
        weights[f"{name}.weight"] += up @ down
    write_tensors("lora.safetensors", factors)
    write_tensors(shutil.copytree("model", Path("changed")) / WEIGHTS, weights)
    expected = latents(*JOB, "-m", "changed")
    assert relative_error(expected, EXPECTED["nothing"]) > 1e-2
    assert (
        run("lora", "convert", "lora.safetensors", "--to", "diffusers", "-o", "other.safetensors").stderr.count(
            "_blocks"
        )
        == 0
    )
    for file, mode in (("lora.safetensors", "immediately"), ("other.safetensors", "at_runtime")):
        assert relative_error(latents(*JOB, "--lora", file, "--lora-apply-mode", mode), expected) < 1e-4


@pytest.mark.parametrize("flags", [CLIP, ["-r", "wide.png"], ["--vace-strength", 1]])
def test_other_models_refuse_the_flags(flags):
    words = refused(*JOB, "-m", WAN / "t2v", *flags)
    assert flags[0] in words
    assert "a VACE model" in words


def test_what_vace_refuses():
    assert "Give that clip with --control-video" in refused(*JOB, "--mask", "mask")
    assert "control: has only 9 of the video's 13 frames" in refused(*JOB, *CLIP, "--video-frames", 13)
    Path("mask/8.png").unlink()
    assert "mask: has only 8 of the video's 9 frames" in refused(*JOB, *CLIP, "--mask", "mask")
    assert "Leave out --end-img" in refused(*JOB, "--end-img", "wide.png")
    assert "--causal" in refused(*JOB, "--causal")
    config = Path("model/transformer/config.json")
    for layers in ([], [1, 2, 3], [0, 1, 1], [0, 1, 4]):
        edit_json(config, vace_layers=layers)
        assert "must start at 0" in refused(*JOB)
    edit_json(config, vace_layers=vace.VACE_LAYERS, vace_in_channels=32)
    assert "controls have 32 and 96 channels" in refused(*JOB)
