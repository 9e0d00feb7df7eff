import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Literal, Unpack

import numpy as np

from . import _native
from ._calls import Call, Floats, Gate, OnNote, OnProgress, Run
from ._errors import InputError
from ._keywords import OPTIONS, SETTINGS, changes_of, checked, limit_list, path_text, with_preset
from ._types import Options, Settings, StrPath

# In the order of the enumerations in include/mutoscope/adapter.h.
EXPERTS = ("both", "high_noise", "low_noise")
STAGES = ("both", "first", "second")


@dataclass(frozen=True, eq=False)
class Sound:
    """`samples` is [channels, length] in -1..1, and starts with the first frame. `rate` is in samples a second."""

    samples: Floats = field(repr=False)
    rate: int


@dataclass(frozen=True, eq=False)
class Video:
    """`frames` is [frames, height, width, 3] in 0..1. `sound` is None unless the model makes it.

    `summary` says what the model was taken for, and the main settings. `prompt` is what the model read, after
    any rewriting.
    """

    frames: Floats = field(repr=False)
    fps: float
    sound: Sound | None
    summary: str = ""
    prompt: str = ""


@dataclass(frozen=True, eq=False)
class Adapter:
    """From `Pipeline.add_adapter`. `weights` are the tensors that it changes; `skipped` its layers that change none."""

    name: str
    weights: tuple[str, ...] = field(repr=False)
    skipped: tuple[str, ...] = field(repr=False)
    _handle: _native.Adapter = field(repr=False)


@dataclass(frozen=True)
class Binding:
    """A LoRA in use. A sequence gives a strength for each step, the last one holding.

    `experts` is for a model with two, `stages` for a run with an upsampler, and the range of frames for a video that
    is made chunk by chunk. `blocks`, such as `range(10)`, and `layers`, such as `["attn"]`, use only that part of it.
    """

    adapter: Adapter
    strength: float | Sequence[float] = 1.0
    _: KW_ONLY
    experts: Literal["both", "high_noise", "low_noise"] = "both"
    stages: Literal["both", "first", "second"] = "both"
    from_frame: int = 0
    until_frame: int | None = None
    blocks: Sequence[int] | None = None
    layers: Sequence[str] | None = None


class Pipeline:
    """A model, ready to make videos: a folder, a single file, a name on Hugging Face, "demo" or "demo-causal".

    With a `preset`, the model and each video's defaults are that preset's. With neither, the model is "demo".

    Callbacks run on the caller's thread, and an exception in one stops the work and passes through. Without `on_note`,
    notes are warnings of the logger "mutoscope". Calls from several threads take turns.
    """

    def __init__(
        self,
        model: StrPath | None = None,
        *,
        preset: StrPath | None = None,
        on_progress: OnProgress | None = None,
        on_note: OnNote | None = None,
        **options: Unpack[Options],
    ) -> None:
        changes = changes_of(None, model, checked(options, OPTIONS))
        self._preset = None if preset is None else _native.find_preset(path_text(preset))
        fields, _ = changes.values if self._preset is None else self._preset.changed(changes)
        self._gate = Gate()
        self._native = Run(
            lambda call: _native.Pipeline(fields, call.observer()), on_note=on_note, on_progress=on_progress
        ).result()

    def generate(
        self,
        prompt: str,
        *,
        on_progress: OnProgress | None = None,
        on_note: OnNote | None = None,
        **settings: Unpack[Settings],
    ) -> Video:
        """Makes a video in memory, and writes it to `output` too if that is given."""
        request = self._request_of(prompt, settings)
        make = partial(self._native.generate, request)
        return Run(partial(collect_video, make), self._gate, "video", on_note, on_progress).result()

    def frames(
        self,
        prompt: str,
        *,
        on_sound: Callable[[Sound], object] | None = None,
        on_progress: OnProgress | None = None,
        on_note: OnNote | None = None,
        **settings: Unpack[Settings],
    ) -> Generator[Floats, None, None]:
        """Yields each frame, [height, width, 3] in 0..1, and keeps none. `on_sound` comes before the first.

        Work is done only while a frame is waited for. Closing the iterator, or dropping it, stops the run.
        """
        request = self._request_of(prompt, settings)

        def work(call: Call) -> None:
            def hand_on(samples: Floats, rate: int) -> None:
                if on_sound:
                    call.pause_for(partial(on_sound, Sound(samples.copy(), rate)))

            self._native.generate(
                request, call.observer(), lambda _: None, lambda _, frame: call.pause_for(frame.copy()), hand_on
            )

        return Run(work, self._gate, "iterator", on_note, on_progress).frames()

    def add_adapter(
        self,
        path: StrPath,
        *,
        allow_unmatched: bool = False,
        on_progress: OnProgress | None = None,
        on_note: OnNote | None = None,
    ) -> Adapter:
        """Reads and checks a LoRA: a file, a PEFT folder or a name on Hugging Face. It does nothing until bound."""
        text = path_text(path)
        run = Run(
            lambda call: self._native.add_adapter(text, allow_unmatched, call.observer()),
            self._gate,
            "adapters",
            on_note,
            on_progress,
        )
        handle = run.result()
        return Adapter(handle.name, tuple(handle.weights), tuple(handle.skipped), handle)

    def bind(self, *bindings: Adapter | Binding) -> None:
        """Makes these the only LoRAs in use, so `bind()` restores the model's exact bits.

        If it fails, the pipeline is as it was. From a callback or a loop over frames, it takes effect at the next step.
        """
        handles = [handle_of_binding(one if isinstance(one, Binding) else Binding(one)) for one in bindings]
        Run(lambda _: self._native.bind(handles), self._gate, "adapters").result()

    def remove_adapter(self, adapter: Adapter) -> None:
        """Unbinds it and frees its memory."""
        handle = handle_of(adapter)
        Run(lambda _: self._native.remove_adapter(handle), self._gate, "adapters").result()

    def _request_of(self, prompt: str, settings: Mapping[str, object]) -> _native.Request:
        if prompt is None:
            raise TypeError("prompt can't be None")
        changes = changes_of(prompt, None, checked(settings, SETTINGS))
        _, request = changes.values if self._preset is None else with_preset(self._preset, changes)
        return request


def collect_video(make: Callable[..., None], call: Call) -> Video:
    """`make` takes an observer, and the callbacks for the plan, the frames and the audio."""
    videos: list[Video] = []
    sounds: list[Sound] = []

    def make_room(plan: _native.Summary) -> None:
        videos.append(
            Video(room_for((plan.frames, plan.height, plan.width, 3)), plan.fps, None, plan.line, plan.prompt)
        )

    def keep_frame(index: int, frame: Floats) -> None:
        videos[0].frames[index] = frame

    make(call.observer(), make_room, keep_frame, lambda samples, rate: sounds.append(Sound(samples.copy(), rate)))
    return replace(videos[0], sound=sounds[0] if sounds else None)


def room_for(shape: tuple[int, ...]) -> Floats:
    size = 4 * math.prod(shape)
    if size > _native.available_memory():
        raise InputError(f"the frames would take {size / 1e9:.1f} GB, which is more than is free. Use frames()")
    return np.empty(shape, np.float32)


def handle_of(adapter: object) -> _native.Adapter:
    if not isinstance(adapter, Adapter):
        raise TypeError(f"{adapter!r} is no Adapter. Get one from add_adapter()")
    return adapter._handle


def handle_of_binding(binding: Binding) -> _native.Binding:
    adapter = handle_of(binding.adapter)
    for value, choices in ((binding.experts, EXPERTS), (binding.stages, STAGES)):
        if value not in choices:
            raise InputError(f"{adapter.name}: {value!r} is unknown. Use one of {', '.join(choices)}")
    strengths = np.array(binding.strength, float).ravel().tolist()
    if not strengths:
        raise InputError(f"{adapter.name}: its list of strengths is empty")
    experts, stages = EXPERTS.index(binding.experts), STAGES.index(binding.stages)
    blocks, layers = limit_list("blocks", binding.blocks), limit_list("layers", binding.layers)
    return _native.Binding(adapter, strengths, experts, stages, binding.from_frame, binding.until_frame, blocks, layers)
