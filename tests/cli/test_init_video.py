"""--init-video, --strength, --mask and --audio. tests/cases/editing holds Wan's against diffusers."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from footage import MODELS, WHOLE, each, levels, needs_ffmpeg, pattern, tone, write_clip
from outputs import probe
from support import made, refused, relative_error, report, run

pytestmark = needs_ffmpeg

T2V, LTX, H3 = (MODELS[name] for name in ("t2v", "ltx", "h3"))


def right_half(frames, side):
    mask = np.zeros((frames, side, side, 3), np.uint8)
    mask[:, :, side // 2 :] = 255
    return mask


def encoded(model, clip):
    """With a level of nearly 0, the result is the clip's own latents."""
    return made(*model.job("--init-video", clip, "--sigmas", "1,1e-7", "--strength", 0.5, "--no-decode"))["latents"]


@each(*WHOLE)
def test_a_mask_keeps_its_black_part_to_the_bit(model):
    frames = pattern(model.frames(1), 64)
    write_clip("clip.mkv", frames)
    write_clip("mask.mkv", right_half(1, 64))
    video = levels(made(*model.job("--init-video", "clip.mkv", "--mask", "mask.mkv", "--strength", 1))["video"])
    assert np.array_equal(video[:, :, :32], frames[:, :, :32])
    assert (video[:, :, 32:] != frames[:, :, 32:]).mean() > 0.9


@each("t2v", "ltx", "h3")
@pytest.mark.parametrize("sampler", ["euler", "euler_a", "unipc"])
def test_the_latents_are_kept_too_where_all_their_pixels_are(model, sampler):
    write_clip("clip.mkv", pattern(model.frames(2), 64))
    mask = right_half(model.frames(2), 64)
    mask[-1, 0, 0] = 255
    flags = ["--init-video", "clip.mkv", "--mask", write_clip("mask.mkv", mask), "--sampling-method", sampler]
    latents, own = made(*model.job(*flags, "--no-decode"))["latents"], encoded(model, "clip.mkv")
    kept = np.zeros(own.shape[2:], bool)
    kept[:, :, : own.shape[4] // 2] = True
    kept[-1, 0, 0] = False
    assert np.array_equal(np.abs(latents - own).max(axis=(0, 1)) < 1e-4, kept)


@each("t2v", "ltx", "h3")
def test_a_lower_strength_stays_nearer_to_the_clip(model):
    write_clip("clip.mkv", pattern(model.frames(1)))
    job = model.job("--init-video", "clip.mkv", "--sigmas", "1,0.6,0.3,0.05", "--no-decode")
    own = encoded(model, "clip.mkv")
    errors = [relative_error(made(*job, "--strength", strength)["latents"], own) for strength in (0.25, 0.5, 1)]
    assert 3 * errors[0] < errors[1] < errors[2]


@each("t2v", "ltx", "h3")
def test_a_long_clip_is_changed_in_windows_that_each_follow_their_own_part(model):
    write_clip("clip.mkv", pattern(model.frames(6)))
    job = model.job("--init-video", "clip.mkv", "--sigmas", "1,1e-3", "--strength", 0.5, "--no-decode")
    latents = made(*job, *model.in_windows())["latents"]
    assert 0 < relative_error(latents, encoded(model, "clip.mkv")) < 0.01


def test_the_clip_sets_the_size_the_length_and_the_rate():
    write_clip("clip.mkv", pattern(11, 48)[:, :32], fps="30000/1001")
    done = run(*T2V.job("--init-video", "clip.mkv", "-o", "changed.mp4"))
    assert "has 11 frames, of which the video takes the first 9" in done.stderr
    stream = probe("changed.mp4")
    assert (stream["width"], stream["height"], stream["nb_read_frames"]) == (48, 32, "9")
    assert stream["r_frame_rate"] == "30000/1001"


@pytest.mark.parametrize("name", ["mask.mkv", "mask"])
def test_a_clip_and_its_mask_are_resampled_to_a_given_rate(name):
    frames = pattern(18)
    write_clip("clip.mkv", frames, fps=32)
    mask = np.zeros_like(frames)
    mask[8:] = 255
    write_clip("mask.mkv", mask, fps=25)  # It is as long as the clip, so it goes with it frame for frame.
    Path("mask").mkdir()
    subprocess.run(["ffmpeg", "-v", "error", "-i", "mask.mkv", "mask/%d.png"], check=True)
    video = levels(made(*T2V.job("--init-video", "clip.mkv", "--mask", name, "--fps", 16))["video"])
    assert [any(np.array_equal(frame, own) for own in frames[2 * i :][:2]) for i, frame in enumerate(video)] == [
        i < 4 for i in range(9)
    ]


def test_a_clip_larger_than_the_model_has_learned_is_scaled_down():
    write_clip("clip.mkv", np.zeros((1, 2160, 3840, 3), np.uint8))
    settings = report(*T2V.job("--init-video", "clip.mkv", "--dry-run"))["settings"]
    assert (settings["width"], settings["height"]) == (1280, 720)


@each("t2v", "ltx", "h3")
def test_a_changed_clip_keeps_its_sound(model):
    frames, sound = pattern(model.frames(1)), tone(2)
    write_clip("clip.mkv", frames, sound=sound)
    write_clip("silent.mkv", frames)
    loud, silent = (made(*model.job("--init-video", name)) for name in ("clip.mkv", "silent.mkv"))
    assert np.array_equal(loud["audio"], sound[:, : 2000 * len(frames)])
    assert ("audio" in silent) == model.has_sound
    assert np.array_equal(loud["latents"], silent["latents"]) != model.has_sound


@each("t2v", "causal", "magi")
def test_a_model_without_sound_only_adds_the_track(model):
    write_clip("song.mkv", pattern(1), sound=tone(0.25)[:1])
    job = model.sized(1, "--fps", 16)
    plain, with_track = made(*job), made(*job, "--audio", "song.mkv")
    assert np.array_equal(plain["video"], with_track["video"])
    expected = np.zeros((2, 3000 * len(plain["video"])), np.float32)
    expected[:, :12000] = tone(0.25)[0]
    assert np.array_equal(with_track["audio"], expected)


def test_two_experts_change_over_where_they_would_in_the_whole_schedule():
    write_clip("clip.mkv", pattern(5))
    job = MODELS["two_experts"].job("--init-video", "clip.mkv", "--high-noise-steps", 4, "--steps", 4, "--dry-run")
    assert "6 steps (2 high-noise, 4 low-noise)" in report(*job)["summary"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (T2V.job("--strength", 0.5), "--strength needs --init-video"),
        (T2V.job("--mask", "clip.mkv"), "--mask needs --init-video"),
        (H3.job("--mask", "clip.mkv"), "--mask needs --init-video"),
        (LTX.job("--mask", "clip.mkv"), "--mask needs --init-video"),
        (T2V.job("--init-video", "clip.mkv", "--strength", 0.4), "leaves none of the 2 steps"),
        (T2V.job("--init-video", "clip.mkv", "--video-frames", 13), "has only 9 of the video's 13 frames"),
        (T2V.job("--init-video", "clip.mkv", "--mask", "short.mkv"), "short.mkv: has only 3 of the video's 9"),
        (T2V.job("--init-video", "clip.mkv", "--extend", "clip.mkv"), "--extend can't go with --init-video"),
        (T2V.job("--init-video", "clip.mkv", "-o", "clip.mkv"), "clip.mkv"),
        (T2V.job("--audio", "clip.mkv"), "clip.mkv: has no audio"),
        (H3.job("--init-video", "clip.mkv"), "the fewest that this model makes"),
        (H3.job("--audio", "clip.mkv"), "--audio is for"),
        (MODELS["causal"].job("--init-video", "clip.mkv"), "--init-video is for a model that makes whole clips"),
        (MODELS["magi"].job("--init-video", "clip.mkv"), "--init-video is for"),
    ],
)
def test_refusals(command, words):
    write_clip("clip.mkv", pattern(9))
    write_clip("short.mkv", pattern(3))
    assert words in refused(*command)


def test_a_damaged_sound_is_refused_before_any_work():
    write_clip("song.mkv", pattern(1), sound=np.full((1, 4800), np.nan, np.float32))
    assert "song.mkv: has samples that are NaN" in refused(*T2V.sized(1, "--audio", "song.mkv"))


def test_a_clip_that_was_cut_in_an_open_group_of_pictures_is_read():
    ffmpeg = ["ffmpeg", "-v", "quiet"]
    source = ["-f", "lavfi", "-i", "testsrc=32x32:rate=24:duration=3", "-pix_fmt", "yuv420p"]
    subprocess.run([*ffmpeg, *source, "-x264-params", "keyint=15:open-gop=1:bframes=3:b-adapt=0", "a.mp4"], check=True)
    subprocess.run([*ffmpeg, "-ss", "1.3", "-i", "a.mp4", "-c", "copy", "cut.mp4"], check=True)
    video = made(*T2V.job("--extend", "cut.mp4", "--video-frames", 4))["video"]
    assert len(video) == int(probe("cut.mp4")["nb_read_frames"]) + 4
