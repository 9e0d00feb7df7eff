"""Runs that get a signal at a chosen point of their saving, and the states that they leave."""

import json
import signal
import subprocess
import zlib
from pathlib import Path

from support import BUILD, PROGRAM, launcher, read_header

SPY = BUILD / "tests/libmutoscope-spy.so"


def spied(command, log, order="", ranks=1):
    """`order` is the spy's SPY_SIGNAL. The run has no cache, since writing one would change the count of calls."""
    spy = ["env", "XDG_CACHE_HOME=/dev/null", f"LD_PRELOAD={SPY}", f"SPY_LOG={log}", f"SPY_SIGNAL={order}"]
    words = [*launcher(ranks), *spy, PROGRAM, *map(str, command)]
    return subprocess.run(words, capture_output=True, text=True, timeout=120)


def killed(command, call, number=signal.SIGKILL, microseconds=0, ranks=1):
    """The run gets a signal after `call` syncs and renames. Each state that it saves makes five of those."""
    return spied(command, "/dev/null", f"{call} {int(number)} {microseconds}", ranks)


def header_of(state):
    return json.loads(read_header(state)[0]["__metadata__"]["mutoscope.state"])


def rewrite_state(state, version="1", **changes):
    """The state gets other values, and a checksum that fits them."""
    header, data = read_header(state)
    header["__metadata__"] = {
        "mutoscope.state_version": version,
        "mutoscope.state": json.dumps(header_of(state) | changes),
    }
    text = json.dumps(header).encode()
    body = len(text).to_bytes(8, "little") + text + data[:-4]
    Path(state).write_bytes(body + zlib.crc32(body).to_bytes(4, "little"))


def steps_taken(report):
    """With --save-every 0, a run saves once for each step that it takes."""
    return report["saves"]["count"] if "saves" in report else 0
