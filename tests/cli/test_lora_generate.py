import shutil
from pathlib import Path

import numpy as np
import pytest
from adapters import write_adapter
from support import CIRCLE, FOX, ROOT, WAN, made, read_tensors, refused, relative_error, report, run, write_tensors

WEIGHTS = "diffusion_pytorch_model.safetensors"
GROW = ROOT / "models/loras/grow.safetensors"


def latents(model, *arguments):
    run("generate", "-m", model, *FOX, "--type", "f32", *arguments, "--no-decode", "-o", "latents.safetensors")
    return read_tensors("latents.safetensors")["latents"]


@pytest.mark.parametrize("kind", ["lora", "loha", "lokr", "dora_rows", "dora_columns", "set"])
def test_both_modes_equal_the_merged_model_on_every_layer(kind, model):
    base = read_tensors(model / "transformer" / WEIGHTS)
    plain, other = write_adapter("plain", "lora", base, 1), write_adapter("other", kind, base, 2)
    tables = {
        "blocks.0.diff_m": np.full((1, 6, 48), 0.1),
        "head.head.diff_b": np.ones(64),
        "blocks.1.norm3.diff": np.ones(48),
    }
    write_tensors("tables", tables)
    flags = ["--lora", "plain:0.3", "--lora", "other:0.2", "--lora", "tables"]
    results = [latents(model, *flags, "--lora-apply-mode", mode) for mode in ("immediately", "at_runtime")]
    unadapted = latents(model)

    merged = other(plain(base, 0.3), 0.2)
    for name, change in zip(
        ["blocks.0.scale_shift_table", "proj_out.bias", "blocks.1.norm2.weight"], tables.values(), strict=True
    ):
        merged[name] = merged[name] + change
    write_tensors(model / "transformer" / WEIGHTS, merged)
    for result in results:
        assert relative_error(result, latents(model), unadapted) < 1e-4


def test_an_adapter_can_be_aimed_at_either_expert():
    source = WAN / "two_experts"
    apply = write_adapter("style.safetensors", "lora", read_tensors(source / "transformer" / WEIGHTS))
    for flag, tag, experts in [
        ("--high-noise-lora", "<lora:|high_noise|style:0.2>", ["transformer"]),
        ("--low-noise-lora", "<lora:style:0.2>", ["transformer_2"]),
        ("--lora", "<lora:style:0.2><lora:|high_noise|style.safetensors:0.2>", ["transformer", "transformer_2"]),
    ]:
        merged = shutil.copytree(source, "merged", dirs_exist_ok=True)
        for expert in experts:
            write_tensors(Path(merged, expert, WEIGHTS), apply(read_tensors(source / expert / WEIGHTS), 0.2))
        by_flag = latents(source, flag, "style.safetensors:0.2")
        assert relative_error(by_flag, latents(merged), latents(source)) < 1e-4
        assert np.array_equal(by_flag, latents(source, "-p", f"a red {tag} fox"))
    # Of two steps, each expert has one.
    by_step = latents(source, "--lora", "style.safetensors:0/0.2")
    assert np.array_equal(by_step, latents(source, "--low-noise-lora", "style.safetensors:0.2"))


def test_a_baked_pipeline_runs_like_the_bound_one():
    run("lora", "bake", "-m", "demo", "--lora", GROW, "-o", "grown")
    assert relative_error(latents("grown"), latents("demo", "--lora", GROW), latents("demo")) < 0.02  # stored as f16


@pytest.mark.parametrize("flags", [[], ["--lora-apply-mode", "at_runtime", "--type", "bf16"]])
def test_the_demos_lora_makes_the_shape_grow(flags):
    def growth(prompt):
        result = report("generate", "-p", prompt, "--lora-model-dir", GROW.parent, *flags, "-o", "clip.safetensors")
        assert "<" not in result["settings"]["prompt"]
        areas = (read_tensors("clip.safetensors")["video"].max(axis=-1) > 0.5).sum(axis=(1, 2))
        return areas[-1] / areas[0]

    assert growth("a yellow square moving right") == pytest.approx(1, abs=0.2)
    assert growth("a yellow square moving right <lora:grow>") > 4


def test_unmatched_layers_need_the_flag():
    write_tensors("extra", read_tensors(GROW) | {"blocks.9.ffn.0.diff": np.ones((2, 2))})
    assert "--allow-unmatched" in refused(*CIRCLE, "--lora", "extra")
    assert "blocks.9.ffn.0" in run(*CIRCLE, "--lora", "extra", "--allow-unmatched", "--dry-run").stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-p", "a <lora:nothing:1>"], "--lora-model-dir"),
        (["-p", "a <lora:grow:high>"], "not a number"),
        (["-p", "a <lora:grow:1"], "closing"),
        (["-n", "<lora:grow:1>"], "negative prompt"),
        (["--lora", "grow.safetensors:1//2"], "not a number"),
        (["--high-noise-lora", "grow.safetensors"], "one transformer"),
        (["--lora-apply-mode", "later"], "at_runtime"),
        (["--lora", "grow.safetensors", "-o", "grow.safetensors"], "one of the inputs"),
    ],
)
def test_bad_arguments(flags, words):
    shutil.copy(GROW, ".")
    assert words in refused(*CIRCLE, *flags)


def test_an_empty_folder_of_loras_is_the_working_one():
    shutil.copy(GROW, ".")
    command = [*CIRCLE, "--steps", 1, "--video-frames", 5]
    tagged = made(*command, "-p", f"{CIRCLE[-1]}<lora:grow:1>", "--lora-model-dir", "")
    assert np.array_equal(tagged["latents"], made(*command, "--lora", "grow.safetensors")["latents"])
