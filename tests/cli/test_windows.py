"""--extend, and videos that are made in windows."""

import itertools
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import vace
from footage import (
    CHUNKED,
    IMAGES,
    MODELS,
    WHOLE,
    Model,
    each,
    levels,
    needs_ffmpeg,
    pattern,
    start_of,
    tone,
    write_clip,
)
from outputs import fake_ffmpeg, files, finished_frames, interrupt, probe
from support import WAN, made, read_header, read_tensors, refused, relative_error, report, run, write_tensors

pytestmark = needs_ffmpeg

T2V, LTX, H3 = (MODELS[name] for name in ("t2v", "ltx", "h3"))


def windows_of(model):
    return [] if any(model is MODELS[name] for name in CHUNKED) else model.in_windows()


def extension(model, past, units=2):
    return model.job("--extend", past, "--video-frames", units * model.unit, *windows_of(model))


def first_difference(latents, other):
    return int(np.argmax((latents != other).any(axis=(0, 1, 3, 4))))


@each(*MODELS)
def test_saved_latents_stay_as_they_are_and_steer_what_follows(model):
    olds, news = [], []
    for seed in (1, 2):
        run(*model.sized(2, *start_of(model), "-s", seed, "-o", "old.safetensors"))
        olds.append(read_tensors("old.safetensors"))
        news.append(made(*extension(model, "old.safetensors")))
    count = olds[0]["latents"].shape[2]
    assert np.array_equal(news[0]["latents"][:, :, :count], olds[0]["latents"])
    assert len(news[0]["video"]) == model.frames(4)
    assert relative_error(news[0]["latents"][:, :, count:], news[1]["latents"][:, :, count:]) > 1e-4
    if model.has_sound:
        old = olds[0]["audio_latents"]
        assert np.array_equal(news[0]["audio_latents"][:, :, : old.shape[2]], old)
    else:
        assert np.array_equal(news[0]["video"][: model.frames(2)], olds[0]["video"])


@each(*MODELS)
def test_a_clip_comes_first_as_it_is_with_its_sound(model):
    frames, sound = pattern(model.frames(1) + 2, model.side), tone(4)
    write_clip("clip.mkv", frames, sound=sound)
    joined = made(*extension(model, "clip.mkv"))
    assert len(joined["video"]) == len(frames) + 2 * model.unit
    assert np.array_equal(levels(joined["video"][: len(frames)]), frames)
    rate = int(read_header("made.safetensors")[0]["__metadata__"]["mutoscope.sample_rate"])
    assert joined["audio"].shape[1] == round(len(joined["video"]) / 24 * rate)
    join = round(len(frames) / 24 * rate)
    before = slice(rate // 100, join - rate // 100)
    assert relative_error(joined["audio"][:, before], tone(4, rate)[:, before]) < 0.02
    assert joined["audio"][:, join:].any() == model.has_sound


@each("t2v", "ltx", "h3", "causal", "magi")
def test_it_goes_on_from_the_end_of_a_long_clip(model):
    frames = pattern(130)

    def added(changed):
        write_clip("clip.mkv", np.where(np.arange(130)[:, None, None, None] == changed, 0, frames).astype(np.uint8))
        run(*extension(model, "clip.mkv", 1), "--no-record", "-o", "frame_%d.png")
        return Path(f"frame_{129 + model.unit}.png").read_bytes()

    assert added(0) == added(-1) != added(129)


@each("t2v", "ltx", "h3", "magi")
def test_one_image_is_enough_to_go_on_from(model):
    frames = pattern(1)
    video = made(*extension(model, write_clip("clip.mkv", frames), 1))["video"]
    assert np.array_equal(levels(video[:1]), frames)
    assert len(video) > 1 + model.unit / 2


@each("ltx", "h3")
def test_the_clips_sound_steers_what_follows(model):
    frames = pattern(model.frames(2))
    write_clip("loud.mkv", frames, sound=tone(2))
    write_clip("silent.mkv", frames)
    loud, silent = (made(*extension(model, name), "--no-decode") for name in ("loud.mkv", "silent.mkv"))
    assert relative_error(loud["audio_latents"][:, :, -4:], silent["audio_latents"][:, :, -4:]) > 1e-4


@each("t2v", "ti2v", "ltx", "h3")
def test_a_video_in_windows_is_the_same_in_one_run_or_in_two(model):
    flags = [*model.in_windows(), "--sampling-method", "euler_a", "--no-decode"]
    whole = made(*model.sized(7, *flags))
    run(*model.sized(3, *flags, "-o", "start.safetensors"))
    joined = made(*extension(model, "start.safetensors", 4), *flags)
    assert whole.keys() == joined.keys()
    assert all(np.array_equal(whole[name], joined[name]) for name in whole)


@each(*WHOLE)
def test_a_change_of_prompt_starts_with_the_next_window(model):
    job = model.sized(7, *start_of(model), *model.in_windows(), "--no-decode")
    plain = made(*job)["latents"]
    changed = made(*job, "--prompt-at", f"{model.frames(4)}:rain")["latents"]
    unit_latents = 5 if model is H3 else 1
    assert first_difference(plain, changed) == plain.shape[2] - 2 * unit_latents


def test_so_does_a_lora():
    rng = np.random.default_rng(0)
    halves = {"A": rng.normal(size=(2, 48)), "B": rng.normal(size=(48, 2))}
    write_tensors("ink.safetensors", {f"blocks.0.self_attn.v.lora_{key}.weight": half for key, half in halves.items()})
    job = T2V.sized(7, *T2V.in_windows(), "--no-decode")
    assert first_difference(made(*job)["latents"], made(*job, "--lora-at", "13:ink.safetensors")["latents"]) == 4


@pytest.mark.parametrize("name", ["two_experts", "ltx", "h3"])
def test_an_end_image_is_for_the_last_window(name):
    model = MODELS[name]
    job = model.sized(5, "-i", IMAGES / "first.png", *model.in_windows(), "--no-decode")
    one, other = (made(*job, "--end-img", IMAGES / end)["latents"] for end in ("first.png", "last.png"))
    # H3's text encoder sees the images in every window.
    assert first_difference(one, other) == (0 if model is H3 else 4)
    assert relative_error(one[:, :, -1], other[:, :, -1]) > 1e-4


def test_each_window_gets_its_own_keyframes_sound_and_part_of_a_reference():
    job = LTX.sized(7, *LTX.in_windows(), "--no-decode", "--image-crf", 0)
    frames, sound = pattern(57), tone(6)
    write_clip("a.mkv", frames, sound=sound)
    frames[50:], sound[:, 100_000:] = 0, 0
    write_clip("b.mkv", frames, sound=sound)
    for one, other in [
        (["--keyframe", f"48:{IMAGES / 'first.png'}"], ["--keyframe", f"48:{IMAGES / 'last.png'}"]),
        (["--ref-video", "a.mkv", *job[-2:]], ["--ref-video", "b.mkv", *job[-2:]]),
        (["--audio", "a.mkv"], ["--audio", "b.mkv"]),
    ]:
        image = ["-i", IMAGES / "first.png"]
        assert first_difference(*(made(*job, *image, *flags)["latents"] for flags in (one, other))) == 6


def test_vace_follows_a_long_control_window_by_window(tmp_path):
    vace.write_all(tmp_path)
    model = Model(["-m", "model", "--steps", 2, "-r", "wide.png"], 1, 4)
    frames = pattern(29)
    write_clip("a.mkv", frames)
    frames[-1] = 0
    write_clip("b.mkv", frames)
    one, other = (made(*model.job("--control-video", name, *model.in_windows())) for name in ("a.mkv", "b.mkv"))
    assert len(one["video"]) == 29
    assert first_difference(one["latents"], other["latents"]) == 6
    shutil.copy("made.safetensors", "old.safetensors")
    assert np.array_equal(made(*extension(model, "old.safetensors"))["video"][:29], other["video"])


def test_the_default_window_is_what_the_model_was_trained_for():
    for model, longest in [(T2V, 81), (MODELS["ti2v"], 121), (LTX, 481), (H3, 362)]:
        job = model.job("-W", 32, "-H", 32, "--dry-run", "--video-frames")
        assert "window_frames" not in report(*job, longest)["settings"]
        long = report(*job, longest + model.unit)
        assert long["settings"]["window_frames"] == longest
        assert "in 2 windows" in long["summary"]
    clip = write_clip("clip.mkv", pattern(9), fps=50)
    settings = report(*LTX.job("--extend", clip, "--dry-run"))["settings"]
    assert (settings["window_frames"], settings["window_overlap"]) == (1001, 49)


@pytest.mark.parametrize(
    ("name", "source"), [("t2v", "latents"), *itertools.product(["t2v", "ltx", "h3"], ["prompt", "init", "clip"])]
)
def test_ten_times_the_length_takes_no_more_memory(name, source):
    model = MODELS[name]
    peaks = []
    for frames in (90, 900):  # H3 reaches its steady memory in its fourth window, which ends at frame 90.
        units = frames // model.unit
        flags = ["--sigmas", 1, *model.in_windows(2), "-o", "long.mp4"]
        job = model.sized(units, *flags)
        if source == "latents":
            run(*job, "--no-decode", "-o", "old.safetensors")
            job = [*extension(model, "old.safetensors"), *flags]
        elif source != "prompt":
            write_clip("clip.mkv", pattern(model.frames(units), 128), sound=tone(frames / 24))
            job += ["--init-video", "clip.mkv", "--mask", "clip.mkv", "--strength", 1]
            if source == "clip":
                job = [*extension(model, "clip.mkv"), "-W", 32, "-H", 32, *flags]
        done = report(*job)
        assert done["plan"]["peak_bytes"] >= done["peak_bytes"]
        assert int(probe("long.mp4")["nb_read_frames"]) == done["frames"] >= model.frames(units)
        peaks.append(done["peak_bytes"])
    print(peaks)
    assert peaks[1] <= 1.1 * peaks[0]


@each("ltx", "h3")
def test_the_audio_of_windows_is_decoded_in_pieces_that_join_exactly(model):
    run(*model.sized(110 // model.unit, *model.in_windows(), "--sigmas", 1, "-o", "pieces.safetensors"))
    whole = made("decode", *model.flags[:2], "pieces.safetensors", "--type", "f32")["audio"]
    assert relative_error(read_tensors("pieces.safetensors")["audio"], whole) < 1e-4


@each("t2v", "ltx")
def test_a_stopped_run_keeps_its_windows_and_can_go_on_from_them(model):
    flags = [*model.in_windows(), "--no-decode"]
    message = interrupt(model.sized(20_001, *flags, "-o", "long.safetensors"), lambda _: finished_frames() >= 6)
    assert files() == ["long.safetensors.state", "long.unfinished.safetensors"]
    assert "which --extend can go on from" in message
    units = finished_frames() - 1
    run(*shlex.split(re.search("mutoscope (decode .*) -o VIDEO", message)[1]), "-o", "so_far.mp4")
    assert probe("so_far.mp4")["nb_read_frames"] == str(model.frames(units))
    joined = made(*extension(model, "long.unfinished.safetensors"), "--no-decode")
    whole = made(*model.sized(units + 2, *flags))
    assert all(np.array_equal(whole[name], joined[name]) for name in whole)


@pytest.mark.parametrize(
    "flags", [["--extend", "clip.mkv", "--video-frames", 8], ["--init-video", "clip.mkv", "--mask", "clip.mkv"]]
)
@each("t2v", "ltx")
def test_the_advice_after_a_failure_gives_the_video_with_its_footage(model, flags, tmp_path):
    write_clip("clip.mkv", pattern(41), sound=tone(2))
    job = model.job(*flags, *model.in_windows(2))
    run(*job, "-o", "whole.mp4", "--no-record")
    real = shutil.which("ffmpeg")
    failing = fake_ffmpeg(tmp_path, f'case "$*" in *libx264*) exit 1;; esac; exec {real} "$@"')
    message = run(*job, "-o", "lost.mp4", env=failing, status=1).stderr
    command = shlex.split(re.search("mutoscope (decode .*) -o VIDEO", message)[1])
    run(*command, "--type", "f32", "-t", 1, "--no-record", "-o", "found.mp4")
    assert Path("found.mp4").read_bytes() == Path("whole.mp4").read_bytes()
    assert "which they don't hold" in run(*command[:4], "-o", "bare.mp4").stderr


@each("t2v", "ltx", "magi")
def test_a_file_of_latents_keeps_the_clip_and_the_sound_that_it_was_joined_with(model):
    write_clip("clip.mkv", pattern(model.frames(1) + 2), sound=tone(1))
    run(*extension(model, "clip.mkv", 1), "-o", "once.safetensors")
    once, twice = read_tensors("once.safetensors"), made(*extension(model, "once.safetensors", 1))
    assert len(twice["video"]) == len(once["video"]) + model.unit
    assert np.array_equal(levels(twice["video"][: -model.unit]), levels(once["video"]))
    assert np.array_equal(twice["latents"][:, :, : once["latents"].shape[2]], once["latents"])
    before_the_fade = once["audio"].shape[1] - 480
    assert np.array_equal(twice["audio"][:, :before_the_fade], once["audio"][:, :before_the_fade])


def test_magi_goes_on_in_the_chunks_of_its_saved_latents():
    model = MODELS["magi"]
    run(*model.sized(1, "-o", "old.safetensors"))
    job = extension(model, "old.safetensors", 1)
    usual = [word for word in job if word not in ("--chunk-frames", 3)]
    assert np.array_equal(made(*usual)["video"], made(*job)["video"])
    assert "was made in chunks of 3" in refused(*usual, "--chunk-frames", 4)


def test_the_sound_of_a_partial_video_ends_with_it():
    write_clip("song.mkv", pattern(1), sound=tone(1, 8000), rate=8000)
    job = MODELS["causal"].sized(2000, "--audio", "song.mkv", "-o", "long.mp4")
    interrupt(job, lambda _: finished_frames() >= 30)
    command = ["ffprobe", "-v", "error", "-show_entries", "stream=duration", "-of", "csv=p=0", "long.partial.mp4"]
    video, audio = map(float, subprocess.check_output(command).split())
    assert video - 0.2 < audio < video + 10


@each("t2v", "ltx", "h3", "causal")
@pytest.mark.parametrize("split", [["--sequence-ranks", 1], ["--sequence-ranks", 2]], ids=["tensor", "sequence"])
def test_on_two_ranks(model, split):
    write_clip("clip.mkv", pattern(model.frames(1)), sound=tone(1))
    job = extension(model, "clip.mkv", 4)
    assert relative_error(made(*job, *split, ranks=2)["video"], made(*job)["video"]) < 1e-4


@each("ti2v", "ltx", "h3")
def test_on_each_back_end(model, backend):
    write_clip("clip.mkv", pattern(model.frames(1)), sound=tone(0.1))
    job = [*extension(model, "clip.mkv", 1), "--no-decode"]
    expected, own = made(*job), made(*job, "--backend", backend.name, **backend.options)
    assert max(relative_error(own[name], expected[name]) for name in expected) < 1e-4


def test_a_prefix_is_the_last_32_frames_of_its_video():
    frames = pattern(50)
    job = MODELS["magi"].sized(0, "--no-decode", "--prefix-video")
    whole, end = write_clip("whole.mkv", frames), write_clip("end.mkv", frames[-32:])
    assert np.array_equal(made(*job, whole)["latents"], made(*job, end)["latents"])


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (T2V.job("--extend", "old.safetensors", "-W", 64), "of a 32x32 video, which can't be resized"),
        (T2V.job("--extend", "old.safetensors", "-i", IMAGES / "first.png"), "both say how the video starts"),
        (T2V.job("--extend", "old.safetensors", "-o", "old.safetensors"), "it is one of the inputs"),
        (T2V.job("--extend", WAN / "t2v/vae/diffusion_pytorch_model.safetensors"), "no tensor named 'latents'"),
        (LTX.job("--extend", "old.safetensors"), "holds latents of the family 'Wan'"),
        (T2V.sized(4, "--window-frames", 9, "--window-overlap", 9), "Lower it to 5 or less"),
        (T2V.sized(4, "--prompt-at", "9:rain"), "this video is one window"),
        (T2V.sized(4, "--window-frames", 1), "--window-frames is 1"),
        (MODELS["causal"].job("--window-frames", 9), "is for a model that makes whole clips"),
    ],
)
def test_refusals(command, words):
    run(*T2V.sized(1, "--no-decode", "-o", "old.safetensors"))
    assert words in refused(*command)
