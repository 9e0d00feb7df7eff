"""Writes what PyTorch gives for the seeded noise and for the eager expressions that the fused kernels replace.

python -m tools.oracles.kernels
"""

from pathlib import Path

import torch
from safetensors.torch import save_file

DATA = Path("tests/data")
Tensors = dict[str, torch.Tensor]


def noise() -> Tensors:
    tensors = {}
    for seed, count in [(0, 5), (1, 16), (42, 100), (1100, 1024), (2**40 + 7, 33)]:
        generator = torch.Generator("cpu").manual_seed(seed)
        tensors[str(seed)] = torch.stack([torch.randn(count, generator=generator) for _ in range(2)])
    return tensors


def coarse(*shape: int) -> torch.Tensor:
    """Small multiples of 1/8, whose sums of squares are exact in any order, so that results can match to the bit."""
    return torch.randint(-24, 25, shape) / 8


def fma(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
    return (a.double() * b.double() + c.double()).float()


def rms(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gain


def norm_modulate(dtype: torch.dtype) -> Tensors:
    x, gain, shift, scale = coarse(6, 32), torch.randn(32), torch.randn(2, 32), torch.randn(2, 32)
    results = {"rms": rms(x, gain).to(dtype), "layer": rms(x - x.mean(-1, keepdim=True), gain).to(dtype)}
    for y in results.values():
        for start, stop, row in [(0, 2, 1), (3, 6, 0)]:
            y[start:stop] = y[start:stop] * (1 + scale[row].to(dtype)) + shift[row].to(dtype)
    return {"x": x, "gain": gain, "shift": shift, "scale": scale, **results}


def scale_shift(dtype: torch.dtype) -> Tensors:
    x, scale, shift = torch.randn(2, 6, 20).to(dtype), torch.randn(2, 3, 20), torch.randn(2, 3, 20)
    scales, shifts = scale.repeat_interleave(2, dim=1), shift.repeat_interleave(2, dim=1)
    return {
        "x": x,
        "scale": scale,
        "shift": shift,
        "f32_tables": (x * (1 + scales).to(dtype) + shifts).to(dtype),
        "own_tables": x * (1 + scales.to(dtype)) + shifts.to(dtype),
    }


def rms_rope(dtype: torch.dtype) -> Tensors:
    x, gain, rope = coarse(2, 2, 2, 128), torch.randn(256), torch.randn(1, 2, 1, 48, 2)
    cos, sin = rope.unbind(-1)
    results = {
        "per_head_split": (rms(x, gain[:128]), slice(0, 48), slice(48, 96)),
        "across_interleaved": (rms(x.flatten(2), gain).view_as(x), slice(0, 96, 2), slice(1, 96, 2)),
    }
    tensors = {"x": x.to(dtype), "gain": gain, "rope": rope}
    for name, (normed, first, second) in results.items():
        y = tensors[name] = normed.to(dtype)
        y1, y2 = y[..., first].float().clone(), y[..., second].float().clone()
        y[..., first], y[..., second] = fma(cos, y1, -sin * y2), fma(sin, y1, cos * y2)
    return tensors


def split_rope(dtype: torch.dtype) -> Tensors:
    """Builds the whole [tokens, width] table that the kernel avoids."""
    grid, heads, half, pad = (2, 3, 2), 8, 4, 2
    x = torch.randn(1, 12, heads, 2 * half).to(dtype)
    tables = [torch.randn(2, size, 10) for size in grid]
    positions = torch.cartesian_prod(*map(torch.arange, grid))
    whole = torch.stack([table[:, positions[:, axis]] for axis, table in enumerate(tables)], dim=-1).flatten(2)
    identity = torch.tensor([1.0, 0.0]).view(2, 1, 1).expand(2, 12, pad)
    whole = torch.cat([identity, whole], dim=-1).view(2, 12, heads, half)
    every_third = whole.clone()
    every_third[:, :, ::3, :pad] = identity.unsqueeze(2)

    x1, x2 = x.float().chunk(2, dim=-1)
    tensors = {"x": x, **{f"table{axis}": table for axis, table in enumerate(tables)}}
    for name, table in {"f32_tables": whole, "own_tables": whole.to(dtype), "every_third": every_third}.items():
        cos, sin = table.float()
        first, second = (x1 * cos).to(table.dtype) - x2 * sin, (x2 * cos).to(table.dtype) + x1 * sin
        tensors[name] = torch.cat([first, second], dim=-1).to(dtype)
    return tensors


def main() -> None:
    save_file(noise(), DATA / "noise.safetensors")
    torch.manual_seed(0)
    types = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
    tensors = {
        f"{kernel.__name__}.{type_name}.{name}": tensor.contiguous()
        for kernel in (norm_modulate, scale_shift, rms_rope, split_rope)
        for type_name, dtype in types.items()
        for name, tensor in kernel(dtype).items()
    }
    save_file(tensors, DATA / "kernels.safetensors")


if __name__ == "__main__":
    main()
