"""An int8 ConvRot file: its forward against --type int8 from bf16, and its loading against reading the file."""

import json
import os
import shutil
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from comfy_kitchen.backends.eager.quantization import quantize_int8_convrot_weight
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file, save_file

from tools.bench.figures import difference, summary
from tools.bench.processes import Program, Size, Worker

WEIGHTS = "transformer/diffusion_pytorch_model.safetensors"
MARKER = {"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": 256}
Tensors = dict[str, torch.Tensor]


def in_int8(tensors: Tensors) -> Tensors:
    """The blocks' matrices, as in ComfyUI's files."""
    stored = dict(tensors)
    for name, values in tensors.items():
        if name.startswith("blocks.") and values.ndim == 2:
            stored[name], stored[f"{name}_scale"] = quantize_int8_convrot_weight(values.float(), 256)
            marker = bytearray(json.dumps(MARKER).encode())
            stored[name.removesuffix("weight") + "comfy_quant"] = torch.frombuffer(marker, dtype=torch.uint8)
    return stored


def write_like(model: Path, suffix: str, tensors: Tensors, layers: int | None = None) -> Path:
    """A model with these weights and the other's other parts. With `layers`, it repeats the first block."""
    folder = model.with_name(f"{model.name}-{suffix}")
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "transformer").mkdir(parents=True)
    for part in model.iterdir():
        if part.name not in ("transformer", "ours.safetensors"):
            (folder / part.name).symlink_to(part.resolve())
    config = json.loads((model / "transformer/config.json").read_text())
    if layers:
        config["num_layers"] = layers
        first = {name.removeprefix("blocks.0."): t for name, t in tensors.items() if name.startswith("blocks.0.")}
        tensors = tensors | {f"blocks.{n}.{name}": t.clone() for n in range(layers) for name, t in first.items()}
    (folder / "transformer/config.json").write_text(json.dumps(config))
    save_file(tensors, folder / WEIGHTS)
    return folder


def race_forward(worker: str, model: Path, folders: list[Path], size: Size, threads: str, rounds: int) -> None:
    """`folders` are in bf16 and in int8. Each goes first in every other round."""
    workers = [Worker([worker, "step", str(folder), "cpu", "int8", threads, *map(str, size)], {}) for folder in folders]
    times: list[list[float]] = [[], []]
    for turn in range(rounds + 1):
        for side in (turn % 2, 1 - turn % 2):
            times[side].append(workers[side].run().seconds)
    exact = Worker([worker, "step", str(model), "cpu", "f32", threads, *map(str, size)], {})
    exact.run()
    for one in (exact, *workers):
        one.close()
    noise = load_arrays(model / "inputs.safetensors")["noise"]
    expected, *results = (noise - load_arrays(folder / "ours.safetensors")["latents"] for folder in (model, *folders))
    rounded, stored = (seconds[1:] for seconds in times)
    ratios = [theirs / own for theirs, own in zip(rounded, stored, strict=True)]
    print(
        f"a forward from an int8 ConvRot file, against --type int8 from bf16: {summary(ratios)}; "
        f"{median(stored):.3f} s against {median(rounded):.3f} s, and at best {min(stored):.3f} s against "
        f"{min(rounded):.3f} s\n  its velocity differs from f32's by {difference(results[1], expected):.1e}, "
        f"and the other's by {difference(results[0], expected):.1e}",
        flush=True,
    )


def race_loading(program: Program, folder: Path, rounds: int) -> None:
    """Loading and reading fill new memory, which the system must clear first. Scanning, like `cat`, does not."""
    path, buffer = folder / WEIGHTS, bytearray(2**20)
    flags = f"--inputs {folder}/text.safetensors -W 16 -H 16 --video-frames 1 --sigmas 1 --cfg-scale 1 --no-decode"

    def read() -> float:
        start = time.perf_counter()
        contents = np.fromfile(path, np.uint8)  # on huge pages, like the weights
        seconds = time.perf_counter() - start
        assert contents.size == path.stat().st_size
        return seconds

    def scan() -> float:
        start = time.perf_counter()
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
        return time.perf_counter() - start

    def load() -> float:
        return float(program(f"generate -m {folder} {flags} -o {folder}/ours.safetensors")["seconds"]["load"])

    def evict() -> None:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    for source, prepare in (("the disk", evict), ("the system's cache", scan)):
        times: dict[str, list[float]] = {"loading": [], "reading": [], "scanning": []}
        for _ in range(rounds):
            for seconds, work in zip(times.values(), (load, read, scan), strict=True):
                prepare()
                seconds.append(work())
        loading = times.pop("loading")
        print(f"loading {path.stat().st_size / 1e9:.2f} GB of it from {source}: {median(loading):.2f} s")
        for name, seconds in times.items():
            ratios = [own / theirs for own, theirs in zip(loading, seconds, strict=True)]
            print(f"  {summary(ratios)} the time of {name} it, {median(seconds):.2f} s", flush=True)


def write_models(model: Path, whole_layers: int) -> list[Path]:
    """In bf16, in int8, and in int8 with all of its layers."""
    tensors = {name: values.bfloat16() for name, values in load_file(model / WEIGHTS).items()}
    stored = in_int8(tensors)
    return [
        write_like(model, "bf16", tensors),
        write_like(model, "int8", stored),
        write_like(model, "int8-whole", stored, whole_layers),
    ]
