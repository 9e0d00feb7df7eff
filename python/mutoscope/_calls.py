"""Runs each call into the library on a thread of its own, while the caller waits in Python.

So Ctrl-C arrives at once, callbacks run on the caller's thread, and frames can be pulled one by one. OpenMP's threads
belong to that thread and end with it, which keeps them apart from PyTorch's and lets a forked child start its own.
"""

import atexit
import contextlib
import ctypes
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Generic, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import Cancelled, InputError, RunError

POLL_SECONDS = 0.05
SAVING_SECONDS = 3
Result = TypeVar("Result")
Floats: TypeAlias = NDArray[np.float32]
# What a call needs of its pipeline. LoRAs, unlike a video, may be changed in the middle of another call.
Kind: TypeAlias = Literal["video", "iterator", "adapters"]


@dataclass(frozen=True)
class Progress:
    """How far a stage has come: "download", "text", "load", "denoise" or "decode".

    `seconds_left` is for the whole job, and is None until there is a fair guess.
    """

    stage: str
    done: float
    total: int
    seconds_left: float | None = field(default=None, compare=False)


OnNote: TypeAlias = Callable[[str], object]
OnProgress: TypeAlias = Callable[[Progress], object]


class Gate:
    """Lets one call at a time into a pipeline."""

    def __init__(self) -> None:
        self.turn = threading.Lock()  # held for the whole of a call
        self.library = threading.Lock()  # The call holds it, except while it pauses.
        self.holder: Call | None = None


class Call:
    """What the caller and the thread that works for it share."""

    def __init__(self, gate: Gate, kind: Kind, on_note: OnNote | None, on_progress: OnProgress | None) -> None:
        self.gate = gate
        self.kind = kind
        self.on_note = on_note or logging.getLogger("mutoscope").warning
        self.on_progress = on_progress
        self.process = os.getpid()
        self.caller = threading.get_ident()
        self.stop = _native.Stop()
        self.working = threading.Lock()
        # Notes, callbacks and frames, and None at the end.
        self.events: queue.SimpleQueue[str | Callable[[], object] | Floats | None] = queue.SimpleQueue()
        self.resumptions: queue.SimpleQueue[None] = queue.SimpleQueue()

    def observer(self) -> _native.Observer:
        def report(stage: str, done: float, total: int, seconds_left: float | None) -> None:
            if self.on_progress:
                self.pause_for(partial(self.on_progress, Progress(stage, done, total, seconds_left)))

        def log(summary: str) -> None:
            self.pause_for(partial(logging.getLogger("mutoscope").info, summary))

        return _native.observer(self.stop, self.events.put, report, log)

    def pause_for(self, event: Callable[[], object] | Floats) -> None:
        """Waits until the caller has run a callback, or wants the next frame."""
        if self.stop.is_requested():
            return
        self.gate.library.release()
        try:
            self.events.put(event)
            self.resumptions.get()
        finally:
            self.gate.library.acquire()

    def request_stop(self) -> None:
        self.stop.request()
        self.resumptions.put(None)

    def wait_while_it_saves(self) -> None:
        """A second Ctrl-C that follows at once is taken for a part of the first."""
        start = time.monotonic()
        while True:
            try:
                with self.working:
                    return
            except KeyboardInterrupt:
                if time.monotonic() - start >= SAVING_SECONDS:
                    raise

    @contextlib.contextmanager
    def admitted(self) -> Iterator[None]:
        gate = self.gate
        with contextlib.ExitStack() as stack:
            if self._wait_for_turn():
                stack.callback(gate.turn.release)
                gate.holder = self
                stack.callback(setattr, gate, "holder", None)
            while not gate.library.acquire(timeout=POLL_SECONDS):
                self._end_if_stopped()
            stack.callback(gate.library.release)
            self._end_if_stopped()
            yield

    def _wait_for_turn(self) -> bool:
        """False if it goes ahead within the turn of the call whose callback or loop it comes from."""
        while True:
            self._end_if_stopped()
            holder = self.gate.holder
            if holder and not holder.stop.is_requested():
                is_within = holder.caller == self.caller
                if is_within and self.kind == "adapters":
                    return False
                if holder.kind == "iterator":  # which may never be finished
                    raise InputError("this pipeline has an open iterator of frames. Finish or close that first")
                if is_within:
                    raise InputError("a pipeline runs one job at a time, so a callback can't start another")
            if self.gate.turn.acquire(timeout=POLL_SECONDS):
                return True

    def _end_if_stopped(self) -> None:
        if self.stop.is_requested():
            raise Cancelled("interrupted")


class Process:
    """The calls under way, which an exit and a fork must know of."""

    def __init__(self) -> None:
        self.calls: set[Call] = set()
        self.is_exiting = False

    def check_for_fork(self, own: Call) -> None:
        """A fork copies the locks that other threads hold, and not the threads."""
        if any(call.process != os.getpid() for call in self.calls | {own}):
            raise RunError("this process was forked while Mutoscope was at work, so it can't use it. Start it by spawn")

    def end_calls(self) -> None:
        """A thread that is still in the library when the interpreter goes would crash."""
        self.is_exiting = True
        for call in self.calls.copy():
            if call.process == os.getpid():
                call.request_stop()
                with call.working:
                    pass


PROCESS = Process()
atexit.register(PROCESS.end_calls)


class Run(Generic[Result]):
    """One piece of work, which starts when its result or its first frame is asked for."""

    def __init__(
        self,
        work: Callable[[Call], Result],
        gate: Gate | None = None,
        kind: Kind = "video",
        on_note: OnNote | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._work = work
        self._call = Call(gate or Gate(), kind, on_note, on_progress)
        self._result: Result
        self._errors: list[BaseException] = []

    def result(self) -> Result:
        for _ in self.frames():
            pass
        return self._result

    def frames(self) -> Generator[Floats, None, None]:
        call = self._call
        call.process, call.caller = os.getpid(), threading.get_ident()
        PROCESS.check_for_fork(call)
        try:
            threading.Thread(target=self._work_alone, name="mutoscope", daemon=True).start()
            yield from self._follow()
        except BaseException:
            self._abandon()
            raise
        if self._errors:
            # Only the interpreter's exit stops a call behind its caller's back.
            raise SystemExit if isinstance(self._errors[0], Cancelled) else self._errors.pop()

    def _follow(self) -> Generator[Floats, None, None]:
        call = self._call
        notes: set[str] = set()  # planning a video and making it say some things twice
        while True:
            PROCESS.check_for_fork(call)
            try:
                event = call.events.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if event is None:
                return
            if isinstance(event, str):
                if event not in notes:
                    notes.add(event)
                    call.on_note(event)
                continue
            if isinstance(event, np.ndarray):
                yield event
                call.caller = threading.get_ident()
            else:
                event()
            call.resumptions.put(None)

    def _abandon(self) -> None:
        call = self._call
        if call.process != os.getpid():
            return
        call.request_stop()
        if not PROCESS.is_exiting:
            call.wait_while_it_saves()
        # It may say where the latents or the finished chunks were saved.
        if self._errors and (message := str(self._errors.pop())) != "interrupted":
            logging.getLogger("mutoscope").warning(message)

    def _work_alone(self) -> None:
        call = self._call
        with call.working:
            PROCESS.calls.add(call)
            try:
                if PROCESS.is_exiting:
                    call.request_stop()
                with call.admitted():
                    self._result = self._work(call)
            except BaseException as error:
                self._errors.append(error.with_traceback(None))  # which could hold a view of the library's memory
            PROCESS.calls.discard(call)
        call.events.put(None)


def load_openmp() -> None:
    """By default its idle threads spin, which beside one busy program makes small operations ten times as slow."""
    if os.environ.keys() & {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"}:
        return
    os.environ["GOMP_SPINCOUNT"] = "300"
    with contextlib.suppress(OSError):  # a pipeline that needs the module says what is wrong with it
        ctypes.CDLL(str(Path(__file__).parent / "lib/libmutoscope-cpu.so"))
    del os.environ["GOMP_SPINCOUNT"]


load_openmp()
