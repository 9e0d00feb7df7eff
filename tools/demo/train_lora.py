"""Trains the demo's LoRA, which makes the shape grow as it moves, with PEFT.

python -m tools.demo.train_lora models/demo models/loras/grow.safetensors
"""

import argparse
import random
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file
from tokenizers import Tokenizer
from transformers import UMT5EncoderModel

from tools.demo import clips
from tools.demo.optimise import minimise
from tools.demo.train import flow_loss

RANK = 8
SCALES = (0.4, 1.45)
CLIPS_PER_SUBJECT = 12


@torch.no_grad()
def encode_clips(vae: AutoencoderKLWan, rng: random.Random) -> torch.Tensor:
    batches = (torch.stack([clips.draw(s, rng, SCALES) for _ in range(CLIPS_PER_SUBJECT)]) for s in clips.SUBJECTS)
    mean, deviation = (torch.tensor(vae.config[key]).view(-1, 1, 1, 1) for key in ("latents_mean", "latents_std"))
    return (torch.stack([vae.encode(batch).latent_dist.mean for batch in batches]) - mean) / deviation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=700)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.manual_seed(2)
    rng = random.Random(2)

    latents = encode_clips(AutoencoderKLWan.from_pretrained(args.model / "vae").float(), rng)
    tokenizer = Tokenizer.from_file(str(args.model / "tokenizer/tokenizer.json"))
    text_encoder = UMT5EncoderModel.from_pretrained(args.model / "text_encoder").float().requires_grad_(False)
    transformer = WanTransformer3DModel.from_pretrained(args.model / "transformer").float().requires_grad_(False)
    layers = ["to_q", "to_k", "to_v", "to_out.0", "net.0.proj", "net.2"]
    transformer.add_adapter(LoraConfig(r=RANK, lora_alpha=RANK, target_modules=layers))
    trained = [weight for weight in transformer.parameters() if weight.requires_grad]
    minimise(flow_loss(latents, tokenizer, text_encoder, transformer, rng), trained, args.steps, rate=4e-3)

    factors = get_peft_model_state_dict(transformer)
    args.output.parent.mkdir(exist_ok=True)
    save_file({f"transformer.{key}": factor.half() for key, factor in factors.items()}, args.output, {"format": "pt"})


if __name__ == "__main__":
    main()
