"""Plays rounds.py. `make disasters` plays many more of them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import BUILD, ROOT

from tests.cli.conftest import in_a_scratch_folder  # noqa: F401

# In a namespace of its own, any user may mount a small disk.
ON_A_SMALL_DISK = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=100m tmpfs work && exec "$@"', "sh"]


def test_no_disaster_spoils_an_output():
    if not (BUILD / "lib/libmutoscope-server.so").exists():
        pytest.skip("built without cpp-httplib and SQLite")
    Path("work").mkdir()
    can_mount = subprocess.run(["env", *ON_A_SMALL_DISK, "true"], capture_output=True).returncode == 0
    rounds, seed = os.environ.get("DISASTER_ROUNDS", "15"), os.environ.get("DISASTER_SEED", "1")
    command = [sys.executable, Path(__file__).with_name("rounds.py"), rounds, seed, Path.cwd()]
    done = subprocess.run(
        [*(ON_A_SMALL_DISK if can_mount else []), *command],
        env=os.environ | {"PYTHONPATH": f"{ROOT}/tests/cli:{ROOT}/tests/server"},
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr[-3000:]
