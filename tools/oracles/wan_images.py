"""Writes tiny image-to-video Wan models, diffusers' results for them, and its own error in bf16.

python -m tools.oracles.wan_images
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanImageToVideoPipeline, WanTransformer3DModel
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import (
    AutoTokenizer,
    CLIPImageProcessorPil,
    CLIPVisionConfig,
    CLIPVisionModel,
    CLIPVisionModelWithProjection,
    UMT5EncoderModel,
)

from tools.oracles.recording import randomised, record_bf16_errors, record_case

T2V = Path("tests/cases/wan/t2v")
OUT = Path("tests/cases/wan_images")
# The new folders hold only what a text-to-video one lacks.
BORROWED = "--vae ../wan/t2v/vae --t5xxl ../wan/t2v/text_encoder --tokenizer ../wan/t2v/tokenizer"
SMALL = "-i first.png --fit stretch -W 48 -H 32 --video-frames 9 --steps 3 --cfg-scale 3 -s 5"
LATENTS = f"{BORROWED} {SMALL} --no-decode"
CASES = {
    "i2v": ("Wan 2.1 I2V, whose CLIP sees the image stretched", f"-m i2v {BORROWED} {SMALL} -W 32 --video-frames 5"),
    "i2v_lora": ("a LoRA, under the upstream names, on the image layers", f"-m i2v {LATENTS} --lora image.safetensors"),
    "i2v_lora_at_runtime": (
        "the same as a side branch, on a clip whose encoder's history rolls",
        f"-m i2v {LATENTS} --video-frames 21 --lora image.safetensors --lora-apply-mode at_runtime",
    ),
    "flf2v": ("Wan 2.1 FLF2V, with a CLIP that sees each image's middle", f"-m flf2v {LATENTS} --end-img last.png"),
    "two_experts": ("Wan 2.2 I2V-A14B", f"-m two_experts {LATENTS} --steps 5 --high-noise-cfg-scale 2"),
    "two_experts_end": (
        "the same with an image to end on",
        f"-m two_experts {LATENTS} --steps 5 --high-noise-cfg-scale 3.5 --end-img last.png",
    ),
    "ti2v": ("Wan 2.2 TI2V-5B, whose first frame has the timestep 0", f"-m ../wan/ti2v {SMALL} -W 32 --video-frames 5"),
    "ti2v_oblong": ("the same on more frames", f"-m ../wan/ti2v {SMALL} -W 64 --no-decode"),
    "ti2v_still": ("the same where no token is noised", f"-m ../wan/ti2v {SMALL} -W 64 --video-frames 1 --no-decode"),
}
# Each has its upstream name and its diffusers name.
ADAPTED = {
    "blocks.0.cross_attn.k_img": "blocks.0.attn2.add_k_proj",
    "blocks.1.cross_attn.v_img": "blocks.1.attn2.add_v_proj",
    "img_emb.proj.1": "condition_embedder.image_embedder.ff.net.0.proj",
    "img_emb.proj.3": "condition_embedder.image_embedder.ff.net.2",
}
WIDTH, CLIP_WIDTH = 24, 16


def write_transformer(folder: Path, **changes: int) -> None:
    sizes = {"in_channels": 36, "num_attention_heads": 2, "attention_head_dim": WIDTH // 2, "ffn_dim": 32} | changes
    model = WanTransformer3DModel.from_config(WanTransformer3DModel.load_config(T2V / "transformer") | sizes)
    if "pos_embed_seq_len" in changes:
        torch.nn.init.normal_(model.condition_embedder.image_embedder.pos_embed)
    randomised(model).save_pretrained(folder)


def write_clip(folder: Path, kind: type, **processing: object) -> None:
    sizes = {"hidden_size": CLIP_WIDTH, "intermediate_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
    model = kind(CLIPVisionConfig(**sizes, image_size=12, patch_size=4, projection_dim=4, hidden_act="gelu"))
    for values in model.parameters():
        if values.dim() > 1:
            torch.nn.init.normal_(values, std=0.25)
    randomised(model).save_pretrained(folder / "image_encoder")
    CLIPImageProcessorPil(**processing).save_pretrained(folder / "image_processor")


def write_models() -> None:
    torch.manual_seed(0)
    index = json.loads((T2V / "model_index.json").read_text()) | {"_class_name": "WanImageToVideoPipeline"}
    processor = {"image_processor": ["transformers", "CLIPImageProcessor"]}
    for name, more in {
        "i2v": processor | {"image_encoder": ["transformers", "CLIPVisionModelWithProjection"]},
        "flf2v": processor | {"image_encoder": ["transformers", "CLIPVisionModel"]},
        "two_experts": {"transformer_2": index["transformer"], "boundary_ratio": 0.9},
    }.items():
        shutil.copytree(T2V / "scheduler", OUT / name / "scheduler", dirs_exist_ok=True)
        (OUT / name / "model_index.json").write_text(json.dumps(index | more, indent=2) + "\n")
    image = {"image_dim": CLIP_WIDTH, "added_kv_proj_dim": WIDTH}
    write_transformer(OUT / "i2v/transformer", **image)
    write_clip(OUT / "i2v", CLIPVisionModelWithProjection, size={"height": 12, "width": 12}, do_center_crop=False)
    write_transformer(OUT / "flf2v/transformer", **image, pos_embed_seq_len=20, num_layers=1)
    write_clip(OUT / "flf2v", CLIPVisionModel, size={"shortest_edge": 15}, crop_size=12, image_mean=[0.3, 0.5, 0.6])
    for expert in ("transformer", "transformer_2"):
        write_transformer(OUT / "two_experts" / expert, num_layers=1)

    weights = load_file(OUT / "i2v/transformer/diffusion_pytorch_model.safetensors")
    factors = {}
    for original, name in ADAPTED.items():
        rows, columns = weights[f"{name}.weight"].shape
        factors[f"diffusion_model.{original}.lora_A.weight"] = torch.randn(2, columns) / 3
        factors[f"diffusion_model.{original}.lora_B.weight"] = torch.randn(rows, 2) / 3
    save_file(factors, OUT / "image.safetensors")
    rng = np.random.default_rng(0)
    for name, size in {"first": (60, 41), "last": (29, 38)}.items():
        blots = Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8))
        blots.resize(size, Image.Resampling.NEAREST).save(OUT / f"{name}.png")


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("-m", "-p", "-n", "-i", "--end-img", "--vae", "--lora"):
        parser.add_argument(flag)
    for flag in ("-W", "-H", "--video-frames", "--steps", "-s"):
        parser.add_argument(flag, type=int)
    for flag in ("--cfg-scale", "--high-noise-cfg-scale"):
        parser.add_argument(flag, type=float)
    parser.add_argument("--no-decode", action="store_true")
    return parser.parse_known_args(words)[0]


def pipeline_of(args: argparse.Namespace, dtype: torch.dtype) -> WanImageToVideoPipeline:
    folder = OUT / args.m
    whole = (OUT / args.vae).parent if args.vae else folder
    index = json.loads((folder / "model_index.json").read_text())
    parts = {
        name: WanTransformer3DModel.from_pretrained(folder / name, torch_dtype=dtype)
        for name in ("transformer", "transformer_2")
        if (folder / name).exists()
    }
    if "image_encoder" in index:
        parts["image_encoder"] = CLIPVisionModel.from_pretrained(folder / "image_encoder", dtype=dtype)
        parts["image_processor"] = CLIPImageProcessorPil.from_pretrained(folder / "image_processor")
    if args.lora:
        factors = load_file(OUT / args.lora)
        for original, name in ADAPTED.items():
            down, up = (factors[f"diffusion_model.{original}.lora_{half}.weight"] for half in "AB")
            parts["transformer"].get_submodule(name).weight.data += up @ down
    return WanImageToVideoPipeline(
        tokenizer=AutoTokenizer.from_pretrained(whole / "tokenizer"),
        text_encoder=UMT5EncoderModel.from_pretrained(whole / "text_encoder", dtype=dtype),
        vae=AutoencoderKLWan.from_pretrained(whole / "vae", torch_dtype=dtype),
        scheduler=UniPCMultistepScheduler.from_pretrained(folder / "scheduler"),
        boundary_ratio=index["boundary_ratio"],
        expand_timesteps=index["expand_timesteps"],
        **parts,
    )


def run(words: list[str], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """What diffusers makes of one of our command lines."""
    args = parse(words)
    pipeline = pipeline_of(args, dtype)

    def output(kind: str) -> torch.Tensor:
        return pipeline(
            image=Image.open(OUT / args.i),
            last_image=Image.open(OUT / args.end_img) if args.end_img else None,
            prompt=args.p,
            negative_prompt=args.n,
            width=args.W,
            height=args.H,
            num_frames=args.video_frames,
            num_inference_steps=args.steps,
            guidance_scale=args.high_noise_cfg_scale or args.cfg_scale,
            guidance_scale_2=args.cfg_scale if pipeline.transformer_2 else None,
            generator=torch.Generator("cpu").manual_seed(args.s),
            output_type=kind,
        ).frames

    video = {} if args.no_decode else {"video": torch.from_numpy(np.ascontiguousarray(output("np")[0]))}
    return {"latents": output("latent").float().contiguous()} | video


if __name__ == "__main__":
    write_models()
    for case, (about, flags) in CASES.items():
        command = ["-p", "a red fox runs across the snow", "-n", "blurry", *flags.split()]
        record_case(OUT / case, about, command, run(command, torch.float32))
        if "--no-decode" not in flags:
            record_bf16_errors(OUT / f"{case}.case.json", run(command, torch.bfloat16))
