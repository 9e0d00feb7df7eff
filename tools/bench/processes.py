"""What the workloads share for running our program and its peers."""

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

# With these a peer reuses its large buffers, on huge pages, and doesn't fault them in afresh for every operation.
PEER_SPEED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40), "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# Runs one of our command lines, whole or in words, and gives its JSON report.
Program = Callable[[str | list[str]], dict[str, Any]]


class Size(NamedTuple):
    width: int
    height: int
    frames: int

    def flags(self) -> str:
        return f"-W {self.width} -H {self.height} --video-frames {self.frames}"

    def tokens(self) -> int:
        """In Wan 2.1."""
        return (self.frames // 4 + 1) * (self.height // 16) * (self.width // 16)


@dataclass
class Run:
    seconds: float
    flops: float = 0
    peak_bytes: int = 0
    attention_rate: float = 0  # It is in FLOP/s, of a step's costliest kind of attention.


class Worker:
    """A process that does its work once for each line that it is sent."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | environment)

    def ask(self, line: str) -> dict[str, Any]:
        assert self.process.stdin
        assert self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        return dict(json.loads(self.process.stdout.readline()))

    def run(self) -> Run:
        return Run(**self.ask(""))

    def close(self) -> None:
        self.process.communicate()
