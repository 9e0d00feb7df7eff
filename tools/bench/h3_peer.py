"""diffusers' side of the MiniMax-H3 workloads, and the model that both sides run."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLMiniMaxH3, AutoencoderKLMiniMaxH3Audio, MiniMaxH3Transformer3DModel
from safetensors.torch import load_file, save_file

from tools.bench.clip import PROMPT
from tools.bench.h3 import BLOCK, SMALL
from tools.oracles import h3

TINY = h3.FOLDER / "model"
CHANNELS = {"in_channels": 24, "audio_in_channels": 32}


def statistics(channels: int) -> dict[str, Any]:
    return {"latent_channels": channels, "latents_mean": [0.1] * channels, "latents_std": [1.2] * channels}


def write_model(folder: Path) -> None:
    """The published widths, with one block, a sixth of the video decoder's, both encoders and the audio decoder."""
    torch.manual_seed(0)
    shutil.copytree(TINY, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*model_index.json"))
    changes: dict[str, tuple[Any, dict[str, Any]]] = {
        "transformer": (
            MiniMaxH3Transformer3DModel,
            CHANNELS
            | {"num_layers": 1, "num_refiner_layers": 1, "hidden_size": 5376, "ffn_dim": 14336, "rope_freq_dim": 16}
            | {"num_attention_heads": 56, "attention_head_dim": 128, "time_embed_dim": 2688},
        ),
        "transformer_ref": (MiniMaxH3Transformer3DModel, CHANNELS),
        "vae": (
            AutoencoderKLMiniMaxH3,
            statistics(24)
            | {"block_out_channels": [128, 256, 256, 512, 512, 1024], "layers_per_block": 2, "norm_num_groups": 32}
            | {"decoder_num_layers": 6, "decoder_num_attention_heads": 32, "decoder_attention_head_dim": 64}
            | {"decoder_ffn_mult": 4},
        ),
        "audio_vae": (
            AutoencoderKLMiniMaxH3Audio,
            statistics(32)
            | {"encoder_dim": 64, "encoder_rates": [2, 4, 4, 5, 5], "latent_dim": 2048, "num_attention_heads": 8}
            | {"decoder_dim": 1024, "decoder_rates": [5, 5, 2, 2, 2, 2, 2], "decoder_kernel_sizes": [9, 9, *[4] * 5]}
            | {"resblock_kernel_sizes": [3, 7, 11], "resblock_dilation_sizes": [[1, 3, 5]] * 3},
        ),
    }
    for part, (kind, changed) in changes.items():
        network = kind.from_config(kind.load_config(folder / part) | changed)
        for name, values in network.named_parameters():
            # As they start out, these gates would hide what the blocks do.
            if name.endswith(("scale1", "scale2", "adaln_proj.linear.bias")):
                values.data.fill_(0.5)
        (network if part == "audio_vae" else network.bfloat16()).save_pretrained(folder / part)
    save_file({"latents": torch.randn(1, 24, 7, 20, 20)}, folder / "latents.safetensors")
    audio = {"latents": torch.randn(1, 24, 7, 1, 1), "audio_latents": torch.randn(1, 32, 207, 2)}
    save_file(audio, folder / "audio_latents.safetensors")
    index = json.loads((TINY / "model_index.json").read_text()) | {"canvas_short_edge": 128, "canvas_max_pixels": 2**15}
    for name in ("modular_model_index.json", "model_index.json"):
        (folder / name).write_text(json.dumps(index))


def block(folder: Path, dtype: torch.dtype) -> Callable[[], torch.Tensor]:
    """The block alone, on what it was given in one whole step. That step's latents are the result."""
    pipeline = h3.load(folder, dtype)
    only_block = pipeline.transformer.transformer_blocks[0]
    given: list[Any] = []
    only_block.register_forward_pre_hook(lambda _block, arguments: None if given else given.extend(arguments))
    results: list[torch.Tensor] = []

    def run() -> torch.Tensor:
        if results:
            only_block(*given)
        else:  # This is the round that warms up.
            size = {"width": BLOCK.width, "height": BLOCK.height, "num_frames": BLOCK.frames}
            results.append(h3.run(pipeline, 1, prompt=PROMPT, **size)["latents"])
        return results[0]

    return run


def encoders(folder: Path, dtype: torch.dtype) -> Callable[[], torch.Tensor]:
    """A step of a tiny transformer with a clip and its sound as references, which is nearly all their encoding."""
    pipeline = h3.load(folder, dtype)
    pipeline.vae.encoder.to(memory_format=torch.channels_last_3d)  # PyTorch's faster layout on a CPU
    size = {"width": SMALL.width, "height": SMALL.height, "num_frames": SMALL.frames}
    return lambda: h3.run(pipeline, 1, prompt=PROMPT, references=[h3.clip_reference()], **size)["latents"]


def vae(folder: Path, dtype: torch.dtype) -> Callable[[], torch.Tensor]:
    model = AutoencoderKLMiniMaxH3.from_pretrained(folder / "vae", torch_dtype=dtype)
    latents = load_file(folder / "latents.safetensors")["latents"] * 1.2 + 0.1
    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return lambda: (model.decode(latents).sample[0].permute(1, 2, 3, 0) * deviation + mean).clamp(0, 1)


def audio_vae(folder: Path, _: torch.dtype) -> Callable[[], torch.Tensor]:
    model = AutoencoderKLMiniMaxH3Audio.from_pretrained(folder / "audio_vae")
    latents = load_file(folder / "audio_latents.safetensors")["audio_latents"][0].permute(2, 0, 1) * 1.2 + 0.1
    return lambda: model.decode(latents).sample[:, 0]
