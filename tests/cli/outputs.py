"""Looks at what a run leaves behind, and gets in its way."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

from support import PROGRAM


def files():
    return sorted(path.name for path in Path.cwd().iterdir())


def probe(path):
    command = ["ffprobe", "-v", "error", "-count_frames", "-show_streams", "-of", "json", f"file:{path}"]
    return json.loads(subprocess.check_output(command))["streams"][0]


def finished_frames():
    """How many latent frames the journal in the working folder has."""
    for path in Path.cwd().glob("*.unfinished.safetensors"):
        with path.open("rb") as file:
            file.seek(8 + int.from_bytes(file.read(8), "little"))
            return int.from_bytes(file.read(8), "little")
    return 0


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def cpu_seconds(process):
    times = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen([PROGRAM, *map(str, command)], stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def interrupt(command, is_ready, number=signal.SIGINT, **options):
    with running(command, **options) as process:
        wait_until(lambda: is_ready(process))
        process.send_signal(number)
        message = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    return message


def in_the_middle_of(command, act, status=1):
    """Holds a run still for `act`, a little after its checks. Returns what it says from then on."""
    with running(command) as process:
        process.stderr.readline()  # the summary
        start = cpu_seconds(process)
        wait_until(lambda: cpu_seconds(process) > start + 0.15)
        process.send_signal(signal.SIGSTOP)
        act()
        process.send_signal(signal.SIGCONT)
        message = process.communicate(timeout=120)[1]
    assert process.returncode == status, message
    return message


def fake_ffmpeg(folder, script):
    """Passes the trial encode, whose frame is 16x16, and then runs the script."""
    path = folder / "ffmpeg"
    path.write_text(f'#!/bin/sh\ncase "$*" in *16x16*) exec cat >/dev/null;; esac\n{script}\n')
    path.chmod(0o755)
    return os.environ | {"MUTOSCOPE_FFMPEG": str(path)}
