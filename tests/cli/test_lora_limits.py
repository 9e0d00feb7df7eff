"""A LoRA that is limited to some blocks or layers gives the bits of the same file without its other tensors."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from adapters import write_adapter
from comfy_formats import int8_convrot, write_comfy
from footage import MODELS
from support import CIRCLE, FOX, H3, LTX, ROOT, WAN, edit_json, made, read_tensors, refused, report, run, write_tensors
from test_memory import deepened

GROW = ROOT / "models/loras/grow.safetensors"
DEMO = [*CIRCLE, "--steps", 2, "-t", 1, "--video-frames", 5, "--no-decode"]


def weights_in(folder, pattern=""):
    weights = {name: w for file in Path(folder).glob("*.safetensors") for name, w in read_tensors(file).items()}
    return {name: w for name, w in weights.items() if w.ndim == 2 and re.search(pattern, name)}


def cut(source, pattern, path="cut"):
    tensors = read_tensors(source)
    kept = {key: values for key, values in tensors.items() if re.search(pattern, key)}
    assert 0 < len(kept) < len(tensors)
    write_tensors(path, kept)
    return path


def same(job, limited, without, **options):
    first, second = (made(*job, *flags, **options)["latents"] for flags in (limited, without))
    return np.array_equal(first, second)


@pytest.mark.parametrize(
    "flags",
    [[], ["--lora-apply-mode", "at_runtime"], ["--type", "int8"], ["--backend", "reference", "-W", 16, "-H", 16]],
)
def test_every_mode_honours_the_limit(flags):
    part = cut(GROW, r"blocks\.[01]\.attn")
    assert same([*DEMO, *flags], ["--lora", f"{GROW}:0.8:blocks=0-1:layers=attn"], ["--lora", f"{part}:0.8"])
    assert not same([*DEMO, *flags], ["--lora", f"{GROW}:0.8"], ["--lora", f"{part}:0.8"])


def test_quantised_weights_honour_the_limit():
    model = shutil.copytree(WAN / "t2v", Path("model"))
    write_adapter("whole", "lora", weights_in(model / "transformer", "blocks"))
    (path,) = model.glob("transformer/*.safetensors")
    write_comfy(path, read_tensors(path), int8_convrot, lambda name: name.startswith("blocks."))
    job = MODELS["t2v"].sized(1, "--no-decode", "-m", model)
    assert same(job, ["--lora", "whole:blocks=1:layers=v,ffn"], ["--lora", cut("whole", r"blocks\.1.*(to_v|ffn)")])
    assert not same(job, ["--lora", "whole:blocks=1:layers=v,ffn"], ["--lora", "whole"])


def test_blocks_that_stream_honour_the_limit():
    model = deepened(WAN / "two_experts", Path("deep"), "blocks", 8, {72: 30000}, ffn_dim=30000)
    edit_json(model / "model_index.json", transformer_2=[None, None], boundary_ratio=None)
    write_adapter("whole", "lora", weights_in(model / "transformer", "attn"))
    job = ["generate", "-m", model, *FOX, "--no-decode", "--type", "f32", "-t", 1]
    budget = report(*job, "--dry-run")["plan"]["peak_bytes"] - 25_000_000
    limited = ["--lora", "whole:blocks=2-5", "--max-memory", budget]
    assert report(*job, *limited, "--dry-run")["plan"]["networks"]["transformer"]["streamed_bytes"] > 0
    assert same(job, limited, ["--lora", cut("whole", r"blocks\.[2-5]")])


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_ranks_honour_the_limit():
    job = [*DEMO, "--guidance-ranks", 1, "--sequence-ranks", 1]
    assert same(job, ["--lora", f"{GROW}:layers=ffn,q"], ["--lora", cut(GROW, "ffn|to_q")], ranks=2)


@pytest.mark.parametrize(
    ("name", "kind", "limit", "pattern"),
    [
        ("t2v", "dora_rows", "blocks=1", r"\.blocks\.1\."),
        ("t2v", "diff", "layers=cross_attn,time_proj", "attn2|time_proj"),
        ("two_experts", "lokr", "layers=self_attn:blocks=0", r"blocks\.0\.attn1"),
        ("causal", "lora", "layers=o,mlp", "to_out|ffn"),
        ("ltx", "lora", "blocks=0:layers=ffn,cross-attn", r"blocks\.0\.(audio_)?(ff|attn2)"),
        ("h3", "lora", "blocks=0:layers=self_attn", r"\.transformer_blocks\.0\.attn"),
        ("magi", "lora", "blocks=1:layers=ffn", r"layers\.1\.mlp"),
    ],
)
def test_every_family_and_kind_honours_the_limit(name, kind, limit, pattern):
    model = MODELS[name]
    folder = model.flags[1]
    files = [folder / "transformer"] if (folder / "transformer").exists() else [folder]
    weights = {n: w for n, w in weights_in(files[0]).items() if w.shape[0] % 2 == w.shape[1] % 2 == 0}
    write_adapter("whole", kind, weights)
    start = ["-i", WAN.parent / "wan_images/first.png"] if name == "two_experts" else []
    job = model.sized(1, "--no-decode", *start)
    assert same(job, ["--lora", f"whole:0.1:{limit}"], ["--lora", f"{cut('whole', pattern)}:0.1"])
    assert not same(job, ["--lora", f"whole:0.1:{limit}"], ["--lora", "whole:0.1"])


@pytest.mark.parametrize("dialect", ["comfy", "kohya", "diffusers", "peft"])
def test_words_mean_the_same_in_every_dialect(dialect):
    run("lora", "convert", GROW, "--to", dialect, "-o", "other")
    for words, pattern in {
        "attn1,ff": "attn1|ffn",
        "cross_attn.k,to_out": "attn2.to_k|to_out",
        "qkv": "to_[qkv]",
    }.items():
        run("lora", "merge", f"other:layers={words}:blocks=1", "-o", "part.safetensors")
        found = report("lora", "check", "part.safetensors", "-m", "demo")["weights"]
        every = report("lora", "check", GROW, "-m", "demo")["weights"]
        assert found == [name for name in every if name.startswith("blocks.1.") and re.search(pattern, name)]


def test_a_fused_qkv_is_taken_whole_or_refused():
    fused = H3 / "comfy.safetensors"
    for words in ("qkv", "q,k,v"):
        run("lora", "merge", f"{fused}:layers={words}", "-o", "part.safetensors")
        assert all("qkv_proj" in key for key in read_tensors("part.safetensors"))
    assert "as one layer" in refused("lora", "merge", f"{fused}:layers=q", "-o", "q.safetensors")


def test_text_networks_change_only_if_they_are_named():
    job = MODELS["t2v"].sized(1, "--no-decode")
    write_adapter("a", "lora", weights_in(WAN / "t2v/transformer", "blocks"))
    write_adapter("b", "lora", weights_in(WAN / "t2v/text_encoder", "SelfAttention.v"), prefix="text_encoder.")
    write_tensors("whole", read_tensors("a") | read_tensors("b"))
    for limit, pattern in {
        "layers=transformer": "^diffusion_model",
        "layers=attn": "attn[12]",
        "blocks=0": r"blocks\.0",
        "layers=text_encoder": "^text_encoder",
        "blocks=0:layers=text_encoder,ffn": r"^text_encoder|blocks\.0\.ffn",
    }.items():
        assert same(job, ["--lora", f"whole:{limit}"], ["--lora", cut("whole", pattern)]), limit


def test_one_file_can_have_a_strength_for_each_part():
    early, late = cut(GROW, r"blocks\.0\.", "early"), cut(GROW, r"blocks\.1\.", "late")
    parts = ["--lora", f"{GROW}:blocks=0:1/0.2", "--lora", f"{GROW}:-0.5:blocks=1"]
    assert same(DEMO, parts, ["--lora", f"{early}:1/0.2", "--lora", f"{late}:-0.5"])


def test_parts_of_one_file_can_start_at_the_same_frame():
    write_adapter("whole", "lora", weights_in(WAN / "t2v/transformer", "blocks"))
    parts = ["--lora-at", "9:whole:0.2:layers=ffn", "--lora-at", "9:whole:0.1:layers=attn"]
    files = ["--lora-at", f"9:{cut('whole', 'ffn', 'a')}:0.2", "--lora-at", f"9:{cut('whole', 'attn', 'b')}:0.1"]
    assert same(MODELS["causal"].sized(1, "--no-decode"), parts, files)


def test_a_tag_takes_limits_and_the_report_shows_them():
    job = [*DEMO, "--lora-model-dir", GROW.parent]
    tagged = ["-p", f"{CIRCLE[2]}<lora:grow:0.8:blocks=1,0-1,:layers=attn, ffn>"]
    assert same(job, tagged, ["--lora", cut(GROW, r"blocks\.[01]\.") + ":0.8"])
    (lora,) = report(*job, *tagged, "--dry-run")["settings"]["loras"]
    assert (lora["strengths"], lora["blocks"], lora["layers"]) == ([0.8], [0, 1], ["attn", "ffn"])


def test_a_path_that_exists_is_never_split():
    shutil.copy(GROW, "a:blocks=0")
    assert same(DEMO, ["--lora", "a:blocks=0"], ["--lora", GROW])
    assert same(DEMO, ["--lora", "a:blocks=0:0.5:blocks=1"], ["--lora", f"{GROW}:0.5:blocks=1"])


def test_merge_and_bake_honour_the_limit():
    part = cut(GROW, r"blocks\.1\.ffn")
    listed = json.dumps([{"path": str(GROW), "strength": 0.5, "blocks": [1], "layers": "ffn"}])
    limited = f"{GROW}:0.5:blocks=1:layers=ffn"
    for command, uses in {
        ("merge",): [[f"{part}:0.5"], [limited], ["--loras", listed]],
        ("bake", "-m", "demo", "--lora"): [[f"{part}:0.5"], [limited]],
    }.items():
        expected, *others = (made("lora", *command, *use) for use in uses)
        for other in others:
            assert other.keys() == expected.keys()
            assert all(np.array_equal(other[key], expected[key]) for key in expected)


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("blocks=0-40", "but the model's blocks are 0-"),
        ("blocks=3-1", "as in blocks=0-9,20"),
        ("blocks=-1", "as in blocks=0-9,20"),
        ("blocks=", "as in blocks=0-9,20"),
        ("blocks=0-99999999999999999999", "under 1000"),
        ("blocks=0:blocks=1", "twice"),
        ("block=1", "Did you mean blocks?"),
        ("layers=", "as in layers=attn,ffn"),
        ("layers=ffn,atn", "has no layers named 'atn'. Did you mean 'attn'?"),
        ("layers=text_encoder", "answer to 'attn', 'cross_attn', 'ffn', 'k', 'o', 'q', 'self_attn', 'v'"),
        ("layers=" + "q," * 101, "more than 100"),
    ],
    ids=lambda value: value[:24],
)
def test_a_limit_that_chooses_nothing_is_refused(limit, words):
    assert words in refused(*DEMO, "--lora", f"{GROW}:0.8:{limit}")
    assert words in refused("lora", "bake", "-m", "demo", "--lora", f"{GROW}:{limit}", "-o", "baked")


def test_blocks_that_the_lora_lacks_are_refused_with_those_that_it_has():
    cut(GROW, r"blocks\.0\.")
    assert "has no layers in blocks 1, only in 0" in refused(*DEMO, "--lora", "cut:blocks=1")
    assert "its own blocks are 0-0" in refused("lora", "merge", "cut:blocks=1", "-o", "a")
    write_adapter("outer", "lora", weights_in(LTX / "distilled/transformer", "proj_in"))
    assert "Leave out the blocks" in refused(*MODELS["ltx"].sized(1, "--lora", "outer:blocks=0"))
