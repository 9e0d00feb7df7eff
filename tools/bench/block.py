"""Races one Wan 14B block against diffusers' on a GPU, in bf16, on random weights.

A block's time is half the difference between models of three blocks and of one, which leaves out all else in a step.
"""

import argparse
import importlib.util
import json
import sys
import time
from pathlib import Path
from statistics import median

SKIPPED = 77
if not all(importlib.util.find_spec(name) for name in ("torch", "diffusers")):
    print("PyTorch and diffusers are not both installed.")
    sys.exit(SKIPPED)

import torch  # noqa: E402
from diffusers import FlowMatchEulerDiscreteScheduler, WanTransformer3DModel  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402

from tools.bench.processes import Worker  # noqa: E402

DEPTHS = (3, 1)
ATTENTIONS = (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION)


def write_models(args: argparse.Namespace) -> dict[int, WanTransformer3DModel]:
    torch.manual_seed(0)
    text = torch.randn(1, 512, 4096)
    text[:, 64:] = 0  # a prompt of 64 tokens
    noise = torch.randn(1, 16, args.frames // 4 + 1, args.height // 8, args.width // 8)
    models = {}
    for depth in DEPTHS:
        folder = args.folder / str(depth)
        with torch.device(args.device):
            model = WanTransformer3DModel(num_attention_heads=args.heads, ffn_dim=args.hidden, num_layers=depth)
        model.bfloat16().save_pretrained(folder / "transformer")
        FlowMatchEulerDiscreteScheduler().save_pretrained(folder / "scheduler")
        save_file({"noise": noise, "prompt_embeds": text}, folder / "inputs.safetensors")
        (folder / "model_index.json").write_text(json.dumps({"_class_name": "WanPipeline"}))
        # Loading keeps in f32 what diffusers' users have in f32.
        loaded = WanTransformer3DModel.from_pretrained(folder / "transformer", torch_dtype=torch.bfloat16)
        models[depth] = loaded.to(args.device)
    return models


class Peer:
    def __init__(self, args: argparse.Namespace) -> None:
        self.models = write_models(args)
        inputs = load_file(args.folder / "1/inputs.safetensors", device=args.device)
        self.noise, self.text = inputs["noise"], inputs["prompt_embeds"].bfloat16()
        self.latents = self.noise
        self.attentions = [kind for kind in ATTENTIONS if self.can_run(kind)]

    def can_run(self, attention: SDPBackend) -> bool:
        try:
            return self.seconds(1, attention) > 0
        except RuntimeError:
            return False

    def seconds(self, depth: int, attention: SDPBackend) -> float:
        """Of one Euler step from noise to the end. Bringing the result to the host waits for the GPU."""
        start = time.perf_counter()
        with torch.inference_mode(), sdpa_kernel([attention]):
            timestep = torch.tensor([1000], device=self.noise.device)
            velocity = self.models[depth](self.noise.bfloat16(), timestep, self.text).sample
            self.latents = (self.noise - velocity).cpu()
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worker")
    parser.add_argument("folder", type=Path, help="for 4 GB of models")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    sizes = {"heads": 40, "hidden": 13824, "width": 1280, "height": 720, "frames": 81, "rounds": 5}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        print("This PyTorch has no GPU.")
        sys.exit(SKIPPED)
    if args.device == "cuda" and torch.cuda.get_device_properties(0).total_memory < 60e9:
        args.frames = min(args.frames, 17)  # both sides' models and activations must fit at once

    peer = Peer(args)
    size = [str(args.width), str(args.height), str(args.frames)]
    ours = {
        depth: Worker([args.worker, "step", str(args.folder / str(depth)), args.device, "bf16", "0", *size], {})
        for depth in DEPTHS
    }
    own: list[float] = []
    theirs: dict[SDPBackend, list[float]] = {kind: [] for kind in peer.attentions}
    for _ in range(args.rounds + 1):  # the first warms all up
        own.append((ours[3].run().seconds - ours[1].run().seconds) / 2)
        for kind, times in theirs.items():
            times.append((peer.seconds(3, kind) - peer.seconds(1, kind)) / 2)
    for worker in ours.values():
        worker.close()

    print(f"a block of {args.heads} heads, {peer.noise[0, 0].numel() // 4} tokens: {median(own[1:]) * 1000:.1f} ms")
    for kind, times in theirs.items():
        ratios = [other / seconds for other, seconds in zip(times[1:], own[1:], strict=True)]
        print(f"against diffusers with {kind.name}: {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")
    peer.seconds(3, peer.attentions[0])
    latents = load_file(args.folder / "3/ours.safetensors")["latents"]
    error = float((latents - peer.latents).norm() / (peer.noise.cpu() - peer.latents).norm())
    print(f"the velocities differ by {error:.0e}")
    if not error < 0.05:
        sys.exit("That is more than bf16 explains.")


if __name__ == "__main__":
    main()
