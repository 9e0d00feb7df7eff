"""Writes ComfyUI's weight formats. Each writer gives a layer's marker, its tensors, and the values that they stand for.

tests/cases/comfy holds the same formats against comfy-kitchen's own files.
"""

import json

import numpy as np
from quantized import fp8
from support import write_raw

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], "f4")


def group_for(width):
    return max(group for group in (1, 4, 16, 64, 256) if width % group == 0)


def rotated(values, group):
    matrix = np.ones((1, 1))
    while len(matrix) < group:
        matrix = np.kron(matrix, 0.5 - np.eye(4)[::-1])
    return (values.reshape(-1, group) @ matrix).reshape(values.shape).astype("f4")


def padded(values, rows, columns):
    return np.pad(values, [(0, -values.shape[0] % rows), (0, -values.shape[1] % columns)])


def swizzled(scales):
    scales = padded(scales, 128, 4)
    return scales.reshape(len(scales) // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).reshape(scales.shape)


def nibbles(codes):
    codes = codes.astype("u1") & 15
    return codes[:, 0::2] | codes[:, 1::2] << 4


def by_rows(values, largest):
    scales = np.abs(values).max(1, keepdims=True) / np.float32(largest)
    return np.round(values / scales), scales


def int8(values, group=1):
    codes, scales = by_rows(rotated(values, group), 127)
    marker = {"format": "int8_tensorwise"} | ({"convrot": True, "convrot_groupsize": group} if group > 1 else {})
    tensors = {"weight": ("I8", codes.astype("i1")), "weight_scale": ("F32", scales)}
    return marker, tensors, rotated(codes * scales, group)


def int8_convrot(values):
    return int8(values, group_for(values.shape[1]))


def w4a4(values):
    group = group_for(values.shape[1])
    codes, scales = by_rows(rotated(values, group), 7)
    tensors = {"weight": ("I8", nibbles(codes.astype("i1"))), "weight_scale": ("F32", scales[:, 0])}
    return {"format": "convrot_w4a4", "convrot_groupsize": group}, tensors, rotated(codes * scales, group)


def grouped(values, bits):
    group, middle = group_for(values.shape[1]), 2 ** (bits - 1)
    integers, scales = by_rows(rotated(values, group), 127)
    runs = integers.reshape(len(values), -1, 4)
    stored, relative = fp8(np.abs(runs).max(2, keepdims=True) / (middle - 1) + 0.01, "F8_E4M3")
    levels = np.round(runs / relative).clip(-middle, middle - 1)
    codes = (levels + middle).astype("u1").reshape(values.shape)
    weight = nibbles(codes)
    if bits == 6:
        weight = np.hstack([weight, sum((codes[:, i::4] >> 4) << 2 * i for i in range(4))])
    name = "w6a8_int8" if bits == 6 else "asym_w4a8_int8"
    tensors = {
        "weight": ("I8", weight),
        "weight_s_rel": ("F8_E4M3", stored[..., 0]),
        "weight_s_channel": ("F32", scales[:, 0]),
    }
    decoded = np.round(levels * relative).clip(-127, 127).reshape(values.shape) * scales
    return {"format": name, "params": {"group_size": 4, "convrot_groupsize": group}}, tensors, rotated(decoded, group)


def nvfp4(values):
    whole = padded(values, 16, 16)
    runs, overall = whole.reshape(len(whole), -1, 16), np.abs(values).max() / np.float32(6 * 448)
    stored, scales = fp8(np.abs(runs).max(2, keepdims=True) / 6 / overall + 0.01, "F8_E4M3")
    sizes = np.abs(np.abs(runs / scales / overall)[..., None] - E2M1).argmin(-1)
    codes = (sizes + 8 * (runs < 0)).reshape(-1, 2)[:, ::-1].reshape(whole.shape)
    tensors = {
        "weight": ("U8", nibbles(codes)),
        "weight_scale": ("F8_E4M3", swizzled(stored[..., 0])),
        "weight_scale_2": ("F32", overall),
    }
    decoded = (np.copysign(E2M1[sizes], runs) * scales * overall).reshape(whole.shape)
    return {"format": "nvfp4"}, tensors, decoded[: len(values), : values.shape[1]]


def mxfp8(values):
    whole = padded(values, 32, 32)
    runs = whole.reshape(len(whole), -1, 32)
    exponents = np.ceil(np.log2(np.abs(runs).max(2, keepdims=True) / 448 + 1e-20))
    codes, rounded = fp8(runs / 2**exponents, "F8_E4M3")
    tensors = {
        "weight": ("F8_E4M3", codes.reshape(whole.shape)),
        "weight_scale": ("F8_E8M0", swizzled((exponents[..., 0] + 127).astype("u1"))),
    }
    decoded = (rounded * 2**exponents).reshape(whole.shape)
    return {"format": "mxfp8"}, tensors, decoded[: len(values), : values.shape[1]]


INTEGERS = {
    "int8": int8,
    "int8_convrot": int8_convrot,
    "w4a4": w4a4,
    "w4a8": lambda values: grouped(values, 4),
    "w6a8": lambda values: grouped(values, 6),
}
WRITERS = INTEGERS | {"nvfp4": nvfp4, "mxfp8": mxfp8}


def marker_tensor(marker):
    return "U8", np.frombuffer(json.dumps(marker).encode(), "u1")


def quantise(tensors, writer, chosen=lambda name: True):
    """Gives the tensors to store, with a marker for each chosen matrix, and what they decode to."""
    stored, decoded = {name: ("F32", values) for name, values in tensors.items()}, dict(tensors)
    for name, values in tensors.items():
        if values.ndim == 2 and values.shape[1] % 4 == 0 and name.endswith(".weight") and chosen(name):
            marker, parts, decoded[name] = writer(values)
            parts["comfy_quant"] = marker_tensor(marker)
            stored |= {name.removesuffix("weight") + suffix: part for suffix, part in parts.items()}
    return stored, decoded


def write_comfy(path, tensors, writer, chosen=lambda name: True):
    stored, decoded = quantise(tensors, writer, chosen)
    write_raw(path, stored)
    return decoded
