"""Times this program and its peers in turns, with the same threads. Run it on an idle machine."""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

from safetensors.numpy import load_file

from tools.bench import chart, forward, h3, int8_file, long_video, memory, profiles, ranks
from tools.bench.baking import race_cp
from tools.bench.clip import MODEL_BYTES, STEPS, Clip
from tools.bench.figures import difference, summary
from tools.bench.processes import PEER_SPEED, Run, Size, Worker
from tools.bench.sdcpp import StableDiffusionCpp

PROGRAM = "build/bin/mutoscope"
FOLDER = Path("build/bench")
# Each is the real size, and then the one for --tiny.
SIZES = {
    "forward": (Size(832, 480, 81), Size(128, 128, 5)),
    "short": (Size(832, 480, 9), Size(128, 128, 5)),
    "probe": (Size(512, 512, 1), Size(64, 64, 1)),
    "clip": (Size(256, 256, 17), Size(32, 32, 5)),
    "growth": (Size(512, 512, 1), Size(64, 64, 1)),
    "wan": (Size(256, 256, 9), Size(32, 32, 5)),
    "ltx": (Size(384, 256, 17), Size(32, 32, 9)),
    "magi": (Size(256, 256, 48), Size(32, 32, 24)),
}


def folder_of(workload: str) -> Path:
    """The model for a workload, which is written if it is not there yet."""
    family = next((f"{name}-" for name in ("ltx", "h3", "qwen") if workload.startswith(name)), "")
    folder = FOLDER / f"{family}model"
    if not any((folder / last).exists() for last in ("model_index.json", "tokenizer.json")):
        subprocess.run([sys.executable, "-m", "tools.bench.peer", folder.name, folder], check=True)
    return folder


def whole_model(kind: str, folder: Path, *arguments: str) -> Path:
    """One of models.py's, which is written if it is not there yet."""
    if not (folder / "model_index.json").exists():
        subprocess.run([sys.executable, "-m", "tools.bench.models", kind, folder, *arguments], check=True)
    return folder


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.flags = ["--backend", "cpu", "--type", args.type, "--threads", str(args.threads)]
        self.rounds = rounds = args.rounds
        self.sizes = {name: sizes[args.tiny] for name, sizes in SIZES.items()}
        self.outputs = FOLDER / "tiny" if args.tiny else FOLDER
        self.outputs.mkdir(parents=True, exist_ok=True)
        machine = self.mutoscope("bench --only nothing")
        self.dtype, self.peak = machine["type"], machine["peak_flops"]
        self.types = {f"Mutoscope, {dtype}": dtype for dtype in (self.dtype, args.also) if dtype != "none"}
        self.threads = re.findall(r"(\d+) thread", machine["device"])[0]
        print(f"{machine['device']}; {self.dtype}; peak {self.peak / 1e9:.0f} GFLOP/s; medians of {rounds}", flush=True)

    def mutoscope(self, command: str | list[str]) -> dict[str, Any]:
        words = command.split() if isinstance(command, str) else command
        done = subprocess.run([PROGRAM, words[0], *self.flags, *words[1:], "--json"], capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        if "--profile" in words:
            print(done.stderr, end="", flush=True)
        return dict(json.loads(done.stdout))

    def ours(self, workload: str) -> Worker:
        return Worker([f"{PROGRAM}-worker", workload, str(folder_of(workload)), "cpu", self.dtype, self.threads], {})

    def peer(self, workload: str, environment: dict[str, str]) -> Worker:
        return Worker(
            [sys.executable, "-m", "tools.bench.peer", workload, str(folder_of(workload)), self.dtype, self.threads],
            environment,
        )

    def race(self, workload: str, title: str, ours: Callable[[], Run], result: str = "") -> None:
        peer = self.peer(workload, PEER_SPEED)
        # The first round warms both up, and fills our tuner's cache.
        rounds = [(peer.run().seconds, ours()) for _ in range(self.rounds + 1)][1:]
        peer.close()
        ratios = [theirs / run.seconds for theirs, run in rounds]
        seconds, last = median(run.seconds for _, run in rounds), rounds[-1][1]
        line = f"{title}: {summary(ratios)}; {seconds:.3f} s against "
        line += f"{median(theirs for theirs, _ in rounds):.3f} s"
        if last.flops:
            line += f"; {last.flops / seconds / self.peak:.0%} of peak"
        if result:
            expected = load_file(folder_of(workload) / "peer.safetensors")["result"]
            error = difference(load_file(folder_of(workload) / "ours.safetensors")[result], expected)
            line += f"; results differ by {error:.0e}"
        print(line, flush=True)

    @cached_property
    def peer_type(self) -> str:
        """PyTorch's faster one here."""
        rates = json.loads(subprocess.check_output([sys.executable, "-m", "tools.bench.probe", self.threads]))
        print("PyTorch's matmuls:", ", ".join(f"{name} {rate / 1e9:.0f} GFLOP/s" for name, rate in rates.items()))
        return str(max(rates, key=rates.get))

    def shallow_wan(self) -> Path:
        return whole_model("forward", FOLDER / f"forward-{self.args.layers}", str(self.args.layers))

    def forward(self) -> None:
        model, size = self.shallow_wan(), self.sizes["forward"]
        forward.write_inputs(model, size)
        peers: dict[str, Callable[[], float]] = {}
        if self.args.sdcpp:
            sdcpp = StableDiffusionCpp(self.args.sdcpp, model, self.threads)
            fastest = sdcpp.fastest_type(self.sizes["probe"])
            peers[f"stable-diffusion.cpp, {fastest}"] = lambda: sdcpp.seconds(size, fastest)
        else:
            print("stable-diffusion.cpp: skipped, since --sdcpp doesn't give the path of its sd-cli", flush=True)
        eager, compiled = (
            Worker(
                [sys.executable, "-m", "tools.bench.peer", kind, str(model), self.peer_type, self.threads], PEER_SPEED
            )
            for kind in ("forward", "compiled-forward")
        )
        if not self.args.tiny:  # compiling takes a minute
            peers[f"diffusers, {self.peer_type}, compiled"] = lambda: compiled.run().seconds
        peers[f"diffusers, {self.peer_type}"] = lambda: eager.run().seconds
        ours = {name: forward.Side(dtype) for name, dtype in self.types.items()}
        ours[f"Mutoscope, {self.dtype}, density 0.2"] = forward.Side(self.dtype, "0.2")
        ours[f"Mutoscope, {self.dtype}, nothing to skip"] = forward.Side(self.dtype, "sparse")
        command = [f"{PROGRAM}-worker", "step", str(model), "cpu"]
        workers = {name: side.start(command, self.threads, size) for name, side in ours.items()}
        times = forward.race(self.mutoscope, model, size, ours, workers, peers, self.rounds)
        for worker in (eager, compiled, *workers.values()):
            worker.close()
        title = f"A step of Wan 1.3B: {size.tokens():,} tokens, {self.args.layers} of 30 layers"
        chart.save(self.outputs / "results.json", "forward", title, times)

    def clip(self) -> None:
        """There is no round to warm up, since each run is a fresh process."""
        kind, folder = ("tiny-clip", self.outputs / "model") if self.args.tiny else ("clip", self.args.clip_model)
        if kind == "clip" and not folder.exists() and shutil.disk_usage(folder.parent).free < MODEL_BYTES:
            print(f"a clip: skipped for want of {MODEL_BYTES / 1e9:.0f} GB of disk")
            return
        size = self.sizes["clip"]
        clip, peer = Clip(whole_model(kind, folder), size, self.outputs), f"diffusers, {self.peer_type}"
        results: dict[str, list[dict[str, Any]]] = {name: [] for name in (peer, *self.types)}
        for _ in range(self.args.clip_rounds):
            results[peer].append(clip.peer(peer, self.peer_type, self.threads))
            for name, dtype in self.types.items():
                results[name].append(clip.ours(name, self.mutoscope, dtype))
        for name in self.types:
            clip.compare(results, name, peer)
        title = f"A whole clip of Wan 1.3B: {size.width} × {size.height} × {size.frames}, {STEPS} steps"
        chart.save(self.outputs / "results.json", "clip", title, results)

    def growth(self) -> None:
        small = self.sizes["growth"]
        for dtype in self.types.values():
            # 37 frames are ten latent frames.
            forward.grow(self.mutoscope, self.shallow_wan(), (small, small._replace(frames=37)), dtype, self.rounds)

    def profile(self, family: str, title: str, flags: str) -> None:
        profiles.print_profile(self.mutoscope, title, f"{flags} {self.sizes[family].flags()}", self.outputs)

    def wan_profile(self) -> None:
        self.profile("wan", f"Wan 1.3B, {self.args.layers} layers", f"-m {self.shallow_wan()} --steps 4")

    def ltx_profile(self) -> None:
        model = whole_model("ltx", FOLDER / "ltx-with-audio", str(folder_of("ltx")))
        self.profile("ltx", "LTX-2.3, one block", f"-m {model}")

    def magi_profile(self) -> None:
        self.profile("magi", "MAGI-1 4.5B, one layer", profiles.magi_flags(FOLDER, self.shallow_wan()))

    def sparse(self) -> None:
        from tools.bench import sparse  # PyTorch takes seconds to import.

        sparse.plot(f"{PROGRAM}-attention", self.args.photo, self.dtype, self.threads, self.rounds, FOLDER)

    def kernels(self) -> None:
        for name in ("norm_modulate", "scale_shift", "rms_rope", "split_rope"):
            runs = [self.mutoscope(f"bench --only {name}")["kernels"][name] for _ in range(self.rounds)]
            passes, seconds = summary([run["passes"] for run in runs]), median(run["seconds"] for run in runs)
            print(f"{name}, 64 MiB: {passes} an in-place pass; {seconds * 1000:.1f} ms", flush=True)

    def vae(self, workload: str = "vae", title: str = "VAE decode, 9 x 256 x 256") -> None:
        folder = folder_of(workload)
        worker = Worker([f"{PROGRAM}-worker", "decode", str(folder), "cpu", self.dtype, self.threads], {})
        self.race(workload, title, worker.run, "video")
        worker.close()
        ours = self.mutoscope(f"decode {folder}/latents.safetensors -m {folder} -o {folder}/ours.safetensors")[
            "peak_bytes"
        ]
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

    def h3_block(self) -> None:
        folder = folder_of("h3")
        command = [f"{PROGRAM}-worker", "h3-block", str(folder), "cpu"]
        sizes = [self.threads, *map(str, h3.BLOCK)]
        ours = {name: Worker([*command, dtype, *sizes], {}) for name, dtype in self.types.items()}
        peer = self.peer("h3-block", PEER_SPEED)
        h3.race_block(peer, ours, folder, self.rounds)
        for worker in (peer, *ours.values()):
            worker.close()

    def h3_vae(self) -> None:
        self.vae("h3-vae", "a sixth of MiniMax-H3's VAE decoder, 22 x 320 x 320")

    def h3_audio_vae(self) -> None:
        title = "MiniMax-H3's audio decoder, 5 s in stereo"
        self.race("h3-audio-vae", title, lambda: h3.decode_audio(self.mutoscope, folder_of("h3")), "audio")

    def h3_encoders(self) -> None:
        title = "MiniMax-H3's encoders, on a clip with sound"
        self.race("h3-encoders", title, lambda: h3.encode_references(self.mutoscope, folder_of("h3")), "latents")

    def swap(self) -> None:
        fused = self.ours("fused-swap")
        self.race("swap", "fused swap, rank 32", fused.run)
        fused.close()
        side = self.ours("side-swap")
        print(f"side-branch swap: {median(side.run().seconds for _ in range(101)) * 1e6:.1f} microseconds", flush=True)
        side.close()

    def branch(self) -> None:
        worker = self.ours("branch")  # it runs without the LoRA and with it, in turns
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

    def int8_file(self) -> None:
        model, size = self.shallow_wan(), self.sizes["short"]
        forward.write_inputs(model, size)
        *shallow, whole = int8_file.write_models(model, 2 if self.args.tiny else 30)
        int8_file.race_forward(f"{PROGRAM}-worker", model, shallow, size, self.threads, self.rounds)
        int8_file.race_loading(self.mutoscope, whole, self.rounds)

    def ranks(self) -> None:
        ranks.race_one_rank(PROGRAM, folder_of("transformer"), self.dtype, self.rounds)

    def qwen(self) -> None:
        peer, probe = self.peer("qwen", PEER_SPEED), self.peer("memory", PEER_SPEED)
        ranks.race_decoding(self.mutoscope, folder_of("qwen"), peer, probe, self.rounds)
        peer.close()
        probe.close()


def main() -> None:
    workloads = ["forward", "sparse", "kernels", "vae", "swap", "branch", "bake"]
    workloads += ["ltx-block", "ltx-text", "ltx-vae", "reuse", "scoring", "length", "ranks", "qwen"]
    workloads += ["h3-block", "h3-vae", "h3-audio-vae", "h3-encoders"]
    workloads += ["streaming", "quantised", "int8-file", "growth", "clip"]
    workloads += ["wan-profile", "ltx-profile", "magi-profile"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=workloads, help="all by default")
    parser.add_argument("--type", default="auto", choices=["auto", "f32", "bf16"])
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--photo", type=Path, help="a large one, for sparse; by default a small sample is enlarged")
    wan = parser.add_argument_group("for forward, growth, clip and the profiles")
    wan.add_argument("--also", default="int8", choices=["int8", "bf16", "none"], help="a second type of ours")
    wan.add_argument("--sdcpp", type=Path, help="stable-diffusion.cpp's sd-cli, for forward")
    wan.add_argument("--layers", type=int, default=2, help="of Wan, except in the clip")
    wan.add_argument("--clip-model", type=Path, default=FOLDER / "clip-model", help="a folder for 18 GB, which is kept")
    wan.add_argument("--clip-rounds", type=int, default=3, help="each takes some ten minutes")
    wan.add_argument("--tiny", action="store_true", help="sizes that only show that the benchmark works")
    args = parser.parse_args()
    if args.sdcpp and not shutil.which(args.sdcpp):
        parser.error(f"--sdcpp: {args.sdcpp} is not a program")
    benchmark = Benchmark(args)
    for workload in args.workloads or workloads:
        getattr(benchmark, workload.replace("-", "_"))()


if __name__ == "__main__":
    main()
