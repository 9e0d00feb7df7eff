"""Writes the names and shapes of the full-size networks that the presets run, from configs alone.

python -m tools.oracles.skeletons
"""

import gzip
import json
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers.pipelines.ltx2.vocoder import LTX2VocoderWithBWE

OUT = Path("tests/data/skeletons.txt.gz")


def wan() -> dict[str, Any]:
    transformer, vae = diffusers.WanTransformer3DModel, diffusers.AutoencoderKLWan
    umt5 = {"vocab_size": 256384, "d_model": 4096, "d_ff": 10240, "num_layers": 24, "num_heads": 64}
    clip = {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32, "num_attention_heads": 16}
    large_vae = {"base_dim": 160, "decoder_base_dim": 256, "z_dim": 48, "in_channels": 12, "out_channels": 12}
    return {
        "wan_14b": transformer(),
        "wan_14b_i2v": transformer(in_channels=36),
        "wan_14b_clip": transformer(in_channels=36, image_dim=1280, added_kv_proj_dim=5120),
        "wan_14b_vace": diffusers.WanVACETransformer3DModel(),
        "wan_5b": transformer(num_attention_heads=24, ffn_dim=14336, num_layers=30, in_channels=48, out_channels=48),
        "wan_1.3b": transformer(num_attention_heads=12, ffn_dim=8960, num_layers=30),
        "wan_vae": vae(),
        "wan_2.2_vae": vae(**large_vae, is_residual=True, patch_size=2),
        "umt5": transformers.UMT5EncoderModel(transformers.UMT5Config(**umt5)),
        "clip": transformers.CLIPVisionModelWithProjection(
            transformers.CLIPVisionConfig(**clip, patch_size=14, projection_dim=1024)
        ),
    }


def ltx() -> dict[str, Any]:
    transformer: dict[str, Any] = {"use_prompt_embeddings": False, "rope_type": "split"}
    transformer |= dict.fromkeys(["gated_attn", "audio_gated_attn", "cross_attn_mod", "audio_cross_attn_mod"], True)
    connectors: dict[str, Any] = {"per_modality_projections": True, "proj_bias": True}
    for kind, width in (("video", 128), ("audio", 64)):
        connectors |= {f"{kind}_connector_num_attention_heads": 32, f"{kind}_connector_attention_head_dim": width}
        connectors |= {f"{kind}_connector_num_layers": 8, f"{kind}_gated_attn": True}
    vae: dict[str, Any] = {"block_out_channels": (256, 512, 1024, 1024), "layers_per_block": (4, 6, 4, 2, 2)}
    vae |= {"decoder_block_out_channels": (256, 512, 512, 1024), "decoder_layers_per_block": (4, 6, 4, 2, 2)}
    vae |= {"decoder_inject_noise": (False,) * 5, "decoder_spatio_temporal_scaling": (True,) * 4}
    vae |= {"upsample_factor": (2, 2, 1, 2), "upsample_residual": (False,) * 4}
    vae |= {"upsample_type": ("spatiotemporal", "spatiotemporal", "temporal", "spatial")}
    text: dict[str, Any] = {"hidden_size": 3840, "intermediate_size": 15360, "num_hidden_layers": 48}
    text |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 256}
    tower = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
    tower |= {"image_size": 896, "patch_size": 14, "vision_use_head": False}
    newer = {"attention_k_eq_v": True, "global_head_dim": 512, "num_global_key_value_heads": 1}
    return {
        "ltx_2.3": diffusers.LTX2VideoTransformer3DModel(**transformer),
        "ltx_2.5": diffusers.LTX2VideoTransformer3DModel(
            **transformer, ff_bias=False, use_keyframes_abs_pos_embedding=True
        ),
        "ltx_connectors": diffusers.LTX2TextConnectors(**connectors),
        "ltx_vae": diffusers.AutoencoderKLLTX2Video(**vae),
        "ltx_diffusion_decoder": diffusers.LTX2VideoDiffusionDecoderModel(),
        "ltx_audio_vae": diffusers.AutoencoderKLLTX2Audio(),
        "ltx_vocoder": LTX2VocoderWithBWE(),
        "ltx_upsampler": diffusers.LTX2LatentUpsamplerModel(use_rational_resampler=False),
        "gemma_3": transformers.Gemma3ForConditionalGeneration(
            transformers.Gemma3Config(text_config=text, vision_config=tower)
        ),
        "gemma_4": transformers.Gemma4UnifiedForConditionalGeneration(
            transformers.Gemma4UnifiedConfig(text_config=text | newer)
        ),
    }


def h3() -> dict[str, Any]:
    text = {"hidden_size": 5120, "intermediate_size": 25600, "num_hidden_layers": 64, "num_attention_heads": 64}
    qwen = transformers.Qwen3VLConfig(
        text_config=text | {"num_key_value_heads": 8}, vision_config={"out_hidden_size": 5120}
    )
    return {
        "h3": diffusers.MiniMaxH3Transformer3DModel(),
        "h3_vae": diffusers.AutoencoderKLMiniMaxH3(),
        "h3_audio_vae": diffusers.AutoencoderKLMiniMaxH3Audio(),
        "qwen3_vl": transformers.Qwen3VLForConditionalGeneration(qwen),
    }


def lines_of(network: torch.nn.Module) -> list[str]:
    """Tensors of one shape whose names differ only in their first number share a line, which lists those numbers."""
    numbers: dict[str, list[str]] = {}
    for name, tensor in network.state_dict().items():
        words = name.split(".")
        place = next((i for i, word in enumerate(words) if word.isdigit()), len(words))
        pattern = ".".join("#" if i == place else word for i, word in enumerate(words))
        numbers.setdefault(f"{pattern} {json.dumps(tensor.shape, separators=(',', ':'))}", []).extend(words[place:][:1])
    return [f"{line} {','.join(found)}" for line, found in numbers.items()]


if __name__ == "__main__":
    with torch.device("meta"):
        networks = wan() | ltx() | h3()
    text = "\n\n".join("\n".join([name, *lines_of(network)]) for name, network in networks.items())
    OUT.write_bytes(gzip.compress(text.encode(), mtime=0))
