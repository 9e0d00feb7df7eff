"""Writes a tiny LTX-2.5 model without its VAEs, diffusers' results for it, and the lengths that its head predicts.

python -m tools.oracles.ltx25
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import LTX2Pipeline, LTX2TextConnectors, LTX2VideoTransformer3DModel
from diffusers.pipelines.ltx2.duration_head import LTX2DurationHead
from transformers import Gemma4UnifiedConfig, Gemma4UnifiedForConditionalGeneration

from tools.oracles.ltx2 import guidance, parse, pipeline_for
from tools.oracles.recording import randomised, record_case

OLD = Path("tests/cases/ltx2/distilled")
OUT = Path("tests/cases/ltx25")
MODEL = OUT / "small"
PROMPTS = ["rain", "a red fox runs across the snow", "two paper boats drift slowly down a street in the evening light"]
COMMON = [
    "-m",
    "small",
    "-p",
    PROMPTS[2],
    "--sampling-method",
    "euler",
    "--sigmas",
    "1,0.725,0.421875,0",
    "--no-decode",
]
COMMON += ["--vae", "../ltx2/distilled", "--audio-vae", "../ltx2/distilled"]
IMAGES = ["-i", "../ltx2_images/first.png", "--end-img", "../ltx2_images/last.png", "--image-crf", "0"]
CASES = {
    "predicted_length": (
        "the duration head sets the length, and the empty negative prompt is <bos> alone",
        [*COMMON, "-W", "64", "-H", "32", "-n", "", "--cfg-scale", "3", "--audio-cfg-scale", "2"],
    ),
    "both_ends": (
        "the keyframe embedding marks the first image, and not the appended last one",
        [*COMMON, "-W", "96", "-H", "64", "--video-frames", "9", *IMAGES],
    ),
}


def gemma4() -> torch.nn.Module:
    text = {"vocab_size": 472, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "sliding_window": 8}
    text |= {"attention_k_eq_v": True, "global_head_dim": 16, "num_global_key_value_heads": 1}
    kinds = {"layer_types": ["sliding_attention", "full_attention"] * 2, "initializer_range": 0.2}
    vision = {"mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8, "patch_size": 2, "pooling_kernel_size": 1}
    config = Gemma4UnifiedConfig(text_config=text | kinds, vision_config=vision, audio_config={"audio_embed_dim": 8})
    model = Gemma4UnifiedForConditionalGeneration(config)
    for layer in model.model.language_model.layers:
        layer.layer_scalar.uniform_(0.5, 1.5)
    return model


def write_model() -> None:
    torch.manual_seed(0)
    changes: dict[str, tuple[Any, dict[str, Any]]] = {
        "transformer": (
            LTX2VideoTransformer3DModel,
            {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 12, "cross_attention_dim": 24}
            | {"audio_num_attention_heads": 2, "audio_attention_head_dim": 8, "audio_cross_attention_dim": 16}
            | {"ff_bias": False, "use_keyframes_abs_pos_embedding": True},
        ),
        "connectors": (
            LTX2TextConnectors,
            {"video_connector_num_attention_heads": 2, "video_connector_attention_head_dim": 12, "video_hidden_dim": 24}
            | {"audio_connector_num_attention_heads": 2, "audio_connector_attention_head_dim": 8}
            | {"audio_hidden_dim": 16, "video_connector_num_layers": 1, "audio_connector_num_layers": 1}
            | {"text_proj_in_factor": 5},
        ),
    }
    parts = {part: kind.from_config(kind.load_config(OLD / part) | own) for part, (kind, own) in changes.items()}
    parts["transformer"].keyframes_abs_pos_embedding.data.normal_()
    head = LTX2DurationHead(24, 16, pooler_hidden_dim=16, num_queries=2, mlp_hidden_dim=12)
    # Sharp attention lets a prompt's few tokens count among the thousand registers.
    head.attention_pooler.query_tokens.data.normal_(std=20)
    head.mlp_out.weight.data *= 10
    head.mlp_out.bias.data.fill_(1.5)
    for part, model in (parts | {"duration_head": head, "text_encoder": gemma4()}).items():
        randomised(model).save_pretrained(MODEL / part)
    (MODEL / "text_encoder/generation_config.json").unlink()

    shutil.copytree(OLD / "scheduler", MODEL / "scheduler", dirs_exist_ok=True)
    index = json.loads((OLD / "model_index.json").read_text())
    index["text_encoder"][1] = "Gemma4UnifiedForConditionalGeneration"
    index["duration_head"] = ["ltx2", "LTX2DurationHead"]
    (MODEL / "model_index.json").write_text(json.dumps(index, indent=2) + "\n")
    # Gemma 4's tokenizer adds no <bos>. diffusers is given Gemma 3's, which does.
    tokenizer = json.loads((OLD / "tokenizer/tokenizer.json").read_text()) | {"post_processor": None}
    (MODEL / "tokenizer").mkdir(exist_ok=True)
    (MODEL / "tokenizer/tokenizer.json").write_text(json.dumps(tokenizer, separators=(",", ":")) + "\n")


def load(pipeline_class: type[LTX2Pipeline]) -> LTX2Pipeline:
    old = LTX2Pipeline.from_pretrained(OLD, torch_dtype=torch.float32).components
    shared = {part: old[part] for part in ("tokenizer", "vae", "audio_vae", "vocoder")}
    return pipeline_class.from_pretrained(MODEL, torch_dtype=torch.float32, **shared)


def latents_of(words: list[str]) -> torch.Tensor:
    args = parse(words)
    pipeline_class, images = pipeline_for(OUT, args)
    pipeline = load(pipeline_class)
    rows, columns = args.H // 32, args.W // 32

    def mark_first_frame(_module: object, positional: object, named: dict[str, Any]) -> tuple[object, dict[str, Any]]:
        """Lightricks mark the first latent frame, and diffusers' pipelines don't."""
        mask = torch.zeros_like(named["hidden_states"][..., :1])
        mask[:, : rows * columns] = 1
        return positional, named | {"video_keyframes_mask": mask}

    pipeline.transformer.register_forward_pre_hook(mark_first_frame, with_kwargs=True)
    last: dict[str, torch.Tensor] = {}
    video_scale, audio_scale = (args.cfg_scale, args.audio_cfg_scale) if "--cfg-scale" in words else (1, 1)
    video, _ = pipeline(
        prompt=args.p,
        negative_prompt=args.n,
        width=args.W,
        height=args.H,
        num_frames=args.video_frames if "--video-frames" in words else None,
        sigmas=args.sigmas,
        generator=torch.Generator("cpu").manual_seed(args.s),
        output_type="latent",
        return_dict=False,
        callback_on_step_end=lambda _pipeline, _step, _time, tensors: last.update(tensors) or tensors,
        **images,
        **guidance(video_scale, audio_scale, 0, 1, 0),
    )
    grid = (video.shape[2], rows, columns)
    return last["latents"][:, : np.prod(grid)].unflatten(1, grid).permute(0, 4, 1, 2, 3).contiguous()


@torch.no_grad()
def lengths() -> list[dict[str, Any]]:
    pipeline = load(LTX2Pipeline)
    results = []
    for prompt, times, fps in zip(PROMPTS, (1, 20, 40), (24, 12.5, 30), strict=True):
        states, mask, *_ = pipeline.encode_prompt(f"{prompt} " * times, do_classifier_free_guidance=False)
        video, audio, _ = pipeline.connectors(states, mask)
        frames = pipeline.duration_head.predict_num_frames(video, audio, frame_rate=fps, temporal_compression_ratio=8)
        seconds = pipeline.duration_head(video, audio).item()
        results.append({"prompt": prompt, "times": times, "fps": fps, "seconds": seconds, "frames": frames})
    return results


def main() -> None:
    write_model()
    (OUT / "lengths.json").write_text(json.dumps(lengths(), indent=2) + "\n")
    for name, (about, words) in CASES.items():
        record_case(OUT / name, about, words, {"latents": latents_of(words)})


if __name__ == "__main__":
    main()
