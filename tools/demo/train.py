"""Trains the `demo` model from nothing and writes it as a diffusers folder.

    python -m tools.demo.train models/demo

A VAE already in the folder is kept, so the second stage can be repeated alone. train_context.py runs next.
"""

import argparse
import json
import random
import string
from collections.abc import Callable
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanTransformer3DModel
from diffusers.models.transformers.transformer_wan import WanAttnProcessor
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import UMT5Config, UMT5EncoderModel

from tools.demo import clips
from tools.demo.optimise import minimise

LATENT_CHANNELS = 8
TEXT_WIDTH = 64
PADDED_TEXT_LENGTH = 512
CLIPS_PER_SUBJECT = 64


def decoding_loss(vae: AutoencoderKLWan, latents: torch.Tensor, video: torch.Tensor) -> torch.Tensor:
    # decode() clamps to -1..1, where no gradient flows, so the targets stay just inside.
    error = vae.decode(latents).sample - video.clamp(-0.98, 0.98)
    loss: torch.Tensor = error.abs().mean() + 2 * error.square().mean()
    return loss


def train_vae(steps: int, rng: random.Random) -> AutoencoderKLWan:
    # Wan 2.2's design with one level fewer: its 2x2 patches keep the convolutions off the full resolution.
    vae = AutoencoderKLWan(
        base_dim=16,
        decoder_base_dim=24,
        z_dim=LATENT_CHANNELS,
        dim_mult=[1, 2, 2],
        num_res_blocks=1,
        temperal_downsample=[True, True],
        is_residual=True,
        in_channels=12,
        out_channels=12,
        patch_size=2,
    )

    def crop(size: int, frames: int) -> torch.Tensor:
        top, left = (rng.randint(0, clips.SIZE - size) for _ in range(2))
        first = rng.randint(0, clips.FRAMES - frames)
        clip = clips.draw(rng.choice(clips.SUBJECTS), rng)
        return clip[:, first : first + frames, top : top + size, left : left + size]

    def loss_at(step: int) -> torch.Tensor:
        # Small crops teach edges cheaply; whole clips at the end teach the borders and the later frames.
        count, size, frames = (4, 32, 9) if step < 0.85 * steps else (2, clips.SIZE, clips.FRAMES)
        video = torch.stack([crop(size, frames) for _ in range(count)])
        posterior = vae.encode(video).latent_dist
        divergence = 0.5 * (posterior.mean**2 + posterior.var - 1 - posterior.logvar).mean()
        loss: torch.Tensor = decoding_loss(vae, posterior.sample(), video) + 2e-3 * divergence
        return loss

    minimise(loss_at, vae.parameters(), steps, rate=3e-3)
    return vae


@torch.no_grad()
def encode_clips(vae: AutoencoderKLWan, rng: random.Random) -> torch.Tensor:
    """Returns normalised latents [subjects, clips, channels, frames, height, width], and records the statistics."""
    batches = (torch.stack([clips.draw(s, rng) for _ in range(CLIPS_PER_SUBJECT)]) for s in clips.SUBJECTS)
    latents = torch.stack([torch.cat([vae.encode(b).latent_dist.mean for b in batch.split(8)]) for batch in batches])
    mean = latents.mean(dim=(0, 1, 3, 4, 5), keepdim=True)
    # One deviation for all channels, so that those which the VAE leaves unused stay small.
    deviation = (latents - mean).std()
    vae.register_to_config(latents_mean=mean.flatten().tolist(), latents_std=[deviation.item()] * LATENT_CHANNELS)
    return (latents - mean) / deviation


def statistics(vae: AutoencoderKLWan) -> list[torch.Tensor]:
    return [torch.tensor(vae.config[key]).view(-1, 1, 1, 1) for key in ("latents_mean", "latents_std")]


@torch.no_grad()
def encode(vae: AutoencoderKLWan, videos: torch.Tensor) -> torch.Tensor:
    """Latents, normalised by the recorded statistics."""
    mean, deviation = statistics(vae)
    latents: torch.Tensor = (vae.encode(videos).latent_dist.mean - mean) / deviation
    return latents


def make_tokenizer() -> Tokenizer:
    words = ["a", "moving", *clips.COLOURS, *clips.SHAPES, *clips.DIRECTIONS]
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0)]
    vocabulary += [("▁" + word, -3.0) for word in words] + [(c, -8.0) for c in "▁" + string.ascii_lowercase]
    tokenizer = Tokenizer(models.Unigram(vocabulary, unk_id=2))
    tokenizer.add_special_tokens(["<pad>", "</s>", "<unk>"])
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return tokenizer


def caption(subject: clips.Subject, rng: random.Random) -> str:
    """The prompt, sometimes empty (for guidance) and sometimes with words missing or stray ones added."""
    draw = rng.random()
    if draw < 0.1:
        return ""
    words = subject.prompt().split()
    if draw < 0.3:
        words = [word for word in words if rng.random() < 0.8]
        words.insert(
            rng.randint(0, len(words)), "".join(rng.choices(string.ascii_lowercase + ".", k=rng.randint(0, 3)))
        )
    return " ".join(word for word in words if word)


class FoldedPadding(WanAttnProcessor):
    """Cross-attention in which one zero row with a bias of log(count) stands for all the padding, which is exact."""

    bias: torch.Tensor

    def __call__(self, attention: torch.nn.Module, x: torch.Tensor, text: torch.Tensor, *_: None) -> torch.Tensor:
        result: torch.Tensor = super().__call__(attention, x, text, self.bias)
        return result


def text_embedder(
    tokenizer: Tokenizer, text_encoder: UMT5EncoderModel, transformer: WanTransformer3DModel, length: int = 0
) -> Callable[[list[str]], torch.Tensor]:
    """Embeds captions as at least `length` tokens. The transformer's padding is folded to suit the latest batch."""
    folded = FoldedPadding()
    for block in transformer.blocks:
        block.attn2.set_processor(folded)

    def embed(captions: list[str]) -> torch.Tensor:
        rows = [torch.tensor(tokenizer.encode(text).ids) for text in captions]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        ids = torch.nn.functional.pad(ids, (0, max(length - ids.shape[1], 0) + 1))
        real = ids != 0
        weight = real.float()
        weight[:, -1] = PADDED_TEXT_LENGTH - real.sum(dim=1)
        folded.bias = weight.log()[:, None, None, :]
        embeddings: torch.Tensor = text_encoder(ids, real).last_hidden_state * real[..., None]
        return embeddings

    return embed


def flow_loss(
    latents: torch.Tensor,
    tokenizer: Tokenizer,
    text_encoder: UMT5EncoderModel,
    transformer: WanTransformer3DModel,
    rng: random.Random,
) -> Callable[[int], torch.Tensor]:
    """The flow-matching loss on a fresh batch."""
    embed = text_embedder(tokenizer, text_encoder, transformer)

    def loss_at(_: int) -> torch.Tensor:
        chosen = [rng.randrange(len(clips.SUBJECTS)) for _ in range(24)]
        clean = torch.stack([latents[index, rng.randrange(latents.shape[1])] for index in chosen])
        noise = torch.randn_like(clean)
        # The image is decided at high noise, so that is where most samples go.
        sigma = torch.sigmoid(1.0 + 1.5 * torch.randn(len(chosen)))
        noisy = torch.lerp(clean, noise, sigma.view(-1, 1, 1, 1, 1))
        text = embed([caption(clips.SUBJECTS[index], rng) for index in chosen])
        return torch.nn.functional.mse_loss(transformer(noisy, sigma * 1000, text).sample, noise - clean)

    return loss_at


def train_generator(
    latents: torch.Tensor, tokenizer: Tokenizer, steps: int, rng: random.Random
) -> tuple[UMT5EncoderModel, WanTransformer3DModel]:
    text_encoder = UMT5EncoderModel(
        UMT5Config(
            vocab_size=tokenizer.get_vocab_size(),
            d_model=TEXT_WIDTH,
            d_kv=16,
            d_ff=128,
            num_layers=2,
            num_heads=4,
            dropout_rate=0.0,
        )
    )
    transformer = WanTransformer3DModel(
        num_attention_heads=4,
        attention_head_dim=32,
        in_channels=LATENT_CHANNELS,
        out_channels=LATENT_CHANNELS,
        text_dim=TEXT_WIDTH,
        freq_dim=64,
        ffn_dim=384,
        num_layers=5,
    )
    loss_at = flow_loss(latents, tokenizer, text_encoder, transformer, rng)
    minimise(loss_at, [*text_encoder.parameters(), *transformer.parameters()], steps, rate=2e-3)
    return text_encoder, transformer


def load(folder: Path) -> tuple[AutoencoderKLWan, Tokenizer, UMT5EncoderModel, WanTransformer3DModel]:
    """A trained model's parts in f32, with only the transformer left trainable."""
    return (
        AutoencoderKLWan.from_pretrained(folder / "vae").float().requires_grad_(False),
        Tokenizer.from_file(str(folder / "tokenizer/tokenizer.json")),
        UMT5EncoderModel.from_pretrained(folder / "text_encoder").float().requires_grad_(False),
        WanTransformer3DModel.from_pretrained(folder / "transformer").float(),
    )


def write_json(path: Path, content: dict[str, object]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n")


def write_description(folder: Path, tokenizer: Tokenizer) -> None:
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=5.0)
    scheduler.save_pretrained(folder / "scheduler")
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    write_json(folder / "tokenizer/tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **special})
    tokenizer.save(str(folder / "tokenizer/tokenizer.json"), pretty=False)
    write_json(
        folder / "model_index.json",
        {
            "_class_name": "WanPipeline",
            "_defaults": {
                "width": clips.SIZE,
                "height": clips.SIZE,
                "frames": clips.FRAMES,
                "steps": 20,
                "cfg_scale": 2,
            },
            "scheduler": ["diffusers", "UniPCMultistepScheduler"],
            "text_encoder": ["transformers", "UMT5EncoderModel"],
            "tokenizer": ["transformers", "PreTrainedTokenizerFast"],
            "transformer": ["diffusers", "WanTransformer3DModel"],
            "vae": ["diffusers", "AutoencoderKLWan"],
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--vae-steps", type=int, default=1800)
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    torch.set_flush_denormal(True)

    torch.manual_seed(0)
    if not (args.folder / "vae").exists():
        train_vae(args.vae_steps, random.Random(0)).half().save_pretrained(args.folder / "vae")
    vae = AutoencoderKLWan.from_pretrained(args.folder / "vae").float()

    torch.manual_seed(1)
    rng = random.Random(1)
    latents = encode_clips(vae, rng)
    vae.register_to_config(_name_or_path="")
    vae.save_config(args.folder / "vae")
    tokenizer = make_tokenizer()
    text_encoder, transformer = train_generator(latents, tokenizer, args.steps, rng)
    text_encoder.half().save_pretrained(args.folder / "text_encoder")
    transformer.half().save_pretrained(args.folder / "transformer")
    write_description(args.folder, tokenizer)


if __name__ == "__main__":
    main()
