import os
import shutil
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from interpreter import ENDLESS, GROW, PROMPT, QUICK
from outputs import fake_ffmpeg
from support import CIRCLE, H3, LTX, ROOT, WAN, made, read_tensors

import mutoscope
from mutoscope import Binding, InputError, Pipeline

FLAGS = [*CIRCLE, "--steps", 2, "--video-frames", 9]


def frames_of(pipeline):
    return pipeline.generate(PROMPT, **QUICK).frames


def test_a_video_is_the_command_lines():
    video = Pipeline().generate(PROMPT, seed=np.int64(7), cfg_scale=3, fps=12, output=Path("v.safetensors"), **QUICK)
    assert np.array_equal(video.frames, made(*FLAGS, "-s", 7, "--cfg-scale", 3)["video"])
    assert np.array_equal(video.frames, read_tensors("v.safetensors")["video"])
    assert (video.frames.dtype, video.fps, video.sound) == (np.float32, 12, None)
    assert np.shares_memory(np.from_dlpack(video.frames), video.frames)


def test_audio_comes_with_the_video_and_before_an_iterators_frames():
    pipeline = Pipeline(LTX / "distilled")
    settings = {"width": 64, "height": 64, "frames": 9, "steps": 1}
    video = pipeline.generate("a fox", output="v.safetensors", **settings)
    assert np.array_equal(video.sound.samples, read_tensors("v.safetensors")["audio"])
    sounds = []
    assert np.array_equal(next(pipeline.frames("a fox", on_sound=sounds.append, **settings)), video.frames[0])
    assert np.array_equal(sounds[0].samples, video.sound.samples)
    assert sounds[0].rate == video.sound.rate > 0


def test_one_pipeline_changes_transformers_for_references_and_keeps_its_loras():
    pipeline = Pipeline(H3 / "model")
    pipeline.bind(pipeline.add_adapter(H3 / "comfy.safetensors"))
    settings = {"width": 32, "height": 32, "frames": 22, "steps": 2}
    flags = ["generate", "-m", H3 / "model", "-p", "a fox", "-W", 32, "-H", 32, "--video-frames", 22, "--steps", 2]
    flags += ["--lora", H3 / "comfy.safetensors"]
    references = {"ref_images": [H3 / "tall.png", str(H3 / "wide.png")]}, ["-r", H3 / "tall.png", "-r", H3 / "wide.png"]
    for keywords, extra in [({}, []), references, ({}, [])]:
        video, expected = pipeline.generate("a fox", **settings, **keywords), made(*flags, *extra)
        assert np.array_equal(video.frames, expected["video"])
        assert np.array_equal(video.sound.samples, expected["audio"])


@pytest.mark.parametrize("model", ["demo", "demo-causal"])
def test_an_iterator_gives_the_same_frames(model):
    pipeline = Pipeline(model)
    assert np.array_equal(list(pipeline.frames(PROMPT, **QUICK)), frames_of(pipeline))


def test_an_iterator_keeps_no_frames_and_leaving_it_stops_the_run():
    pipeline = Pipeline("demo-causal")
    expected = frames_of(pipeline)
    tracemalloc.start()
    for index, frame in enumerate(pipeline.frames(PROMPT, **ENDLESS)):
        if index == 40:
            assert tracemalloc.get_traced_memory()[1] < 8 * frame.nbytes
            break
    tracemalloc.stop()
    assert np.array_equal(frames_of(pipeline), expected)


def test_a_stopped_run_says_what_it_kept(caplog):
    next(Pipeline("demo-causal").frames(PROMPT, output="long.safetensors", frames=1005))
    assert "The finished chunks are kept" in caplog.text
    assert 0 < len(read_tensors("long.partial.safetensors")["video"]) < 20


def test_progress_and_notes_come_on_the_callers_thread(caplog):
    pipeline, seen, notes = Pipeline(backend="cpu"), [], []
    video = pipeline.generate(
        PROMPT,
        width=50,
        on_progress=lambda now: seen.append((threading.get_ident(), now)),
        on_note=notes.append,
        **QUICK,
    )
    assert {thread for thread, _ in seen} == {threading.get_ident()}
    assert {now.stage for _, now in seen} == {"text", "load", "denoise", "decode"}
    assert seen[-1][1] == mutoscope.Progress("decode", 9, 9)
    assert len(notes) == 1
    assert str(video.frames.shape[2]) in notes[0]
    assert caplog.messages == []
    pipeline.generate(PROMPT, width=50, **QUICK)
    assert caplog.messages == notes


@pytest.mark.parametrize("mode", ["immediately", "at_runtime"])
def test_adapters_bind_swap_and_leave_no_trace(mode):
    pipeline = Pipeline(adapter_mode=mode)
    plain = frames_of(pipeline)
    grow = pipeline.add_adapter(GROW)
    assert (grow.name, grow.skipped, len(grow.weights) > 0) == ("grow", (), True)
    for binding, strength in ((grow, "1"), (Binding(grow, [0.8, -0.3]), "0.8/-0.3")):
        pipeline.bind(binding)
        expected = made(*FLAGS, "--lora", f"{GROW}:{strength}", "--lora-apply-mode", mode)["video"]
        assert np.array_equal(frames_of(pipeline), expected)
    pipeline.bind()
    assert np.array_equal(frames_of(pipeline), plain)
    pipeline.bind(grow)
    pipeline.remove_adapter(grow)
    assert np.array_equal(frames_of(pipeline), plain)
    with pytest.raises(InputError, match="not registered"):
        pipeline.bind(grow)


def test_binding_in_a_loop_over_frames_changes_the_next_chunk():
    pipeline = Pipeline("demo-causal")
    grow = pipeline.add_adapter(GROW)
    plain = pipeline.generate(PROMPT, frames=21).frames
    pipeline.bind(Binding(grow, from_frame=1))
    expected = pipeline.generate(PROMPT, frames=21).frames
    pipeline.bind()
    frames = []
    for frame in pipeline.frames(PROMPT, frames=21):
        frames.append(frame)
        pipeline.bind(grow)
    assert np.array_equal(frames, expected)
    assert not np.array_equal(frames, plain)


def test_prompt_changes_reach_the_model():
    video = Pipeline("demo-causal").generate(PROMPT, frames=21, prompt_changes=[(1, "a blue square moving up")])
    flags = ["-m", "demo-causal", "--video-frames", 21, "--prompt-at", "1:a blue square moving up"]
    assert np.array_equal(video.frames, made(*CIRCLE, *flags)["video"])


def test_a_files_name_need_not_be_utf8():
    name = os.fsdecode(b"caf\xe9")
    assert Pipeline().add_adapter(shutil.copy(GROW, f"{name}.safetensors")).name == name
    with pytest.raises(InputError, match="caf"):
        Pipeline(Path(name))


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda _: Pipeline(thraeds=1), TypeError, "Did you mean 'threads'"),
        (lambda _: Pipeline(type="f8"), InputError, "'f8'"),
        (lambda _: Pipeline(ROOT / "absent"), InputError, "absent"),
        (lambda one: one.generate(PROMPT, step=1), TypeError, "Did you mean 'steps'"),
        (lambda one: one.frames(PROMPT, step=None), TypeError, "Did you mean 'steps'"),
        (lambda one: one.generate(None), TypeError, "prompt can't be None"),
        (lambda one: one.generate(PROMPT, steps=2.5), TypeError, "steps can't be 2.5"),
        (lambda one: one.generate(PROMPT, seed=-1), TypeError, "seed can't be -1"),
        (lambda one: one.generate(PROMPT, sigmas="10"), TypeError, "sigmas"),
        (lambda one: one.generate(PROMPT, steps=0), InputError, "steps"),
        (lambda one: one.generate(f"{PROMPT}<lora:grow:1>"), InputError, "lora_model_dir"),
        (lambda one: one.generate(PROMPT, prompt_changes=[(4, "<lora:grow:1>")]), InputError, "Use loras_at"),
        (lambda one: one.generate(PROMPT, output="a.mp4\0.mp4"), InputError, "null"),
        (lambda one: one.generate(PROMPT, output="absent/a.mp4"), InputError, "absent"),
        (lambda one: one.bind(GROW), TypeError, "add_adapter"),
        (lambda one: one.bind(Pipeline().add_adapter(GROW)), InputError, "not registered"),
        (lambda one: one.bind(Binding(one.add_adapter(GROW), [])), InputError, "empty"),
        (lambda one: one.bind(Binding(one.add_adapter(GROW), np.nan)), InputError, "finite"),
        (lambda one: one.bind(Binding(one.add_adapter(GROW), experts="high")), InputError, "high_noise"),
        (lambda one: one.bind(Binding(one.add_adapter(GROW), experts="high_noise")), InputError, "one transformer"),
    ],
)
def test_a_mistake_is_named(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake(Pipeline())
    assert list(Path.cwd().iterdir()) == []


def test_frames_that_would_not_fit_are_refused_first(monkeypatch):
    monkeypatch.setattr(mutoscope._native, "available_memory", lambda: 1000)
    with pytest.raises(InputError, match=r"Use frames\(\)"):
        frames_of(Pipeline())


def test_a_failure_while_running_is_a_run_error(tmp_path, monkeypatch):
    monkeypatch.setenv("MUTOSCOPE_FFMPEG", fake_ffmpeg(tmp_path, "echo broken >&2; exit 1")["MUTOSCOPE_FFMPEG"])
    with pytest.raises(mutoscope.RunError, match="broken.*latents"):
        Pipeline().generate(PROMPT, output="clip.mp4", **QUICK)


def test_a_video_has_the_models_negative_prompt_its_summary_and_the_vaes_size(caplog):
    pipeline = Pipeline(WAN / "t2v", backend="cpu", vae=WAN.parent / "reports/doubling_vae.safetensors")
    settings = {"width": 32, "height": 16, "frames": 1, "steps": 1}
    with caplog.at_level("INFO", "mutoscope"):
        video = pipeline.generate(PROMPT, **settings)
    assert video.frames.shape == (1, 32, 64, 3)
    assert video.summary.startswith("Wan 2.1 T2V, 1 step, cfg 5")
    assert video.summary in caplog.messages
    assert np.array_equal(pipeline.generate(PROMPT, negative_prompt=None, **settings).frames, video.frames)
    assert not np.array_equal(pipeline.generate(PROMPT, negative_prompt="", **settings).frames, video.frames)
