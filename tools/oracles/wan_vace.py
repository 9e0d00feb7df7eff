"""Records diffusers' latents for the VACE model of tests/cli/vace.py.

PYTHONPATH=tests/cli python -m tools.oracles.wan_vace
"""

import importlib
import tempfile
from pathlib import Path

import torch
from diffusers import WanVACEPipeline
from PIL import Image
from safetensors.torch import save_file

vace = importlib.import_module("vace")


def record(root: Path) -> dict[str, torch.Tensor]:
    pipeline = WanVACEPipeline.from_pretrained(root / "model", torch_dtype=torch.float32)
    control, mask = ([Image.open(root / f"{clip}/{i}.png") for i in range(vace.FRAMES)] for clip in ("control", "mask"))
    references = [Image.open(root / f"{name}.png") for name in ("wide", "tall")]

    def latents(**inputs: object) -> torch.Tensor:
        sample = pipeline(
            prompt="a red fox",
            negative_prompt="blurry",
            width=vace.WIDTH,
            height=vace.HEIGHT,
            num_frames=vace.FRAMES,
            num_inference_steps=3,
            guidance_scale=3,
            generator=torch.Generator("cpu").manual_seed(5),
            output_type="latent",
            **inputs,
        ).frames
        return sample[:, :, -(vace.FRAMES // 4 + 1) :].contiguous()

    return {
        "nothing": latents(),
        "references": latents(reference_images=references),
        "clip": latents(video=control),
        "still_mask": latents(video=control, mask=[mask[0]] * vace.FRAMES),
        "everything": latents(video=control, mask=mask, reference_images=references, conditioning_scale=0.7),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        save_file(record(vace.write_all(Path(folder))), "tests/data/wan_vace.safetensors")
