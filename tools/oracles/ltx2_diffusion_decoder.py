"""Writes a tiny diffusion decoder for the tiny LTX model's latents, and diffusers' results with it.

python -m tools.oracles.ltx2_diffusion_decoder
"""

from pathlib import Path

import torch
from diffusers import (
    FlowMatchEulerDiscreteScheduler,
    LTX2VideoDiffusionDecodePipeline,
    LTX2VideoDiffusionDecoderModel,
)
from safetensors.torch import load_file, save_file

from tools.oracles.recording import randomised

VAE = Path("tests/cases/ltx2/distilled/vae/diffusion_pytorch_model.safetensors")
OUT = Path("tests/cases/ltx2_diffusion_decoder")


def write_model() -> None:
    model = LTX2VideoDiffusionDecoderModel(
        latent_channels=8,
        decoder_head_dim=16,
        decoder_stage_channels=(32, 32, 16, 16, 16),
        decoder_stage_depths=(1, 1, 1, 2, 3),
        decoder_stage_kernels=((3, 2, 3), (3, 3, 5), (3, 3, 3), (3, 5, 3)),
        decoder_upsample_channel_reductions=(1, 2, 1, 1),
        decoder_stage5_kernel=(7, 5, 3),
        decoder_t_emb_dim=8,
    )
    for block in model.decoder.diff_blocks:
        block.scale_shift_table.data = 0.3 * torch.randn_like(block.scale_shift_table)
    model = randomised(model)
    statistics = load_file(VAE)
    model.latents_mean, model.latents_std = statistics["latents_mean"], statistics["latents_std"]
    model.save_pretrained(OUT / "diffusion_decoder")


def decoded(latents: torch.Tensor) -> torch.Tensor:
    """The result is [frames, height, width, 3], from 0 to 1."""
    model = LTX2VideoDiffusionDecoderModel.from_pretrained(OUT / "diffusion_decoder", torch_dtype=torch.float32)
    pipeline = LTX2VideoDiffusionDecodePipeline(model, FlowMatchEulerDiscreteScheduler())
    frames = pipeline(latents, torch.Generator().manual_seed(0), output_type="pt").frames
    return torch.as_tensor(frames[0].permute(0, 2, 3, 1))


def main() -> None:
    torch.manual_seed(0)
    write_model()
    # The stride shares no factor with a patch's side, so it meets every pixel of a patch.
    clip = torch.randn(1, 8, 3, 2, 3)
    save_file({"latents": clip, "every_third_pixel": decoded(clip)[:, ::3, ::3].contiguous()}, OUT / "clip.safetensors")
    # diffusers refuses latents that are smaller than a kernel, so these are padded and cropped as Lightricks do.
    still = torch.randn(1, 8, 1, 1, 1)
    frame = decoded(still.expand(1, 8, 3, 2, 3))[:1, :32, 32:64]
    save_file({"latents": still, "every_third_pixel": frame[:, ::3, ::3].contiguous()}, OUT / "still.safetensors")


if __name__ == "__main__":
    main()
