"""Wan from an image, and its VAE in tiles. tests/cases/wan_images holds it against diffusers."""

import json
import re
import shutil

import numpy as np
import pytest
from support import WAN, edit_json, made, read_tensors, refused, relative_error, report, run, write_tensors

MODELS = WAN.parent / "wan_images"
PARTS = ["--vae", WAN / "t2v/vae", "--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
START, END = ["-i", MODELS / "first.png"], ["--end-img", MODELS / "last.png"]
I2V, FLF2V, A14B = (["generate", "-m", MODELS / name, *PARTS] for name in ("i2v", "flf2v", "two_experts"))
T2V, TI2V = (["generate", "-m", WAN / name] for name in ("t2v", "ti2v"))
QUICK = ["-p", "a fox", "-W", 48, "-H", 32, "--video-frames", 5, "--steps", 2, "--type", "f32"]


@pytest.fixture
def i2v(tmp_path_factory):
    """A copy that the test may damage."""
    return shutil.copytree(MODELS / "i2v", tmp_path_factory.mktemp("model") / "i2v")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (I2V, "with -i"),
        ([*A14B, *END], "with -i"),
        ([*T2V, *START], "Leave out -i"),
        ([*T2V, *END], "Leave out --end-img"),
        ([*I2V, *START, *END], "FLF2V"),
        ([*TI2V, *START, *END], "Leave out --end-img"),
        ([*FLF2V, *START], "Give both"),
        ([*A14B, *START, *END, "--video-frames", 1], "Raise --video-frames"),
        ([*TI2V, *START, "--causal"], "a causal Wan takes no image"),
        ([*I2V, "--causal"], "--causal drives a text-to-video"),
        ([*I2V, "-i", "absent.png"], "absent.png"),
    ],
)
def test_images_that_the_model_cannot_take_or_needs(command, words):
    assert words in refused(*command, "-p", "a fox")


def test_an_image_is_not_overwritten():
    shutil.copy(START[1], "own.png")
    for images in (["-i", "own.png", "--end-img", START[1]], [*START, "--end-img", "own.png"]):
        assert "own.png" in refused(*FLF2V, *QUICK, *images, "-o", "own.png")


@pytest.mark.parametrize(
    ("part", "changes", "words"),
    [
        ("image_encoder/config.json", {"hidden_size": 32}, "image widths are 32 and 16"),
        ("image_encoder/config.json", {"num_hidden_layers": 2}, "no place for"),
        ("image_encoder/config.json", {"hidden_act": "quick_gelu"}, "must be gelu"),
        ("image_processor/preprocessor_config.json", {"size": {"height": 9, "width": 12}}, "12x12"),
        ("image_processor/preprocessor_config.json", {"resample": 2}, "'resample' must be 3"),
        ("image_processor/preprocessor_config.json", {"image_std": [1, 0, 1]}, "must be positive"),
        ("transformer/config.json", {"pos_embed_seq_len": None, "in_channels": 48}, "Use a T2V, I2V"),
        ("transformer/config.json", {"added_kv_proj_dim": None}, "must be 24"),
    ],
)
def test_parts_that_do_not_fit(part, changes, words, i2v):
    edit_json(i2v / part, **changes)
    assert words in refused("generate", "-m", i2v, *PARTS, *QUICK, *START)


def test_clip_is_needed_but_its_processor_is_not(i2v):
    command = ["generate", "-m", i2v, *PARTS, *QUICK, *START, "--no-decode"]
    expected = made(*command)["latents"]
    shutil.rmtree(i2v / "image_processor")
    assert np.array_equal(made(*command)["latents"], expected)
    shutil.rmtree(i2v / "image_encoder")
    assert "--clip_vision" in refused(*command, "-o", "other.safetensors")


@pytest.mark.parametrize(
    ("command", "size"),
    [(I2V, (768, 528)), (TI2V, (1152, 800)), ([*I2V, "-W", 96], (96, 64)), ([*I2V, "-H", 160], (240, 160))],
)
def test_the_size_follows_the_image(command, size):
    settings = report(*command, *START, "--dry-run")["settings"]
    assert (settings["width"], settings["height"]) == size


def test_a_reused_step_keeps_the_images():
    for command in ([*A14B, *START, *END], [*TI2V, *START, "-W", 64]):
        plain = [*command[:3], *QUICK, *command[3:], "--steps", 8, "--no-decode"]
        cached = [*plain, "--cache-mode", "flowcache", "--cache-warmup", 1, "--cache-threshold"]
        expected = made(*plain)["latents"]
        assert np.array_equal(made(*cached, 1e-9)["latents"], expected)
        reused = made(*cached, 1e9)["latents"]
        assert not np.array_equal(reused, expected)
    assert np.array_equal(reused[:, :, 0], expected[:, :, 0]), "TI2V's first frame is the image's"


def in_tiles(command, network, tensor):
    """Its results with room to spare and without. It must tile only then, and say so."""
    done = run(*command, "--json", "-o", "roomy.safetensors")
    whole = json.loads(done.stdout)["plan"]
    assert whole["networks"][network]["tiles"] == 1
    assert "tiles" not in done.stderr
    budget = whole["peak_bytes"] - whole["networks"][network]["peak_bytes"] * 2 // 5
    done = run(*command, "--max-memory", budget, "--json", "-o", "tight.safetensors")
    result = json.loads(done.stdout)
    assert result["peak_bytes"] <= budget
    assert result["plan"]["networks"][network]["tiles"] >= 4
    assert f"in {result['plan']['networks'][network]['tiles']} tiles" in done.stderr
    return (read_tensors(f"{name}.safetensors")[tensor] for name in ("tight", "roomy"))


@pytest.mark.parametrize(("name", "channels"), [("t2v", 16), ("ti2v", 48)])
def test_decoded_tiles_leave_no_seam(name, channels, tmp_path):
    write_tensors("in.safetensors", {"latents": np.random.default_rng(0).normal(size=(1, channels, 2, 31, 37))})
    tight, roomy = in_tiles(["decode", "in.safetensors", "-m", WAN / name, "--type", "f32"], "vae", "video")
    assert np.abs(tight - roomy).max() < 1e-5
    assert relative_error(roomy, np.full_like(roomy, roomy.mean())) > 0.1, "a flat image would show nothing"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    "command",
    [[*A14B, *QUICK, *END, "-W", 448, "-H", 304], [*TI2V, *QUICK, "-W", 1024, "-H", 704, "--video-frames", 1]],
    ids=["2.1", "2.2"],
)
def test_encoded_tiles_leave_no_seam(command, tmp_path):
    tight, roomy = in_tiles([*command, *START, "--no-decode"], "vae_encoder", "latents")
    assert np.abs(tight - roomy).max() < 1e-5 * np.abs(roomy).max()
    assert len(list(tmp_path.iterdir())) == 2


def test_a_refusal_gives_the_smallest_budget_that_works():
    command = [*A14B, *QUICK, *START, "-W", 768, "-H", 528, "--video-frames", 1, "--steps", 1]
    needed = report(*command, "--dry-run", "--max-memory", "1MB")["plan"]["peak_bytes"]
    assert needed < report(*command, "--dry-run")["plan"]["peak_bytes"] - 10e6
    message = refused(*command, "--max-memory", needed - 1)
    assert float(re.search(r"needs ([\d.]+) MB", message)[1]) == pytest.approx(needed / 1e6, abs=1)
    assert report(*command, "--max-memory", needed, "-o", "out.safetensors")["peak_bytes"] <= needed
