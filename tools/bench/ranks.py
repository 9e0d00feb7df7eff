"""What a second rank gains, and how near decoding a token comes to the speed of memory."""

import json
import subprocess
from pathlib import Path
from statistics import median

from tools.bench.figures import summary
from tools.bench.memory import forward_of
from tools.bench.processes import Program, Worker

TOKENS = 128
PROBE_BYTES = 2**31
# What a token reads of two layers in bf16: attention, the router, and 8 experts.
TOKEN_BYTES = 2 * 2 * 2048 * (2 * 4096 + 2 * 512 + 128 + 8 * 3 * 768)


def race_one_rank(program: str, model: Path, dtype: str, rounds: int) -> None:
    """The model has only two layers, so in a single step the first touch of memory would count far too much."""
    steps = forward_of(model).replace("--sigmas 1", "--sigmas 1,0.75,0.5,0.25")
    flags = f"{steps} --backend cpu --type {dtype} -t 1 --json"

    def seconds(launcher: str = "", split: str = "") -> float:
        command = [*launcher.split(), program, *flags.split(), *split.split()]
        return float(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["seconds"]["denoise"])

    splits = {"sequence": "--sequence-ranks 2", "tensor": "--sequence-ranks 1"}
    ratios: dict[str, list[float]] = {name: [] for name in splits}
    for _ in range(rounds + 1):
        alone = seconds()
        for name, split in splits.items():
            ratios[name].append(alone / seconds("mpirun --allow-run-as-root -n 2", split))
    for name, measured in ratios.items():
        title = f"two one-thread ranks against one, with the {name} split, four steps of 4,680 tokens"
        print(f"{title}: {summary(measured[1:])}", flush=True)


def race_decoding(program: Program, model: Path, peer: Worker, probe: Worker, rounds: int) -> None:
    def ours() -> float:
        flags = f"rewrite -m {model} -p a --raw --max-tokens {TOKENS + 1} --temperature 1 --top-k 0 --type bf16"
        return float(program(flags.split())["seconds"]["decode"]) / TOKENS

    runs = [
        (peer.run().seconds / TOKENS, PROBE_BYTES / min(probe.run().seconds for _ in range(3)), ours())
        for _ in range(rounds + 1)
    ][1:]
    theirs, bandwidth, own = (median(column) for column in zip(*runs, strict=True))
    shares = [TOKEN_BYTES / seconds / rate for _, rate, seconds in runs]
    print(
        f"a token through two layers of Qwen3-30B-A3B: {summary([slow / fast for slow, _, fast in runs])}; "
        f"{own * 1000:.1f} ms against {theirs * 1000:.1f} ms; {median(shares):.0%} ({min(shares):.0%} to "
        f"{max(shares):.0%}) of {bandwidth / 1e9:.1f} GB/s",
        flush=True,
    )
