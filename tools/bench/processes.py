import json
import os
import subprocess
from dataclasses import dataclass


@dataclass
class Run:
    seconds: float
    flops: float = 0
    peak_bytes: int = 0


class Worker:
    """A process that does its work once for each line that it is sent."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | environment)

    def run(self) -> Run:
        assert self.process.stdin
        assert self.process.stdout
        print(file=self.process.stdin, flush=True)
        return Run(**json.loads(self.process.stdout.readline()))

    def close(self) -> None:
        self.process.communicate()
