"""One forward of Wan 1.3B's width: against the peers, and as its tokens grow tenfold."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
from safetensors.numpy import load_file, save_file

from tools.bench.figures import Array, difference, summary
from tools.bench.processes import Program, Run, Size, Worker


def write_inputs(model: Path, size: Size) -> None:
    shape = (1, 16, size.frames // 4 + 1, size.height // 8, size.width // 8)
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    save_file(load_file(model / "text.safetensors") | {"noise": noise}, model / "inputs.safetensors")


def race(
    program: Program,
    model: Path,
    size: Size,
    ours: dict[str, Worker],
    peers: dict[str, Callable[[], float]],
    rounds: int,
) -> dict[str, list[float]]:
    """Gives each side's times. The peak is the best of one reading a round, in the first of our types."""
    noise = load_file(model / "inputs.safetensors")["noise"]
    times: dict[str, list[float]] = {}
    last: dict[str, tuple[Run, Array]] = {}
    peak = 0.0
    for turn in range(rounds + 1):
        peak = max(peak, program("bench --only nothing")["peak_flops"])
        seconds = {name: peer() for name, peer in peers.items()}
        for name, worker in ours.items():
            last[name] = worker.run(), noise - load_file(model / "ours.safetensors")["latents"]
            seconds[name] = last[name][0].seconds
        listed = "; ".join(f"{name} {value:.2f} s" for name, value in seconds.items())
        print(f"  {f'round {turn}' if turn else 'warming up'}: {listed}", flush=True)
        for name, value in seconds.items() if turn else ():
            times.setdefault(name, []).append(value)

    expected = load_file(model / "peer.safetensors")["result"]
    for name, (run, velocity) in last.items():
        rate = run.flops / median(times[name])
        line = f"a forward, {size.tokens():,} tokens, {name}: {median(times[name]):.2f} s; {rate / 1e9:.0f} GFLOP/s"
        if name == next(iter(ours)):
            line += f", {rate / peak:.0%} of a peak of {peak / 1e9:.0f}"
        print(f"{line}; its velocity differs from diffusers' by {difference(velocity, expected):.1e}")
        for peer in peers:
            ratios = [theirs / own for theirs, own in zip(times[peer], times[name], strict=True)]
            print(f"  against {peer}, {median(times[peer]):.2f} s: {summary(ratios)}", flush=True)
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
