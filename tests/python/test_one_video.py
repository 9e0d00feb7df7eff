"""What the command line does around a job: tags, LoRAs by path, the rewriter, and downloads of only what runs."""

import numpy as np
import pytest
from downloads import weights_fetched
from interpreter import GROW, PROMPT, QUICK
from support import CIRCLE, FOX, QWEN, WAN, made, read_tensors, report

import mutoscope
from mutoscope import InputError, Pipeline
from tests.cli.conftest import hub, start_hub  # noqa: F401

FLAGS = [*CIRCLE, "--steps", 2, "--video-frames", 9]
FOX_SETTINGS = {"width": 32, "height": 32, "frames": 5, "steps": 2}


def test_a_tag_and_a_keyword_bring_a_lora_for_one_video():
    expected = made(*FLAGS, "--lora", f"{GROW}:0.5")["video"]
    pipeline = Pipeline(lora_model_dir=GROW.parent)
    assert np.array_equal(pipeline.generate(f"{PROMPT}<lora:grow:0.5>", **QUICK).frames, expected)
    assert np.array_equal(pipeline.generate(PROMPT, **QUICK).frames, made(*FLAGS)["video"])
    assert np.array_equal(pipeline.generate(PROMPT, loras=[(GROW, 0.5)], **QUICK).frames, expected)


def test_a_videos_loras_add_to_those_that_are_bound():
    pipeline = Pipeline()
    pipeline.bind(mutoscope.Binding(pipeline.add_adapter(GROW), 0.25))
    both = made(*FLAGS, "--lora", f"{GROW}:0.25", "--lora", GROW)["video"]
    assert np.array_equal(pipeline.generate(PROMPT, loras=[GROW], **QUICK).frames, both)
    assert np.array_equal(pipeline.generate(PROMPT, **QUICK).frames, made(*FLAGS, "--lora", f"{GROW}:0.25")["video"])


def test_the_rewriter_expands_the_prompt():
    text = report("rewrite", "-m", QWEN / "moe", "-p", "a cat", "--max-tokens", 8, "--type", "f32")["text"]
    pipeline = Pipeline(WAN / "t2v", type="f32")
    video = pipeline.generate("a cat", rewriter=QWEN / "moe", max_tokens=8, **FOX_SETTINGS)
    assert video.prompt == text
    assert np.array_equal(video.frames, pipeline.generate(text, **FOX_SETTINGS).frames)


def test_one_video_downloads_only_the_parts_that_it_runs(hub):  # noqa: F811
    video = mutoscope.generate("a red fox", model="acme/wan", decode=False, output="a.safetensors", **FOX_SETTINGS)
    assert weights_fetched(hub) == {"transformer", "text_encoder"}
    assert len(video.frames) == 0
    assert np.array_equal(
        read_tensors("a.safetensors")["latents"], made("generate", "-m", WAN / "t2v", *FOX)["latents"]
    )


def test_latents_with_nowhere_to_go_are_refused():
    with pytest.raises(InputError, match="needs an output"):
        mutoscope.generate(PROMPT, decode=False)


def test_an_error_names_its_setting_by_the_keyword():
    with pytest.raises(InputError, match=r"^cfg_scale is -1") as caught:
        mutoscope.generate(PROMPT, cfg_scale=-1)
    assert caught.value.setting == "cfg_scale"
