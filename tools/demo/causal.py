"""Drives diffusers' Wan transformer chunk by chunk, with a window of two chunks and no sink."""

import torch
from diffusers import WanTransformer3DModel

CHUNK_FRAMES = 3
WINDOW_FRAMES = 2 * CHUNK_FRAMES
SIGMAS = torch.tensor([5 * u / (1 + 4 * u) for u in (1, 0.75, 0.5, 0.25)])


class CachedAttention:
    """One layer's self-attention over the cached keys and values and the new ones, which it leaves in `latest`."""

    turns: torch.Tensor
    cached: torch.Tensor | None = None
    latest: torch.Tensor

    def rotate(self, x: torch.Tensor) -> torch.Tensor:
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * self.turns).flatten(-2)

    def __call__(self, attention: torch.nn.Module, x: torch.Tensor, *_: object) -> torch.Tensor:
        projections = attention.norm_q(attention.to_q(x)), attention.norm_k(attention.to_k(x)), attention.to_v(x)
        query, key, value = (p.unflatten(2, (attention.heads, -1)) for p in projections)
        self.latest = torch.stack([self.rotate(key), value])
        visible = self.latest if self.cached is None else torch.cat([self.cached, self.latest], dim=2)
        heads = (h.transpose(1, 2) for h in (self.rotate(query), *visible))
        mixed = torch.nn.functional.scaled_dot_product_attention(*heads)
        result: torch.Tensor = attention.to_out[0](mixed.transpose(1, 2).flatten(2))
        return result


class Stream:
    """The cache of a batch of videos. Several streams can take turns with one transformer."""

    def __init__(self, transformer: WanTransformer3DModel) -> None:
        self.transformer = transformer
        self.layers = [CachedAttention() for _ in transformer.blocks]

    def predict(self, x: torch.Tensor, sigma: torch.Tensor, text: torch.Tensor, first_frame: int) -> torch.Tensor:
        """The clean latents behind `x`, given a noise level for each video."""
        frames, height, width = x.shape[2:]
        tables = self.transformer.rope(torch.empty(0, 0, first_frame + frames, height, width))
        cos, sin = (table[:, -frames * height * width // 4 :, :, ::2].float() for table in tables)
        for block, layer in zip(self.transformer.blocks, self.layers, strict=True):
            layer.turns = torch.complex(cos, sin)
            block.attn1.set_processor(layer)
        velocity: torch.Tensor = self.transformer(x, 1000 * sigma, text).sample
        return x - sigma.view(-1, 1, 1, 1, 1) * velocity

    def remember(self, latents: torch.Tensor, text: torch.Tensor, first_frame: int, afresh: bool) -> None:
        """Caches the last chunk of `latents`. With `afresh`, as after a change of prompt, they see only each other."""
        for layer in self.layers:
            # Gradients reach one chunk back, and no further.
            layer.cached = None if afresh or layer.cached is None else layer.cached.detach()
        self.predict(latents, torch.zeros(len(latents)), text, first_frame)
        for layer in self.layers:
            layer.cached = layer.latest.chunk(latents.shape[2] // CHUNK_FRAMES, dim=2)[-1]
