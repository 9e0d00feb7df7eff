"""Times this program and diffusers in turns, with the same threads and type. Run it on an idle machine."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from tools.bench import long_video, memory, ranks
from tools.bench.baking import race_cp
from tools.bench.processes import Run, Worker

PROGRAM = "build/bin/mutoscope"
FOLDER = Path("build/bench")
# With these PyTorch reuses its large buffers, on huge pages, and doesn't fault them in afresh for every operation.
PEER_SPEED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40), "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def folder_of(workload: str) -> Path:
    """The model for a workload, which is written if it is not there yet."""
    family = next((f"{name}-" for name in ("ltx", "qwen") if workload.startswith(name)), "")
    folder = FOLDER / f"{family}model"
    if not any((folder / last).exists() for last in ("model_index.json", "tokenizer.json")):
        subprocess.run([sys.executable, "-m", "tools.bench.peer", folder.name, folder], check=True)
    return folder


class Benchmark:
    def __init__(self, dtype: str, threads: int, rounds: int) -> None:
        self.flags = ["--backend", "cpu", "--type", dtype, "--threads", str(threads)]
        self.rounds = rounds
        machine = self.mutoscope("bench --only nothing")
        self.dtype, self.peak = machine["type"], machine["peak_flops"]
        self.threads = re.findall(r"(\d+) thread", machine["device"])[0]
        print(f"{machine['device']}; {self.dtype}; peak {self.peak / 1e9:.0f} GFLOP/s; medians of {rounds}", flush=True)

    def mutoscope(self, command: str | list[str]) -> dict[str, Any]:
        words = command.split() if isinstance(command, str) else command
        done = subprocess.run([PROGRAM, words[0], *self.flags, *words[1:], "--json"], capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return dict(json.loads(done.stdout))

    def ours(self, workload: str) -> Worker:
        return Worker([f"{PROGRAM}-worker", workload, str(folder_of(workload)), "cpu", self.dtype, self.threads], {})

    def peer(self, workload: str, environment: dict[str, str]) -> Worker:
        return Worker(
            [sys.executable, "-m", "tools.bench.peer", workload, str(folder_of(workload)), self.dtype, self.threads],
            environment,
        )

    def race(self, workload: str, title: str, ours: Callable[[], Run], result: str = "") -> Run:
        peer = self.peer(workload, PEER_SPEED)
        # The first round warms both up, and fills our tuner's cache.
        rounds = [(peer.run().seconds, ours()) for _ in range(self.rounds + 1)][1:]
        peer.close()
        ratios = [theirs / run.seconds for theirs, run in rounds]
        seconds, last = median(run.seconds for _, run in rounds), rounds[-1][1]
        line = f"{title}: {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}); {seconds:.3f} s against "
        line += f"{median(theirs for theirs, _ in rounds):.3f} s"
        if last.flops:
            line += f"; {last.flops / seconds / self.peak:.0%} of peak"
        if result:
            expected = load_file(folder_of(workload) / "peer.safetensors")["result"]
            error = np.linalg.norm(
                load_file(folder_of(workload) / "ours.safetensors")[result] - expected
            ) / np.linalg.norm(expected)
            line += f"; results differ by {error:.0e}"
        print(line, flush=True)
        return last

    def transformer(self) -> None:
        worker = self.ours("transformer")
        self.race("transformer", "two forwards, 4,680 tokens", worker.run, "latents")
        worker.close()

    def attention(self) -> None:
        def ours() -> Run:
            return Run(**self.mutoscope("bench --only attention")["kernels"]["attention"])

        self.race("attention", "attention, 12 x 128, 4,096 tokens", ours)

    def kernels(self) -> None:
        for name in ("norm_modulate", "scale_shift", "rms_rope", "split_rope"):
            runs = [self.mutoscope(f"bench --only {name}")["kernels"][name] for _ in range(self.rounds)]
            passes, seconds = (median(run[key] for run in runs) for key in ("passes", "seconds"))
            print(f"{name}, 64 MiB: {passes:.2f} in-place passes; {seconds * 1000:.1f} ms", flush=True)

    def vae(self, workload: str = "vae", title: str = "VAE decode, 9 x 256 x 256") -> None:
        folder = folder_of(workload)

        def decode() -> Run:
            report = self.mutoscope(f"decode {folder}/latents.safetensors -m {folder} -o {folder}/ours.safetensors")
            return Run(report["seconds"]["decode"], report["plan"]["flops"], report["peak_bytes"])

        ours = self.race(workload, title, decode, "video").peak_bytes
        peer = self.peer(workload, {})  # its settings for speed would cost it memory
        theirs = peer.run().peak_bytes
        peer.close()
        share = f"{ours / theirs:.2f} of the peer's"
        print(f"its peak memory: {share}; {ours / 1e9:.2f} GB against {theirs / 1e9:.2f} GB")

    def ltx_block(self) -> None:
        worker = self.ours("ltx-block")
        self.race("ltx-block", "an LTX-2.3 block, 1,536 tokens", worker.run, "latents")
        worker.close()

    def ltx_text(self) -> None:
        worker = self.ours("ltx-text")
        self.race("ltx-text", "a short prompt through an eighth of Gemma and the connectors", worker.run)
        worker.close()

    def ltx_vae(self) -> None:
        self.vae("ltx-vae", "LTX-2.3 VAE decode, 17 x 256 x 256")

    def swap(self) -> None:
        fused = self.ours("fused-swap")
        self.race("swap", "fused swap, rank 32", fused.run)
        fused.close()
        side = self.ours("side-swap")
        print(f"side-branch swap: {median(side.run().seconds for _ in range(101)) * 1e6:.1f} microseconds", flush=True)
        side.close()

    def branch(self) -> None:
        worker = self.ours("branch")  # it runs without the adapter and with it, in turns
        rounds = [(worker.run().seconds, worker.run().seconds) for _ in range(self.rounds + 1)][1:]
        worker.close()
        costs = [branched / alone - 1 for alone, branched in rounds]
        print(
            f"rank-32 side branch: adds {median(costs):.1%} to a step ({min(costs):.1%} to {max(costs):.1%})",
            flush=True,
        )

    def bake(self) -> None:
        race_cp(PROGRAM, FOLDER / "bake", self.rounds)

    def reuse(self) -> None:
        long_video.plot_reuse(self.mutoscope, FOLDER, self.rounds)

    def scoring(self) -> None:
        long_video.time_scoring(self.mutoscope, FOLDER, self.rounds)

    def length(self) -> None:
        long_video.compare_lengths(self.mutoscope, FOLDER, self.rounds)

    def streaming(self) -> None:
        memory.time_streaming(self.mutoscope, folder_of("transformer"), self.rounds)

    def quantised(self) -> None:
        memory.time_quantised(self.mutoscope, folder_of("transformer"), self.rounds)

    def ranks(self) -> None:
        ranks.race_one_rank(PROGRAM, folder_of("transformer"), self.dtype, self.rounds)

    def qwen(self) -> None:
        peer, probe = self.peer("qwen", PEER_SPEED), self.peer("memory", PEER_SPEED)
        ranks.race_decoding(self.mutoscope, folder_of("qwen"), peer, probe, self.rounds)
        peer.close()
        probe.close()


def main() -> None:
    workloads = ["transformer", "attention", "kernels", "vae", "swap", "branch", "bake"]
    workloads += ["ltx-block", "ltx-text", "ltx-vae", "reuse", "scoring", "length", "ranks", "qwen"]
    workloads += ["streaming", "quantised"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=workloads, help="all by default")
    parser.add_argument("--type", default="auto", choices=["auto", "f32", "bf16"])
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    FOLDER.mkdir(exist_ok=True)
    benchmark = Benchmark(args.type, args.threads, args.rounds)
    for workload in args.workloads or workloads:
        getattr(benchmark, workload.replace("-", "_"))()


if __name__ == "__main__":
    main()
