"""Sparse attention's speed against its true error, on the trained attention of facebook/dinov2-small."""

from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from PIL import Image, ImageOps
from safetensors.torch import save_file
from transformers import Dinov2Model

from tools.bench.figures import summary
from tools.bench.processes import Worker

SIDE = 1792  # It makes 16,384 tokens.
ERRORS = (0.01, 0.02, 0.05, 0.1, 0.2)


def write_layers(photo: Path | None, path: Path) -> None:
    """Each layer has its Q, K and V, without the class token."""
    image = Image.open(photo or get_sample_data("grace_hopper.jpg", asfileobj=False)).convert("RGB")
    pixels = torch.from_numpy(np.array(ImageOps.fit(image, (SIDE, SIDE)))) / 255
    pixels = (pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    layers: dict[str, torch.Tensor] = {}
    attend = torch.nn.functional.scaled_dot_product_attention

    def keep(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **_: object) -> torch.Tensor:
        layers[str(len(layers))] = torch.cat([q, k, v])[:, :, 1:].transpose(1, 2).contiguous()
        return attend(q, k, v)

    with patch("torch.nn.functional.scaled_dot_product_attention", keep), torch.inference_mode():
        Dinov2Model.from_pretrained("facebook/dinov2-small")(pixels.permute(2, 0, 1)[None])
    save_file(layers, path)


def plot(program: str, photo: Path | None, dtype: str, threads: str, rounds: int, folder: Path) -> None:
    layers = folder / f"attention-of-{photo.stem if photo else 'sample'}.safetensors"
    if not layers.exists():
        write_layers(photo, layers)
    worker = Worker([program, str(layers), dtype, threads], {})
    orders = ("regrouped", "consecutive")
    lines = ["dense", *(f"error {error} {order}" for order in orders for error in ERRORS)]
    turns: list[dict[str, Any]] = [{line: worker.ask(line) for line in lines} for _ in range(rounds)]
    worker.close()

    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    for order, color in zip(orders, ("C0", "0.55"), strict=True):
        points = []
        for asked in ERRORS:
            line = f"error {asked} {order}"
            speeds = [turn["dense"]["seconds"] / turn[line]["seconds"] for turn in turns]
            result = turns[-1][line]
            true = float(np.sqrt(np.mean(np.square(result["errors"]))))
            print(
                f"{order}, {asked:.0%} asked: {summary(speeds)}; density {result['density']:.2f}; "
                f"measured {result['measured']:.2%}; true {true:.2%}, "
                f"and {max(result['errors']) / asked:.2f}x the asked in the worst head",
                flush=True,
            )
            points.append((100 * true, median(speeds)))
            axes.annotate(f"{asked:.0%}", points[-1], xytext=(-14, 6), textcoords="offset points", color=color)
        axes.plot(*zip(*points, strict=True), "o-", color=color, label=f"{order} blocks")
    axes.axhline(1, color="0.85", zorder=0)
    axes.set(
        xscale="log", xlabel="true error, with the one asked for at each point", ylabel="speed ÷ dense attention's"
    )
    axes.set(ylim=(0, None), ymargin=0.15)
    axes.set_xticks([0.5, 1, 2, 5, 10], ["0.5%", "1%", "2%", "5%", "10%"])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(folder / "sparse.png", dpi=100)
