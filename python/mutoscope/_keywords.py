"""Checks the keywords of `Pipeline` and of its videos against the library's table of settings."""

import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from ._errors import InputError
from ._types import LoraFields, StrPath

OPTIONS = frozenset(name for name, _ in _native.Options.keywords()) - {"model"}
SETTINGS = frozenset(name for name, _ in _native.Request.keywords()) - {"prompt"}


def path_text(path: StrPath) -> str:
    text = os.fsdecode(path)
    if "\0" in text:  # the system would stop reading there, and open another file
        raise InputError(f"{text!r} holds a null character")
    return text


def limit_list(name: str, limit: Iterable[Any] | None) -> list[Any]:
    """The library reads an empty list as no limit, which is not what an empty selection means."""
    if limit is None:
        return []
    items = [limit] if isinstance(limit, str) else list(limit)
    if not items:
        raise InputError(f"a LoRA's {name} are an empty list. Leave them out to use them all")
    return items


def lora_fields(lora: Mapping[str, Any]) -> tuple[str, Any, list[int], list[str]]:
    if "path" not in lora or lora.keys() - LoraFields.__annotations__.keys():
        raise TypeError(f"a LoRA can't be {lora!r}. It has a path, and may have a strength, blocks and layers")
    blocks, layers = (limit_list(name, lora.get(name)) for name in ("blocks", "layers"))
    return path_text(lora["path"]), lora.get("strength", 1.0), blocks, layers


def with_path_texts(value: object) -> object:
    if isinstance(value, Mapping):
        return lora_fields(value)
    if isinstance(value, list | tuple):
        return [with_path_texts(item) for item in value]
    return path_text(value) if isinstance(value, str | os.PathLike) else value


def checked(keywords: Mapping[str, object], known: frozenset[str]) -> dict[str, object]:
    """Refuses unknown names, drops None, and makes strings of paths. The native module checks the types."""
    for name in keywords:
        if name not in known:
            advice = "".join(f". Did you mean {near!r}?" for near in difflib.get_close_matches(name, known, n=1))
            raise TypeError(f"unexpected keyword argument {name!r}{advice}")
    return {name: with_path_texts(value) for name, value in keywords.items() if value is not None}


def changes_of(prompt: str | None, model: StrPath | None, keywords: Mapping[str, object]) -> _native.Changes:
    """The keywords have been through `checked`. What is left out keeps its default, or the base's value."""
    if keywords.get("decode") is False and not keywords.get("output"):
        raise InputError("decode=False gives no frames, so it needs an output for the latents")
    given = dict(keywords)
    if prompt is not None:
        given["prompt"] = prompt
    if model is not None:
        given["model"] = path_text(model)
    return _native.Changes(_native.Options(given), _native.Request(given), list(given))


def with_preset(preset: _native.Preset, changes: _native.Changes) -> tuple[_native.Options, _native.Request]:
    options, request = preset.changed(changes)
    preset.check_needs(request)
    return options, request
