"""Writes a tiny LTX model and upsampler, diffusers' results for more runs, and its own error in bf16.

python -m tools.oracles.ltx2
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import (
    AutoencoderKLLTX2Audio,
    AutoencoderKLLTX2Video,
    FlowMatchEulerDiscreteScheduler,
    LTX2ConditionPipeline,
    LTX2ImageToVideoPipeline,
    LTX2LatentUpsamplePipeline,
    LTX2LatentUpsamplerModel,
    LTX2Pipeline,
    LTX2TextConnectors,
    LTX2VideoTransformer3DModel,
)
from diffusers.pipelines.ltx2.pipeline_ltx2_condition import LTX2VideoCondition
from diffusers.pipelines.ltx2.utils import DISTILLED_SIGMA_VALUES, STAGE_2_DISTILLED_SIGMA_VALUES
from diffusers.pipelines.ltx2.vocoder import LTX2VocoderWithBWE
from diffusers.utils import load_image
from safetensors.torch import load_file, save_file
from transformers import Gemma3Config, Gemma3ForConditionalGeneration

from tools.oracles.recording import randomised, record_bf16_errors, record_case

CASES = Path("tests/cases/ltx2")
OUT = Path("tests/cases/ltx2_options")
BOATS = ["-p", " Two paper boats drift down a street. ", "-n", "blurry"]
TWO_STAGES = "--upsampler upsampler --video-frames 9 -W 128 -H 64"
MORE_CASES = {
    "two_stages": (
        "a guided first stage, the upsampler, and a second stage with a LoRA of its own",
        [*BOATS, *f"-m other {TWO_STAGES} --steps 3 --stg-blocks 0 --stage-two-lora distilled.safetensors:0.8".split()],
    ),
    "two_stages_at_runtime": (
        "a LoRA in both stages and one in the second, as side branches, with given levels; latents only",
        [
            *BOATS,
            *f"-m other {TWO_STAGES} --steps 2 --lora distilled.safetensors:-0.5 --no-decode".split(),
            *["--stage-two-lora", "distilled.safetensors", "--stage-two-sigmas", "0.8,0.3,0"],
            *["--lora-apply-mode", "at_runtime"],
        ],
    ),
    "distilled_defaults": (
        "the distilled model's own levels, in two stages, on a still image",
        [*BOATS, *f"-m ../ltx2/distilled {TWO_STAGES} --video-frames 1".split()],
    ),
    "long_prompt": (
        "a prompt that is cut to 1024 tokens, guidance for the audio alone, and STG in two blocks; latents only",
        [
            *["-p", "the boats drift in the rain, " * 150, "--fps", "12.5", "--no-decode", "--stg-blocks", "0,2"],
            *"-m ../ltx2/dev -W 64 -H 32 --video-frames 25 --steps 2 --cfg-scale 1".split(),  # noqa: SIM905
            *["-n", "", "--audio-cfg-scale", "7", "--stg-scale", "1"],
            *["--modality-scale", "3", "--guidance-rescale", "0.7"],
        ],
    ),
}


def write_models() -> None:
    """`other` differs from the published model wherever a config can."""
    torch.manual_seed(0)
    folder = shutil.copytree(CASES / "dev", OUT / "other", dirs_exist_ok=True)
    changes: dict[str, tuple[Any, dict[str, Any]]] = {
        "transformer": (
            LTX2VideoTransformer3DModel,
            {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 16, "cross_attention_dim": 32}
            | {"audio_num_attention_heads": 3, "audio_cross_attention_dim": 24, "audio_gated_attn": False}
            | {"use_prompt_adaln_single": False}
            | {"cross_attn_timestep_scale_multiplier": 1, "audio_pos_embed_max_pos": 30, "base_height": 512},
        ),
        "connectors": (
            LTX2TextConnectors,
            {"video_connector_num_attention_heads": 4, "video_hidden_dim": 32, "video_connector_num_layers": 1}
            | {"audio_connector_num_attention_heads": 3, "audio_hidden_dim": 24, "audio_connector_num_layers": 1}
            | {"audio_connector_num_learnable_registers": 8, "video_gated_attn": False, "proj_bias": False}
            | {"text_proj_in_factor": 3},
        ),
        "vae": (
            AutoencoderKLLTX2Video,
            {"decoder_block_out_channels": [8, 16, 32], "decoder_layers_per_block": [1, 0, 1, 0]}
            | {"upsample_type": ["spatiotemporal"] * 3, "upsample_factor": [2] * 3, "upsample_residual": [True] * 3}
            | {"decoder_spatial_padding_mode": "reflect", "decoder_causal": True, "scaling_factor": 1.5},
        ),
        "audio_vae": (AutoencoderKLLTX2Audio, {"num_res_blocks": 0, "output_channels": 1}),
        "vocoder": (
            LTX2VocoderWithBWE,
            {"in_channels": 16, "out_channels": 1, "bwe_in_channels": 16, "bwe_out_channels": 1, "final_bias": True}
            | {"hidden_channels": 16, "resnet_kernel_sizes": [4], "resnet_dilations": [[1, 3]]}
            | {"antialias_ratio": 3, "antialias_kernel_size": 11, "bwe_hidden_channels": 8}
            | {"output_sampling_rate": 32000, "bwe_upsample_factors": [4, 5, 8]},
        ),
    }
    for part, (kind, changed) in changes.items():
        randomised(kind.from_config(kind.load_config(folder / part) | changed)).save_pretrained(folder / part)

    config = Gemma3Config.from_pretrained(folder / "text_encoder")
    config.text_config.update({"num_hidden_layers": 2, "num_key_value_heads": 1, "initializer_range": 0.2})
    config.text_config.layer_types = config.text_config.layer_types[:2]
    randomised(Gemma3ForConditionalGeneration(config)).save_pretrained(folder / "text_encoder")
    upsampler = LTX2LatentUpsamplerModel(8, 64, num_blocks_per_stage=1, use_rational_resampler=False)
    randomised(upsampler).save_pretrained(OUT / "upsampler")

    factors = {}
    for name, values in load_file(folder / "transformer/diffusion_pytorch_model.safetensors").items():
        if name.endswith(".weight") and values.dim() == 2:
            stem = "transformer." + name.removesuffix(".weight")
            factors[f"{stem}.lora_A.weight"] = (torch.randn(2, values.shape[1]) / values.shape[1] ** 0.5).bfloat16()
            factors[f"{stem}.lora_B.weight"] = (0.2 * torch.randn(values.shape[0], 2)).bfloat16()
    save_file(factors, OUT / "distilled.safetensors")


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("-m", "-p", "-n", "--upsampler", "--lora", "--stage-two-lora", "--stg-blocks", "-i", "--end-img"):
        parser.add_argument(flag, default="")
    for flag in ("--sigmas", "--stage-two-sigmas"):
        parser.add_argument(flag, type=lambda text: [float(word) for word in text.split(",")][:-1])
    for flag in ("-W", "-H", "--video-frames", "--steps", "-s"):
        parser.add_argument(flag, type=int, default=42)
    parser.add_argument("--fps", type=float, default=24)
    parser.add_argument("--image-crf", type=int)
    parser.add_argument("--no-decode", action="store_true")
    distilled = "distilled" in parser.parse_known_args(words)[0].m
    scales = {"cfg-scale": (3, 1), "audio-cfg-scale": (7, 1), "stg-scale": (1, 0), "modality-scale": (3, 1)}
    for name, defaults in (scales | {"guidance-rescale": (0.7, 0)}).items():
        parser.add_argument(f"--{name}", type=float, default=defaults[distilled])
    parser.set_defaults(sigmas=DISTILLED_SIGMA_VALUES if distilled else None)
    parser.set_defaults(stage_two_sigmas=STAGE_2_DISTILLED_SIGMA_VALUES)
    return parser.parse_known_args(words)[0]


def fuse(pipeline: LTX2Pipeline, folder: Path, argument: str) -> None:
    name, _, strength = argument.partition(":")
    if name:
        pipeline.load_lora_weights(load_file(folder / name))
        pipeline.fuse_lora(components=["transformer"], lora_scale=float(strength or 1))
        pipeline.unload_lora_weights()


def guidance(video: float, audio: float, stg: float, modality: float, rescale: float) -> dict[str, float]:
    shared = {"stg_scale": stg, "modality_scale": modality, "guidance_rescale": rescale}
    both = shared | {f"audio_{name}": value for name, value in shared.items()}
    return both | {"guidance_scale": video, "audio_guidance_scale": audio}


def pipeline_for(folder: Path, args: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """Its class, and the arguments that give it the images."""
    images = {index: load_image(str(folder / name)) for index, name in ((0, args.i), (-1, args.end_img)) if name}
    if args.end_img:
        conditions = [LTX2VideoCondition(image, index, crf=args.image_crf) for index, image in images.items()]
        return LTX2ConditionPipeline, {"conditions": conditions}
    if args.i:
        return LTX2ImageToVideoPipeline, {"image": images[0], "image_crf": args.image_crf}
    return LTX2Pipeline, {}


def run(folder: Path, words: list[str], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """What diffusers makes of one of our command lines."""
    args = parse(words)
    pipeline_class, images = pipeline_for(folder, args)
    pipeline = pipeline_class.from_pretrained(folder / args.m, torch_dtype=dtype)
    fuse(pipeline, folder, args.lora)
    last: dict[str, torch.Tensor] = {}
    common = {"prompt": args.p, "negative_prompt": args.n, "num_frames": args.video_frames, "frame_rate": args.fps}
    common |= {"generator": torch.Generator("cpu").manual_seed(args.s), "return_dict": False} | images
    common |= {"callback_on_step_end": lambda _pipeline, _step, _time, tensors: last.update(tensors) or tensors}
    blocks = [int(word) for word in args.stg_blocks.split(",") if word] or [28]
    stage = {"num_inference_steps": args.steps, "sigmas": args.sigmas, "spatio_temporal_guidance_blocks": blocks}
    stage |= guidance(args.cfg_scale, args.audio_cfg_scale, args.stg_scale, args.modality_scale, args.guidance_rescale)
    if args.upsampler:
        video, audio = pipeline(**common, **stage, width=args.W // 2, height=args.H // 2, output_type="latent")
        upsampler = LTX2LatentUpsamplerModel.from_pretrained(folder / args.upsampler, torch_dtype=dtype)
        video = LTX2LatentUpsamplePipeline(pipeline.vae, upsampler)(latents=video, output_type="latent").frames
        fuse(pipeline, folder, args.stage_two_lora)
        pipeline.scheduler = FlowMatchEulerDiscreteScheduler()
        stage = {"latents": video, "audio_latents": audio, "sigmas": args.stage_two_sigmas}
        stage |= {"noise_scale": args.stage_two_sigmas[0]} | guidance(1, 1, 0, 1, 0)
    kind = "latent" if args.no_decode else "np"
    video, audio = pipeline(**common, **stage, width=args.W, height=args.H, output_type=kind)

    grid = (args.video_frames // 8 + 1, args.H // 32, args.W // 32)
    tokens = last["latents"][:, : np.prod(grid)]  # an image to end on follows them
    results = {"latents": tokens.float().unflatten(1, grid).permute(0, 4, 1, 2, 3).contiguous()}
    if not args.no_decode:
        results |= {"video": torch.from_numpy(np.ascontiguousarray(video[0])), "audio": audio[0].float().contiguous()}
    return results


def main() -> None:
    write_models()
    for name, (about, words) in MORE_CASES.items():
        record_case(OUT / name, about, words, run(OUT, words, torch.float32))
    for name in ("guided", "unguided_sigmas"):
        path = CASES / f"{name}.case.json"
        record_bf16_errors(path, run(CASES, json.loads(path.read_text())["steps"][0], torch.bfloat16))


if __name__ == "__main__":
    main()
