"""What a LoRA's own keys and header say: its scale, its wrappers, its family and its training notes."""

import json
from pathlib import Path

import numpy as np
import pytest
from adapters import write_adapter
from forms import ltx_connectors, ltx_transformer, wan_transformer, weights_of
from support import LTX, ROOT, WAN, read_header, read_tensors, refused, relative_error, report, run, write_tensors

MODEL = ROOT / "tests/cases/lora/weights/wan.safetensors"
Q = "blocks.0.self_attn.q"


def pair(layer, rank=4):
    return {f"{layer}.lora_A.weight": np.ones((rank, 12)), f"{layer}.lora_B.weight": np.ones((12, rank))}


def scales(path):
    return [layer["scale"] for layer in report("lora", "inspect", path)["adapters"][0]["layers"]]


def change_of(adapter):
    run("lora", "bake", "-m", MODEL, "--lora", adapter, "-o", "baked.safetensors")
    return read_tensors("baked.safetensors")[f"{Q}.weight"] - read_tensors(MODEL)[f"{Q}.weight"]


@pytest.mark.parametrize(
    ("tensors", "header", "scale"),
    [
        ({}, {"alpha": "1"}, 0.25),
        ({}, {"lora_alpha": "2.0", "alpha": "1"}, 0.5),
        ({}, {"network_alpha": "8"}, 2),
        ({}, {"lora_alpha": "6", "use_rslora": "True"}, 3),
        ({}, {"alpha": "0"}, 1),
        ({}, {"lora_alpha": "None", "ss_network_alpha": "2"}, 1),
        ({}, {"lora_config": '{"r": 4, "lora_alpha": 2}', "alpha": "1"}, 0.5),
        ({}, {"lora_config": '{"r": 4}', "alpha": "1"}, 0.25),
        ({}, {"lora_adapter_metadata": '{"transformer.lora_alpha": 3, "transformer.use_rslora": true}'}, 1.5),
        ({f"{Q}.alpha": 8}, {"alpha": "1", "use_rslora": "true"}, 2),
        ({f"{Q}.lora_alpha": 2, f"{Q}.lora_rank": 4}, {}, 0.5),
        ({f"{Q}.alpha": 2}, {"lora_config": "LoraConfig(r=4)"}, 0.5),
    ],
)
def test_a_stated_scale_counts_once_in_every_tool(tensors, header, scale):
    write_tensors("stated", pair(Q) | tensors, header)
    run("lora", "merge", "stated", "-o", "merged")
    run("lora", "convert", "stated", "--to", "diffusers", "-o", "diffusers")
    run("lora", "convert", "stated", "--to", "peft", "-o", "peft")
    for adapter in ("stated", "merged", "diffusers", "peft"):
        assert np.allclose(change_of(adapter), 4 * scale, rtol=1e-5), adapter


def test_a_config_beside_the_weights_comes_before_the_header():
    Path("peft").mkdir()
    write_tensors("peft/adapter_model.safetensors", pair(f"base_model.model.{Q}"), {"alpha": "1"})
    Path("peft/adapter_config.json").write_text('{"lora_alpha": 8}')
    assert scales("peft") == [2]


def test_each_network_has_its_own_config_in_the_header():
    layers = ["connectors.video_text_proj_in", "text_encoder.layers.0.mlp.up_proj", "text_encoder_2.x", "transformer.x"]
    config = {"transformer.lora_alpha": 1, "text_encoder.lora_alpha": 2, "text_encoder_2.lora_alpha": 3}
    config |= {"connectors.lora_alpha": 9, "connectors.alpha_pattern": {"^video_text_proj_in": 8}}
    tensors = {key: values for layer in layers for key, values in pair(layer).items()}
    write_tensors("several", tensors, {"lora_adapter_metadata": json.dumps(config)})
    assert scales("several") == [2, 0.5, 0.75, 0.25]


@pytest.mark.parametrize(
    ("tensors", "header", "words"),
    [
        ({}, {"alpha": "high"}, "'high' for alpha"),
        ({}, {"lora_alpha": "nan"}, "finite"),
        ({}, {"lora_alpha": "1e300"}, "infinity"),
        ({}, {"lora_config": "{"}, "broken config"),
        ({f"{Q}.lora_alpha": 2, f"{Q}.lora_rank": 8}, {}, "lora_rank of 8"),
    ],
)
def test_a_scale_that_cant_be_read_is_refused(tensors, header, words):
    write_tensors("bad", pair(Q) | tensors, header)
    assert words in refused("lora", "inspect", "bad")


@pytest.mark.parametrize(
    "layer",
    [
        f"pipe.dit.{Q}",
        f"_orig_mod.module.base_model.model.diffusion_model.{Q}",
        f"diffusion_model.base_model.model._orig_mod.{Q}",
        f"base_model.model.pipe.dit.transformer.model.{Q}",
        "transformer.blocks.0._orig_mod.attn1.to_q",
        "blocks.0._checkpoint_wrapped_module._fsdp_wrapped_module.self_attn.q",
        "lora_unet__orig_mod_blocks_0__orig_mod_self_attn_q",
        "lora_unet_base_model_model_blocks_0_self_attn_q",
        "lycoris_module_transformer_model_blocks_0_attn1_to_q",
    ],
)
def test_any_stack_of_wrappers_is_stripped(layer):
    write_tensors("wrapped", pair(layer))
    assert report("lora", "check", "wrapped", "-m", MODEL)["weights"] == [f"{Q}.weight"]
    run("lora", "convert", "wrapped", "--to", "diffusers", "-o", "converted")
    assert read_tensors("converted").keys() == pair("transformer.blocks.0.attn1.to_q").keys()
    run("lora", "merge", "wrapped", "converted", "-o", "merged")
    assert scales("merged") == [1]
    assert not any(word in key for key in read_tensors("merged") for word in ("_mod.", "module", "pipe"))


def test_words_that_may_be_a_models_own_stay_in_the_path():
    write_tensors("language", pair("base_model.model.model.layers.0.q_proj"))
    run("lora", "convert", "language", "--to", "peft", "-o", "peft")
    assert read_tensors("peft/adapter_model.safetensors").keys() == read_tensors("language").keys()
    write_tensors("ltx", pair("lora_unet_transformer_blocks_0_attn1_to_q"))
    assert "no name matches" in refused("lora", "check", "ltx", "-m", MODEL)


@pytest.mark.parametrize("family", ["Wan", "LTX"])
def test_every_layer_of_a_known_family_is_translated_without_a_model(family):
    if family == "Wan":
        model = WAN.parent / "wan_images/flf2v"
        original = wan_transformer(model / "transformer")
    else:
        model = LTX / "dev"
        connectors, projection = ltx_connectors(model / "connectors")
        original = ltx_transformer(model / "transformer") | connectors | projection
    # Whole deltas reach the biases, norms and tables too.
    whole = {
        "lora_unet_" + (name.removesuffix(".weight") + ".diff").replace(".bias.diff", ".diff_b").replace(".", "_"): t
        for name, t in original.items()
    }
    write_tensors("whole", {".diff".join(key.rsplit("_diff", 1)): values for key, values in whole.items()})
    write_adapter("pairs", "lora", original, prefix="lora_unet_")
    assert report("lora", "inspect", "pairs")["adapters"][0]["family"] == family
    for adapter, dialect in [("whole", "comfy"), ("pairs", "diffusers")]:
        assert run("lora", "convert", adapter, "--to", dialect, "-o", "alone").stderr == ""
        run("lora", "convert", adapter, "--to", dialect, "-m", model, "-o", "checked")
        assert read_header("alone") == read_header("checked")
    networks = [name for name in ("transformer", "connectors") if (model / name).exists()]
    matrices = {f"{part}.{name}" for part in networks for name, t in weights_of(model / part).items() if t.ndim > 1}
    written = {key.replace(".lora_A", "").replace(".lora_B", "") for key in read_tensors("alone")}
    assert written == {name for name in matrices if name.endswith(".weight")}


def test_the_two_spellings_merge_into_one_that_diffusers_reads():
    write_tensors("comfy", pair(f"diffusion_model.{Q}") | {f"diffusion_model.{Q}.alpha": 2})
    write_tensors("diffusers", pair("transformer.blocks.0.attn1.to_q") | {"transformer.blocks.0.attn1.to_q.alpha": 8})
    for first, second in [("comfy", "diffusers"), ("diffusers", "comfy")]:
        run("lora", "merge", first, second, "-o", "merged")
        assert set(read_tensors("merged")) == {key for key in read_tensors(first) if not key.endswith("alpha")}
        assert relative_error(change_of("merged"), np.full((12, 12), 10.0)) < 1e-6


@pytest.mark.parametrize(
    ("layer", "merged"),
    [(Q, f"diffusion_model.{Q}"), ("base_model.model.blocks.0.attn1.to_q", "transformer.blocks.0.attn1.to_q")],
)
def test_a_known_family_is_merged_under_a_prefix_that_diffusers_reads(layer, merged):
    write_tensors("named", {key.replace(".weight", ".default.weight"): t for key, t in pair(layer).items()})
    run("lora", "merge", "named", "-o", "merged")
    assert read_tensors("merged").keys() == pair(merged).keys()


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ("diffusion_model.transformer_blocks.0.attn1.to_q", "is for LTX"),
        ("lora_unet_transformer_blocks_3_audio_attn1_to_k", "is for LTX"),
        ("lora_unet_double_blocks_0_img_attn_proj", "another model"),
        ("text_encoders.transformer.model.layers.0.mlp.up_proj", "another model"),
    ],
)
def test_different_families_are_not_merged(layer, words):
    write_tensors("wan", pair(Q))
    write_tensors("other", pair(layer))
    assert words in refused("lora", "merge", "wan", "other", "-o", "merged")


def test_a_layer_that_the_family_lacks_is_translated_with_a_warning():
    write_tensors("more", pair(Q) | pair("motion_blocks.0.self_attn.q"))
    assert "motion_blocks" in run("lora", "convert", "more", "--to", "diffusers", "-o", "out").stderr
    assert "transformer.motion_blocks.0.attn1.to_q.lora_A.weight" in read_tensors("out")


def test_trigger_words_and_training_notes_survive():
    stale = {"sshs_model_hash": "0", "ss_network_alpha": "2", "lora_alpha": "2"}
    ink = {"modelspec.trigger_phrase": "ink", "ss_tag_frequency": '{"a":{"ink":3}}', "ss_steps": "100", "format": "pt"}
    fog = {"modelspec.trigger_phrase": "fog", "ss_tag_frequency": '{"a":{"fog":5}}', "ss_steps": "200", "author": "x"}
    write_tensors("ink", pair(Q), ink | stale | {"ss_network_dim": "4"})
    write_tensors("fog", pair(Q), fog)
    run("lora", "convert", "ink", "--to", "kohya", "-o", "converted")
    assert read_header("converted")[0]["__metadata__"] == ink | {"ss_network_dim": "4"}
    run("lora", "merge", "ink", "fog", "fog", "-o", "merged")
    assert read_header("merged")[0]["__metadata__"] == {
        "modelspec.trigger_phrase": "ink, fog",
        "ss_tag_frequency": '{"a":{"fog":5,"ink":3}}',
        "ss_steps": "100",
        "ss_steps.2": "200",
        "format": "pt",
        "author": "x",
    }
