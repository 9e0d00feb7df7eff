"""Writes what transformers makes of Qwen3's tokenizer and sampling, and a case for what the others leave out.

python -m tools.oracles.qwen
"""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import (
    AutoTokenizer,
    Qwen3MoeConfig,
    Qwen3MoeForCausalLM,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from tools.oracles.text import TEXTS, mixtures

CASES = Path("tests/cases/qwen3_moe")


def sampling() -> list[dict[str, object]]:
    torch.manual_seed(0)
    records: list[dict[str, object]] = []
    for temperature, top_k, top_p in [(0.6, 20, 0.95), (1.0, 0, 1.0), (2.0, 0, 0.5), (0.7, 3, 1.0), (1.0, 99, 0.01)]:
        logits = 2 * torch.randn(1, 30)
        scores = TemperatureLogitsWarper(temperature)(None, logits)
        scores = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 30)(None, scores))
        records.append(
            {
                "rule": [temperature, top_k, top_p],
                "logits": logits[0].tolist(),
                "chances": scores[0].softmax(0).tolist(),
            }
        )
    return records


def mixed_model() -> None:
    """A dense layer between two of experts, weights that are not normalised, and a prompt that is read in two parts."""
    torch.manual_seed(1)
    config = Qwen3MoeConfig(
        vocab_size=425,
        hidden_size=12,
        intermediate_size=20,
        moe_intermediate_size=3,
        num_hidden_layers=3,
        mlp_only_layers=[1],
        num_attention_heads=6,
        num_key_value_heads=3,
        head_dim=4,
        num_experts=5,
        num_experts_per_tok=3,
        norm_topk_prob=False,
        tie_word_embeddings=True,
    )
    model = Qwen3MoeForCausalLM(config).eval()
    model.set_experts_implementation("eager")
    for weight in model.parameters():
        weight.data = (0.4 * torch.randn_like(weight) + (weight.dim() == 1)).bfloat16().float()
    folder = CASES / "mixed"
    prompt = TEXTS[-1][:700]
    ids = AutoTokenizer.from_pretrained(CASES / "moe")(prompt, return_tensors="pt").input_ids
    assert ids.shape[1] > 256
    result = model.generate(ids, max_new_tokens=6, do_sample=False, output_logits=True, return_dict_in_generate=True)
    model.bfloat16().save_pretrained(folder)
    shutil.copyfile(CASES / "moe/tokenizer.json", folder / "tokenizer.json")
    expected = {"tokens": result.sequences[0, ids.shape[1] :].contiguous(), "logits": torch.cat(result.logits)}
    save_file(expected, CASES / "mixed.expected.safetensors")
    step = [
        "rewrite",
        "-m",
        "mixed",
        "-p",
        prompt,
        "--raw",
        "--max-tokens",
        "6",
        "--type",
        "f32",
        "-o",
        "{out}/result.safetensors",
    ]
    compare = {
        "file": "result.safetensors",
        "with": "mixed.expected.safetensors",
        "tolerance": {"tokens": 0, "logits": 1e-4},
    }
    (CASES / "mixed.case.json").write_text(
        json.dumps({"about": mixed_model.__doc__, "steps": [step], "compare": compare}) + "\n"
    )


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(CASES / "moe")
    texts = [*TEXTS[:-1], *mixtures(100), "<|im_start|>user\nI'LL  say\r\n\r\n 'twas<think> 12</think><|im_end|>"]
    ids = tokenizer(texts).input_ids
    decoded = tokenizer.batch_decode(ids, skip_special_tokens=True)
    recorded = {"texts": texts, "ids": ids, "decoded": decoded, "sampling": sampling()}
    Path("tests/data/qwen.json").write_text(json.dumps(recorded, separators=(",", ":")) + "\n")
    mixed_model()


if __name__ == "__main__":
    main()
