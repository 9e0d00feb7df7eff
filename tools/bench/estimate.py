"""Compares the time that --dry-run estimates with the time that the job takes. Run it on an idle machine.

The models have their published widths, random weights and few layers. It exits with 1 if an estimate is over 30% out.

python -m tools.bench.estimate [--only WORDS] [FLAGS FOR EVERY JOB]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from tools.bench import models
from tools.bench.clip import PROMPT
from tools.bench.int8_file import WEIGHTS, Tensors, in_int8, write_like
from tools.bench.run import FOLDER, PROGRAM, folder_of, whole_model

STAGES = ("text", "load", "denoise", "decode")
TOLERANCE = 0.3
WOKEN_BYTES = 4 * 2**30


def in_fp8(tensors: Tensors) -> Tensors:
    return {
        name: values.to(torch.float8_e4m3fn) if name.startswith("blocks.") and values.ndim == 2 else values
        for name, values in tensors.items()
    }


def wan_small() -> Path:
    return whole_model("forward", FOLDER / "forward-2", "2")


def wan_large() -> Path:
    """Two of Wan 14B's blocks, and two layers of its text encoder."""
    folder = FOLDER / "wan-14b"
    if not (folder / "model_index.json").exists():
        transformer = {"num_attention_heads": 40, "ffn_dim": 13824, "num_layers": 2}
        models.write_wan(folder, transformer, models.UMT5_XXL | {"vocab_size": 256, "num_layers": 2})
        shutil.copy(models.TINY_WAN / "model_index.json", folder)
    return folder


def wan_large_in(name: str, quantise: Callable[[Tensors], Tensors]) -> Path:
    folder = FOLDER / f"wan-14b-{name}"
    if not (folder / WEIGHTS).exists():
        write_like(wan_large(), name, quantise(load_file(wan_large() / WEIGHTS)))
    return folder


def ltx() -> Path:
    return whole_model("ltx", FOLDER / "ltx-with-audio", str(folder_of("ltx")))


SHORT = "-W 256 -H 256 --video-frames 9 --steps 3"
# Each job has its model and its flags.
JOBS: dict[str, tuple[Callable[[], Path], str]] = {
    "Wan 1.3B": (wan_small, "-W 320 -H 320 --video-frames 17 --steps 6"),
    "Wan 1.3B, f32": (wan_small, f"{SHORT} --type f32"),
    "Wan 1.3B, long": (wan_small, "-W 832 -H 480 --video-frames 33 --steps 1 --no-decode"),
    "Wan 1.3B, long, int8": (wan_small, "-W 832 -H 480 --video-frames 33 --steps 1 --no-decode --type int8"),
    "Wan 1.3B, sparse": (wan_small, "-W 832 -H 480 --video-frames 33 --steps 1 --no-decode --attention-density 0.25"),
    "Wan 1.3B, causal": (wan_small, "-W 256 -H 256 --video-frames 33 --causal"),
    "Wan 14B": (wan_large, SHORT),
    "Wan 14B, streamed": (wan_large, "-W 128 -H 128 --video-frames 5 --steps 6 --no-decode --max-memory 3G"),
    "Wan 14B, fp8 file": (lambda: wan_large_in("fp8", in_fp8), f"{SHORT} --no-decode"),
    "Wan 14B, int8 file": (lambda: wan_large_in("int8", in_int8), f"{SHORT} --no-decode"),
    "LTX": (ltx, "-W 512 -H 384 --video-frames 25 --steps 3"),
    "LTX, int8": (ltx, "-W 512 -H 384 --video-frames 25 --steps 3 --no-decode --type int8"),
    "MiniMax-H3": (lambda: folder_of("h3"), "-W 256 -H 256 --video-frames 22 --steps 4"),
}


def report_of(command: list[str], cache: str) -> dict[str, Any]:
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"XDG_CACHE_HOME": cache})
    if done.returncode != 0:
        sys.exit(done.stderr)
    return dict(json.loads(done.stdout))


def wake_memory() -> None:
    """A virtual machine may give unused memory back to its host, and then takes seconds a gigabyte to get it again."""
    np.ones(WOKEN_BYTES, np.uint8)


def compare(name: str, flags: list[str], scratch: str) -> float:
    """The result is the estimate over the real time."""
    model, own = JOBS[name]
    output = "out.safetensors" if "--no-decode" in own else "out.mp4"
    command = [PROGRAM, "generate", "-m", str(model()), "-p", PROMPT, *own.split(), *flags, "--json"]
    command += ["-o", f"{scratch}/{output}"]
    # Both runs find the files in the system's cache, and the dry run has no earlier rates.
    for path in model().glob("*/*.safetensors"):
        with path.open("rb") as file:
            while file.read(2**24):
                pass
    for rates in Path(scratch).glob("*/rates-*.json"):
        rates.unlink()
    wake_memory()
    start = time.perf_counter()
    estimate = report_of([*command, "--dry-run"], scratch)["estimate"]
    planning = time.perf_counter() - start
    wake_memory()
    real = report_of(command, scratch)["seconds"]
    ratio = float(estimate["total"] / sum(real.values()))
    stages = "".join(f"{estimate[stage]:8.1f} /{real[stage]:5.1f}" for stage in STAGES)
    print(f"{name:22}{ratio:6.2f}{stages}{planning:10.1f}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", default="", help="run the jobs whose names contain this")
    args, flags = parser.parse_known_args()
    print("Each stage has its estimated and its real seconds.")
    print(f"{'job':22}{'ratio':>6}{''.join(f'{stage:>15}' for stage in STAGES)}{'dry run':>10}")
    with tempfile.TemporaryDirectory() as scratch:
        ratios = [compare(name, flags, scratch) for name in JOBS if args.only in name]
    sys.exit(any(abs(ratio - 1) > TOLERANCE for ratio in ratios))


if __name__ == "__main__":
    main()
