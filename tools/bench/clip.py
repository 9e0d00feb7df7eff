"""One whole clip of Wan 1.3B, from a prompt to frames, with each side in a fresh process."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from tools.bench.figures import difference, summary
from tools.bench.processes import PEER_SPEED, Program, Size

# worker.cpp has the same.
PROMPT = "a red fox runs across the snow while the camera follows it from behind the trees"
STEPS, GUIDANCE, SEED = 4, 5, 42
MODEL_BYTES = 18e9


@dataclass
class Clip:
    """Each side gives its `seconds` by stage, which add up to the whole process's, and its `peak_bytes`."""

    model: Path
    size: Size
    outputs: Path

    def output_of(self, name: str) -> Path:
        return self.outputs / f"clip-{name.replace(', ', '-')}.safetensors"

    def measure(self, name: str, run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        for path in sorted(self.model.glob("*/*.safetensors")):  # so that neither side waits for the disk
            with path.open("rb") as file:
                while file.read(2**24):
                    pass
        start = time.perf_counter()
        report = run()
        whole = time.perf_counter() - start
        seconds = {stage: report["seconds"][stage] for stage in ("load", "text", "denoise", "decode")}
        seconds["start and end"] = whole - sum(seconds.values())
        stages = ", ".join(f"{stage} {value:.1f}" for stage, value in seconds.items())
        print(f"a clip, {name}: {whole:.1f} s ({stages}); {report['peak_bytes'] / 1e9:.2f} GB", flush=True)
        return {"seconds": seconds, "peak_bytes": report["peak_bytes"]}

    def ours(self, name: str, program: Program, dtype: str) -> dict[str, Any]:
        flags = f"{self.size.flags()} --steps {STEPS} --cfg-scale {GUIDANCE} -s {SEED} --type {dtype} --profile"
        command = [
            "generate",
            "-m",
            str(self.model),
            "-p",
            PROMPT,
            "-n",
            "",
            *flags.split(),
            "-o",
            str(self.output_of(name)),
        ]
        return self.measure(name, lambda: program(command))

    def peer(self, name: str, dtype: str, threads: str) -> dict[str, Any]:
        arguments = [self.model, self.output_of(name), dtype, threads, *self.size]
        command = [sys.executable, "-m", "tools.bench.clip_peer", *map(str, arguments)]
        return self.measure(name, lambda: json.loads(subprocess.check_output(command, env=os.environ | PEER_SPEED)))

    def compare(self, results: dict[str, list[dict[str, Any]]], name: str, peer: str) -> None:
        made, expected = (load_file(self.output_of(side)) for side in (name, peer))
        rounds = list(zip(results[peer], results[name], strict=True))
        speeds = [sum(theirs["seconds"].values()) / sum(own["seconds"].values()) for theirs, own in rounds]
        memory = median(own["peak_bytes"] / theirs["peak_bytes"] for theirs, own in rounds)
        psnr = -10 * np.log10(np.mean((made["video"] - expected["video"]) ** 2))
        print(
            f"  {name} against {peer}: {summary(speeds)}, in {memory:.2f} of its peak memory; latents differ by "
            f"{difference(made['latents'], expected['latents']):.1e}, and frames by "
            f"{difference(made['video'], expected['video']):.1e} ({psnr:.1f} dB)",
            flush=True,
        )
