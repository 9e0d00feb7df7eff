# From `PYTHONPATH=build/python python -m nanobind.stubgen -m mutoscope._native`. A test compares the two.
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy
from numpy.typing import NDArray

class Stop:
    def __init__(self) -> None: ...
    def request(self) -> None: ...
    def is_requested(self) -> bool: ...

def version() -> str: ...
def available_memory() -> int: ...

class Adapter:
    @property
    def name(self) -> str: ...
    @property
    def weights(self) -> list[str]: ...
    @property
    def skipped(self) -> list[str]: ...

class Binding:
    def __init__(
        self,
        adapter: Adapter,
        strengths: Sequence[float],
        experts: int,
        stages: int,
        from_frame: int,
        until_frame: int | None,
        blocks: Sequence[int],
        layers: Sequence[str],
    ) -> None: ...

class Options:
    def __init__(self, keywords: dict[str, object]) -> None: ...
    @staticmethod
    def keywords() -> list[tuple[str, str]]: ...

class Request:
    def __init__(self, keywords: dict[str, object]) -> None: ...
    @staticmethod
    def keywords() -> list[tuple[str, str]]: ...

class Observer:
    pass

def observer(
    stop: Stop,
    on_note: Callable[[str], None],
    on_progress: Callable[[str, float, int], None],
    on_summary: Callable[[str], None],
) -> Observer: ...

class Summary:
    @property
    def frames(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def width(self) -> int: ...
    @property
    def fps(self) -> float: ...
    @property
    def line(self) -> str: ...
    @property
    def prompt(self) -> str: ...

def generate(
    options: Options,
    request: Request,
    observer: Observer,
    on_plan: Callable[[Summary], None],
    on_frame: Callable[[int, Annotated[NDArray[numpy.float32], dict(writable=False)]], None],
    on_sound: Callable[[Annotated[NDArray[numpy.float32], dict(writable=False)], int], None],
) -> None: ...

class Pipeline:
    def __init__(self, options: Options, observer: Observer) -> None: ...
    def generate(
        self,
        request: Request,
        observer: Observer,
        on_plan: Callable[[Summary], None],
        on_frame: Callable[[int, Annotated[NDArray[numpy.float32], dict(writable=False)]], None],
        on_sound: Callable[[Annotated[NDArray[numpy.float32], dict(writable=False)], int], None],
    ) -> None: ...
    def add_adapter(self, path: str, allow_unmatched: bool, observer: Observer) -> Adapter: ...
    def remove_adapter(self, adapter: Adapter) -> None: ...
    def bind(self, bindings: Sequence[Binding]) -> None: ...

class ToolResult:
    @property
    def layers(self) -> int: ...
    @property
    def tensors(self) -> int: ...
    @property
    def error(self) -> float: ...

def inspect(path: str, observer: Observer) -> str: ...
def check(path: str, model: str, allow_unmatched: bool, observer: Observer) -> str: ...
def merge(
    paths: Sequence[tuple[str, float, Sequence[int], Sequence[str]]],
    output: str,
    model: str,
    rank: int | None,
    save_dtype: str,
    allow_unmatched: bool,
    qkv_order: str,
    observer: Observer,
) -> ToolResult: ...
def bake(
    paths: Sequence[tuple[str, float, Sequence[int], Sequence[str]]],
    high_noise: Sequence[tuple[str, float, Sequence[int], Sequence[str]]],
    low_noise: Sequence[tuple[str, float, Sequence[int], Sequence[str]]],
    output: str,
    model: str,
    allow_unmatched: bool,
    qkv_order: str,
    observer: Observer,
) -> ToolResult: ...
def convert(
    path: str, output: str, model: str, dialect: str, allow_unmatched: bool, qkv_order: str, observer: Observer
) -> ToolResult: ...
def extract(base: str, tuned: str, output: str, rank: int, qkv_order: str, observer: Observer) -> ToolResult: ...
