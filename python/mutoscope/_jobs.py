"""Jobs that need no `Pipeline`: one video, a stopped run and a batch. Each downloads only the parts that it runs."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias, Unpack

from . import _native
from ._calls import Call, OnNote, OnProgress, Run
from ._errors import InputError
from ._keywords import OPTIONS, SETTINGS, changes_of, checked, path_text, with_preset
from ._pipeline import Video, collect_video
from ._types import Options, OptionsAndSettings, StrPath

Setup: TypeAlias = tuple[_native.Options, _native.Request]


@dataclass(frozen=True)
class Preset:
    """A named set of files and settings. A job must give the settings in `needs`. A size that is not stated is 0."""

    name: str
    title: str
    needs: tuple[str, ...]
    download_bytes: int
    memory_bytes: int


@dataclass(frozen=True)
class Take:
    """One video of a batch. `label` says what sets it apart. It has either an `output` or an `error`."""

    number: int
    label: str
    output: Path | None
    error: str | None


def presets(*, on_note: OnNote | None = None) -> list[Preset]:
    """Lists the built-in presets and the user's own."""
    found = Run(lambda call: _native.presets(call.observer()), on_note=on_note).result()
    return [Preset(one.name, one.title, tuple(one.needs), one.download_bytes, one.memory_bytes) for one in found]


def generate(
    prompt: str | None = None,
    *,
    model: StrPath | None = None,
    preset: StrPath | None = None,
    from_video: StrPath | None = None,
    on_progress: OnProgress | None = None,
    on_note: OnNote | None = None,
    **keywords: Unpack[OptionsAndSettings],
) -> Video:
    """Makes one video. It may start from a preset or from another video's record, and the keywords then change that."""
    if prompt is None and preset is None and from_video is None:
        raise TypeError("generate() needs a prompt")
    set_up = setting_up(preset, from_video, prompt, model, keywords)
    return Run(partial(make_video, set_up), on_note=on_note, on_progress=on_progress).result()


def resume(
    output: StrPath,
    *,
    model: StrPath | None = None,
    on_progress: OnProgress | None = None,
    on_note: OnNote | None = None,
    **options: Unpack[Options],
) -> Video:
    """Finishes the run that was writing `output`. The keywords are for files that have moved, and for how it runs."""
    path, changes = path_text(output), changes_of(None, model, checked(options, OPTIONS))
    work = partial(make_video, lambda _: _native.stopped_job(path, changes))
    return Run(work, on_note=on_note, on_progress=on_progress).result()


def batch(
    prompts: str | Iterable[str] = (),
    *,
    batch_count: int = 1,
    sweep: Mapping[str, Iterable[object]] | None = None,
    grid: StrPath | None = None,
    model: StrPath | None = None,
    preset: StrPath | None = None,
    from_video: StrPath | None = None,
    on_progress: OnProgress | None = None,
    on_note: OnNote | None = None,
    **keywords: Unpack[OptionsAndSettings],
) -> list[Take]:
    """Writes a take for each prompt, each of `batch_count` seeds and each value in `sweep`, on one loaded model."""
    texts = [prompts] if isinstance(prompts, str) else list(prompts)
    if not texts and preset is None and from_video is None:
        raise TypeError("batch() needs a prompt")
    if not keywords.get("output"):
        raise InputError('a batch writes files, so it needs an output, such as "take_{n}.mp4"')
    check_one_base(preset, from_video)
    changes = changes_of(texts.pop() if len(texts) == 1 else None, model, checked(keywords, OPTIONS | SETTINGS))
    video = "" if from_video is None else path_text(from_video)
    sweeps = [(name, swept_texts(name, values)) for name, values in (sweep or {}).items()]
    grid_path = "" if grid is None else path_text(grid)

    def work(call: Call) -> list[_native.Take]:
        base = None if preset is None else _native.find_preset(path_text(preset))
        return _native.batch(changes, base, video, batch_count, texts, sweeps, grid_path, call.observer())

    takes = Run(work, on_note=on_note, on_progress=on_progress).result()
    return [Take(one.number, one.label, Path(one.output) if one.output else None, one.error or None) for one in takes]


def check_one_base(preset: StrPath | None, video: StrPath | None) -> None:
    if preset is not None and video is not None:
        raise InputError("a video starts from a preset or from another video, and not from both")


def setting_up(
    preset: StrPath | None,
    video: StrPath | None,
    prompt: str | None,
    model: StrPath | None,
    keywords: Mapping[str, object],
) -> Callable[[Call], Setup]:
    """The keywords are checked at once. The result reads files, so it runs as a part of the call."""
    check_one_base(preset, video)
    changes = changes_of(prompt, model, checked(keywords, OPTIONS | SETTINGS))
    if video is not None:
        return lambda call: _native.remake(path_text(video), changes, call.observer())
    if preset is not None:
        return lambda _: with_preset(_native.find_preset(path_text(preset)), changes)
    return lambda _: changes.values


def make_video(set_up: Callable[[Call], Setup], call: Call) -> Video:
    return collect_video(partial(_native.generate, *set_up(call)), call)


def swept_texts(name: str, values: Iterable[object]) -> list[str]:
    """The library takes a sweep's values as the command line spells them."""
    if isinstance(values, str):
        raise TypeError(f"the sweep of {name} must be a list of values")

    def text_of(value: object) -> str:
        if isinstance(value, str | os.PathLike):
            return path_text(value)
        if isinstance(value, Iterable):
            return "[" + ",".join(map(item_of, value)) + "]"
        return str(value).lower()

    def item_of(value: object) -> str:
        return f'"{path_text(value)}"' if isinstance(value, str | os.PathLike) else text_of(value)

    return [text_of(value) for value in values]
