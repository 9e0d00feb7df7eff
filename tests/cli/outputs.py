"""Looks at what a run leaves behind, and gets in its way."""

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


def interrupt(command, is_ready, number=signal.SIGINT, **options):
    process = subprocess.Popen([PROGRAM, *command], stderr=subprocess.PIPE, text=True, **options)
    try:
        deadline = time.monotonic() + 60
        while not is_ready(process):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        process.send_signal(number)
        message = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 130
    return message


def fake_ffmpeg(folder, script):
    """Passes the trial encode, whose frame is 16x16, and then runs the script."""
    path = folder / "ffmpeg"
    path.write_text(f'#!/bin/sh\ncase "$*" in *16x16*) exec cat >/dev/null;; esac\n{script}\n')
    path.chmod(0o755)
    return os.environ | {"MUTOSCOPE_FFMPEG": str(path)}
