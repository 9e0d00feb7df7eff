import os
import subprocess
import sys
import textwrap

from support import BUILD, ROOT

PROMPT = "a red circle moving left"
QUICK = {"steps": 2, "frames": 9}
GROW = ROOT / "models/loras/grow.safetensors"
# Far more than a test waits for, so one that ends has been stopped.
ENDLESS = {"frames": 100_005}
PRELUDE = f"""
import os, signal, sys, threading
import numpy as np
import mutoscope
PROMPT, QUICK, ENDLESS = {PROMPT!r}, {QUICK}, {ENDLESS}
pipeline = mutoscope.Pipeline("demo-causal", backend="cpu", threads=2)
"""


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def script(text):
    """Runs in a process of its own, with a causal `pipeline`, and must end in silence."""
    done = python("-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(text))
    assert done.stderr == "", done.stderr
    return done.stdout
