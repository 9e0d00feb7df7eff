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
        on_gpu = self.noise.is_cuda
        self.attention = SDPBackend.FLASH_ATTENTION
        self.attention = min([self.attention, *[SDPBackend.CUDNN_ATTENTION] * on_gpu], key=self.try_attention)

    def try_attention(self, attention: SDPBackend) -> float:
        self.attention = attention
        try:
            return min(self.seconds(1) for _ in range(2))
        except RuntimeError:
            return float("inf")

    def seconds(self, depth: int) -> float:
        """Of one Euler step from noise to the end. Bringing the result to the host waits for the GPU."""
        start = time.perf_counter()
        with torch.inference_mode(), sdpa_kernel([self.attention]):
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
    rounds = [
        ((peer.seconds(3) - peer.seconds(1)) / 2, (ours[3].run().seconds - ours[1].run().seconds) / 2)
        for _ in range(args.rounds + 1)
    ][1:]  # the first warms both up
    for worker in ours.values():
        worker.close()

    peer.seconds(3)
    latents = load_file(args.folder / "3/ours.safetensors")["latents"]
    error = float((latents - peer.latents).norm() / (peer.noise.cpu() - peer.latents).norm())
    ratios = [theirs / own for theirs, own in rounds]
    print(
        f"a block of {args.heads} heads, {peer.noise[0, 0].numel() // 4} tokens: {median(ratios):.2f}x "
        f"({min(ratios):.2f} to {max(ratios):.2f}); {median(own for _, own in rounds) * 1000:.1f} ms against "
        f"{median(theirs for theirs, _ in rounds) * 1000:.1f} ms with {peer.attention.name}; "
        f"velocities differ by {error:.0e}"
    )
    if not error < 0.05:
        sys.exit("That is more than bf16 explains.")


if __name__ == "__main__":
    main()
