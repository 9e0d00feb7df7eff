"""One forward of Wan 1.3B's width: against the peers, and as its tokens grow tenfold."""

from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from tools.bench.figures import Array, difference, summary
from tools.bench.processes import Program, Run, Size, Worker


def write_inputs(model: Path, size: Size) -> None:
    shape = (1, 16, size.frames // 4 + 1, size.height // 8, size.width // 8)
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    save_file(load_file(model / "text.safetensors") | {"noise": noise}, model / "inputs.safetensors")


class Side(NamedTuple):
    """One way that we run. `sparsity` is a density, or "sparse" for the default error."""

    dtype: str
    sparsity: str = ""

    def start(self, command: list[str], threads: str, size: Size) -> Worker:
        return Worker([*command, self.dtype, threads, *map(str, size), self.sparsity], {})


def best_linear_rate(program: Program, dtype: str) -> float:
    kernels = program(f"bench --only linear --type {dtype}")["kernels"].values()
    return float(max(kernel["flops"] / kernel["seconds"] for kernel in kernels))


def race(
    program: Program,
    model: Path,
    size: Size,
    sides: dict[str, Side],
    workers: dict[str, Worker],
    peers: dict[str, Callable[[], float]],
    rounds: int,
) -> dict[str, list[float]]:
    """Gives each side's times. The peak is the best of one reading a round, in the type of our first side."""
    noise = load_file(model / "inputs.safetensors")["noise"]
    times: dict[str, list[float]] = {}
    shares: dict[str, list[float]] = {name: [] for name in sides}  # attention's rate, of the best linear layer's
    last: dict[str, tuple[Run, Array]] = {}
    peak = 0.0
    for turn in range(rounds + 1):
        peak = max(peak, program("bench --only nothing")["peak_flops"])
        seconds = {name: peer() for name, peer in peers.items()}
        for name, side in sides.items():
            run = workers[name].run()
            last[name], seconds[name] = (run, noise - load_file(model / "ours.safetensors")["latents"]), run.seconds
            if turn and not side.sparsity:
                shares[name].append(run.attention_rate / best_linear_rate(program, side.dtype))
        listed = "; ".join(f"{name} {value:.2f} s" for name, value in seconds.items())
        print(f"  {f'round {turn}' if turn else 'warming up'}: {listed}", flush=True)
        for name, value in seconds.items() if turn else ():
            times.setdefault(name, []).append(value)

    expected, first = load_file(model / "peer.safetensors")["result"], next(iter(sides))
    for name, (run, velocity) in last.items():
        rate = run.flops / median(times[name])
        line = f"a step, {size.tokens():,} tokens, {name}: {median(times[name]):.2f} s; {rate / 1e9:.0f} GFLOP/s"
        if name == first:
            line += f", {rate / peak:.0%} of a peak of {peak / 1e9:.0f}"
        print(f"{line}; its velocity differs from diffusers' by {difference(velocity, expected):.1e}")
        if shares[name]:
            print(f"  its attention's rate against the best linear layer's: {summary(shares[name])}")
        for rival in [*peers, *([first] if name != first else [])]:
            ratios = [theirs / own for theirs, own in zip(times[rival], times[name], strict=True)]
            print(f"  against {rival}, {median(times[rival]):.2f} s: {summary(ratios)}", flush=True)
    return times


def grow(program: Program, model: Path, sizes: tuple[Size, Size], dtype: str, rounds: int) -> None:
    """Each run is a process of its own, so that the peak memory is that run's."""
    flags = f"generate -m {model} --inputs {model}/text.safetensors --sigmas 1 --cfg-scale 1 --no-decode --type {dtype}"
    small, large = (f"{flags} {size.flags()} -o {model}/ours.safetensors" for size in sizes)
    program(small)  # this reads the file, and fills the tuner's cache
    runs = [(program(small), program(large)) for _ in range(rounds)]
    first, second = runs[-1]
    seconds = [median(pair[i]["seconds"]["denoise"] for pair in runs) for i in (0, 1)]
    peaks = [median(pair[i]["peak_bytes"] for pair in runs) for i in (0, 1)]
    print(
        f"from {sizes[0].tokens():,} to {sizes[1].tokens():,} tokens, {dtype}: "
        f"{second['plan']['flops'] / first['plan']['flops']:.2f}x the arithmetic\n"
        f"  time: {summary([long['seconds']['denoise'] / short['seconds']['denoise'] for short, long in runs])}; "
        f"{seconds[0]:.2f} s to {seconds[1]:.2f} s\n"
        f"  peak memory: {peaks[1] / peaks[0]:.2f}x; {peaks[0] / 1e9:.2f} GB to {peaks[1] / 1e9:.2f} GB",
        flush=True,
    )
