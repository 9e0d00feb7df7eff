import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import FOX, QWEN, WAN, edit_json, made, read_tensors, refused, report, run, write_sparse, write_tensors

CAT = ["rewrite", "-m", QWEN / "moe", "-p", "a cat", "--max-tokens", 8]


@pytest.fixture
def qwen():
    return Path(shutil.copytree(QWEN / "moe", "qwen"))


def test_sampling_follows_the_models_settings_and_the_seed():
    first = report(*CAT)
    assert first["settings"].items() >= {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "type": "bf16"}.items()
    assert run(*CAT).stdout == first["text"] + "\n"
    assert report(*CAT, "-s", 1)["tokens"] != first["tokens"]
    assert report(*CAT, "--top-k", 1)["tokens"] == report(*CAT, "--temperature", 0, "-s", 1)["tokens"]
    trace = made(*CAT, "--top-k", 3, "--temperature", 50, "--max-tokens", 40)
    places = [list(np.argsort(-row)).index(token) for token, row in zip(trace["tokens"], trace["logits"], strict=True)]
    assert set(places) == {0, 1, 2}


def test_the_prompt_goes_into_the_chat_template():
    assert report(*CAT)["prompt_tokens"] > report(*CAT, "--raw")["prompt_tokens"] + 100


def test_it_stops_at_an_end_token(qwen):
    done = run(*CAT, "--json")
    assert "cut off after 8 tokens" in done.stderr
    whole = json.loads(done.stdout)
    edit_json(qwen / "generation_config.json", eos_token_id=[422, whole["tokens"][3]])
    done = run(*CAT, "-m", qwen, "--json")
    assert json.loads(done.stdout)["tokens"] == whole["tokens"][:4]
    assert json.loads(done.stdout)["text"] == report(*CAT, "--max-tokens", 3)["text"]
    assert "cut off" not in done.stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_generate_prints_the_rewritten_prompt_and_uses_it(ranks):
    text = report(*CAT, "--type", "f32")["text"]
    command = ["generate", "-m", WAN / "t2v", *FOX, "--type", "f32"]
    done = run(
        *command, "-p", "a cat", "--rewriter", QWEN / "moe", "--max-tokens", 8, "-o", "cat.safetensors", ranks=ranks
    )
    assert done.stdout.startswith(text + "\n")
    assert np.array_equal(read_tensors("cat.safetensors")["video"], made(*command, "-p", text, ranks=ranks)["video"])


def test_the_videos_mistakes_are_found_before_the_rewriting():
    command = [*FOX, "--rewriter", QWEN / "moe", "--backend", "cpu"]
    assert "--steps" in refused("generate", *command, "--steps", 0)
    assert "its folder does not exist" in refused("generate", *command, "-o", "absent/a.mp4")
    assert "--rewriter" in refused("generate", *FOX, "--temperature", 1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-m", "absent"], "is no folder"),
        (["-m", WAN / "t2v"], "has no config.json"),
        (["-m", WAN / "t2v/text_encoder"], "must be a qwen3"),
        (["-p", " "], "is empty"),
        (["-p", "", "--raw"], "is empty"),
        (["-p", "\udcff"], "UTF-8"),
        (["--max-tokens", 0], "--max-tokens"),
        (["--max-tokens", 32760], "more than the model's 32768"),
        (["--temperature", -1], "--temperature"),
        (["--temperature", "nan"], "--temperature"),
        (["--top-p", 2], "--top-p"),
        (["-o", "cat.txt"], ".safetensors"),
        (["-o", QWEN / "moe/model.safetensors"], "one of the inputs"),
        (["--max-memory", "50MB"], "a smaller rewriter"),
    ],
)
def test_bad_arguments_are_refused(flags, words):
    assert words in refused(*CAT, *flags)


@pytest.mark.parametrize(
    ("file", "changes", "words"),
    [
        ("config.json", {"num_experts": 9}, "mlp.gate.weight"),
        ("config.json", {"num_experts_per_tok": 9}, "num_experts_per_tok"),
        ("config.json", {"rope_scaling": {"rope_type": "yarn"}}, "rope_type"),
        ("tokenizer_config.json", {"chat_template": None}, "--raw"),
        ("tokenizer_config.json", {"chat_template": "[INST]"}, "not Qwen's"),
        ("generation_config.json", {"eos_token_id": "end"}, "eos_token_id"),
    ],
)
def test_a_folder_that_can_not_work_is_refused(qwen, file, changes, words):
    edit_json(qwen / file, **changes)
    assert words in refused(*CAT, "-m", qwen)


def test_a_missing_expert_is_named_and_nan_is_no_text(qwen):
    tensors = read_tensors(qwen / "model.safetensors")
    name = "model.layers.1.mlp.experts.5.up_proj.weight"
    write_tensors(qwen / "model.safetensors", {key: values for key, values in tensors.items() if key != name})
    assert name in refused(*CAT, "-m", qwen)
    tensors["model.layers.0.mlp.gate.weight"][2] = np.nan
    write_tensors(qwen / "model.safetensors", tensors)
    assert "NaN" in run(*CAT, "-m", qwen, status=1).stderr


def test_the_largest_model_is_planned_for_16_ranks(qwen):
    sizes = {
        "hidden_size": 4096,
        "num_attention_heads": 64,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "vocab_size": 151936,
    }
    edit_json(
        qwen / "config.json",
        **sizes,
        num_hidden_layers=94,
        num_experts=128,
        num_experts_per_tok=8,
        moe_intermediate_size=1536,
    )
    layer = {"input_layernorm": [4096], "post_attention_layernorm": [4096], "mlp.gate": [128, 4096]}
    layer |= {"self_attn.q_proj": [8192, 4096], "self_attn.o_proj": [4096, 8192]}
    layer |= {f"self_attn.{name}_proj": [512, 4096] for name in "kv"} | {
        f"self_attn.{name}_norm": [128] for name in "qk"
    }
    for expert in range(128):
        layer |= {f"mlp.experts.{expert}.{name}_proj": [1536, 4096] for name in ("gate", "up")}
        layer[f"mlp.experts.{expert}.down_proj"] = [4096, 1536]
    shapes = {f"model.layers.{index}.{name}.weight": shape for index in range(94) for name, shape in layer.items()}
    shapes |= {
        "model.embed_tokens.weight": [151936, 4096],
        "lm_head.weight": [151936, 4096],
        "model.norm.weight": [4096],
    }
    write_sparse(qwen / "model.safetensors", shapes)
    plans = report("rewrite", "-m", qwen, "--dry-run", "--ranks", 16)["plan"]["ranks"]
    (qwen / "model.safetensors").unlink()
    assert len(plans) == 16
    for plan in plans:
        assert plan["networks"]["rewriter"]["tensors_used"] == len(shapes)
        assert plan["networks"]["rewriter"]["weight_bytes"] == pytest.approx(235e9 * 2 / 16 + 1.3e9, rel=0.01)
        assert plan["traffic_bytes"] == (256 + 511) * 94 * 2 * 4096 * 4 * (2 * 15 / 16)


def test_a_plan_says_nothing_of_a_prompt_that_the_model_will_not_read():
    command = ["generate", "-m", WAN / "t2v", *FOX, "-p", "a red fox " * 200, "--dry-run"]
    assert "is cut" in run(*command).stderr
    assert "is cut" not in run(*command, "--rewriter", QWEN / "moe", "--max-tokens", 8).stderr
