"""Draws speed.png from the results that `forward` and `clip` saved, and beside them.

python -m tools.bench.chart build/bench/results.json
"""

import json
import sys
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Each side has a value for each round.
Bars = dict[str, list[float]]


def save(path: Path, workload: str, title: str, sides: dict[str, Any]) -> None:
    """Keeps the other workload's results."""
    results = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(results | {workload: {"title": title, "sides": sides}}, indent=1))
    draw(path)


def draw_bars(axes: Axes, title: str, bars: Bars, unit: str) -> None:
    names = sorted(bars, key=lambda name: median(bars[name]), reverse=True)
    for row, name in enumerate(names):
        middle, low, high = median(bars[name]), min(bars[name]), max(bars[name])
        axes.barh(row, middle, color="C0" if name.startswith("Mutoscope") else "0.7")
        axes.hlines(row, low, high, color="0.2")
        label = f"{middle:.{0 if middle >= 100 else 1}f} {unit}"
        axes.annotate(label, (high, row), xytext=(4, 0), textcoords="offset points", va="center", fontsize=9)
    axes.set(yticks=range(len(names)), yticklabels=names, xticks=[], xmargin=0.15)
    axes.set_title(title, loc="left", fontsize=10)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(path: Path) -> None:
    results = json.loads(path.read_text())
    panels: list[tuple[str, Bars, str]] = []
    if forward := results.get("forward"):
        panels.append((forward["title"], forward["sides"], "s"))
    if clip := results.get("clip"):
        sides = clip["sides"].items()
        seconds = {name: [sum(run["seconds"].values()) for run in runs] for name, runs in sides}
        memory = {name: [run["peak_bytes"] / 1e9 for run in runs] for name, runs in sides}
        panels += [(clip["title"], seconds, "s"), ("Its peak memory", memory, "GB")]
    rows = [len(bars) for _, bars, _ in panels]
    figure = Figure(figsize=(7, 0.28 * sum(rows) + 0.45 * len(rows)), layout="constrained")
    for axes, panel in zip(figure.subplots(len(rows), squeeze=False, height_ratios=rows)[:, 0], panels, strict=True):
        draw_bars(axes, *panel)
    figure.savefig(path.with_name("speed.png"), dpi=100)


if __name__ == "__main__":
    draw(Path(sys.argv[1]))
