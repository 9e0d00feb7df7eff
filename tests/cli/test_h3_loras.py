"""MiniMax-H3's LoRAs, whose fused layers have several layouts, against weights that NumPy merged."""

import shutil
from pathlib import Path

import h3_forms
import numpy as np
import pytest
from adapters import write_adapter
from forms import save, weights_of
from h3_forms import MODEL, SMALL
from support import H3, made, read_header, read_tensors, refused, report, run, write_tensors
from test_h3_files import assert_close, write_int8

JOB = [*SMALL, "-m", MODEL, "--no-decode"]
THREE = [f"{H3}/comfy.safetensors:0.8", f"{H3}/diffsynth.safetensors:-0.5", f"{H3}/turbo.safetensors"]
LORAS = [word for lora in THREE for word in ("--lora", lora)]
MODES = ["immediately", "at_runtime"]


def in_form(form):
    """The flags for the tiny transformer in this form."""
    if form == "diffusers":
        return []
    path = save(f"{form}.safetensors", h3_forms.transformer(by_heads=form == "heads"))
    return ["--diffusion-model", path, "--qkv-order", form]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", ["stacked", "heads"])
def test_every_layout_binds_to_every_form(form, mode):
    assert_close(made(*JOB, *LORAS, *in_form(form), "--lora-apply-mode", mode), made(*JOB, *LORAS))


@pytest.mark.parametrize("form", ["diffusers", "stacked", "heads"])
@pytest.mark.parametrize(
    ("kind", "prefix"),
    [("lora", ""), ("lora", "lora_unet_"), ("loha", "diffusion_model."), ("lokr", "lora_unet_")]
    + [(kind, "diffusion_model.") for kind in ("dora_rows", "dora_columns", "diff")],
)
def test_each_kind_of_adapter_in_upstreams_names(kind, prefix, form):
    base = h3_forms.transformer()
    merged = write_adapter("a.safetensors", kind, base, prefix=prefix)(base, 0.5)
    if (kind, form) == ("dora_columns", "diffusers"):
        assert "a DoRA over the columns of a fused QKV" in refused(*JOB, "--lora", "a.safetensors")
        return
    expected = made(*JOB, "--diffusion-model", save("merged.safetensors", merged), "--qkv-order", "stacked")
    assert_close(made(*JOB, *in_form(form), "--lora", "a.safetensors:0.5"), expected, 1e-4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("pruned", [False, True])
def test_a_lora_is_exact_on_int8_weights(pruned, mode):
    base = write_int8("int8.safetensors", read_tensors(H3 / "pruned.safetensors") if pruned else h3_forms.transformer())
    merged = save("merged.safetensors", write_adapter("a.safetensors", "lora", base)(base))
    actual = made(*JOB, "--diffusion-model", "int8.safetensors", "--lora", "a.safetensors", "--lora-apply-mode", mode)
    assert_close(actual, made(*JOB, "--diffusion-model", merged, "--qkv-order", "stacked"), 1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_the_modulation_follows_a_strength_that_changes_between_steps(mode):
    write_adapter("a.safetensors", "lora", {k: v for k, v in h3_forms.transformer().items() if "adaln" in k})
    job = [*JOB, "--lora-apply-mode", mode, "--lora"]
    first, both, none = (made(*job, f"a.safetensors:{strengths}") for strengths in ("1/0", "1", "0"))
    assert not np.array_equal(first["latents"], both["latents"])
    assert not np.array_equal(first["latents"], none["latents"])
    assert_close(made(*job, "a.safetensors:1/1"), both)


def test_a_modulation_lora_for_the_other_size_is_refused_with_the_reason():
    for inputs, model, words in [(12, H3 / "pruned.safetensors", "this one is pruned"), (8, None, "this one is whole")]:
        shape = (432 if model else 576, inputs)
        write_adapter("a.safetensors", "lora", {"blocks.0.adaln_proj.linear.weight": np.zeros(shape)})
        assert words in refused(*JOB, *(["--diffusion-model", model] if model else []), "--lora", "a.safetensors")


@pytest.mark.parametrize(("name", "steps", "shift"), [("turbo_8step_v1.0", 8, 12), ("turbo_4step_v1.0_768p", 4, 6)])
def test_a_turbo_loras_name_sets_the_sampling(name, steps, shift):
    lora = shutil.copy(H3 / "turbo.safetensors", f"minimax_h3_fl2v_{name}_comfyui_bf16.safetensors")
    settings = report("generate", "-m", MODEL, "--lora", lora, "--dry-run")["settings"]
    assert (settings["steps"], settings["flow_shift"], settings["audio_flow_shift"]) == (steps, shift, 3)


def test_the_tools_know_each_layout():
    for name in ("comfy", "diffsynth", "turbo"):
        assert "MiniMax-H3" in run("lora", "inspect", H3 / f"{name}.safetensors").stdout
        run("lora", "check", H3 / f"{name}.safetensors", "-m", MODEL)


@pytest.mark.parametrize("form", ["diffusers", "stacked", "heads"])
def test_a_baked_model_gives_the_result_of_its_loras(form):
    if form == "diffusers":
        model = shutil.copytree(MODEL, Path("f32"))
        for path in model.glob("transformer*/*.safetensors"):
            write_tensors(path, read_tensors(path))
        run("lora", "bake", "-m", model, *LORAS, "-o", "baked")
        flags = ["-m", "baked"]
    else:
        run("lora", "bake", "-m", *in_form(form)[1:], *LORAS, "-o", "baked.safetensors")
        flags = ["--diffusion-model", "baked.safetensors"]
    assert_close(made(*JOB, *flags), made(*JOB, *LORAS))


def test_merging_joins_loras_of_different_layouts():
    run("lora", "merge", *THREE, "-m", MODEL, "--save_dtype", "fp32", "-o", "all.safetensors")
    assert_close(made(*JOB, "--lora", "all.safetensors"), made(*JOB, *LORAS))


@pytest.mark.parametrize("target", ["kohya", "comfy", "diffusers"])
@pytest.mark.parametrize("name", ["comfy", "diffsynth", "turbo"])
def test_a_conversion_keeps_the_result(name, target):
    # A conversion keeps the type, so a copy in f32 spares it the rounding.
    source = H3 / f"{name}.safetensors"
    write_tensors("old.safetensors", read_tensors(source), read_header(source)[0].get("__metadata__"))
    run("lora", "convert", "old.safetensors", "--to", target, "-m", MODEL, "-o", "new.safetensors")
    assert any("qkv_proj" in key for key in read_tensors("new.safetensors")) == (target != "diffusers")
    assert_close(made(*JOB, "--lora", "new.safetensors"), made(*JOB, "--lora", source))


@pytest.mark.parametrize("form", ["stacked", "heads"])
def test_extraction_finds_a_lora_again(form):
    base = weights_of(MODEL / "transformer")
    tuned = write_adapter("a.safetensors", "lora", base, prefix="transformer.")(base, 0.3)
    write_tensors("tuned.safetensors", h3_forms.transformer(tuned, by_heads=form == "heads"))
    flags = ["--base", *in_form(form)[1:], "--tuned", "tuned.safetensors", "--rank", 9]
    run("lora", "extract", *flags, "-o", "found.safetensors")
    assert_close(made(*JOB, "--lora", "found.safetensors"), made(*JOB, "--lora", "a.safetensors:0.3"), 1e-3)
