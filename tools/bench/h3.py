"""Our side of the MiniMax-H3 workloads."""

from pathlib import Path
from statistics import median

from safetensors.numpy import load_file

from tools.bench.clip import PROMPT
from tools.bench.figures import difference, summary
from tools.bench.processes import Program, Run, Size, Worker

BLOCK = Size(1024, 768, 39)  # 9,216 tokens of video
SMALL = Size(32, 32, 22)
CLIP = ["--ref-video", "tests/cases/h3/clip", "--ref-video-audio", "tests/cases/h3/soundtrack.wav"]


def race_block(peer: Worker, ours: dict[str, Worker], folder: Path, rounds: int) -> None:
    """Our time is the whole step's, with the text's refiner and the modulation. The peer's is its block's."""
    times: dict[str, list[float]] = {name: [] for name in ("peer", *ours)}
    errors = {}
    for _ in range(rounds + 1):
        times["peer"].append(peer.run().seconds)
        expected = load_file(folder / "peer.safetensors")["result"]
        for name, worker in ours.items():
            times[name].append(worker.run().seconds)
            errors[name] = difference(load_file(folder / "ours.safetensors")["latents"], expected)
    for name in ours:
        ratios = [theirs / own for theirs, own in zip(times["peer"][1:], times[name][1:], strict=True)]
        print(
            f"a MiniMax-H3 block, 9,216 tokens of video, {name}: {summary(ratios)}; {median(times[name][1:]):.1f} s "
            f"against {median(times['peer'][1:]):.1f} s; results differ by {errors[name]:.0e}",
            flush=True,
        )


def encode_references(program: Program, folder: Path) -> Run:
    flags = f"generate -m {folder} {SMALL.flags()} --steps 1 --no-decode -o {folder}/ours.safetensors".split()
    report = program([*flags, "-p", PROMPT, *CLIP])
    return Run(sum(report["seconds"].values()), report["plan"]["flops"])


def decode_audio(program: Program, folder: Path) -> Run:
    report = program(f"decode {folder}/audio_latents.safetensors -m {folder} -o {folder}/ours.safetensors")
    return Run(report["seconds"]["decode"], report["plan"]["flops"])
