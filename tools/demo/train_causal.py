"""Trains `demo-causal` from `demo`: the same shapes, made chunk by chunk, wrapping round the edges for ever.

    python -m tools.demo.train_causal models/demo models/demo-causal

The published weights began from `demo` as train.py leaves it, before train_context.py.

A shape moves one latent cell in each latent frame, so it is always on a grid. That is what stops drift: there are few
right answers, and the model learns to go to the nearest from a flawed past.
"""

import argparse
import itertools
import json
import random
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan

from tools.demo import clips
from tools.demo.causal import CHUNK_FRAMES, SIGMAS, WINDOW_FRAMES, Stream
from tools.demo.optimise import minimise
from tools.demo.train import decoding_loss, encode, load, statistics, text_embedder, write_json

CELL_PIXELS = 8
CELLS = clips.SIZE // CELL_PIXELS
FRAMES_PER_LATENT = 4
HEADINGS = torch.tensor([clips.DIRECTIONS[subject.direction] for subject in clips.SUBJECTS])
# The (x, y) cells, around the middle, where a video may start.
STARTS = torch.tensor(list(itertools.product((3, 4, 5), repeat=2)))
BATCH = 16
EPISODE_CHUNKS = 8


def draw(subject: int, start: torch.Tensor, latent_frames: int) -> torch.Tensor:
    """The video that begins at the cell `start`."""
    time = torch.arange(FRAMES_PER_LATENT * (latent_frames - 1) + 1)[:, None] / FRAMES_PER_LATENT
    return clips.draw_wrapping(clips.SUBJECTS[subject], CELL_PIXELS * (start + time * HEADINGS[subject]))


class Footage:
    """Every latent frame there is, encoded once, because encoding a chunk costs more than training on it."""

    def __init__(self, vae: AutoencoderKLWan) -> None:
        def film(subject: int, starts: torch.Tensor, latent_frames: int) -> torch.Tensor:
            return encode(vae, torch.stack([draw(subject, start, latent_frames) for start in starts]))

        # The VAE codes a video's start differently, so the first chunks are kept apart.
        self.openings = torch.stack([film(subject, STARTS, CHUNK_FRAMES) for subject in range(len(HEADINGS))])
        self.frames = torch.empty(len(HEADINGS), CELLS, CELLS, vae.config.z_dim, CELLS, CELLS)
        # Laps that start on the diagonal pass through every cell once.
        diagonal = torch.arange(CELLS)[:, None].expand(-1, 2)
        for subject, heading in enumerate(HEADINGS):
            laps = film(subject, diagonal, CHUNK_FRAMES + CELLS)
            for frame in range(CHUNK_FRAMES, CHUNK_FRAMES + CELLS):
                x, y = ((diagonal + frame * heading) % CELLS).T
                self.frames[subject, x, y] = laps[:, :, frame]

    def opening(self, subjects: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Random first chunks, and the cells where they end."""
        starts = torch.randint(len(STARTS), subjects.shape)
        return self.openings[subjects, starts], STARTS[starts] + (CHUNK_FRAMES - 1) * HEADINGS[subjects]

    def sequel(self, subjects: torch.Tensor, cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The chunks that go on from `cells`, and the cells where they end."""
        path = (cells + torch.arange(1, CHUNK_FRAMES + 1).view(-1, 1, 1) * HEADINGS[subjects]) % CELLS
        return self.frames[subjects, path[..., 0], path[..., 1]].movedim(0, 2), path[-1]


def tune_decoder(vae: AutoencoderKLWan, footage: Footage, steps: int) -> None:
    """The demo's decoder miscolours a shape that enters at an edge, and has never seen one turn or change."""
    mean, deviation = statistics(vae)

    def loss_at(_: int) -> torch.Tensor:
        subject = torch.randint(len(clips.SUBJECTS), (1,))
        latents, cell = footage.opening(subject)
        video = draw(int(subject), cell - (CHUNK_FRAMES - 1) * HEADINGS[subject], CHUNK_FRAMES)
        for _ in range(2):
            if random.random() < 0.6:
                subject = torch.randint(len(clips.SUBJECTS), (1,))
            video = torch.cat([video, draw(int(subject), cell, CHUNK_FRAMES + 1)[:, 1:]], dim=1)
            chunk, cell = footage.sequel(subject, cell)
            latents = torch.cat([latents, chunk], dim=2)
        # The noise stands for the transformer's errors.
        return decoding_loss(vae, (latents + 0.05 * torch.randn_like(latents)) * deviation + mean, video[None])

    minimise(loss_at, vae.decoder.requires_grad_().parameters(), steps, rate=1e-3)


def episode(footage: Footage, stream: Stream, embed: Callable[[list[str]], torch.Tensor]) -> Iterator[torch.Tensor]:
    """Follows a batch of videos through changes of prompt, and yields the loss on each chunk."""
    past: list[torch.Tensor] = []
    # Choosing where to start is the slowest thing to learn, so the first chunk gets three turns.
    for chunk in (0, 0, *range(EPISODE_CHUNKS)):
        new_prompt = chunk == 0 or random.random() < 0.35
        if new_prompt:
            subjects = torch.randint(len(clips.SUBJECTS), (BATCH,))
        text = embed([clips.SUBJECTS[subject].prompt() for subject in subjects.tolist()])
        if chunk == 0:
            clean, cells = footage.opening(subjects)
            rival, _ = footage.opening(subjects)
        else:
            context = torch.cat(past[-2:], dim=2) if new_prompt else past[-1]
            stream.remember(context, text, chunk * CHUNK_FRAMES - context.shape[2], afresh=new_prompt)
            rival, _ = footage.sequel(subjects, cells + torch.randint(-2, 3, cells.shape))
            clean, cells = footage.sequel(subjects, cells)

        # An undecided step leaves a ghost elsewhere, which the next step and the next chunk must learn to drop.
        haunted = torch.lerp(clean, rival, 0.5 * torch.rand(BATCH, 1, 1, 1, 1) ** (3 if chunk else 1))
        # Only the first step must find the shape from the cache alone, and with no cache it has nothing to find.
        odds = torch.tensor([4.0, 2, 1, 2] if chunk else [1.0, 2, 3, 3])
        sigma = SIGMAS[odds.multinomial(BATCH, replacement=True)]
        noisy = torch.lerp(haunted, torch.randn_like(clean), sigma.view(-1, 1, 1, 1, 1))
        predicted = stream.predict(noisy, sigma, text, chunk * CHUNK_FRAMES)
        error = (predicted - clean).square().mean(dim=(1, 2, 3, 4), keepdim=True)
        # The model goes on from its own output, as it will in use, unless that has lost the shape's place.
        past[chunk:] = [torch.where(error < 0.05, predicted.detach(), haunted)]
        # The root keeps the guesses that cannot be right from drowning out the small errors.
        yield (error + 0.01).sqrt().mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--vae-steps", type=int, default=550)
    parser.add_argument("--steps", type=int, default=4000)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)

    vae, tokenizer, text_encoder, transformer = load(args.model)
    footage = Footage(vae)
    embed = text_embedder(tokenizer, text_encoder, transformer)
    torch.manual_seed(3)
    random.seed(3)
    tune_decoder(vae, footage, args.vae_steps)

    def losses() -> Iterator[torch.Tensor]:
        while True:
            yield from episode(footage, Stream(transformer), embed)

    # Several episodes take turns, so that neighbouring steps see different videos.
    episodes = [losses() for _ in range(8)]
    minimise(lambda _: next(random.choice(episodes)), transformer.parameters(), args.steps, rate=2e-3)

    shutil.copytree(args.model, args.output, dirs_exist_ok=True)
    for name, part in {"vae": vae, "transformer": transformer}.items():
        part.half().save_pretrained(args.output / name)
        # The saved config would name the folder that the weights were loaded from.
        shutil.copy(args.model / name / "config.json", args.output / name)
    index = json.loads((args.model / "model_index.json").read_text())
    causal = {"chunk_frames": CHUNK_FRAMES, "kv_window": WINDOW_FRAMES, "kv_sink": 0}
    # Twice the steps of training make the first chunk, which has no past to follow, far more often right.
    index["_defaults"] |= {"frames": 81, "steps": 2 * len(SIGMAS), "cfg_scale": 1, "causal": causal}
    # This model takes its past from the cache, and has not practised clean context frames.
    index["_defaults"].pop("clean_context", None)
    write_json(args.output / "model_index.json", index)


if __name__ == "__main__":
    main()
