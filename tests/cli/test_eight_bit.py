"""--type int8 and fp8, from prompt to result."""

import os
import subprocess

import numpy as np
import pytest
from adapters import write_adapter
from cases import errors_of, name_of, run_steps
from quantized import write_gguf
from support import (
    CIRCLE,
    FOX,
    H3,
    LTX,
    MAGI,
    PROGRAM,
    QWEN,
    ROOT,
    TENSOR_SPLIT,
    WAN,
    made,
    read_tensors,
    refused,
    relative_error,
    report,
    run,
    write_tensors,
)

WEIGHTS = "transformer/diffusion_pytorch_model.safetensors"
RUN = ["generate", "-m", WAN / "t2v", *FOX, "--no-decode"]


def gpu_lacks_fp8():
    first = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0]
    query = ["nvidia-smi", f"--id={first}", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return float(subprocess.run(query, capture_output=True, text=True, check=True).stdout) < 8.9


def psnr(video, other):
    return -10 * np.log10(np.mean((video - other) ** 2))


@pytest.mark.parametrize(
    "flags",
    [
        ["-p", "a red circle moving left"],
        ["-p", "a blue triangle moving up", "-s", 7],
        ["-p", "a green square moving down", "--lora", ROOT / "models/loras/grow.safetensors"],
        ["-m", "demo-causal", "-p", "a yellow square moving right", "--video-frames", 33],
    ],
)
def test_the_trained_demos_stay_within_30_db(flags):
    exact, rounded = (made("generate", *flags, "--type", kind)["video"] for kind in ("f32", "int8"))
    print(f"{psnr(exact, rounded):.1f} dB")
    assert 30 < psnr(exact, rounded) < 80


@pytest.mark.parametrize(("kind", "most"), [("int8", 0.03), ("fp8", 0.1)])
def test_every_back_end_stays_near_f32(kind, most, backend):
    command = [*RUN, "--backend", backend.name]
    if backend.name == "vulkan":
        assert "Use --type bf16" in refused(*command, "--type", kind)
        return
    on_real_gpu = backend.options.get("program") == PROGRAM
    if kind == "fp8" and (backend.name == "cpu" or (on_real_gpu and gpu_lacks_fp8())):
        assert "Use --type int8" in refused(*command, "--type", kind)
        return
    exact, rounded = (made(*command, "--type", one, **backend.options)["latents"] for one in ("f32", kind))
    assert 1e-4 < relative_error(rounded, exact) < most


@pytest.mark.parametrize("path", [min(family.glob("*.case.json")) for family in (LTX, MAGI, H3)], ids=name_of)
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_other_families_stay_near_their_references(path, ranks, tmp_path):
    case, _ = run_steps(path, tmp_path, "--type", "int8", *TENSOR_SPLIT, ranks=ranks)
    assert 1e-4 < max(errors_of(case["compare"], path.parent, tmp_path).values()) < 0.05


def test_an_adapter_fuses_before_the_rounding_or_stays_beside_it(model):
    base = read_tensors(model / WEIGHTS)
    merge = write_adapter("style", "lora", base)
    command = [*RUN, "-m", model, "--type", "int8"]
    by_mode = {
        mode: made(*command, "--lora", "style:0.5", "--lora-apply-mode", mode)["latents"]
        for mode in ("auto", "at_runtime", "immediately")
    }
    assert np.array_equal(by_mode["auto"], by_mode["at_runtime"])
    without = made(*command)["latents"]
    write_tensors(model / WEIGHTS, merge(base, 0.5))
    exact = made(*command, "--type", "f32")["latents"]
    for latents in by_mode.values():
        assert relative_error(latents, exact, without) < 0.1


def test_a_gguf_file_is_rounded_as_its_values_would_be():
    write_tensors("plain", write_gguf("model", read_tensors(WAN / "t2v" / WEIGHTS)))
    got, plain = (made(*RUN, "--type", "int8", "--diffusion-model", name)["latents"] for name in ("model", "plain"))
    assert np.array_equal(got, plain)


def test_the_blocks_take_a_quarter_of_the_memory_and_the_report_says_so():
    exact, rounded = (report(*CIRCLE, "--type", kind, "--dry-run") for kind in ("f32", "int8"))
    assert rounded["settings"]["type"] == "int8"
    share = {
        name: network["weight_bytes"] / exact["plan"]["networks"][name]["weight_bytes"]
        for name, network in rounded["plan"]["networks"].items()
    }
    assert 0.25 < share["transformer"] < 0.4
    default = report(*CIRCLE, "--dry-run")
    assert rounded["plan"]["networks"]["vae"]["weight_bytes"] == default["plan"]["networks"]["vae"]["weight_bytes"]


def test_the_profile_shows_the_rounded_products_apart():
    done = run(*CIRCLE, "--type", "int8", "--profile", "-o", "clip.safetensors")
    rows = {line.split()[0]: line for line in (done.stdout + done.stderr).splitlines() if line.strip()}
    assert rows["linear_8bit"].rstrip().endswith("%")
    assert rows["linear"].rstrip().endswith("%")


def test_the_rewriter_runs():
    def logits(kind):
        run(
            "rewrite",
            "-m",
            QWEN / "dense",
            "-p",
            "a cat",
            "--raw",
            "--max-tokens",
            1,
            "--type",
            kind,
            "-o",
            "t.safetensors",
        )
        return read_tensors("t.safetensors")["logits"]

    assert 1e-4 < relative_error(logits("int8"), logits("f32")) < 0.05


def test_a_rewriters_experts_take_no_more_memory_than_by_default():
    def weight_bytes(kind):
        plan = report("rewrite", "-m", QWEN / "moe", "-p", "a cat", "--raw", "--type", kind, "--dry-run")["plan"]
        return plan["networks"]["rewriter"]["weight_bytes"]

    assert weight_bytes("int8") < 1.1 * weight_bytes("auto") < weight_bytes("f32")
