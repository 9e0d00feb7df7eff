"""Where the time goes from a prompt to an mp4, in each family, at full width and with few layers."""

import json
from pathlib import Path

from tools.bench.clip import PROMPT
from tools.bench.long_video import magi_model
from tools.bench.magi import decoder_shapes_of
from tools.bench.processes import Program
from tools.bench.weights import write_random


def magi_flags(folder: Path, wan: Path) -> str:
    """One layer of the transformer, two of a VAE as wide as ViT-L, and Wan's text encoder."""
    vae = folder / "magi-vae"
    if not (vae / "config.json").exists():
        write_random(vae / "diffusion_pytorch_model.safetensors", decoder_shapes_of(2, 1024, 4 * 32 * 32))
        sizes = {"embed_dim": 1024, "depth": 2, "num_heads": 16, "z_chans": 16, "qkv_bias": True, "ln_in_attn": True}
        (vae / "config.json").write_text(json.dumps({"_class_name": "ViTVAE", "ddconfig": sizes}))
    return f"-m {magi_model(folder)} --vae {vae} --t5xxl {wan}/text_encoder --tokenizer {wan}/tokenizer --steps 4"


def print_profile(program: Program, title: str, flags: str, folder: Path) -> None:
    print(f"{title}:", flush=True)
    report = program(["generate", "-p", PROMPT, *flags.split(), "--profile", "-o", f"{folder}/profile.mp4"])
    stages = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in report["seconds"].items())
    print(f"{stages}; {report['peak_bytes'] / 1e9:.2f} GB\n", flush=True)
