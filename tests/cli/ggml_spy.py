"""Runs the program with tests/ggml/spy.cpp between it and ggml."""

import os
from pathlib import Path

from quantized import write_gguf
from support import BUILD, ROOT, read_tensors, run

SPY = BUILD / "tests/libmutoscope-ggml-spy.so"


def spying(**variables):
    """The options for `run`. spy.cpp lists the variables."""
    return {
        "env": os.environ
        | {"LD_PRELOAD": str(SPY)}
        | {f"SPY_{name.upper()}": str(value) for name, value in variables.items()}
    }


def calls(*arguments):
    """The transfers and matmuls of a run, without those of the check on first use."""
    log = Path("calls.log")
    run(*arguments, "--dry-run", **spying())
    log.unlink(missing_ok=True)
    run(*arguments, **spying(log=log))
    return log.read_text().split()


def demo_in_gguf():
    """The flags for the trained demo's transformer in Q8_0."""
    (weights,) = (ROOT / "models/demo/transformer").glob("*.safetensors")
    write_gguf("demo.gguf", read_tensors(weights))
    return ["-m", ROOT / "models/demo", "--diffusion-model", "demo.gguf"]
