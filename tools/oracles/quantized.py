"""Writes blocks of every quantised type with the `gguf` package, and what it and PyTorch decode them to.

python -m tools.oracles.quantized
"""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from safetensors.numpy import save_file

DATA = Path("tests/data/files")
TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
TYPES += ["F16", "BF16", "F32"]


def main() -> None:
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(DATA / "types.gguf", "wan")
    writer.add_custom_alignment(64)
    expected: dict[str, Any] = {}

    def add(name: str, kind: gguf.GGMLQuantizationType) -> None:
        """Random bytes reach every bit of a block. Those that make NaN or infinity are drawn again."""
        while name not in expected or not np.isfinite(expected[name]).all():
            blocks = rng.integers(0, 256, gguf.quant_shape_to_byte_shape((2, 512), kind), np.uint8)
            blocks &= 0xFF if "Q" in kind.name else 0xBF
            expected[name] = gguf.dequantize(blocks, kind).astype(np.float32)
        writer.add_tensor(name, blocks, raw_dtype=kind)

    with np.errstate(all="ignore"):
        for name in TYPES:
            add(name, gguf.GGMLQuantizationType[name])
        add("reshaped", gguf.GGMLQuantizationType.Q5_K)
    writer.add_array("comfy.gguf.orig_shape.reshaped", [16, 16, 1, 2, 2])
    expected["reshaped"] = expected["reshaped"].reshape(16, 16, 1, 2, 2)
    for name, shape in {"five.weight": (3, 4, 1, 2, 2), "joined.weight": (12, 1, 2, 2), "joined.bias": (3,)}.items():
        expected[name] = rng.standard_normal(shape, np.float32)
        writer.add_tensor(name, expected[name])
    expected["joined.weight"] = expected["joined.weight"].reshape(3, 4, 1, 2, 2)
    writer.add_array("words", ["▁a", "b"])
    writer.add_array("scores", [-0.5, 2.0])
    writer.add_bool("flag", True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()

    for name in ("e4m3fn", "e5m2"):
        expected[name] = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}")).float().numpy()
    save_file(expected, DATA / "types.safetensors")


if __name__ == "__main__":
    main()
