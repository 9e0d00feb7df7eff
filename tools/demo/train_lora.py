"""Trains the demo's LoRA, which makes the shape grow as it moves, with PEFT.

python -m tools.demo.train_lora models/demo models/loras/grow.safetensors
"""

import argparse
import random
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file

from tools.demo import clips
from tools.demo.optimise import minimise
from tools.demo.train import encode, flow_loss, load

RANK = 8
SCALES = (0.4, 1.45)
CLIPS_PER_SUBJECT = 12


def encode_clips(vae: AutoencoderKLWan, rng: random.Random) -> torch.Tensor:
    batches = (torch.stack([clips.draw(s, rng, SCALES) for _ in range(CLIPS_PER_SUBJECT)]) for s in clips.SUBJECTS)
    return torch.stack([encode(vae, batch) for batch in batches])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=700)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.manual_seed(2)
    rng = random.Random(2)

    vae, tokenizer, text_encoder, transformer = load(args.model)
    latents = encode_clips(vae, rng)
    transformer.requires_grad_(False)
    layers = ["to_q", "to_k", "to_v", "to_out.0", "net.0.proj", "net.2"]
    transformer.add_adapter(LoraConfig(r=RANK, lora_alpha=RANK, target_modules=layers))
    trained = [weight for weight in transformer.parameters() if weight.requires_grad]
    minimise(flow_loss(latents, tokenizer, text_encoder, transformer, rng), trained, args.steps, rate=4e-3)

    factors = get_peft_model_state_dict(transformer)
    args.output.parent.mkdir(exist_ok=True)
    save_file({f"transformer.{key}": factor.half() for key, factor in factors.items()}, args.output, {"format": "pt"})


if __name__ == "__main__":
    main()
