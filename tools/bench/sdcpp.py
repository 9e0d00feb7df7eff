"""stable-diffusion.cpp's side of `forward`."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tools.bench.processes import PEER_SPEED, Size

TYPES = ("f32", "f16", "q8_0")
# It reads the transformer under the upstream names only. In each pair, diffusers' name comes first.
RENAMES = {
    r"condition_embedder\.(text|time)_embedder\.linear_1": r"\1_embedding.0",
    r"condition_embedder\.(text|time)_embedder\.linear_2": r"\1_embedding.2",
    r"condition_embedder\.time_proj": "time_projection.1",
    r"^scale_shift_table": "head.modulation",
    r"scale_shift_table": "modulation",
    r"proj_out": "head.head",
    r"attn1": "self_attn",
    r"attn2": "cross_attn",
    r"to_out\.0": "o",
    r"to_([qkv])": r"\1",
    r"net\.0\.proj": "0",
    r"net\.2": "2",
    r"norm2": "norm3",
}
TOO_FEW_LAYERS = """stable-diffusion.cpp tells Wan 1.3B by its 30 layers. Add --layers 30, which takes 15 times as
long, or build it with `num_layers <= 30` for `num_layers == 30` in its wan.hpp."""


def upstream_name(name: str) -> str:
    for pattern, replacement in RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


@dataclass
class StableDiffusionCpp:
    program: Path
    model: Path
    threads: str

    def seconds(self, size: Size, dtype: str) -> float:
        """Of one unguided step, by its own log. It loads the weights first, and is stopped before it decodes."""
        command = [str(self.program), "-M", "vid_gen", "--diffusion-model", f"{self.model}/upstream.safetensors"]
        command += ["--t5xxl", f"{self.model}/text_encoder/model.safetensors"]
        command += ["--vae", f"{self.model}/vae/diffusion_pytorch_model.safetensors", "-o", f"{self.model}/sdcpp.avi"]
        # The text encoder has only the first few tokens. Any prompt is padded to 512.
        command += f"-p </s> {size.flags()} --steps 1 --cfg-scale 1 --sampling-method euler --eager-load".split()
        # Without flash attention, the scores of 32,760 tokens would take 51 GB.
        command += ["--type", dtype, "--threads", self.threads, "--diffusion-fa"]
        log = ""
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | PEER_SPEED
        ) as process:
            assert process.stdout
            for line in process.stdout:
                log += line
                if found := re.search(r"sampling completed, taking ([\d.]+)s", line):
                    process.kill()
                    return float(found[1])
        sys.exit(TOO_FEW_LAYERS if "invalid num_layers" in log else f"{log}\n{self.program} did not finish a step.")

    def fastest_type(self, size: Size) -> str:
        times = {dtype: min(self.seconds(size, dtype) for _ in range(2)) for dtype in TYPES}
        listed = ", ".join(f"{dtype} {seconds:.2f} s" for dtype, seconds in times.items())
        print(f"stable-diffusion.cpp on {size.tokens():,} tokens: {listed}", flush=True)
        return min(times, key=lambda dtype: times[dtype])
