"""Draws the clips that the demo model learns: one coloured shape sliding over a dark background."""

import itertools
import random
from typing import NamedTuple

import torch

SIZE = 64
FRAMES = 17
BACKGROUND = (0.06, 0.06, 0.09)
COLOURS = {
    "red": (0.95, 0.15, 0.15),
    "green": (0.15, 0.85, 0.2),
    "blue": (0.2, 0.35, 1.0),
    "yellow": (1.0, 0.9, 0.15),
}
SHAPES = ("circle", "square", "triangle")
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
PIXELS_PER_FRAME = 1.75


class Subject(NamedTuple):
    colour: str
    shape: str
    direction: str

    def prompt(self) -> str:
        return f"a {self.colour} {self.shape} moving {self.direction}"


SUBJECTS = [Subject(*words) for words in itertools.product(COLOURS, SHAPES, DIRECTIONS)]


def distance_outside(shape: str, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Signed distance in pixels from the edge of a shape centred on the origin, with y pointing down."""
    if shape == "circle":
        return torch.hypot(x, y) - 12
    if shape == "square":
        return torch.maximum(x.abs(), y.abs()) - 11
    return torch.maximum(y - 11, 0.866 * x.abs() - 0.5 * (y + 13))


def paint(colour: str, distance: torch.Tensor) -> torch.Tensor:
    foreground, background = (torch.tensor(rgb).view(3, 1, 1, 1) for rgb in (COLOURS[colour], BACKGROUND))
    return torch.lerp(background, foreground, (0.5 - distance).clamp(0, 1)) * 2 - 1


def draw(subject: Subject, rng: random.Random, scales: tuple[float, float] = (1, 1)) -> torch.Tensor:
    """Returns [3, FRAMES, SIZE, SIZE] in -1..1. `scales` are the shape's size in the first frame and in the last."""
    dx, dy = DIRECTIONS[subject.direction]
    along = rng.uniform(-3, 3) + PIXELS_PER_FRAME * (torch.arange(FRAMES) - FRAMES // 2).view(-1, 1, 1)
    across = rng.uniform(-12, 12)
    axis = torch.arange(SIZE) + 0.5 - SIZE / 2
    x = axis.view(1, 1, -1) - (dx * along + abs(dy) * across)
    y = axis.view(1, -1, 1) - (dy * along + abs(dx) * across)
    scale = torch.linspace(*scales, FRAMES).view(-1, 1, 1)
    return paint(subject.colour, scale * distance_outside(subject.shape, x / scale, y / scale))


def draw_wrapping(subject: Subject, centres: torch.Tensor) -> torch.Tensor:
    """A frame for each (x, y) of `centres`, in pixels from the top left. What leaves one edge enters opposite."""
    x, y = ((torch.arange(SIZE) + 0.5 - centres[..., None] + SIZE / 2) % SIZE - SIZE / 2).unbind(1)
    return paint(subject.colour, distance_outside(subject.shape, x[:, None, :], y[:, :, None]))
