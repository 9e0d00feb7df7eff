"""Writes random checkpoints as fast as the disk takes them, without holding them in memory."""

import json
import math
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Shapes = dict[str, tuple[int, ...]]

# Drawing billions of values would take minutes, so a tensor is made of runs from random places in one pool.
POOL, RUN = 2**22, 2**18
ITEM_BYTES = {"F32": 4, "BF16": 2}


def distribution_of(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    """The mean and the deviation that keep activations near 1."""
    if name.endswith("gamma") or (name.endswith("weight") and len(shape) == 1):
        return 1, 0.02
    if len(shape) == 1:
        return 0, 0.02
    if name == "shared.weight":
        return 0, 1
    # T5 doesn't divide its scores by the root of a head's width.
    gain = 1 / 8 if name.endswith("SelfAttention.q.weight") else 1
    return 0, gain / math.sqrt(math.prod(shape[1:]))


def write_random(path: Path, shapes: Shapes, dtype: str = "F32", names: list[str] | None = None) -> None:
    """The same shapes always get the same values, and `names` stores them under other names."""
    rng = np.random.default_rng(0)
    normal = rng.standard_normal(POOL, np.float32)

    @cache
    def pool(mean: float, deviation: float) -> NDArray[np.generic]:
        values = (mean + deviation * normal).astype("<f4")
        return values if dtype == "F32" else (values.view("<u4") >> 16).astype("<u2")

    entries, end = {}, 0
    for name, shape in zip(names or shapes, shapes.values(), strict=True):
        start, end = end, end + math.prod(shape) * ITEM_BYTES[dtype]
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    header = json.dumps({"__metadata__": {"format": "pt"}} | entries)
    header += " " * (-(8 + len(header)) % 64)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        for name, shape in shapes.items():
            values = pool(*distribution_of(name, shape))
            for left in range(math.prod(shape), 0, -RUN):
                file.write(values[rng.integers(POOL - RUN) :][: min(left, RUN)].data)
