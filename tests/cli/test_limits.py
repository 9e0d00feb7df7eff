"""Input that would take minutes is refused, and whatever does take long ends on Ctrl-C."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from outputs import cpu_seconds, files, running, wait_until
from support import CIRCLE, FOX, ROOT, WAN, refused, report, run, write_tensors

LORAS = ROOT / "tests/cases/wan_lora"
TINY = ["generate", "-m", WAN / "t2v_odd_heads", *FOX]


def write_peft(patterns, layers):
    Path("peft").mkdir()
    tensors = {f"base_model.model.{layer}.lora_{side}.weight": np.ones((1, 1)) for layer in layers for side in "AB"}
    write_tensors("peft/adapter_model.safetensors", tensors)
    Path("peft/adapter_config.json").write_text(json.dumps({"lora_alpha": 1, "alpha_pattern": patterns}))


def write_slow_peft():
    """Each match takes a little less than one may."""
    write_peft({f"(a|a)+(b|c{index})": 2 for index in range(500)}, [f"{'a' * 13}x{index}" for index in range(500)])


def assert_stops_at_once(command, after=0.6):
    """It counts the processor's time, which a busy machine does not stretch."""
    with running(command) as process:
        wait_until(lambda: process.poll() is not None or cpu_seconds(process) > after)
        process.terminate()
        limit = cpu_seconds(process) + 1.5
        wait_until(lambda: cpu_seconds(process) > limit or process.poll() is not None)
        assert process.poll() == 130


def test_slow_patterns_are_refused():
    write_slow_peft()
    assert "alpha_pattern takes more than 3 seconds" in refused("lora", "inspect", "peft")


@pytest.mark.parametrize(
    ("patterns", "words"),
    [
        ({f"layer{index}": 2 for index in range(10_001)}, "10000 patterns"),
        ({"a" * 1001: 2}, "1000 bytes"),
        ({r"(?:.?){24}(?=\X*+$)\X*+[!?]": 2}, "match limit"),
    ],
)
def test_patterns_past_a_limit_are_refused(patterns, words):
    write_peft(patterns, ["a" * 230])
    assert words in refused("lora", "inspect", "peft")


def test_a_pattern_for_every_layer_of_a_large_model_is_fine():
    layers = [f"blocks.{block}.attn{number}.to_q" for block in range(500) for number in range(8)]
    spellings = [str, lambda name: "^" + name, lambda name: name.replace(".", r"\."), lambda name: name[7:]]
    write_peft({spellings[index % 4](layer): index + 2 for index, layer in enumerate(layers)}, layers)
    (adapter,) = report("lora", "inspect", "peft")["adapters"]
    scales = {layer["path"]: layer["scale"] for layer in adapter["layers"]}
    assert scales == {layer: index + 2 for index, layer in enumerate(layers)}


def test_too_many_loras_are_refused():
    flags = [*TINY, "--lora-model-dir", LORAS]
    assert "more than 100 <lora:...> tags" in refused(*flags, "-p", "<lora:first:0.01>" * 5000)
    assert "at most 100 LoRAs" in refused(*flags, *["--lora", LORAS / "first.safetensors"] * 101)
    assert "at most 1000 times" in refused(*flags, *["--lora-at", f"1:{LORAS}/first.safetensors"] * 1001)
    run(*flags, "-p", "a fox" + "<lora:first:0.01>" * 100)
    assert files() == ["output.mp4"]


@pytest.mark.parametrize(
    "command",
    [["lora", "inspect"], ["info"], ["lora", "merge", "-o", "a"], [*CIRCLE, "--lora"]],
    ids=["inspect", "info", "merge", "generate"],
)
def test_matching_patterns_ends_on_a_signal(command):
    write_slow_peft()
    assert_stops_at_once([*command, "peft"])


def test_a_decomposition_ends_on_a_signal():
    write_tensors("base", {"layer.weight": np.zeros((2500, 2500))})
    write_tensors("tuned", {"layer.weight": np.random.default_rng(0).normal(size=(2500, 2500))})
    assert_stops_at_once(["lora", "extract", "--base", "base", "--tuned", "tuned", "--rank", 1000, "-o", "a"])
    assert files() == ["base", "tuned"]


def test_the_reference_back_end_ends_on_a_signal():
    assert_stops_at_once([*CIRCLE, "--backend", "reference", "-W", 1024, "-H", 1024, "--video-frames", 9], after=4)


def test_a_slow_image_ends_on_a_signal(tmp_path_factory, monkeypatch):
    program = tmp_path_factory.mktemp("bin") / "ffmpeg"
    program.write_text(f"#!/bin/sh\ntouch {program}.started\nsleep 100\n")
    program.chmod(0o755)
    monkeypatch.setenv("MUTOSCOPE_FFMPEG", str(program))
    image = ROOT / "tests/cases/wan_images/first.png"
    with running(["generate", "-m", WAN / "ti2v", *FOX, "-i", image], stdout=subprocess.DEVNULL) as process:
        wait_until(program.with_suffix(".started").exists)
        process.terminate()
        assert process.wait(20) == 130
