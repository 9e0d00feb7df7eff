"""Writes what diffusers' MiniMax-H3 makes of long prompts and of references that span tiles, with the tiny model.

python -m tools.oracles.h3
"""

import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import MiniMaxH3ModularPipeline
from diffusers.modular_pipelines.minimax_h3.references import MiniMaxH3ImageReference, MiniMaxH3VideoReference
from PIL import Image

from tools.oracles.recording import record_bf16_errors, record_case

FOLDER = Path("tests/cases/h3")
SMALL = {"width": 32, "height": 64, "num_frames": 22}


class ShortClips(MiniMaxH3ModularPipeline):
    min_duration = 0.0


def load(model: Path, dtype: torch.dtype) -> ShortClips:
    """It stops at the latents."""
    blocks = MiniMaxH3ModularPipeline(pretrained_model_name_or_path=model).blocks
    blocks.sub_blocks.pop("decode")
    pipeline = ShortClips(blocks=blocks, pretrained_model_name_or_path=model)
    pipeline.load_components(pretrained_model_name_or_path=str(model), torch_dtype=dtype)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def run(pipeline: ShortClips, steps: int, **inputs: object) -> dict[str, torch.Tensor]:
    outputs = pipeline(
        **inputs, num_inference_steps=steps + 1, generator=torch.manual_seed(42), output=["latents", "audio_latents"]
    )
    audio = outputs["audio_latents"].permute(1, 2, 0)[None]
    return {"latents": outputs["latents"].float(), "audio_latents": audio.float().contiguous()}


def clip_reference() -> MiniMaxH3VideoReference:
    frames = [Image.open(path) for path in sorted((FOLDER / "clip").iterdir())]
    with wave.open(str(FOLDER / "soundtrack.wav")) as file:
        levels = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, 2)
        return MiniMaxH3VideoReference(frames, 24, torch.from_numpy(levels.T / 32768).float(), file.getframerate())


def main() -> None:
    tall, wide = (Image.open(FOLDER / f"{name}.png") for name in ("tall", "wide"))
    long_prompt = " ".join(map(str, range(100, 400)))
    cases: dict[str, tuple[str, list[str], dict[str, Any]]] = {
        "long_prompt": (
            "a prompt of over 1,024 tokens, which attention takes in several blocks, after a first frame",
            ["-p", long_prompt, "-i", "tall.png", "--fit", "stretch"],
            {"prompt": long_prompt, "image": tall},
        ),
        "every_reference": (
            "two pictures of several rows and columns of tiles, and a clip that is longer than the video",
            [
                "-p",
                "a fox",
                "-r",
                "wide.png",
                "-r",
                "tall.png",
                "--ref-video",
                "clip",
                "--ref-video-audio",
                "soundtrack.wav",
            ],
            {"prompt": "a fox", "references": [*map(MiniMaxH3ImageReference, (wide, tall)), clip_reference()]},
        ),
    }
    for name, (about, words, inputs) in cases.items():
        words = ["-m", "model", "-W", "32", "-H", "64", "--video-frames", "22", "--steps", "2", "--no-decode", *words]
        exact, rounded = (
            run(load(FOLDER / "model", dtype), 2, **SMALL, **inputs) for dtype in (torch.float32, torch.bfloat16)
        )
        record_case(FOLDER / name, f"{about}; latents only", words, exact)
        record_bf16_errors(FOLDER / f"{name}.case.json", rounded)


if __name__ == "__main__":
    main()
