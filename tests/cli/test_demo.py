"""The embedded model, judged from its pixels."""

import itertools

import numpy as np
from support import ROOT, read_tensors, run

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


def test_it_is_small():
    assert sum(path.stat().st_size for path in (ROOT / "models/demo").rglob("*")) <= 12e6


def test_it_is_an_ordinary_folder():
    for name, model in {"embedded": "demo", "folder": ROOT / "models/demo"}.items():
        run("generate", "-m", model, "-p", "a green triangle moving up", "-o", f"{name}.safetensors")
    assert np.array_equal(read_tensors("embedded.safetensors")["video"], read_tensors("folder.safetensors")["video"])
