"""Writes whole models with random weights. Their shapes come from the peer's networks, on PyTorch's meta device.

python -m tools.bench.models forward FOLDER LAYERS | clip FOLDER | tiny-clip FOLDER | ltx FOLDER LTX_FOLDER
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from diffusers import (
    AutoencoderKLLTX2Audio,
    AutoencoderKLWan,
    LTX2VideoTransformer3DModel,
    UniPCMultistepScheduler,
    WanTransformer3DModel,
)
from diffusers.pipelines.ltx2.vocoder import LTX2VocoderWithBWE
from safetensors.torch import save_file
from transformers import UMT5Config, UMT5EncoderModel

from tools.bench.sdcpp import upstream_name
from tools.bench.weights import Shapes, write_random

TINY_WAN = Path("tests/cases/wan/t2v")
WAN_1_3B = {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30}
UMT5_XXL = {"vocab_size": 256384, "d_model": 4096, "d_ff": 10240, "num_heads": 64, "num_layers": 24}
# It gives embeddings of the right width, in no time.
THIN_UMT5 = UMT5_XXL | {"vocab_size": 256, "d_ff": 64, "num_heads": 1, "num_layers": 1}


def shapes_in(network: torch.nn.Module) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}


def write_network(folder: Path, kind: type[Any], config: dict[str, Any], dtype: str = "F32") -> Shapes:
    with torch.device("meta"):
        network = kind.from_config(config)
    network.save_config(folder)
    write_random(folder / "diffusion_pytorch_model.safetensors", shapes_in(network), dtype)
    return shapes_in(network)


def write_text_encoder(folder: Path, sizes: dict[str, int]) -> None:
    config = UMT5Config(**sizes, d_kv=64, architectures=["UMT5EncoderModel"])
    with torch.device("meta"):
        shapes = shapes_in(UMT5EncoderModel(config))
    del shapes["encoder.embed_tokens.weight"]  # it is shared.weight
    config.save_pretrained(folder)
    write_random(folder / "model.safetensors", shapes, "BF16")


def write_wan(folder: Path, transformer: dict[str, int], text_encoder: dict[str, int], vae_width: int = 96) -> Shapes:
    """All but the index, which comes last, since it marks the folder as whole. Gives the transformer's shapes."""
    shutil.copytree(TINY_WAN / "tokenizer", folder / "tokenizer", dirs_exist_ok=True)
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0)
    scheduler.save_pretrained(folder / "scheduler")
    write_text_encoder(folder / "text_encoder", text_encoder)
    write_network(folder / "vae", AutoencoderKLWan, {"base_dim": vae_width})
    return write_network(folder / "transformer", WanTransformer3DModel, transformer)


def write_forward(folder: Path, layers: int) -> None:
    shapes = write_wan(folder, WAN_1_3B | {"num_layers": layers}, THIN_UMT5)
    write_random(folder / "upstream.safetensors", shapes, names=[upstream_name(name) for name in shapes])
    text = torch.randn(1, 512, 4096, generator=torch.manual_seed(0))
    text[:, 64:] = 0  # a prompt of 64 tokens
    save_file({"prompt_embeds": text}, folder / "text.safetensors")


def write_ltx_with_audio(folder: Path, source: Path) -> None:
    """The LTX workloads' model, with the audio networks at their published sizes too."""
    vocoder: dict[str, Any] = {"in_channels": 128, "hidden_channels": 1536, "num_mel_channels": 64}
    vocoder |= {"upsample_factors": [5, 2, 2, 2, 2, 2], "upsample_kernel_sizes": [11, 4, 4, 4, 4, 4]}
    vocoder |= {"bwe_in_channels": 128, "bwe_hidden_channels": 512, "filter_length": 512, "window_length": 512}
    vocoder |= {"bwe_upsample_factors": [6, 5, 2, 2, 2], "bwe_upsample_kernel_sizes": [12, 11, 4, 4, 4]}
    vocoder |= {"bwe_resnet_kernel_sizes": [3, 7, 11], "bwe_resnet_dilations": [[1, 3, 5]] * 3}
    changes: dict[str, tuple[Any, dict[str, Any]]] = {
        "transformer": (LTX2VideoTransformer3DModel, {"audio_in_channels": 128, "audio_out_channels": 128}),
        "audio_vae": (
            AutoencoderKLLTX2Audio,
            {"base_channels": 128, "latent_channels": 8, "mel_bins": 64, "num_res_blocks": 2},
        ),
        "vocoder": (LTX2VocoderWithBWE, vocoder),
    }
    for part, (kind, changed) in changes.items():
        write_network(folder / part, kind, json.loads((source / part / "config.json").read_text()) | changed, "BF16")
    for part in ("tokenizer", "text_encoder", "connectors", "scheduler", "vae"):
        (folder / part).unlink(missing_ok=True)
        (folder / part).symlink_to((source / part).resolve())


def main() -> None:
    kind, folder, source = sys.argv[1], Path(sys.argv[2]), TINY_WAN
    if kind == "forward":
        write_forward(folder, int(sys.argv[3]))
    elif kind == "clip":
        write_wan(folder, WAN_1_3B, UMT5_XXL)
    elif kind == "tiny-clip":
        narrow = WAN_1_3B | {"num_attention_heads": 1, "ffn_dim": 256}
        write_wan(folder, narrow, THIN_UMT5 | {"num_layers": 24}, vae_width=8)
    else:
        source = Path(sys.argv[3])
        write_ltx_with_audio(folder, source)
    shutil.copy(source / "model_index.json", folder)


if __name__ == "__main__":
    main()
