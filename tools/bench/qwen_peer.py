"""transformers' side of decoding with two layers of Qwen3-30B-A3B's size, and the probe of memory bandwidth."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

from tools.bench.ranks import PROBE_BYTES, TOKENS


def write_model(folder: Path) -> None:
    """The vocabulary is tiny, since the real head alone would be five times the work of a layer."""
    torch.manual_seed(0)
    config = Qwen3MoeConfig(
        vocab_size=512,
        hidden_size=2048,
        num_hidden_layers=2,
        num_attention_heads=32,
        num_key_value_heads=4,
        head_dim=128,
        norm_topk_prob=True,
        initializer_range=0.05,
    )
    Qwen3MoeForCausalLM(config).bfloat16().save_pretrained(folder)
    shutil.copy("tests/cases/qwen3_moe/moe/tokenizer.json", folder)


def decode(folder: Path, _: torch.dtype) -> Callable[[], torch.Tensor]:
    """With whichever type and implementation of the experts is fastest here."""

    def tokens(model: torch.nn.Module, count: int) -> torch.Tensor:
        cache, token = None, torch.zeros(1, 1, dtype=torch.long)
        for _ in range(count):
            output = model(token, cache=cache)
            cache, token = output.cache, torch.multinomial(output.logits[0].float().softmax(1), 1)
        return token

    def seconds(choice: tuple[torch.nn.Module, str]) -> float:
        choice[0].set_experts_implementation(choice[1])
        with torch.inference_mode():
            tokens(choice[0], 2)
            start = time.perf_counter()
            tokens(choice[0], 8)
        return time.perf_counter() - start

    models = [Qwen3MoeForCausalLM.from_pretrained(folder, dtype=dtype) for dtype in (torch.bfloat16, torch.float32)]
    model, experts = min(((one, name) for one in models for name in ("eager", "grouped_mm", "batched_mm")), key=seconds)
    model.set_experts_implementation(experts)
    return lambda: tokens(model, TOKENS)


def read_memory(_: Path, __: torch.dtype) -> Callable[[], torch.Tensor]:
    values = torch.ones(PROBE_BYTES // 4)
    return lambda: torch.sum(values)
