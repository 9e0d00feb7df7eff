"""Writes diffusers' results for the samplers and for more runs of the tiny Wan models, and its own error in bf16.

python -m tools.oracles.wan
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler, UniPCMultistepScheduler, WanPipeline

from tools.oracles.recording import record_bf16_errors, record_case

CASES = Path("tests/cases/wan")
OUT = Path("tests/cases/wan_options")
SMALL = "-W 32 -H 32 --video-frames 5 --steps 5 --cfg-scale 3 -s 9"
FOX = ["-p", "a red fox runs across the snow", "-n", "blurry"]
MORE_CASES = {
    "euler": (
        "Euler on diffusers' own grid",
        [*FOX, *f"-m ../wan/t2v {SMALL} --sampling-method euler --config euler.config.json".split()],
    ),
    "unguided": ("one pass a step, and one step", [*FOX, *f"-m ../wan/t2v {SMALL} --cfg-scale 1 --steps 1".split()]),
    "boundary": (
        "the experts change at --moe-boundary, and the low-noise one is unguided",
        [*FOX, *f"-m ../wan/two_experts {SMALL} --moe-boundary 0.7 --cfg-scale 1 --high-noise-cfg-scale 2".split()],
    ),
    "long_prompt": (
        "a prompt that is cut to 512 tokens and so has no padding, and a video whose VAE history rolls",
        [
            "-p",
            "the fox runs in the rain, " * 60,
            *f"-m ../wan/ti2v {SMALL} --video-frames 17 --steps 2".split(),
            "-n",
            "",
        ],
    ),
}


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("-m", "-p", "-n", "--sampling-method"):
        parser.add_argument(flag)
    for flag in ("-W", "-H", "--video-frames", "--steps", "-s"):
        parser.add_argument(flag, type=int)
    for flag in ("--cfg-scale", "--high-noise-cfg-scale", "--flow-shift", "--moe-boundary"):
        parser.add_argument(flag, type=float)
    return parser.parse_known_args(words)[0]


def run(folder: Path, words: list[str], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """What diffusers makes of one of our command lines."""
    args = parse(words)
    pipeline = WanPipeline.from_pretrained(folder / args.m, torch_dtype=dtype)
    shift = args.flow_shift or pipeline.scheduler.config.flow_shift
    pipeline.scheduler = UniPCMultistepScheduler.from_config(pipeline.scheduler.config, flow_shift=shift)
    if args.sampling_method == "euler":
        pipeline.scheduler = FlowMatchEulerDiscreteScheduler(shift=shift)
    if args.moe_boundary:
        pipeline.register_to_config(boundary_ratio=args.moe_boundary)
    results: dict[str, torch.Tensor] = {}
    video = pipeline(
        prompt=args.p,
        negative_prompt=args.n,
        width=args.W,
        height=args.H,
        num_frames=args.video_frames,
        num_inference_steps=args.steps,
        guidance_scale=args.high_noise_cfg_scale or args.cfg_scale,
        guidance_scale_2=args.cfg_scale if args.high_noise_cfg_scale else None,
        generator=torch.Generator("cpu").manual_seed(args.s),
        callback_on_step_end=lambda _pipeline, _step, _time, tensors: results.update(tensors) or tensors,
    ).frames[0]
    return {"latents": results["latents"].float(), "video": torch.from_numpy(np.ascontiguousarray(video))}


def write_more_cases() -> None:
    for name, (about, words) in MORE_CASES.items():
        record_case(OUT / name, about, words, run(OUT, words, torch.float32))


def write_bf16_errors() -> None:
    for path in sorted(CASES.glob("*.case.json")):
        case = json.loads(path.read_text())
        if "compare" in case:
            record_bf16_errors(path, run(CASES, case["steps"][0], torch.bfloat16))


def write_samplers() -> None:
    """Each integrates the same made-up velocity, cos(3x + t / 300), from the same start."""
    flow = {"prediction_type": "flow_prediction", "use_flow_sigmas": True}
    schedulers = {
        **{f"unipc order {n}": UniPCMultistepScheduler(solver_order=n, flow_shift=5.0, **flow) for n in (1, 2, 3)},
        "unipc uncorrected": UniPCMultistepScheduler(disable_corrector=[0, 3], flow_shift=1.0, **flow),
        "unipc shift 12": UniPCMultistepScheduler(flow_shift=12.0, **flow),
        "euler": FlowMatchEulerDiscreteScheduler(shift=5.0),
    }
    runs = []
    for name, scheduler in schedulers.items():
        for steps in (1, 2, 9, 37):
            scheduler.set_timesteps(steps)
            scheduler.set_begin_index(0)
            x = torch.tensor([[-1.0, 0.0, 0.5, 2.0]])
            for timestep in scheduler.timesteps:
                x = scheduler.step(torch.cos(3 * x + timestep / 300), timestep, x).prev_sample
            config = {key: value for key, value in json.loads(scheduler.to_json_string()).items() if value}
            runs.append({"name": name, "config": config, "timesteps": scheduler.timesteps.tolist(), "x": x[0].tolist()})
    Path("tests/data/samplers.json").write_text(json.dumps(runs, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    write_samplers()
    write_more_cases()
    write_bf16_errors()
