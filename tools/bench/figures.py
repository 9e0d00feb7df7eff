"""How results are compared and printed."""

from statistics import median

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]


def summary(ratios: list[float]) -> str:
    return f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def difference(result: Array, expected: Array) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
