"""diffusers' side of the LTX-2.3 workloads, and the model that both sides run."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLLTX2Video, LTX2Pipeline, LTX2TextConnectors, LTX2VideoTransformer3DModel
from safetensors.torch import load_file, save_file
from transformers import Gemma3Config, Gemma3ForConditionalGeneration

from tools.bench.clip import PROMPT

TINY = Path("tests/cases/ltx2/distilled")
BLOCK_SIZE = {"width": 768, "height": 512, "num_frames": 25}


def write_model(folder: Path) -> None:
    """The published widths, with one block, an eighth of Gemma's and the connectors' layers, and the whole VAE."""
    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    shutil.copytree(TINY, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model_index.json"))
    changes: dict[str, tuple[Any, dict[str, Any]]] = {
        "transformer": (
            LTX2VideoTransformer3DModel,
            {"num_layers": 1, "num_attention_heads": 32, "attention_head_dim": 128, "cross_attention_dim": 4096}
            | {"audio_num_attention_heads": 32, "audio_attention_head_dim": 64, "audio_cross_attention_dim": 2048}
            | {"in_channels": 128, "out_channels": 128},
        ),
        "connectors": (
            LTX2TextConnectors,
            {"caption_channels": 3840, "text_proj_in_factor": 7, "video_hidden_dim": 4096, "audio_hidden_dim": 2048}
            | {"video_connector_num_attention_heads": 32, "video_connector_attention_head_dim": 128}
            | {"audio_connector_num_attention_heads": 32, "audio_connector_attention_head_dim": 64}
            | {"video_connector_num_layers": 1, "audio_connector_num_layers": 1},
        ),
        "vae": (
            AutoencoderKLLTX2Video,
            {"latent_channels": 128, "decoder_block_out_channels": [256, 512, 512, 1024]}
            | {"decoder_layers_per_block": [4, 6, 4, 2, 2]},
        ),
    }
    for part, (kind, changed) in changes.items():
        kind.from_config(kind.load_config(folder / part) | changed).save_pretrained(folder / part)
    config = Gemma3Config.from_pretrained(folder / "text_encoder")
    config.text_config.update(
        {"hidden_size": 3840, "intermediate_size": 15360, "num_attention_heads": 16, "num_key_value_heads": 8}
        | {"head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 1024, "num_hidden_layers": 6}
        | {"layer_types": ["sliding_attention"] * 5 + ["full_attention"]}
    )
    Gemma3ForConditionalGeneration(config).save_pretrained(folder / "text_encoder")
    save_file({"latents": torch.randn(1, 128, 3, 8, 8)}, folder / "latents.safetensors")
    shutil.copy(TINY / "model_index.json", folder)


def block(folder: Path, dtype: torch.dtype) -> Callable[[], torch.Tensor]:
    """The block alone, on what it was given in one whole step. That step's latents are the result."""
    pipeline = LTX2Pipeline.from_pretrained(folder, torch_dtype=dtype)
    only_block = pipeline.transformer.transformer_blocks[0]
    given: dict[str, Any] = {}
    only_block.register_forward_pre_hook(lambda _block, _args, named: given.update(named), with_kwargs=True)
    unguided = {"guidance_scale": 1, "stg_scale": 0, "modality_scale": 1, "guidance_rescale": 0}
    unguided |= {f"audio_{name}": value for name, value in unguided.items()}
    generator = torch.Generator().manual_seed(42)
    latents: torch.Tensor = pipeline(
        PROMPT, **BLOCK_SIZE, **unguided, sigmas=[1.0], generator=generator, output_type="latent"
    ).frames

    def run() -> torch.Tensor:
        only_block(**given)
        return latents

    return run


def text(folder: Path, dtype: torch.dtype) -> Callable[[], torch.Tensor]:
    pipeline = LTX2Pipeline.from_pretrained(folder, torch_dtype=dtype, transformer=None, vae=None)
    return lambda: pipeline.connectors(*pipeline.encode_prompt(PROMPT, do_classifier_free_guidance=False)[:2])[0]


def vae(folder: Path, dtype: torch.dtype) -> Callable[[], torch.Tensor]:
    model = AutoencoderKLLTX2Video.from_pretrained(folder / "vae", torch_dtype=dtype)
    model.to(memory_format=torch.channels_last_3d)  # PyTorch's faster layout on a CPU
    latents = load_file(folder / "latents.safetensors")["latents"].to(dtype)
    return lambda: (model.decode(latents).sample[0].permute(1, 2, 3, 0) / 2 + 0.5).clamp(0, 1)
