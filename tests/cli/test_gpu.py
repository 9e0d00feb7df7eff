"""How the program finds a GPU, uses it and fails on it. The GPU is the simulated one of tests/gpu."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import (
    BUILD,
    CIRCLE,
    FOX,
    ROOT,
    WAN,
    edit_json,
    made,
    read_tensors,
    refused,
    relative_error,
    report,
    run,
    write_tensors,
)
from test_memory import deepened
from test_quantized import write_fp8

GROW = ROOT / "models/loras/grow.safetensors"
STILL = [*CIRCLE, "-W", 32, "-H", 32, "--video-frames", 1, "--no-decode"]


def have_it_checked(program):
    """After this, a run starts with no check on first use."""
    run("generate", "--dry-run", program=program)


def in_fp8(model):
    weights = model / "transformer/diffusion_pytorch_model.safetensors"
    write_fp8(weights, read_tensors(weights), "F8_E4M3")
    return model


def calls(program, *arguments):
    log = Path("calls.log")
    log.unlink(missing_ok=True)
    have_it_checked(program)
    run(*arguments, program=program, env=os.environ | {"SIMULATED_GPU_LOG": str(log)})
    return log.read_text().split()


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.mark.skipif(has_driver(), reason="this machine has an NVIDIA driver")
def test_without_a_driver_auto_says_that_it_uses_the_cpu_and_cuda_is_refused():
    done = run(*STILL, "--json")
    devices = [(one / "vendor", one / "class") for one in Path("/sys/bus/pci/devices").glob("*")]
    has_card = any(vendor.read_text() == "0x10de\n" and kind.read_text()[:4] == "0x03" for vendor, kind in devices)
    assert done.stderr.count(f"running on the CPU, since there is no NVIDIA {'driver (' if has_card else 'GPU'}") == 1
    assert has_card or "libcuda" not in done.stderr
    assert json.loads(done.stdout)["settings"]["backend"] == "cpu"
    assert "note" not in run(*STILL, "--backend", "cpu").stderr
    for command in (STILL, ["selftest"], ["bench"]):
        assert "there is no NVIDIA driver" in refused(*command, "--backend", "cuda")


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("SIMULATED_GPU_REFUSES", "driver", "too old"),
        ("SIMULATED_GPU_REFUSES", "generation", "compute capability 7.0"),
        ("SIMULATED_GPU_BYTES", "1000", "out of GPU memory"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_named_with_the_cause(simulated, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    assert cause in refused(*STILL, "--backend", "cuda", program=simulated)
    note = run(*STILL, program=simulated).stderr
    assert "running on the CPU" in note
    assert cause in note


def test_a_build_without_the_module_says_how_to_get_it(simulated):
    root = shutil.copytree(Path(simulated).parents[1], "copy")
    Path(root, "lib/libmutoscope-cuda.so").unlink()
    assert "make CUDA=1" in refused(*STILL, "--backend", "cuda", program=Path(root, "bin/mutoscope").resolve())


def test_auto_takes_the_gpu_in_bf16(simulated):
    done = run(*STILL, "--steps", 1, "--json", "--profile", program=simulated)
    settings = json.loads(done.stdout)["settings"]
    assert (settings["backend"], settings["type"]) == ("cuda", "bf16")
    assert "note" not in done.stderr
    assert "attention" in done.stderr


@pytest.mark.parametrize("mode", ["immediately", "at_runtime"])
def test_a_step_meets_the_host_only_at_its_ends(simulated, mode):
    command = [*STILL, "--cfg-scale", 3, "--lora", GROW, "--lora-apply-mode", mode, "--steps"]
    two, three = (calls(simulated, *command, steps) for steps in (2, 3))
    step = Counter(three) - Counter(two)
    assert (step["upload"], step["download"], step["synchronize"], step["own-product"]) == (2, 2, 0, 0)
    assert step["fused-product"] > 0
    assert step["attention"] > 0
    after_the_last_upload = three[len(three) - three[::-1].index("upload") :]
    before_the_first_download = after_the_last_upload[: after_the_last_upload.index("download")]
    assert before_the_first_download.count("attention") == step["attention"]


@pytest.mark.parametrize(("kind", "capability"), [("int8", 80), ("fp8", 89), ("fp8", 90)])
def test_cublas_takes_every_eight_bit_product_of_a_run(simulated, monkeypatch, kind, capability):
    monkeypatch.setenv("SIMULATED_GPU_SM", str(capability))
    rounded, plain = (Counter(calls(simulated, *STILL, "--steps", 1, "--type", one)) for one in (kind, "bf16"))
    assert rounded["own-product"] == 0
    assert rounded["kernel"] > plain["kernel"]
    assert (rounded["fused-product"] < plain["fused-product"]) == (capability != 90), "only Hopper's epilogue scales"


def test_fp8_is_refused_before_ada(simulated, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_SM", "86")
    assert "compute capability 8.9 or later. Use --type int8" in refused(*STILL, "--type", "fp8", program=simulated)


def test_the_vae_runs_on_cudnn(simulated):
    assert "convolution" in calls(simulated, "generate", "-m", WAN / "t2v", *FOX, "-o", "fox.safetensors")


def test_a_job_too_large_for_the_gpu_is_refused_before_it_starts(simulated, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_BYTES", "100000000")
    message = refused(*CIRCLE, program=simulated)
    for words in ("this job needs", "the GPU has free only 66", "--video-frames", "--backend cpu"):
        assert words in message


def test_running_out_of_memory_while_decoding_says_how_much_and_keeps_the_latents(simulated, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_BYTES", str(2**25 + 12_000_000))
    monkeypatch.setenv("SIMULATED_GPU_FREE", str(2**40))  # as if another program took it after the plan was made
    size = ["-W", 384, "-H", 384, "--video-frames", 1, "--steps", 1, "--cfg-scale", 1]
    message = run(*CIRCLE, *size, status=1, program=simulated).stderr
    for words in ("out of GPU memory", "MB was needed", "shorter video", "The latents are saved"):
        assert words in message
    assert "latents" in read_tensors("output.latents.safetensors")


def test_a_gpu_that_can_launch_nothing_is_not_used(simulated, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_REFUSES", "launches")
    assert "the GPU failed while launching a kernel" in refused(*STILL, "--backend", "cuda", program=simulated)


@pytest.mark.parametrize(
    ("fault", "path", "kind"),
    [
        ("specialised-kernels", "the fused kernels' form for bf16", "bf16"),
        ("f32-matmul", "cuBLASLt's matmul in f32", "f32"),
        ("bf16-matmul", "cuBLASLt's matmul in bf16", "bf16"),
        ("i8-matmul", "cuBLASLt's matmul in int8", "int8"),
        ("fp8-matmul", "cuBLASLt's matmul in fp8", "fp8"),
        ("bf16-epilogue", "cuBLASLt's epilogue in bf16", "bf16"),
        ("f32-epilogue", "cuBLASLt's epilogue in f32", "bf16"),
        ("scaled-epilogue", "cuBLASLt's epilogue for fp8", "fp8"),
        ("convolution", "cuDNN's convolution", "bf16"),
        ("cudnn-attention", "cuDNN's attention", "bf16"),
        ("ampere-bf16", "our attention in bf16", "bf16"),
        ("ampere-int8", "our attention in int8", "int8"),
        ("hopper-bf16", "our attention in bf16 for Hopper", "bf16"),
        ("hopper-int8", "our attention in int8 for Hopper", "int8"),
    ],
)
def test_a_wrong_fast_path_is_caught_on_first_use_and_the_video_is_right(simulated, monkeypatch, fault, path, kind):
    job = ["generate", "-m", WAN / "t2v", *FOX, "--video-frames", 1]
    if fault.endswith("-int8"):  # Attention takes int8 only with wide heads and many tokens.
        model = deepened(WAN / "two_experts", Path("wide"), "blocks", 1, {40: 128, 240: 768})
        edit_json(model / "transformer/config.json", num_attention_heads=1, attention_head_dim=128)
        edit_json(model / "model_index.json", transformer_2=[None, None], boundary_ratio=None)
        job += ["-m", model, "-W", 384, "-H", 384, "--no-decode", "--steps", 1, "--cfg-scale", 1]
    if fault.startswith("ampere") or fault == "fp8-matmul":
        monkeypatch.setenv("SIMULATED_GPU_SM", "89")
    exact = made(*job, "--type", "f32")
    job += ["--type", kind, "--backend", "cuda"]
    sound = made(*job, program=simulated)

    monkeypatch.setenv("SIMULATED_GPU_WRONG", fault)
    notes = run(*job, "-o", "checked.safetensors", program=simulated).stderr
    assert [line for line in notes.splitlines() if "failed its check" in line] == [
        f"note: {path} failed its check on this GPU, so a slower path runs"
    ]
    for name, values in read_tensors("checked.safetensors").items():
        assert relative_error(values, exact[name]) < max(1.5 * relative_error(sound[name], exact[name]), 1e-5)


def test_the_verdict_is_remembered_and_selftest_fails_on_it(simulated, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("SIMULATED_GPU_WRONG", "convolution")
    log = {"env": os.environ | {"SIMULATED_GPU_LOG": "calls.log"}, "program": simulated}
    for checks in (True, False):
        Path("calls.log").write_text("")
        assert "failed its check" in run("generate", "--dry-run", **log).stderr
        assert ("kernel" in Path("calls.log").read_text()) == checks
    assert "FAIL a fast path: cuDNN's convolution" in run("selftest", status=1, program=simulated).stdout


def test_a_path_that_a_library_refuses_is_not_trusted_until_it_takes_it(simulated, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("SIMULATED_GPU_REFUSES", "cudnn")
    assert "cuDNN's attention failed its check" in run(*STILL, "--steps", 1, program=simulated).stderr
    verdicts = (tmp_path / "cache/mutoscope/gpu-checks.json").read_text()
    assert "cuBLASLt's matmul" in verdicts
    assert "cuDNN's attention" not in verdicts


def test_a_gpu_whose_plain_kernels_are_wrong_is_not_used(simulated, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_WRONG", "plain-kernels")
    assert "running on the CPU, since our plain kernels give wrong results" in run(*STILL, program=simulated).stderr


def test_a_path_that_crashes_is_left_out_from_the_next_run_on(simulated, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_REFUSES", "hopper-int8")
    job = [*STILL, "--steps", 1]
    assert "crashed. Run the command again" in run(*job, status=1, program=simulated).stderr
    assert report(*job, program=simulated)["settings"]["backend"] == "cuda"


def deep_model(folder):
    model = deepened(WAN / "two_experts", folder / "deep", "blocks", 12, {72: 2000}, ffn_dim=2000)
    edit_json(model / "model_index.json", transformer_2=[None, None], boundary_ratio=None)
    return model


@pytest.fixture
def deep_job(tmp_path):
    return ["generate", "-m", deep_model(tmp_path), *FOX, "--video-frames", 1, "--no-decode", "--backend", "cuda"]


def squeezed(job):
    """The flags with which about half of the blocks stream. The plan is made without a GPU."""
    network = report(*job, "--dry-run", "--max-memory", "1T")["plan"]
    return ["--max-memory", network["peak_bytes"] - network["networks"]["transformer"]["weight_bytes"] // 4]


@pytest.mark.parametrize("form", ["bf16", "int8", "quantised"])
def test_a_pinned_block_costs_the_host_no_copy_and_loads_once_for_both_passes(simulated, deep_job, form):
    job = [*deep_job, "--type", "int8" if form == "int8" else "bf16"]
    if form == "quantised":
        in_fp8(job[2])

    def step_of(*passes):
        tight = [*job, *passes, *squeezed([*job, *passes]), "-o", "tight.safetensors"]
        two, three = (Counter(calls(simulated, *tight, "--steps", steps)) for steps in (2, 3))
        return three - two

    step = step_of()
    assert (step["upload"], step["park"], step["synchronize"]) == (2, 0, 0)
    assert step["fetch"] == step_of("--cfg-scale", 1)["fetch"] > 0
    assert np.array_equal(
        made(*job, *squeezed(job), program=simulated)["latents"], made(*job, program=simulated)["latents"]
    )


def test_blocks_stream_from_the_file_if_memory_cannot_be_pinned(simulated, deep_job, monkeypatch):
    roomy = made(*deep_job, program=simulated)["latents"]
    monkeypatch.setenv("SIMULATED_GPU_REFUSES", "pinning")
    notes = run(*deep_job, *squeezed(deep_job), "-o", "tight.safetensors", program=simulated).stderr
    assert notes.count("no more memory can be pinned") == 1
    assert np.array_equal(read_tensors("tight.safetensors")["latents"], roomy)


def test_pinned_blocks_follow_a_lora_that_changes(simulated, deep_job):
    rng = np.random.default_rng(1)
    factors = {"lora_A": rng.normal(size=(2, 40)), "lora_B": rng.normal(size=(40, 2))}
    write_tensors("a.safetensors", {f"blocks.11.attn1.to_v.{name}.weight": values for name, values in factors.items()})
    job = [*deep_job, "--steps", 3, "--lora", "a.safetensors:1/0.5", "--lora-apply-mode", "immediately"]
    assert np.array_equal(*(made(*job, *flags, program=simulated)["latents"] for flags in ([], squeezed(job))))


def test_a_card_that_is_not_here_gets_the_plan_of_one_that_is(simulated, deep_job):
    job = [*deep_job, *squeezed(deep_job)]
    imagined, real = report(*job, "--dry-run")["plan"], report(*job, program=simulated)["plan"]
    assert imagined["networks"] == real["networks"]
    transformer = real["networks"]["transformer"]
    assert 0 < transformer["pinned_bytes"] == transformer["streamed_bytes"] < transformer["host_bytes"]
    assert transformer["host_bytes"] < real["host_peak_bytes"] < real["host_available_bytes"]
    table = run(*job, "--dry-run").stdout
    assert all(words in table for words in ("GPU memory", "host memory", "of the host's memory"))


@pytest.mark.parametrize(("capability", "kind"), [(86, "int8"), (90, "int8"), (103, "fp8")])
def test_an_fp8_file_takes_the_8_bit_tensor_cores(simulated, model, monkeypatch, capability, kind):
    monkeypatch.setenv("SIMULATED_GPU_SM", str(capability))
    job = ["generate", "-m", in_fp8(model), *FOX, "--dry-run"]
    assert report(*job, program=simulated)["settings"]["type"] == kind
    assert report(*job)["settings"]["type"] in ("f32", "bf16")


def test_bench_gives_the_bandwidth(simulated):
    kernels = json.loads(run("bench", "--only", "_rope", "--json", program=simulated).stdout)["kernels"]
    assert list(kernels) == ["rms_rope", "split_rope"]
    assert all(kernel["bandwidth"] > 0 and kernel["passes"] > 0 for kernel in kernels.values())


def test_the_bundle_is_small_and_runs_from_anywhere(simulated, tmp_path):
    command = [sys.executable, "-m", "tools.gpu.bundle", BUILD, tmp_path / "made.tar.xz", "--without-diffusers"]
    subprocess.run(command, cwd=ROOT, check=True)
    shutil.unpack_archive("made.tar.xz", "unpacked", filter="data")
    assert not list(Path("unpacked").glob("lib/*demos*"))
    for name in ("libmutoscope-cuda.so", "libcuda.so.1"):
        shutil.copy(Path(simulated).parents[1] / "lib" / name, "unpacked/lib", follow_symlinks=False)
    bundle = shutil.make_archive("a moved bundle", "tar", "unpacked")
    done = subprocess.run(
        [ROOT / "tools/gpu/run", "selftest"], env=os.environ | {"BUNDLE": bundle}, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "simulated GPU" in Path("results/selftest.log").read_text()

    for stage in ("streaming", "files", "loras", "sparse", "card", "h3"):
        command = [sys.executable, "-m", "tools.gpu.timings", stage, tmp_path / "unpacked/bin/mutoscope-steps"]
        done = subprocess.run([*command, tmp_path / "models", "--tiny", "--steps", "2"], cwd=ROOT, capture_output=True)
        assert (b"the decoding" if stage == "card" else b"a step takes") in done.stdout, done.stderr
        assert done.returncode == 0
