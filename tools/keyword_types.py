"""Writes python/mutoscope/_types.py, which tells type checkers of the keywords in the library's table of settings."""

import sys
from pathlib import Path

from mutoscope import _native

TEMPLATE = '''"""The types of the keywords, as `make keywords` writes them. include/mutoscope/ explains each."""

import os
from collections.abc import Sequence
from typing import Literal, Required, TypeAlias, TypedDict

StrPath: TypeAlias = str | os.PathLike[str]


class LoraFields(TypedDict, total=False):
    """A LoRA that may be limited to some blocks or layers, as in `Binding`."""

    path: Required[StrPath]
    strength: float | Sequence[float]
    blocks: Sequence[int]
    layers: Sequence[str]


Lora: TypeAlias = StrPath | tuple[StrPath, float | Sequence[float]] | LoraFields


class Options(TypedDict, total=False):
    """Where a model runs, and files that replace its parts."""

{options}

class Settings(TypedDict, total=False):
    """One video. Whatever is left out, or None, takes the model's own default."""

{settings}

class OptionsAndSettings(Options, Settings):
    pass
'''


def fields(keywords: list[tuple[str, str]], positional: str) -> str:
    return "".join(f"    {name}: {annotation}\n" for name, annotation in keywords if name != positional)


def module_text() -> str:
    return TEMPLATE.format(
        options=fields(_native.Options.keywords(), "model"), settings=fields(_native.Request.keywords(), "prompt")
    )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(module_text())
