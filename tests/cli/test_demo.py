"""The embedded model, judged from its pixels."""

import itertools
import statistics
import subprocess

import numpy as np
import pytest
from footage import needs_ffmpeg, write_clip
from support import ROOT, made, read_tensors, run

COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0)}
# The share of its bounding box that each shape fills.
SHAPES = {"circle": np.pi / 4, "square": 1.0, "triangle": 0.5}
DIRECTIONS = {"left": (0, -20), "right": (0, 20), "up": (-20, 0), "down": (20, 0), "nowhere": (0, 0)}


def nearest(value, choices):
    return min(choices, key=lambda name: np.linalg.norm(np.subtract(value, choices[name])))


def describe(video):
    lit = video.max(axis=-1) > 0.5
    points = [np.argwhere(frame) for frame in lit]
    fill = np.mean([len(frame) / np.prod(np.ptp(frame, axis=0) + 1) for frame in points])
    movement = points[-1].mean(axis=0) - points[0].mean(axis=0)
    return nearest(video[lit].mean(axis=0), COLOURS), nearest(fill, SHAPES), nearest(movement, DIRECTIONS)


def test_the_48_prompts_give_their_colour_shape_and_direction():
    wrong = []
    for seed, words in enumerate(itertools.product(COLOURS, SHAPES, list(DIRECTIONS)[:4])):
        run("generate", "-p", "a {} {} moving {}".format(*words), "-s", seed, "-o", "clip.safetensors")
        video = read_tensors("clip.safetensors")["video"]
        assert video.shape == (17, 64, 64, 3)
        if describe(video) != words:
            wrong.append((words, describe(video)))
    print(f"{48 - len(wrong)} of 48 are right")
    assert len(wrong) <= 4, wrong


def centres_of(video):
    """Each frame's row and column, as angles in the complex plane, since the shape wraps round the edges."""
    lit = video.max(axis=-1) > 0.5
    turns = np.exp(2j * np.pi * np.arange(64) / 64)
    return np.stack([lit.sum(axis=2) @ turns, lit.sum(axis=1) @ turns], axis=1)


def describe_wrapped(video):
    """Each frame's colour, shape, and direction since the frame before, for a shape that wraps round the edges."""
    lit = video.max(axis=-1) > 0.5
    colours = (video * lit[..., None]).sum(axis=(1, 2)) / lit.sum(axis=(1, 2))[:, None]
    fills = lit.sum(axis=(1, 2)) / lit.any(axis=1).sum(axis=1) / lit.any(axis=2).sum(axis=1)
    centres = centres_of(video)
    moves = np.angle(centres[1:] / centres[:-1]) * 64 / (2 * np.pi)
    # It moves two pixels a frame.
    return [
        (nearest(colour, COLOURS), nearest(fill, SHAPES), nearest(10 * move, DIRECTIONS))
        for colour, fill, move in zip(colours[1:], fills[1:], moves, strict=True)
    ]


@pytest.mark.parametrize("words", [("red", "circle", "left"), ("yellow", "triangle", "down")])
def test_the_causal_demo_keeps_moving_and_stays_itself_for_1000_frames(words):
    video = made("generate", "-m", "demo-causal", "-p", "a {} {} moving {}".format(*words), "--video-frames", 1005)[
        "video"
    ]
    # The first chunk may be misshapen.
    assert set(describe_wrapped(video[9:])) == {words}


def test_the_causal_demo_follows_a_change_of_prompt():
    command = ["generate", "-m", "demo-causal", "-p", "a green square moving up", "--video-frames", 141]
    video = made(*command, "--prompt-at", "69:a blue square moving right")["video"]
    assert set(describe_wrapped(video[9:69])) == {("green", "square", "up")}
    assert set(describe_wrapped(video[73:])) == {("blue", "square", "right")}


@pytest.mark.parametrize("name", ["demo", "demo-causal"])
def test_it_is_small(name):
    assert sum(path.stat().st_size for path in (ROOT / "models" / name).rglob("*")) <= 12e6


def test_it_is_an_ordinary_folder():
    for name, model in {"embedded": "demo", "folder": ROOT / "models/demo"}.items():
        run("generate", "-m", model, "-p", "a green triangle moving up", "-o", f"{name}.safetensors")
    assert np.array_equal(read_tensors("embedded.safetensors")["video"], read_tensors("folder.safetensors")["video"])


EDITED = list(itertools.product(COLOURS, SHAPES, list(DIRECTIONS)[:4]))[::7]


def prompt_for(words):
    return ["generate", "-t", 1, "-p", "a {} {} moving {}".format(*words)]


def distance(centres, others):
    return np.linalg.norm(np.angle(centres / others), axis=1) * 64 / (2 * np.pi)


def frames_of(path):
    command = [
        "ffmpeg",
        "-v",
        "error",
        "-i",
        path,
        "-sws_flags",
        "lanczos+accurate_rnd+full_chroma_int",
        "-pix_fmt",
        "rgb24",
    ]
    raw = subprocess.check_output([*command, "-f", "rawvideo", "-"])
    return np.frombuffer(raw, np.uint8).reshape(-1, 64, 64, 3) / 255


@needs_ffmpeg
def test_a_low_strength_changes_the_colour_and_keeps_the_motion():
    drifts = []
    for seed, words in enumerate(EDITED):
        run(*prompt_for(words), "-s", seed, "-o", "clip.mp4")
        wanted = ("red" if words[0] == "green" else "green", *words[1:])
        video = made(*prompt_for(wanted), "--init-video", "clip.mp4", "--strength", 0.3)["video"]
        assert describe(video) == wanted
        drifts.append(distance(centres_of(video), centres_of(frames_of("clip.mp4"))).mean())
    print(f"the shape is {max(drifts):.2f} pixels from its path at worst")
    assert max(drifts) < 1.75  # It moves that far in a frame.


@needs_ffmpeg
def test_a_mask_leaves_the_rest_within_40_db():
    mask = np.zeros((1, 64, 64, 3), np.uint8)
    mask[:, :32] = 255
    write_clip("mask.mkv", mask)
    ratios = {"all": [], "beyond 4 pixels": []}
    for seed, words in enumerate(EDITED):
        run(*prompt_for(words), "-s", seed, "-o", "clip.mp4")
        clip = frames_of("clip.mp4")
        other = ("red" if words[0] == "green" else "green", *words[1:])
        job = [*prompt_for(other), "--init-video", "clip.mp4", "--mask", "mask.mkv"]
        error = (made(*job)["video"] - clip) ** 2
        assert error[:, 32:].mean() < 1e-4 < error[:, :32].mean() / 10
        # H.264 halves the resolution of the colours, so the new ones bleed over the mask's edge.
        run(*job, "-o", "changed.mp4")
        error = (frames_of("changed.mp4") - clip) ** 2
        for name, first in (("all", 32), ("beyond 4 pixels", 36)):
            ratios[name].append(-10 * np.log10(error[:, first:].mean()))
    print("the least dB of the rest in an .mp4:", {name: min(values).round(1) for name, values in ratios.items()})
    assert min(ratios["beyond 4 pixels"]) > 40


@needs_ffmpeg
@pytest.mark.parametrize("kind", ["safetensors", "mp4"])
def test_a_clip_extended_five_times_stays_itself_and_does_not_jump(kind):
    right, joins = [], []
    for seed, words in enumerate(EDITED):
        command = [*prompt_for(words), "-s", seed]
        run(*command, "-o", f"0.{kind}")
        for count in range(4):
            run(*command, "--extend", f"{count}.{kind}", "-o", f"{count + 1}.{kind}")
        video = made(*command, "--extend", f"4.{kind}")["video"]
        assert len(video) == 17 + 5 * 12
        right.append(np.mean(np.equal(describe_wrapped(video), words), axis=0))
        centres = centres_of(video)
        joins += list(distance(centres[17::12], centres[16:-1:12]))
    print(f"colour, shape, direction: {np.mean(right, axis=0)}; joins: {min(joins):.2f} to {max(joins):.2f} pixels")
    # The VAE alone now and then rounds a square's corners enough to make it a circle here.
    assert np.all(np.min(right, axis=0) >= [1, 0.75, 0.9])
    assert np.abs(np.subtract(joins, 1.75)).max() < 1


def test_a_long_video_turns_when_its_prompt_changes():
    command = [*prompt_for(("blue", "circle", "up")), "--video-frames", 101]
    described = describe_wrapped(made(*command, "--prompt-at", "53:a yellow circle moving right")["video"])
    assert statistics.mode(described[:52]) == ("blue", "circle", "up")
    assert statistics.mode(described[56:]) == ("yellow", "circle", "right")
