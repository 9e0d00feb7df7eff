"""The timed stages of tools/gpu/run: whole steps at the published widths, on random weights."""

import argparse
import ctypes
import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

from tools.bench.weights import Shapes
from tools.gpu import models

Result = dict[str, Any]
# The driver and a desktop take the rest of a card's 12 GiB.
CARD_BYTES = 11 * 2**30


def take_gpu_memory(leaving: int) -> None:
    """This process holds the memory until it ends."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, free, total, memory = (ctypes.c_size_t() for _ in range(4))
    if (
        driver.cuInit(0)
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or driver.cuCtxSetCurrent(context)
        or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        or (free.value > leaving and driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(free.value - leaving)))
    ):
        sys.exit("The driver would not give the GPU's memory.")


class Timings:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.folder: Path = args.folder
        self.heads, self.hidden = (2, 256) if args.tiny else (40, 13824)
        self.few_layers, self.all_layers = (2, 12) if args.tiny else (4, 40)
        self.size = (
            {"width": 32, "height": 32, "frames": 5} if args.tiny else {"width": 832, "height": 480, "frames": 81}
        )

    def run(self, title: str, **settings: object) -> Result:
        """The first step warms up, and the result has the median of the others."""
        settings = {"backend": "cuda", "steps": self.args.steps} | settings
        words = [f"{name}={value}" for name, value in settings.items()]
        done = subprocess.run([self.args.program, *words], capture_output=True, text=True)
        if "compute capability 8.9 or later" in done.stderr:
            print(f"{title}: skipped, since this GPU has no fp8")
            return {}
        if done.returncode != 0:
            sys.exit(f"{title}: {done.stderr}")
        result: Result = json.loads(done.stdout)
        first, *others = result["steps"]
        result["step"] = median(others)
        print(
            f"{title}, in {result['type']}: a step takes {result['step']:.3f} s (the first {first:.2f} s); "
            f"{result['weight_bytes'] / 1e9:.1f} GB load in {result['load']:.2f} s; "
            f"the host's peak is {result['host_bytes'][1] / 1e9:.1f} GB, of {result['host_bytes'][0] / 1e9:.1f} planned"
        )
        costliest = sorted(result["operations"].items(), key=lambda item: -item[1][0])[:7]
        shares = (
            f"{name} {seconds / self.args.steps:.3f} s" + (f" at {flops / seconds / 1e12:.0f} TFLOP/s" if flops else "")
            for name, (seconds, flops) in costliest
        )
        print("  " + ", ".join(shares), *(note for note in result["notes"] if "plan needs" not in note), sep="\n  ")
        return result

    def wan(self, title: str, layers: int, **settings: object) -> Result:
        """A step has two guidance passes."""
        folder = self.folder / f"wan-{layers}"
        if not folder.exists():
            models.write_wan(folder, self.heads, self.hidden, layers)
        inputs = folder / "text.safetensors"
        return self.run(f"Wan, {layers} blocks, {title}", model=folder, inputs=inputs, **(self.size | settings))

    def shapes(self) -> Shapes:
        return models.wan_shapes(128 * self.heads, self.hidden, self.few_layers)

    def steps(self) -> None:
        for kind in ("bf16", "fp8", "int8"):
            self.wan("resident", self.all_layers, type=kind)

    def streaming(self) -> None:
        whole = self.wan("resident", self.all_layers)
        # Two blocks are on the device besides those that stay.
        blocks = whole["weight_bytes"] * (self.all_layers // 2 - 2.2) / self.all_layers
        half = self.wan("half streamed", self.all_layers, max_memory=int(whole["peak_bytes"] - blocks))
        print(f"with {half['streamed_bytes'] / 1e9:.1f} GB streamed, a step takes {half['step'] / whole['step']:.3f}x")

    def files(self) -> None:
        self.wan("from bf16", self.few_layers)
        for form, suffix in (
            ("F32", "safetensors"),
            ("F8_E4M3", "safetensors"),
            ("I8", "safetensors"),
            ("Q8_0", "gguf"),
            ("Q4_K", "gguf"),
        ):
            path = models.write(self.folder / f"weights.{suffix}", models.stored_as(form, self.shapes()))
            self.wan(f"from {form}", self.few_layers, diffusion_model=path)
            if suffix == "gguf":
                self.wan(f"from {form}", self.few_layers, diffusion_model=path, type="int8")
            path.unlink()

    def loras(self) -> None:
        self.wan("with no LoRA", self.few_layers)
        lora = models.write_lora(self.folder / "lora.safetensors", self.shapes(), rank=64)
        for kind in ("bf16", "int8"):
            for mode in ("immediately", "at_runtime"):
                self.wan(f"with a LoRA {mode}", self.few_layers, lora=lora, adapter_mode=mode, type=kind)

    def sparse(self) -> None:
        """Random weights have no sparsity to find, so an error shows only what measuring costs."""
        for kind in ("bf16", "int8"):
            self.wan("dense", self.few_layers, type=kind)
            self.wan("at density 0.2", self.few_layers, type=kind, attention_density=0.2)
        self.wan("regrouped at density 0.2", self.few_layers, attention_density=0.2, attention_blocks="regrouped")
        self.wan("within an error", self.few_layers, attention="sparse")

    def card(self) -> None:
        """A whole video comes from an fp8 file, with no more of the GPU's memory than a 12 GB card has free."""
        folder = self.folder / "card"
        models.write_wan(folder, self.heads, self.hidden, self.all_layers, "F8_E4M3")
        models.write_wan_decoder(folder, 4 if self.args.tiny else 96)
        if not self.args.tiny:
            take_gpu_memory(leaving=CARD_BYTES)
        flags = "generate --backend cuda -W {width} -H {height} --video-frames {frames} --json".format(**self.size)
        files = ["-m", folder, "--inputs", folder / "text.safetensors", "-o", folder / "video.safetensors"]
        command = [self.args.program.removesuffix("-steps"), *flags.split(), *files, "--steps", str(self.args.steps)]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        print(f"{self.args.steps} steps and the decoding, in seconds: {report['seconds']}")
        print(f"the host's peak is {report['peak_bytes'] / 1e9:.1f} GB, and the plan was {report['plan']}")

    def h3(self) -> None:
        folder = self.folder / "h3"
        width, heads, hidden = (64, 2, 64) if self.args.tiny else (5376, 56, 14336)
        models.write_h3(folder, width, heads, hidden, self.few_layers)
        size = (
            {"width": 32, "height": 32, "frames": 22}
            if self.args.tiny
            else {"width": 1344, "height": 768, "frames": 124}
        )
        for kind in ("bf16", "int8"):
            self.run(f"MiniMax-H3, {self.few_layers} blocks", model=folder, prompt="a red fox", type=kind, **size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["steps", "streaming", "files", "loras", "sparse", "card", "h3"])
    parser.add_argument("program")
    parser.add_argument("folder", type=Path, help="for the models, which later stages use again")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="only to try this script")
    args = parser.parse_args()
    getattr(Timings(args), args.stage)()


if __name__ == "__main__":
    main()
