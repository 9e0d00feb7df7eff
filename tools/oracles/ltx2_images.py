"""Writes two images, and what diffusers' LTX pipelines make of them with the tiny models.

python -m tools.oracles.ltx2_images
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tools.oracles.ltx2 import run
from tools.oracles.recording import record_case

OUT = Path("tests/cases/ltx2_images")
DEV = "-m ../ltx2/dev --stg-blocks 1"
DISTILLED = "-m ../ltx2/distilled"
OTHER = "-m ../ltx2_options/other --stg-blocks 0"
TWO_STAGES = "--upsampler ../ltx2_options/upsampler -W 128 -H 128 --video-frames 17"
CASES = {
    "guided": (
        "an image to start from, compressed as by default, with every kind of guidance; latents only",
        f"{DEV} -i first.png --fit stretch -W 96 -H 64 --video-frames 17 --steps 3 --no-decode",
    ),
    "distilled": (
        "an image that is enlarged and not compressed, on the distilled model's own levels; latents only",
        f"{DISTILLED} -i first.png --fit stretch --image-crf 0 -W 64 -H 96 --video-frames 9 --no-decode",
    ),
    "two_stages": (
        "the second stage holds the upsampled first frame, and has a LoRA of its own; latents only",
        f"{OTHER} -i first.png --fit stretch --image-crf 0 {TWO_STAGES} --steps 2 --no-decode"
        " --stage-two-lora ../ltx2_options/distilled.safetensors",
    ),
    "both_ends": (
        "images to start from and to end on, compressed and cut to shape, with every kind of guidance; latents only",
        f"{DEV} -i first.png --end-img last.png --image-crf 25 -W 64 -H 64 --video-frames 25 --steps 3 --no-decode",
    ),
    "both_ends_two_stages": (
        "each stage encodes both images at its own size; latents only",
        f"{OTHER} -i first.png --end-img last.png --image-crf 0 {TWO_STAGES} --steps 2 --no-decode"
        " --stage-two-lora ../ltx2_options/distilled.safetensors:0",
    ),
    "end_alone": (
        "only an image to end on, from a level below 1, with video and audio decoded",
        f"{DISTILLED} --end-img last.png --image-crf 0 -W 32 -H 32 --video-frames 9 --fps 50 --sigmas 0.9,0.5,0",
    ),
}


def main() -> None:
    OUT.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    # On images this low, x264 uses one slice, however many cores PyAV finds.
    for name, (width, height) in {"first.png": (75, 51), "last.png": (44, 62)}.items():
        coarse = Image.fromarray(random.integers(0, 256, (height // 6, width // 6, 3), np.uint8))
        coarse.resize((width, height), Image.Resampling.BICUBIC).save(OUT / name)
    for name, (about, flags) in CASES.items():
        words = ["-p", "A paper boat drifts.", "-n", "blurry", *flags.split()]
        record_case(OUT / name, about, words, run(OUT, words, torch.float32))


if __name__ == "__main__":
    main()
