import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import CIRCLE, FOX, WAN, edit_json, refused, write_tensors

PARTS = [
    "model_index.json",
    "scheduler/scheduler_config.json",
    "tokenizer/tokenizer.json",
    "text_encoder/config.json",
    "text_encoder/model.safetensors",
    "transformer/config.json",
    "transformer/diffusion_pytorch_model.safetensors",
    "vae/config.json",
    "vae/diffusion_pytorch_model.safetensors",
]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-W 0", "-W (width) is 0"),
        ("-H -64", "-H (height) is -64"),
        ("-W 1000000", "must be from 1 to 16384"),
        ("-W 99999999999999999999", "too large"),
        ("-W 6.4", "not a whole number"),
        ("--video-frames 9223372036854775807", "--video-frames"),
        ("-W 16384 -H 16384 --video-frames 4001", "of memory"),
        ("--max-memory 10M", "--max-memory is 10 MiB"),
        ("--max-memory lots", "not a size"),
        ("--steps 0", "--steps is 0"),
        ("--steps 10000 --flow-shift 1000", "too close together"),
        ("--cfg-scale nan", "--cfg-scale is nan"),
        ("--cfg-scale 4,5", "not a number"),
        ("--flow-shift 0", "--flow-shift"),
        ("--fps 0", "--fps"),
        ("--sigmas 0.5,0.9", "must fall"),
        ("--sigmas 14.6,3,0", "--sigmas"),
        ("--sampling-method dpm", "Use unipc, euler,"),
        ("--high-noise-steps 2", "two experts"),
        ("--type int4", "f32, bf16, int8 or fp8"),
        ("--backend tpu", "'tpu'"),
        ("--threads 100000", "--threads"),
        ("--no-such-flag", "--no-such-flag"),
        ("-M img_gen", "vid_gen"),
        ("-m nowhere", "no such folder"),
        ("-m Wan-AI/Wan2.1-T2V-1.3B-Diffusers", "HF_HUB_OFFLINE is set"),
        ("-m .", "model_index.json"),
        ("--inputs nowhere.safetensors", "no such file"),
        ("-o clip.avi", ".mp4, .webm"),
        ("--fps 120 -o clip.gif", "50 frames a second"),
        ("-o frame.png", "frame_%04d.png"),
        ("-o nowhere/clip.mp4", "folder does not exist"),
        ("-o /proc/clip.mp4", "can't be written"),
        (f"-o {'x' * 300}.mp4", "too long"),
        ("--no-decode -o clip.mp4", ".safetensors"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_arguments(flags, words):
    assert words in refused(*CIRCLE, *flags.split())


def test_a_command_and_a_prompt_are_needed():
    assert "generate" in refused()
    assert "-p" in refused("generate")
    write_tensors("noise.safetensors", {"noise": np.zeros((1, 8, 5, 8, 8))})
    assert "-p" in refused("generate", "--inputs", "noise.safetensors")


def test_bad_prompts():
    assert "UTF-8" in refused("generate", "-p", os.fsdecode(b"caf\xe9"))
    Path("prompt.txt").write_text("a red circle", encoding="utf-16")
    assert "UTF-8" in refused("generate", "--prompt-file", "prompt.txt")
    Path("prompt.txt").write_text("\n")
    assert "empty" in refused("generate", "--prompt-file", "prompt.txt")
    assert "directory" in refused("generate", "--prompt-file", ".")


@pytest.mark.parametrize("part", PARTS)
def test_a_missing_or_broken_file_is_named(part, model):
    path, command = model / part, ["generate", "-m", model, *FOX]
    whole = path.read_bytes()
    for contents, words in [
        (b"", "empty"),
        (whole[: len(whole) // 2], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (b"<!doctype html>\n<html>Sign in</html>", "HTML page"),
    ]:
        path.write_bytes(contents)
        message = refused(*command)
        assert str(path) in message
        assert words in message
    path.unlink()
    assert path.name in refused(*command)
    os.mkfifo(path)
    assert "not a regular file" in refused(*command)


@pytest.mark.parametrize(
    ("part", "changes", "words"),
    [
        ("model_index.json", {"_class_name": "StableDiffusionPipeline"}, "not WanPipeline"),
        ("transformer/config.json", {"_class_name": "FluxTransformer2DModel"}, "another model"),
        ("transformer/config.json", {"in_channels": 36}, "image-to-video"),
        ("transformer/config.json", {"num_layers": 1000000}, "is missing"),
        ("transformer/config.json", {"num_layers": 1}, "no place for 'blocks.1."),
        ("transformer/config.json", {"ffn_dim": 80}, "[72, 48], not [80, 48]"),
        ("transformer/config.json", {"num_attention_heads": "4"}, "'num_attention_heads' must be a whole number"),
        ("text_encoder/config.json", {"model_type": "clip"}, "another model"),
        ("text_encoder/config.json", {"d_model": 32}, "different models"),
        ("text_encoder/config.json", {"vocab_size": 5}, "different models"),
        ("vae/config.json", {"latents_std": [1]}, "each of 16 channels"),
        ("scheduler/scheduler_config.json", {"_class_name": "DDIMScheduler"}, "DDIMScheduler"),
    ],
)
def test_a_config_that_does_not_fit(part, changes, words, model):
    edit_json(model / part, **changes)
    assert words in refused("generate", "-m", model, *FOX)


def test_parts_of_another_model(model):
    weights = "diffusion_pytorch_model.safetensors"
    assert "is the Wan 2.1 VAE" in refused("generate", "-m", model / "vae" / weights, *FOX)
    shutil.copy(model / "transformer" / weights, model / "vae")
    assert "is missing" in refused("generate", "-m", model, *FOX)
    shutil.copytree(WAN / "ti2v/vae", model / "vae", dirs_exist_ok=True)
    assert "16 and 48 latent channels" in refused("generate", "-m", model, *FOX)


@pytest.mark.parametrize(
    ("command", "tensors", "words"),
    [
        ("decode", {"latents": np.zeros((1, 16, 2, 4, 4))}, "need [1, 8, any, any, any]"),
        ("decode", {"latents": np.zeros((1, 8, 0, 4, 4))}, "[1, 8, 0, 4, 4]"),
        ("decode", {"latents": np.full((1, 8, 2, 4, 4), np.nan)}, "NaN"),
        ("decode", {"noise": np.zeros(1)}, "no tensor named 'latents'"),
        ("generate -p a --inputs", {"noise": np.zeros((1, 8, 5, 8, 4))}, "need [1, 8, 5, 8, 8]"),
        ("generate -p a --inputs", {"prompt_embeds": np.full((1, 3, 64), np.inf)}, "infinity"),
        ("generate -p a --inputs", {"nosie": np.zeros(1)}, "'nosie'"),
    ],
)
def test_given_tensors_that_do_not_fit(command, tensors, words):
    write_tensors("given.safetensors", tensors)
    message = refused(*command.split(), "given.safetensors")
    assert "given.safetensors" in message
    assert words in message


def test_latents_from_a_later_version():
    write_tensors("new.safetensors", {"latents": np.zeros((1, 8, 1, 2, 2))}, {"mutoscope.version": "2"})
    assert "later version" in refused("decode", "new.safetensors")


def test_an_input_is_never_overwritten(model):
    write_tensors("latents.safetensors", {"latents": np.zeros((1, 8, 1, 2, 2))})
    Path("link.safetensors").symlink_to("latents.safetensors")
    assert "one of the inputs" in refused("decode", "latents.safetensors", "-o", "link.safetensors")
    assert "one of the inputs" in refused("generate", "-m", model, *FOX, "-o", model / PARTS[-1])
    Path("prompt.gif").write_text("a")
    assert "one of the inputs" in refused("generate", "--prompt-file", "prompt.gif", "-o", "prompt.gif")
    Path("folder.mp4").mkdir()
    assert "a folder" in refused(*CIRCLE, "-o", "folder.mp4")
