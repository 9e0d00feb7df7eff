"""`generate` and the tools find the same networks in a model: experts, connectors and text encoders."""

import json
import shutil
from pathlib import Path

import forms
import numpy as np
import pytest
from adapters import write_adapter
from forms import under, weights_of
from support import FOX, LTX, MAGI, WAN, made, read_tensors, refused, relative_error, report, run, write_tensors

T5 = "text_encoders.umt5xxl.transformer."
EXPERTS = WAN / "two_experts"
RAIN = ["-p", "rain on a roof", "-W", "64", "-H", "64", "--video-frames", "9"]


def latents(model, *flags, job=FOX):
    return made("generate", "-m", model, *job, "--type", "f32", "--no-decode", *flags)["latents"]


def in_f32(model):
    """A copy whose baked weights are not rounded."""
    copy = Path(shutil.copytree(model, "f32"))
    for path in copy.glob("*/*.safetensors"):
        write_tensors(path, read_tensors(path), {"format": "pt"})
    return copy


def linears(weights, *words):
    return {name: w for name, w in weights.items() if w.ndim == 2 and any(word in name for word in words)}


def t5_linears(folder):
    return linears(weights_of(folder), "SelfAttention.q", "SelfAttention.v", "wo")


def join(path, *files):
    write_tensors(path, {key: values for file in files for key, values in read_tensors(file).items()})


def assert_weights(got, expected):
    assert got.keys() == expected.keys()
    assert all(np.allclose(got[name], expected[name], atol=1e-5) for name in expected)


@pytest.mark.parametrize("prefix", [T5, "text_encoders.transformer.", "text_encoder.base_model.model."])
def test_an_adapter_on_umt5_equals_changed_weights(prefix):
    model = in_f32(WAN / "t2v")
    apply = write_adapter("text", "lora", t5_linears(model / "text_encoder"), prefix=prefix)
    run("lora", "bake", "-m", model, "--lora", "text:0.5", "-o", "baked")
    assert_weights(weights_of(Path("baked/text_encoder")), apply(weights_of(model / "text_encoder"), 0.5))
    assert relative_error(latents(model, "--lora", "text:0.5/0"), latents("baked"), latents(model)) < 1e-3


def test_text_layers_count_once_for_both_experts():
    model = in_f32(EXPERTS)
    write_adapter("text", "lora", t5_linears(model / "text_encoder"), prefix=T5)
    each = ["--high-noise-lora", "text", "--low-noise-lora", "text"]
    once = latents(model, "--lora", "text")
    assert np.array_equal(latents(model, *each), once)
    run("lora", "bake", "-m", model, *each, "-o", "baked")
    assert relative_error(latents("baked"), once, latents(model)) < 1e-3


def test_text_layers_that_dont_fit_are_refused_alike():
    model = WAN / "t2v"
    weights = weights_of(model / "text_encoder")
    write_adapter("flux", "lora", t5_linears(model / "text_encoder"), prefix="text_encoders.t5xxl.transformer.")
    write_adapter("kohya", "lora", t5_linears(model / "text_encoder"), prefix="lora_te_")
    write_adapter("tables", "lora", linears(weights, "shared", "wo"), prefix=T5)
    for adapter, words in {"flux": "no name matches", "kohya": "no name matches", "tables": "lora bake"}.items():
        assert words in refused("generate", "-m", model, *FOX, "--lora", adapter)
        assert words in refused("lora", "check", adapter, "-m", model)
    assert "shared" in run("generate", "-m", model, *FOX, "--lora", "tables", "--allow-unmatched", "--dry-run").stderr


def ltx_adapter(model):
    """One file for all three networks, as ComfyUI names them."""
    connectors, projection = forms.ltx_connectors(model / "connectors")
    gemma = linears(forms.comfy_gemma(model / "text_encoder"), "model.layers.0.mlp", "model.layers.1.self_attn.k")
    write_adapter("a", "lora", linears(forms.ltx_transformer(model / "transformer") | connectors, "0.attn1.to_v"))
    write_adapter("b", "lora", linears(projection, "video"), prefix="")
    write_adapter("c", "lora", gemma, prefix="text_encoders.gemma3_12b.transformer.")
    join("all", "a", "b", "c")
    return {"transformer": 1, "connectors": 3, "text_encoder": len(gemma)}


def test_every_tool_reaches_all_of_ltxs_networks():
    model = in_f32(LTX / "distilled")
    counts = ltx_adapter(model)
    assert report("lora", "check", "all", "-m", model)["networks"] == counts
    run("lora", "bake", "-m", model, "--lora", "all:0.5", "-o", "baked")
    expected = latents("baked", job=RAIN)
    assert relative_error(latents(model, "--lora", "all:0.5", job=RAIN), expected, latents(model, job=RAIN)) < 1e-3
    assert "Bake to a folder" in refused("lora", "bake", "-m", model, "--lora", "all", "-o", "one.safetensors")
    assert "one network" in refused("lora", "convert", "all", "--to", "peft", "-o", "peft")

    for i, command in enumerate(
        [
            ["extract", "--base", model, "--tuned", "baked", "--rank", 3],
            ["merge", "all:0.5", "--save_dtype", "fp32"],
            ["merge", "all:0.5", "--save_dtype", "fp32", "-m", model],
            ["convert", "0", "--to", "diffusers"],
            ["convert", "3", "--to", "kohya", "-m", model],
        ]
    ):
        run("lora", *command, "-o", i)
        run("lora", "bake", "-m", model, "--lora", i, "-o", f"again{i}")
        for part in counts:
            assert_weights(weights_of(Path(f"again{i}", part)), weights_of(Path("baked", part)))
    assert {key.rsplit(".lora_", 1)[0] for key in read_tensors("1")} == {
        key.rsplit(".lora_", 1)[0] for key in read_tensors("all") if not key.endswith("alpha")
    }


def test_an_all_in_one_file_holds_the_same_networks():
    def pack(model, path):
        connectors, projection = forms.ltx_connectors(model / "connectors")
        tensors = under("model.diffusion_model.", forms.ltx_transformer(model / "transformer") | connectors)
        tensors |= under("text_encoders.gemma3_12b.transformer.", forms.comfy_gemma(model / "text_encoder"))
        return forms.save(path, tensors | projection | under("vae.", forms.ltx_vae(model / "vae")))

    model = in_f32(LTX / "distilled")
    counts = ltx_adapter(model)
    assert report("lora", "check", "all", "-m", pack(model, "whole"))["networks"] == counts
    run("lora", "bake", "-m", model, "--lora", "all", "-o", "baked")
    run("lora", "bake", "-m", "whole", "--lora", "all", "-o", "tuned")
    assert_weights(read_tensors("tuned"), read_tensors(pack(Path("baked"), "expected")))
    run("lora", "extract", "--base", model, "--tuned", "tuned", "--rank", 3, "-o", "found")
    assert report("lora", "check", "found", "-m", "whole")["networks"] == counts


@pytest.mark.parametrize(
    ("high", "low"),
    [("diffusion_model.transformer_1.", "diffusion_model.transformer_2."), ("pipe.dit.", "pipe.dit2.")],
)
def test_one_file_may_have_layers_for_each_expert(high, low):
    model = in_f32(EXPERTS)
    layers = linears(weights_of(model / "transformer"), "attn1")
    for seed, (name, prefix) in enumerate([("high", high), ("low", low)]):
        write_adapter(name, "lora", layers, seed)
        write_adapter(f"named_{name}", "lora", layers, seed, prefix)
    join("both", "named_high", "named_low")
    each = ["--high-noise-lora", "high", "--low-noise-lora", "low"]
    assert np.array_equal(latents(model, "--lora", "both"), latents(model, *each))

    run("lora", "bake", "-m", model, *each, "-o", "baked")
    assert relative_error(latents("baked"), latents(model, *each), latents(model)) < 1e-3
    run("lora", "extract", "--base", model, "--tuned", "baked", "--rank", 3, "-o", "found")
    run("lora", "merge", "both", "high", "high:-1", "--save_dtype", "fp32", "-o", "merged")
    run("lora", "convert", "both", "--to", "kohya", "-m", model, "-o", "kohya")
    for adapter in ("both", "found", "merged", "kohya"):
        run("lora", "bake", "-m", model, "--lora", adapter, "-o", f"{adapter}_baked")
        for part in ("transformer", "transformer_2"):
            assert_weights(weights_of(Path(f"{adapter}_baked", part)), weights_of(Path("baked", part)))

    assert "one transformer" in refused("lora", "check", "both", "-m", model / "transformer")
    assert "comfy or kohya" in refused("lora", "convert", "both", "--to", "diffusers", "-o", "out")
    assert "name the other" in refused("generate", "-m", model, *FOX, "--high-noise-lora", "named_low")
    assert "--low-noise-lora" in run("lora", "convert", "named_low", "--to", "diffusers", "-o", "out").stderr


def test_check_and_a_doras_merge_go_by_each_expert():
    model = in_f32(EXPERTS)
    layers = linears(weights_of(model / "transformer"), "0.attn1.to_q")
    apply = write_adapter("dora", "dora_rows", layers)
    run("lora", "merge", "dora", "-m", model, "--save_dtype", "fp32", "-o", "merged")
    run("lora", "bake", "-m", model, "--lora", "merged", "-o", "baked")
    for part in ("transformer", "transformer_2"):
        assert_weights(weights_of(Path("baked", part)), apply(weights_of(model / part)))
    (path,) = model.glob("transformer_2/*.safetensors")
    write_tensors(path, read_tensors(path) | dict.fromkeys(layers, np.ones((3, 3))))
    assert "[3, 3]" in refused("lora", "check", "dora", "-m", model)


def test_an_upstream_wan_folder_bakes_to_one_like_it():
    for folder, part in [("high_noise_model", "transformer"), ("low_noise_model", "transformer_2")]:
        Path("upstream", folder).mkdir(parents=True)
        forms.save(f"upstream/{folder}/diffusion_pytorch_model.safetensors", forms.wan_transformer(EXPERTS / part))
        Path("upstream", folder, "config.json").write_text(json.dumps(forms.wan_config(EXPERTS / part)))
    forms.save("upstream/models_t5_umt5-xxl.safetensors", forms.wan_t5(EXPERTS / "text_encoder"))
    forms.save("upstream/Wan2.1_VAE.safetensors", forms.wan_vae(EXPERTS / "vae"))
    shutil.copytree(EXPERTS / "tokenizer", "upstream/google/umt5-xxl")
    write_adapter("text", "lora", t5_linears(EXPERTS / "text_encoder"), prefix=T5)
    write_adapter("style", "lora", linears(weights_of(EXPERTS / "transformer"), "attn1"))
    flags = ["--lora", "text", "--lora", "style"]
    run("lora", "bake", "-m", "upstream", *flags, "-o", "baked")
    assert relative_error(latents("baked"), latents("upstream", *flags), latents("upstream")) < 1e-3


def test_magi_takes_an_adapter_on_its_t5():
    model = Path(shutil.copytree(MAGI / "distill", "magi"))
    for part in ("text_encoder", "tokenizer"):
        shutil.copytree(WAN / "t2v" / part, model / "t5", dirs_exist_ok=True)
    write_tensors(model / "t5/model.safetensors", weights_of(model / "t5"))
    write_adapter("text", "lora", t5_linears(model / "t5"), prefix="text_encoders.transformer.")
    run("lora", "bake", "-m", model, "--lora", "text", "-o", "baked")
    job = ["-p", "a red fox", "-W", 32, "-H", 32, "--steps", 4, "--video-frames", 24]
    bound = latents(model, "--lora", "text", job=job)
    assert relative_error(bound, latents("baked", job=job), latents(model, job=job)) < 1e-3
