"""Writes what comfy-kitchen's block-sparse attention gives, alone and inside diffusers' tiny Wan and MiniMax-H3.

python -m tools.oracles.sparse
"""

from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from comfy_kitchen.backends.eager.sol_attn import BLOCK, sol_attn
from diffusers.models.transformers import transformer_minimax_h3, transformer_wan
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from tools.oracles import h3, wan

# The file keeps one in this many rows or values of each result.
STRIDE = 13


def in_cubes(q: Tensor, k: Tensor, v: Tensor, gate: Tensor, runs: list[int], grid: list[int], share: float) -> Tensor:
    """VSA pads each run of conditioning and each cube of the video to whole blocks. All are [1, tokens, heads, dim]."""
    blocks = [block for ends in pairwise([0, *accumulate(runs)]) for block in torch.arange(*ends).split(BLOCK)]
    fixed = [0, len(blocks)]
    video = torch.arange(sum(runs), q.size(1)).view(grid)
    blocks += [cube.flatten() for slab in video.split(4) for bar in slab.split(4, 1) for cube in bar.split(4, 2)]
    places = torch.cat([BLOCK * i + torch.arange(len(block)) for i, block in enumerate(blocks)])
    places = places[torch.cat(blocks).argsort()]
    q, k, v, gate = (
        x.new_zeros(1, BLOCK * len(blocks), *x.shape[2:]).index_copy(1, places, x) for x in (q, k, v, gate)
    )
    lengths = torch.tensor([len(block) for block in blocks])
    # The oracle never keeps every block by its score, but does so for dense queries.
    options = {"sink_blocks": fixed, "sink_q": fixed if share < 1 else [0, len(blocks)], "topk_ratio": share}
    result: Tensor = sol_attn(q, k, v, tail=False, block_len=lengths, coarse_gate=gate, **options)
    return result[:, places]


def after_conditioning(audio_start: int, video_start: int, share: float) -> dict[str, Any]:
    end = -(-video_start // BLOCK)
    return {"sink_blocks": [0, end], "sink_q": [audio_start // BLOCK, end], "topk_ratio": share}


def alone() -> dict[str, Tensor]:
    """tests/unit/sparse_test.cpp draws the same inputs."""
    q, k, v, gate = torch.randn(4, 1, 1600, 2, 8, generator=torch.manual_seed(5))
    results = {
        "plain": sol_attn(q[:, :1100], k[:, :1100], v[:, :1100], topk_ratio=0.25),
        "conditioned": sol_attn(q[:, :1330], k[:, :1330], v[:, :1330], **after_conditioning(200, 230, 0.4)),
        "chunk": sol_attn(q[:, :1100], k, v, topk_ratio=0.1, q_offset=500),
        "cubes": in_cubes(q[:, :1330], k[:, :1330], v[:, :1330], gate[:, :1330], [70, 130, 30], [10, 11, 10], 0.2),
    }
    return {name: result[0, ::STRIDE] for name, result in results.items()}


def run_wan() -> dict[str, Tensor]:
    dense = transformer_wan.dispatch_attention_fn

    def attend(q: Tensor, k: Tensor, v: Tensor, **options: object) -> Tensor:
        result: Tensor = sol_attn(q, k, v, topk_ratio=0.3) if q.shape == k.shape else dense(q, k, v, **options)
        return result

    words = ["-p", "a red fox", "-m", "t2v", "-W", "304", "-H", "240", "--video-frames", "13", "--steps", "2"]
    with patch.object(transformer_wan, "dispatch_attention_fn", attend):
        return {"wan.latents": wan.run(wan.CASES, [*words, "--cfg-scale", "1", "-s", "42"], torch.float32)["latents"]}


def run_h3(name: str, share: float, is_fast: bool) -> dict[str, Tensor]:
    """The job has a first frame. tests/cli/test_sparse.py draws the same gates."""
    grid = [12, 9, 10]
    pipeline = h3.load(h3.FOLDER / "model", torch.float32)
    dense = transformer_minimax_h3.dispatch_attention_fn
    runs: list[int] = []
    gates: list[Tensor] = []

    def see_sequence(_: object, __: object, given: dict[str, Tensor]) -> None:
        frames = len(given["video_indices"]) - int(np.prod(grid))
        runs[:] = [len(given["text_indices"]), frames, len(given["audio_indices"])]

    def attend(q: Tensor, k: Tensor, v: Tensor, **options: object) -> Tensor:
        if not gates:  # The text's refiner is dense.
            return torch.as_tensor(dense(q, k, v, **options))
        gate = gates.pop().view(q.shape)
        if is_fast:
            return in_cubes(q, k, v, gate, runs, grid, share)
        return torch.as_tensor(sol_attn(q, k, v, **after_conditioning(sum(runs[:2]), sum(runs), share)))

    pipeline.transformer.register_forward_pre_hook(see_sequence, with_kwargs=True)
    weights = torch.from_numpy(np.random.default_rng(0).standard_normal((2, 64, 32), np.float32))
    for block, weight in zip(pipeline.transformer.transformer_blocks, weights, strict=True):
        block.attn.to_q.register_forward_pre_hook(lambda _, inputs, weight=weight: gates.append(inputs[0] @ weight.T))
    image = Image.open(h3.FOLDER / "tall.png")
    with patch.object(transformer_minimax_h3, "dispatch_attention_fn", attend):
        results = h3.run(pipeline, 2, prompt="a fox", image=image, width=320, height=288, num_frames=39)
    return {f"{name}.{part}": values for part, values in results.items()}


def main() -> None:
    jobs = run_wan() | run_h3("h3", 0.3, False) | run_h3("fast", 0.2, True) | run_h3("fast_dense", 1, True)
    results = alone() | {name: values.flatten()[::STRIDE] for name, values in jobs.items()}
    save_file({name: values.contiguous() for name, values in results.items()}, Path("tests/data/sparse.safetensors"))


if __name__ == "__main__":
    main()
