"""Teaches the `demo` model's transformer to continue a clip, and writes it back into the folder.

    python -m tools.demo.train_context models/demo

A window's first latent frames are the context: they are clean, and their tokens have timestep 0. The other frames go
on from there as the prompt says, and wrap round the edges. Without a context the model imitates its former self.
"""

import argparse
import copy
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from tokenizers import Tokenizer
from transformers import UMT5EncoderModel

from tools.demo import clips
from tools.demo.optimise import minimise
from tools.demo.train import caption, encode, load, text_embedder, write_json

FRAMES_PER_LATENT = 4
TOKENS_PER_LATENT = 16
LONGEST_CAPTION = 10
# These three count latent frames. A film's second subject takes over at TURN.
WINDOW = 5
FILM = 12
TURN = 6
FILMS_PER_SUBJECT = 40
CENTRED_PER_SUBJECT = 16
# A batch has this many samples of each kind.
IMITATED, CONTINUED, RESTORED = 7, 14, 3


class Film(NamedTuple):
    before: clips.Subject
    after: clips.Subject
    latents: torch.Tensor


class Sample(NamedTuple):
    """`clean` is a window whose first `held` latent frames are the context."""

    clean: torch.Tensor
    held: int
    sigma: float
    caption: str


def shoot(vae: AutoencoderKLWan, before: clips.Subject, rng: random.Random) -> Film:
    """The shape starts anywhere. In half of the films some of its words change at the turn."""
    after = before
    if rng.random() < 0.5:
        other = rng.choice(clips.SUBJECTS)
        after = clips.Subject(*(new if rng.random() < 0.7 else old for old, new in zip(before, other, strict=True)))
    start = torch.tensor([rng.uniform(0, clips.SIZE) for _ in range(2)])
    parts = []
    for subject, first, latents in ((before, 0, TURN - 1), (after, 1, FILM - TURN)):
        time = torch.arange(first, FRAMES_PER_LATENT * latents + 1)[:, None]
        centres = start + clips.PIXELS_PER_FRAME * time * torch.tensor(clips.DIRECTIONS[subject.direction])
        parts.append(clips.draw_wrapping(subject, centres))
        start = centres[-1]
    return Film(before, after, encode(vae, torch.cat(parts, dim=1)[None])[0])


def high_sigma(rng: random.Random, middle: float) -> float:
    return float(torch.tensor(rng.gauss(middle, 1.5)).sigmoid())


class Footage:
    """Every clip is encoded once, because encoding a window costs more than training on it."""

    def __init__(self, vae: AutoencoderKLWan, rng: random.Random) -> None:
        self.films = [shoot(vae, subject, rng) for subject in clips.SUBJECTS * FILMS_PER_SUBJECT]
        self.centred = {
            subject: encode(vae, torch.stack([clips.draw(subject, rng) for _ in range(CENTRED_PER_SUBJECT)]))
            for subject in clips.SUBJECTS
        }

    def window(self, held: int, rng: random.Random) -> tuple[torch.Tensor, clips.Subject]:
        """A window in which one subject has all the frames after the context."""
        film = rng.choice(self.films)
        starts = list(range(FILM - WINDOW + 1))
        if film.before != film.after:
            starts = [start for start in starts if not start + held < TURN < start + WINDOW]
            # A change straight after the context is the hardest case, so it comes up more often.
            starts += [TURN - held] * 4
        start = rng.choice(starts)
        return film.latents[:, start : start + WINDOW], film.before if start + held < TURN else film.after

    def imitated(self, rng: random.Random) -> Sample:
        subject = rng.choice(clips.SUBJECTS)
        clean = self.centred[subject][rng.randrange(CENTRED_PER_SUBJECT)]
        return Sample(clean, 0, high_sigma(rng, 2), "" if rng.random() < 0.2 else caption(subject, rng))

    def continued(self, rng: random.Random) -> Sample:
        held = rng.choice((1, 1, 2, 2, 2, 2, 3, 4))
        window, subject = self.window(held, rng)
        # A real context is the model's own work, so this one gets noise and the ghost of another clip.
        flawed = window.lerp(self.window(held, rng)[0], 0.25 * rng.random() ** 4)
        flawed += 0.2 * rng.random() ** 2 * torch.randn_like(window)
        clean = torch.cat([flawed[:, :held], window[:, held:]], dim=1)
        return Sample(clean, held, high_sigma(rng, 2), "" if rng.random() < 0.1 else caption(subject, rng))

    def restored(self, rng: random.Random) -> Sample:
        """Video to video finds the shape anywhere. Text to video has placed it by these noise levels."""
        clean, subject = self.window(0, rng)
        return Sample(clean, 0, rng.triangular(0.05, 0.9, 0.9), caption(subject, rng))


def context_loss(
    footage: Footage,
    tokenizer: Tokenizer,
    text_encoder: UMT5EncoderModel,
    transformer: WanTransformer3DModel,
    rng: random.Random,
) -> Callable[[int], torch.Tensor]:
    teacher = copy.deepcopy(transformer).requires_grad_(False)
    embed, embed_for_teacher = (
        text_embedder(tokenizer, text_encoder, model, LONGEST_CAPTION) for model in (transformer, teacher)
    )
    for block in (*transformer.blocks, *teacher.blocks):
        block.compile(dynamic=False, options={"pattern_matcher": False})
    kinds = [footage.imitated] * IMITATED + [footage.continued] * CONTINUED + [footage.restored] * RESTORED

    def loss_at(_: int) -> torch.Tensor:
        samples = [kind(rng) for kind in kinds]
        clean = torch.stack([sample.clean for sample in samples])
        captions = [sample.caption for sample in samples]
        sigma = torch.tensor([[0.0] * s.held + [s.sigma] * (WINDOW - s.held) for s in samples])
        noise = torch.randn_like(clean)
        noisy = torch.lerp(clean, noise, sigma[:, None, :, None, None])
        with torch.autocast("cpu", enabled=False):
            text, teachers_text = embed(captions), embed_for_teacher(captions[:IMITATED])
        target = noise - clean
        target[:IMITATED] = teacher(noisy[:IMITATED], 1000 * sigma[:IMITATED, 0], teachers_text).sample
        predicted = transformer(noisy, 1000 * sigma.repeat_interleave(TOKENS_PER_LATENT, dim=1), text).sample
        sampled = sigma > 0
        error = ((predicted - target).square().mean(dim=(1, 3, 4)) * sampled).sum(dim=1) / sampled.sum(dim=1)
        # The root keeps the guesses that cannot be right from drowning out the small errors.
        loss: torch.Tensor = (error + 1e-3).sqrt().mean()
        return loss

    return loss_at


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=4500)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)
    # On so few tokens, plain matrix products are much faster than the fused attention kernel.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)

    vae, tokenizer, text_encoder, transformer = load(args.folder)
    # The weights change at every step, so their bf16 copies must not be cached.
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        footage = Footage(vae, random.Random(4))
        torch.manual_seed(5)
        loss_at = context_loss(footage, tokenizer, text_encoder, transformer, random.Random(5))
        minimise(loss_at, transformer.parameters(), args.steps, rate=1e-3)

    # The saved config would name the folder that the weights were loaded from.
    config = args.folder / "transformer/config.json"
    original = config.read_text()
    transformer.half().save_pretrained(config.parent)
    config.write_text(original)
    index = json.loads((args.folder / "model_index.json").read_text())
    index["_defaults"]["clean_context"] = True
    write_json(args.folder / "model_index.json", index)


if __name__ == "__main__":
    main()
