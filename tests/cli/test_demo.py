"""The embedded model, judged from its pixels."""

import itertools

import numpy as np
import pytest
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


def describe_wrapped(video):
    """Each frame's colour, shape, and direction since the frame before, for a shape that wraps round the edges."""
    lit = video.max(axis=-1) > 0.5
    colours = (video * lit[..., None]).sum(axis=(1, 2)) / lit.sum(axis=(1, 2))[:, None]
    fills = lit.sum(axis=(1, 2)) / lit.any(axis=1).sum(axis=1) / lit.any(axis=2).sum(axis=1)
    turns = np.exp(2j * np.pi * np.arange(64) / 64)
    centres = np.stack([lit.sum(axis=2) @ turns, lit.sum(axis=1) @ turns], axis=1)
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
