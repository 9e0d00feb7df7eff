"""Presets, remakes, stopped runs and batches."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, read_tensors

import mutoscope

PROMPT = "a red circle moving left"
QUICK = {"steps": 3, "frames": 5}
GROW = ROOT / "models/loras/grow.safetensors"


def frames_of(**settings):
    return mutoscope.generate(PROMPT, **QUICK | settings).frames


def test_a_preset_gives_the_model_and_the_defaults():
    Path("mine.json").write_text(json.dumps({**QUICK, "seed": 5, "loras": [{"path": str(GROW), "strength": 0.5}]}))
    expected = frames_of(loras=[(GROW, 0.5)], seed=42)
    assert np.array_equal(mutoscope.generate(PROMPT, preset="mine.json", seed=42).frames, expected)
    assert np.array_equal(mutoscope.Pipeline(preset=Path("mine.json")).generate(PROMPT, seed=42).frames, expected)


def test_a_preset_says_what_it_needs():
    preset = next(preset for preset in mutoscope.presets() if "init_image" in preset.needs)
    assert preset.download_bytes > 1e9
    with pytest.raises(mutoscope.InputError, match="needs init_image"):
        mutoscope.generate(PROMPT, preset=preset.name)


def test_a_video_is_remade_with_changes():
    first = frames_of(seed=7, loras=[GROW], output="first.safetensors")
    assert np.array_equal(mutoscope.generate(from_video="first.safetensors").frames, first)
    changed = mutoscope.generate(from_video="first.safetensors", seed=42, loras=[("grow", 0.5)])
    assert np.array_equal(changed.frames, frames_of(loras=[(GROW, 0.5)]))


def test_a_stopped_run_resumes_from_its_last_step():
    def stop(progress):
        if progress.stage == "denoise" and progress.done >= 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        frames_of(steps=6, output="clip.safetensors", on_progress=stop)
    seen = []
    video = mutoscope.resume("clip.safetensors", on_progress=seen.append)
    assert min(progress.done for progress in seen if progress.stage == "denoise" and progress.done > 0) >= 1
    assert np.array_equal(video.frames, frames_of(steps=6))
    assert [path.name for path in Path.cwd().iterdir()] == ["clip.safetensors"]


def test_a_batch_gives_each_take_its_output_or_its_error():
    sweep = {"sigmas": [[1, 0.5], [0.5, 1]], "lora": [0.5]}
    takes = mutoscope.batch(PROMPT, batch_count=2, sweep=sweep, loras=[GROW], frames=5, output="{n}.safetensors")
    assert [take.output for take in takes] == [Path("1.safetensors"), Path("2.safetensors"), None, None]
    assert "sigmas" in takes[2].error
    assert "seed=43" in takes[1].label
    expected = frames_of(steps=None, sigmas=[1, 0.5], seed=43, loras=[(GROW, 0.5)])
    assert np.array_equal(read_tensors("2.safetensors")["video"], expected)


def test_a_batch_keeps_the_video_that_it_starts_from():
    frames_of(output="1.safetensors")
    takes = mutoscope.batch(from_video="1.safetensors", sweep={"steps": [1, 2]}, output="{n}.safetensors")
    assert "one of the inputs" in takes[0].error
    assert takes[1].output == Path("2.safetensors")


def test_a_sweep_gives_what_a_preset_needs():
    frames_of(output="clip.safetensors")
    Path("mine.json").write_text(json.dumps({"steps": 1, "frames": 4, "needs": ["extend"]}))
    takes = mutoscope.batch(PROMPT, preset="mine.json", sweep={"extend": ["clip.safetensors"]}, output="a.safetensors")
    assert [take.error for take in takes] == [None]


def test_mistakes_in_the_call_are_refused():
    with pytest.raises(TypeError, match="needs a prompt"):
        mutoscope.generate()
    with pytest.raises(mutoscope.InputError, match="needs an output"):
        mutoscope.batch(PROMPT)
    with pytest.raises(mutoscope.InputError, match="not from both"):
        mutoscope.generate(preset="demo", from_video="first.mp4")
