"""The tools of `mutoscope lora`. They need no pipeline, so they serve any model, and none overwrites an input."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from . import _native
from ._calls import OnNote, Run
from ._keywords import lora_fields, path_text
from ._types import LoraFields, StrPath

__all__ = ["Written", "bake", "check", "convert", "extract", "inspect", "merge"]

_Weighted: TypeAlias = Iterable[StrPath | tuple[StrPath, float] | LoraFields]
_QkvOrder: TypeAlias = Literal["auto", "stacked", "heads"]


@dataclass(frozen=True)
class Written:
    """How many layers were written or changed, the tensors in the output, and the error from limiting the rank."""

    layers: int
    tensors: int
    relative_error: float


def inspect(path: StrPath) -> dict[str, Any]:
    """What a LoRA holds, as in `mutoscope lora inspect --json`."""
    return _read(lambda observer: _native.inspect(path_text(path), observer))


def check(path: StrPath, *, model: StrPath, allow_unmatched: bool = False) -> dict[str, Any]:
    """How a LoRA lands on a model, as in `mutoscope lora check --json`. Raises InputError if it doesn't fit."""
    return _read(lambda observer: _native.check(path_text(path), path_text(model), allow_unmatched, observer))


def merge(
    adapters: _Weighted,
    *,
    output: StrPath,
    model: StrPath | None = None,
    rank: int | None = None,
    save_dtype: Literal["fp32", "fp16", "bf16"] = "bf16",
    allow_unmatched: bool = False,
    qkv_order: _QkvOrder = "auto",
    on_note: OnNote | None = None,
) -> Written:
    """Adds LoRAs, each a path, a (path, strength) or a dict, up into one: exactly, unless `rank` limits it."""
    paths = _weighted(adapters), path_text(output), path_text(model or "")
    return _write(
        lambda observer: _native.merge(*paths, rank, save_dtype, allow_unmatched, qkv_order, observer), on_note
    )


def bake(
    adapters: _Weighted = (),
    *,
    output: StrPath,
    model: StrPath,
    high_noise: _Weighted = (),
    low_noise: _Weighted = (),
    allow_unmatched: bool = False,
    qkv_order: _QkvOrder = "auto",
    on_note: OnNote | None = None,
) -> Written:
    """Writes a checkpoint with LoRAs, each a path, a (path, strength) or a dict, in its weights.

    `high_noise` and `low_noise` are further LoRAs, for one of two experts alone.
    """
    paths = _weighted(adapters), _weighted(high_noise), _weighted(low_noise), path_text(output), path_text(model)
    return _write(lambda observer: _native.bake(*paths, allow_unmatched, qkv_order, observer), on_note)


def convert(
    path: StrPath,
    *,
    output: StrPath,
    to: Literal["comfy", "kohya", "diffusers", "peft"],
    model: StrPath | None = None,
    allow_unmatched: bool = False,
    qkv_order: _QkvOrder = "auto",
    on_note: OnNote | None = None,
) -> Written:
    """Writes a LoRA in another tool's dialect. The names of a known family are translated with no `model`."""
    paths = path_text(path), path_text(output), path_text(model or "")
    return _write(lambda observer: _native.convert(*paths, to, allow_unmatched, qkv_order, observer), on_note)


def extract(
    *,
    base: StrPath,
    tuned: StrPath,
    output: StrPath,
    rank: int,
    qkv_order: _QkvOrder = "auto",
    on_note: OnNote | None = None,
) -> Written:
    """Makes a LoRA from the difference of two checkpoints."""
    paths = path_text(base), path_text(tuned), path_text(output)
    return _write(lambda observer: _native.extract(*paths, rank, qkv_order, observer), on_note)


def _weighted(adapters: _Weighted) -> list[tuple[str, float, list[int], list[str]]]:
    if isinstance(adapters, str | os.PathLike):
        raise TypeError(f"adapters must be a list, as in [{adapters!r}]")
    return [lora_fields(_fields_of(one)) for one in adapters]


def _fields_of(lora: StrPath | tuple[StrPath, float] | LoraFields) -> Mapping[str, Any]:
    if isinstance(lora, Mapping):
        return lora
    path, strength = (lora, 1.0) if isinstance(lora, str | os.PathLike) else lora
    return {"path": path, "strength": strength}


def _read(tool: Callable[[_native.Observer], str]) -> dict[str, Any]:
    return dict(json.loads(Run(lambda call: tool(call.observer())).result()))


def _write(tool: Callable[[_native.Observer], _native.ToolResult], on_note: OnNote | None) -> Written:
    result = Run(lambda call: tool(call.observer()), on_note=on_note).result()
    return Written(result.layers, result.tensors, result.error)
