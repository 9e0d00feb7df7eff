"""What FlowCache saves and costs, and how a run grows with its length."""

import json
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from safetensors.numpy import load_file, save_file

from tools.bench.magi import TEXT_WIDTH, shapes_of
from tools.bench.processes import Program

PROMPTS = ["a red circle moving left", "a green square moving up", "a blue triangle moving right"]
# The causal demo takes the published models' 4 steps, since its own 8 would flatter reuse.
THRESHOLDS = {"demo": [0.05, 0.1, 0.15, 0.2, 0.3, 0.5], "demo-causal --steps 4 --video-frames 333": [1.5, 2.5, 5.0]}


def plot_reuse(program: Program, folder: Path, rounds: int) -> None:
    def run(model: str, threshold: float, seed: int) -> tuple[dict[str, float], Any]:
        output = folder / "reuse.safetensors"
        flags = f"generate -m {model} -s {seed} --cache-mode flowcache --cache-threshold {threshold} -o {output}"
        return program([*flags.split(), "-p", PROMPTS[seed % len(PROMPTS)]])["seconds"], load_file(output)["video"]

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for model, thresholds in THRESHOLDS.items():
        points = []
        for threshold in thresholds:
            sampling, whole, errors = [], [], []
            for seed in range(rounds * len(PROMPTS)):
                (plain, expected), (reused, video) = run(model, 0, seed), run(model, threshold, seed)
                sampling.append(plain["denoise"] / reused["denoise"])
                whole.append(sum(plain.values()) / sum(reused.values()))
                errors.append(np.mean((video - expected) ** 2))
            psnr, worst = (-10 * np.log10(max(error, 1e-10)) for error in (np.mean(errors), max(errors)))
            print(
                f"{model} at {threshold}: sampling {median(sampling):.2f}x, the whole run {median(whole):.2f}x; "
                f"{psnr:.1f} dB, at worst {worst:.1f}",
                flush=True,
            )
            points.append((median(sampling), psnr))
            axes.annotate(str(threshold), points[-1], xytext=(4, 4), textcoords="offset points", fontsize=8)
        axes.plot(*zip(*points, strict=True), "o-", label=model.split()[0])
    axes.plot(2, 25, "k+", markersize=12, label="goal")
    axes.set(
        xlabel="speed of sampling, against no reuse", ylabel="PSNR (dB)", title="Output reuse, by --cache-threshold"
    )
    axes.legend()
    figure.savefig(folder / "reuse.png", dpi=100)


def write_one_layer(folder: Path) -> None:
    """The distilled 4.5B's width, seeing all history, with a prompt in `inputs.safetensors`."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    weights = {
        name: rng.standard_normal(shape, np.float32) / 50 for name, shape in shapes_of(1, 3072, 12288, 16, 1).items()
    }
    save_file(weights, folder / "model.safetensors")
    save_file({"prompt_embeds": rng.standard_normal((1, 64, TEXT_WIDTH), np.float32)}, folder / "inputs.safetensors")
    sizes = {
        "num_layers": 1,
        "hidden_size": 3072,
        "ffn_hidden_size": 12288,
        "num_attention_heads": 24,
        "in_channels": 16,
    }
    sampler = {"cfg_number": 1, "num_steps": 64, "noise2clean_kvrange": []}
    (folder / "config.json").write_text(
        json.dumps({"model_config": sizes, "runtime_config": sampler, "engine_config": {"distill": True}})
    )


def magi_model(folder: Path) -> Path:
    model = folder / "magi"
    if not (model / "config.json").exists():
        write_one_layer(model)
    return model


def magi_command(folder: Path, side: int, chunks: int) -> str:
    model = magi_model(folder)
    return (
        f"generate -m {model} --inputs {model}/inputs.safetensors -W {side} -H {side} --video-frames {24 * chunks} "
        f"--steps 4 --cache-mode flowcache --cache-threshold 0 --kv-budget 5 --no-decode -o {folder}/long.safetensors"
    )


def time_scoring(program: Program, folder: Path, rounds: int) -> None:
    """With 4 steps, and not the model's 64, so that compression has the largest share that it can."""
    for queries in ("frame", "all"):
        runs = [program([*magi_command(folder, 128, 10).split(), "--kv-queries", queries]) for _ in range(rounds)]
        share = median(run["cache"]["compression_seconds"] / run["seconds"]["denoise"] for run in runs)
        print(f"scoring and compressing, --kv-queries {queries}: {share:.2%} of sampling", flush=True)


def compare_lengths(program: Program, folder: Path, rounds: int) -> None:
    demo = ["generate", "-m", "demo-causal", "-p", PROMPTS[0], "-o", f"{folder}/long.mp4", "--video-frames"]
    pairs = {
        "demo-causal, 20 and 200 chunks": [[*demo, str(12 * chunks - 3)] for chunks in (20, 200)],
        "MAGI-1 with a budget, 10 and 100 chunks": [magi_command(folder, 32, chunks).split() for chunks in (10, 100)],
    }
    for title, commands in pairs.items():
        runs = [[program(command) for command in commands] for _ in range(rounds)]
        time = median(sum(long["seconds"].values()) / sum(short["seconds"].values()) for short, long in runs)
        memory = median(long["peak_bytes"] / short["peak_bytes"] for short, long in runs)
        print(f"{title}: {time:.2f}x the time, {memory:.3f}x the peak memory", flush=True)
