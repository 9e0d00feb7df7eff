"""Presets that users write, and the commands `presets` and `download`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from adapters import write_adapter
from downloads import assert_cache_is_sound
from forms import weights_of
from support import FOX, QWEN, WAN, made, read_tensors, refused, report, run

SMALL = {"model": str(WAN / "t2v"), "width": 32, "height": 32, "frames": 5, "steps": 2}
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="there is no ffmpeg")


def write(path, **keys):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(keys, indent=2))
    return path


@pytest.fixture
def own(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    return Path(os.environ["XDG_CONFIG_HOME"], "mutoscope/presets")


def settings(preset, *arguments):
    return report("generate", "--preset", preset, *arguments, "--dry-run")["settings"]


def test_a_preset_gives_the_bits_of_its_flags_with_paths_that_start_at_its_file():
    shutil.copytree(WAN / "t2v", "look/wan")
    write_adapter("look/ink.safetensors", "lora", weights_of(WAN / "t2v/transformer"))
    write("look/p.json", **SMALL | {"model": "wan", "prompt": "a red fox", "loras": [{"name": "ink.safetensors"}]})
    expected = made("generate", *FOX, "-m", "look/wan", "--lora", "look/ink.safetensors")
    assert np.array_equal(made("generate", "--preset", "look/p.json")["video"], expected["video"])
    weaker = made("generate", "--preset", "look/p.json", "--lora", "look/ink.safetensors:0")
    assert np.array_equal(weaker["video"], made("generate", *FOX, "-m", "look/wan")["video"])

    run("generate", "--preset", "look/p.json", "--no-decode", "-o", "latents.safetensors")
    run("decode", "latents.safetensors", "--preset", "look/p.json", "-o", "decoded.safetensors")
    assert np.array_equal(read_tensors("decoded.safetensors")["video"], expected["video"])


def test_flags_go_on_top_wherever_they_stand():
    write("p.json", **SMALL | {"steps": None, "sigmas": [1, 0.5], "seed": 7})
    assert settings("p.json")["seed"] == 7
    typed = report("generate", "--steps", 3, "-s", 42, "--preset", "p.json", "--dry-run")["settings"]
    assert (typed["steps"], typed["seed"], "sigmas" in typed) == (3, 42, False)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("flags", "size"),
    [([], (256, 64)), (["-W", 128], (128, 32)), (["-H", 96], (384, 96)), (["-W", 64, "-H", 64], (64, 64))],
)
def test_an_image_gives_its_shape_to_the_presets_area(flags, size):
    Path("wide.ppm").write_bytes(b"P6\n40 10\n255\n" + bytes(1200))
    write("p.json", model=str(WAN / "ti2v"), width=128, height=128, frames=5)
    found = settings("p.json", "-i", "wide.ppm", *flags)
    assert (found["width"], found["height"]) == size


def test_own_presets_are_found_by_name_and_build_on_others(own):
    write(own / "small.json", **SMALL, title="Small", cfg_scale=3, flow_shift=7)
    write(own / "smaller.json", base="small", steps=1, flow_shift=None)
    write(own / "demo.json", base="demo", steps=3)
    found = settings("smaller")
    assert (found["steps"], found["cfg_scale"], found["flow_shift"] == 7) == (1, 3, False)
    assert settings("demo")["steps"] == 3
    assert "Small (your own)" in run("presets").stdout
    write("a/b.json", base="../c.json")
    write("c.json", base="small", steps=4)
    assert settings("a/b.json")["steps"] == 4


def test_a_broken_preset_of_ones_own_does_not_hide_the_others(own):
    write(own / "broken.json", stpes=1)
    done = run("presets", "--json")
    assert "broken.json: 'stpes' is not a setting" in done.stderr
    assert "demo" in [preset["name"] for preset in json.loads(done.stdout)["presets"]]


def test_what_presets_prints_is_a_preset():
    printed = report("presets", "wan2.2-i2v-turbo")
    assert report("presets", write("copy.json", **printed)) == printed | {"name": "copy"}
    shown = run("presets", "wan2.2-i2v-turbo").stdout
    assert all(word in shown for word in ("-i\n", "GB", "lightx2v", "Apache"))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"output": "../notes.mp4"}, "can't set output"),
        ({"overwrite": True}, "can't set overwrite"),
        ({"steps": "many"}, "steps must be a whole number"),
        ({"scheduler": "karras"}, "karras"),
        ({"needs": ["steps"]}, "must name an input"),
        ({"title": "\x1b[2J"}, "control character"),
        ({"base": "p.json"}, "is a circle"),
        ({"base": "nothing"}, "its base, 'nothing', is not a preset"),
        ({"nodes": [], "links": []}, "is a workflow of ComfyUI"),
    ],
)
def test_a_mistake_is_refused_with_the_files_name(keys, words):
    message = refused("generate", "--preset", write("p.json", **keys), "-p", "a fox")
    assert "p.json" in message
    assert words in message


def test_files_as_editors_save_them():
    text = json.dumps(SMALL, indent=2)
    Path("windows.json").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode())
    assert settings("windows.json") == settings(write("clean.json", **SMALL))
    for data, words in [
        (text.encode("utf-16"), "UTF-16"),
        (b'{"steps": 2,\n}', "line 2"),
        (b"", "it is empty"),
        (b"[]", "must be an object"),
        (b" " * 2**21, "too large"),
    ]:
        Path("p.json").write_bytes(data)
        assert words in refused("presets", "p.json")


@pytest.mark.parametrize(("typed", "meant"), [("wan22-i2v", "wan2.2-i2v"), ("video_minimax_h3_r2v", "h3-ref")])
def test_an_unknown_name_suggests_the_nearest(typed, meant):
    assert f"Did you mean {meant}?" in refused("download", typed)


def test_download_fetches_a_model_for_use_offline(hub, monkeypatch):
    size = sum(len(data) for data in hub.files["acme/wan"].values())
    assert 0.9 * size < report("download", "acme/wan", "--dry-run")["download_bytes"] <= size
    assert not any(path.endswith(".safetensors") for path in hub.fetched())
    assert run("download", "acme/wan").stdout.startswith("downloaded ")
    assert_cache_is_sound(hub)
    hub.put_folder("acme/writer", QWEN / "moe")
    run("download", "acme/writer")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    run("generate", *FOX, "-m", "acme/wan", "--rewriter", "acme/writer", "--dry-run")
