"""Flags that change the LoRAs, the prompts or the files of a record or a preset."""

import json
import shutil
from pathlib import Path

import pytest
from adapters import write_adapter
from footage import IMAGES, MODELS, needs_ffmpeg, start_of
from forms import weights_of
from support import CIRCLE, ROOT, WAN, refused, report, run

GROW = ROOT / "models/loras/grow.safetensors"
QUICK = [*CIRCLE, "--steps", 1, "--video-frames", 5]
LATENTS = ["--no-decode", "-o"]


def record_after(first, *changes):
    run(*first, *LATENTS, "first.safetensors")
    run("generate", "--from", "first.safetensors", *changes, *LATENTS, "second.safetensors")
    return report("info", "second.safetensors")


def uses_in(record, key):
    return [(lora["strengths"][0], lora.get(key)) for lora in record["adapters"]]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (["--lora", "grow:0.25"], [(0.25, [0]), (0.25, [1])]),
        (["--lora", "grow:0.25:blocks=1"], [(0.5, [0]), (0.25, [1])]),
        (["--lora", "grow:0.25:blocks=0-1"], [(0.25, [0, 1])]),
        (["--lora", "grow:1:blocks=2", "--lora", "grow:2:blocks=0"], [(1, [2]), (2, [0])]),
    ],
)
def test_the_parts_of_a_lora_keep_their_limits(changes, expected):
    first = [*QUICK, "--lora", f"{GROW}:0.5:blocks=0", "--lora", f"{GROW}:0.75:blocks=1"]
    assert uses_in(record_after(first, *changes), "blocks") == expected


@pytest.mark.parametrize("base", [["--from", "first.safetensors"], ["--preset", "mine.json"]])
@pytest.mark.parametrize("batch", [[], ["--sweep", "steps=2"]])
def test_a_tag_in_a_prompt_file_replaces_the_bases_lora(base, batch):
    run(*QUICK, "--lora", GROW, *LATENTS, "first.safetensors")
    Path("mine.json").write_text(json.dumps({"steps": 1, "frames": 5, "loras": [{"path": str(GROW)}]}))
    Path("prompt.txt").write_text("a fox <lora: loras/grow :0.25>")
    flags = ["--prompt-file", "prompt.txt", "--lora-model-dir", ROOT / "models"]
    run("generate", *base, *batch, *flags, *LATENTS, "second.safetensors")
    record = report("info", "second.safetensors")
    assert (record["prompt"].strip(), uses_in(record, "name")) == ("a fox", [(0.25, "grow")])


@needs_ffmpeg
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (["--high-noise-lora", "ink:0.5"], {(0.5, "high_noise"), (1, "low_noise")}),
        (["-p", "a fox<lora:ink:0.5>"], {(1, "high_noise"), (0.5, "low_noise")}),
    ],
)
def test_a_change_for_one_expert_leaves_the_other(changes, expected):
    model = MODELS["two_experts"]
    write_adapter(Path("ink.safetensors"), "lora", weights_of(IMAGES / "two_experts/transformer"))
    first = model.sized(1, *start_of(model), "--lora", "ink.safetensors")
    assert set(uses_in(record_after(first, *changes), "experts")) == expected


def test_two_loras_of_one_name_stay_apart():
    for folder, name in (("a", "first"), ("b", "second")):
        Path(folder).mkdir()
        shutil.copy(ROOT / f"tests/cases/wan_lora/{name}.safetensors", f"{folder}/lora.safetensors")
    first = ["generate", "-m", WAN / "t2v_odd_heads", "-p", "a fox", "-W", 32, "-H", 32, "--video-frames", 5]
    first += ["--steps", 1, "--lora", "a/lora.safetensors", "--lora", "b/lora.safetensors"]
    record = record_after(first, "--lora", "b/lora.safetensors:0.5")
    a, b = (lora["fingerprint"] for lora in report("info", "first.safetensors")["adapters"])
    assert uses_in(record, "fingerprint") == [(1, a), (0.5, b)]


def test_a_new_prompt_holds_for_an_extension():
    first = [*QUICK, "--video-frames", 21, "--prompt-at", "12:a red circle moving up"]
    extension = ["--extend", "first.safetensors", "--video-frames", 16]
    assert "prompt_changes" in record_after(first, *extension)
    assert "prompt_changes" not in record_after(first, *extension, "-p", "a red circle moving right")


@needs_ffmpeg
def test_an_extension_drops_the_keyframes():
    first = MODELS["ltx"].sized(1, "--keyframe", f"8:{IMAGES / 'first.png'}")
    assert "keyframes" not in record_after(first, "--extend", "first.safetensors", "--video-frames", 8)


def test_sparse_attentions_blocks_follow_its_new_kind():
    record = record_after([*QUICK, "--attention", "sparse"], "--attention-density", 0.5)
    assert record["attention_blocks"] == "consecutive"


def test_a_model_is_not_taken_for_one_with_the_same_weights():
    for name in ("one", "two"):
        shutil.copytree(WAN / "t2v", name)
        run(*MODELS["t2v"].sized(1, "-m", name), *LATENTS, f"{name}.safetensors")
    run("generate", "--from", "one.safetensors", *LATENTS, "again.safetensors")
    assert report("info", "again.safetensors")["model"] == "one"


@needs_ffmpeg
@pytest.mark.parametrize(("output", "source"), [("a_{seed}.gif", "a_42.gif"), ("a%d.png", "a3.png")])
def test_a_pattern_does_not_replace_the_source(output, source):
    run(*QUICK, "-o", output)
    before = Path(source).read_bytes()
    assert "one of the inputs" in run("generate", "--from", source, "--steps", 2, "-o", output, status=2).stderr
    assert Path(source).read_bytes() == before


def test_a_mistyped_name_gets_a_suggestion():
    assert "Did you mean steps?" in refused(*QUICK, "--sweep", "stpes=1,2")
    Path("mine.json").write_text('{"cfg-scale": 3}')
    assert "Did you mean cfg_scale?" in refused(*QUICK, "--preset", "mine.json")
