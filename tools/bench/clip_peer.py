"""diffusers' side of `clip`. It prints a report like ours.

python -m tools.bench.clip_peer MODEL OUTPUT TYPE THREADS WIDTH HEIGHT FRAMES
"""

import json
import sys
import time
from itertools import pairwise
from typing import Any

import torch
from diffusers import WanPipeline
from safetensors.torch import save_file

from tools.bench.clip import GUIDANCE, PROMPT, SEED, STEPS
from tools.bench.peer import TYPES, peak_bytes, put_channels_last


def widen_while_running(block: torch.nn.Module) -> None:
    """Like diffusers' layerwise casting, but it keeps the mapped bf16 weights, and so neither casts back nor copies."""
    stored = [weight.data for weight in block.parameters()]

    def widen(*_: object) -> None:
        block.float()

    def restore(*_: object) -> None:
        for weight, data in zip(block.parameters(), stored, strict=True):
            weight.data = data

    block.register_forward_pre_hook(widen)
    block.register_forward_hook(restore)


def load(model: str, dtype: torch.dtype) -> WanPipeline:
    """The text encoder is always held in bf16, since it would take 23 GB in f32."""
    pipeline = WanPipeline.from_pretrained(model, dtype={"text_encoder": torch.bfloat16, "default": dtype})
    put_channels_last(pipeline.vae)
    if dtype == torch.float32:
        encoder = pipeline.text_encoder.encoder
        encoder.embed_tokens.register_forward_hook(lambda _module, _ids, embeddings: embeddings.float())
        for block in [*encoder.block, encoder.final_layer_norm]:
            widen_while_running(block)
    return pipeline


def main() -> None:
    model, output, dtype = sys.argv[1], sys.argv[2], TYPES[sys.argv[3]]
    threads, width, height, frames = map(int, sys.argv[4:])
    torch.set_num_threads(threads)
    ends = {"start": time.perf_counter()}
    results = {}

    def after_step(_pipeline: WanPipeline, _step: int, _timestep: int, tensors: dict[str, Any]) -> dict[str, Any]:
        ends["denoise"], results["latents"] = time.perf_counter(), tensors["latents"]
        return {}

    pipeline = load(model, dtype)
    ends["load"] = time.perf_counter()
    with torch.inference_mode():
        text, negative = pipeline.encode_prompt(PROMPT, max_sequence_length=512, dtype=dtype)
        ends["text"] = time.perf_counter()
        video = pipeline(
            prompt_embeds=text,
            negative_prompt_embeds=negative,
            width=width,
            height=height,
            num_frames=frames,
            num_inference_steps=STEPS,
            guidance_scale=GUIDANCE,
            generator=torch.Generator().manual_seed(SEED),
            callback_on_step_end=after_step,
            output_type="pt",
        ).frames
    results["video"] = video[0].permute(0, 2, 3, 1)
    save_file({name: tensor.float().contiguous() for name, tensor in results.items()}, output)
    ends["decode"] = time.perf_counter()
    seconds = {stage: ends[stage] - ends[before] for before, stage in pairwise(ends)}
    print(json.dumps({"seconds": seconds, "peak_bytes": peak_bytes()}))


if __name__ == "__main__":
    main()
