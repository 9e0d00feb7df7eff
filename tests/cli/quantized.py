"""Writes quantised files. Each function also gives the values that they stand for."""

import struct
from pathlib import Path

import numpy as np


def q8_0(values):
    blocks = values.reshape(-1, 32)
    scales = (np.abs(blocks).max(1, keepdims=True) / 127 + 1e-6).astype("<f2")
    levels = np.round(blocks / scales.astype("f4")).clip(-127, 127).astype("i1")
    data = np.hstack([scales.view("u1"), levels.view("u1")]).tobytes()
    return data, (levels * scales.astype("f4")).reshape(values.shape)


def write_gguf(path, tensors):
    """Matrices are Q8_0 where their size allows, reshaped for it as ComfyUI's converter does."""

    def text(words):
        return struct.pack("<Q", len(words.encode())) + words.encode()

    metadata, entries, data, decoded = [], b"", b"", dict(tensors)
    for name, values in tensors.items():
        shape, kind, raw = values.shape, 0, values.astype("<f4").tobytes()
        if values.ndim == 2 and values.size % 32 == 0:
            kind, (raw, decoded[name]) = 8, q8_0(values)
            if shape[1] % 32:
                metadata.append(text(f"comfy.gguf.orig_shape.{name}") + struct.pack("<IIQ2i", 9, 5, 2, *shape))
                shape = (values.size // 32, 32)
        while len(shape) > 1 and shape[0] == 1:
            shape = shape[1:]
        entries += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, len(data))
        data += raw + bytes(-len(raw) % 32)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)) + b"".join(metadata) + entries
    Path(path).write_bytes(header + bytes(-len(header) % 32) + data)
    return decoded


def fp8(values, kind):
    """The nearest fp8s' bits and values."""
    fraction, bias, finite = {"F8_E4M3": (3, 7, 0x7F), "F8_E5M2": (2, 15, 0x7C)}[kind]
    exponents, steps = np.divmod(np.arange(finite), 2**fraction)
    table = np.ldexp(steps + (exponents > 0) * 2**fraction, np.maximum(exponents, 1) - bias - fraction).astype("f4")
    nearest = np.searchsorted((table[1:] + table[:-1]) / 2, np.abs(values))
    return (nearest + 128 * (values < 0)).astype("u1"), np.copysign(table[nearest], values)
