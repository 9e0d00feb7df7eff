"""How the program finds a GPU, uses it and fails on it. The GPU is the simulated one of tests/gpu."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import BUILD, CIRCLE, FOX, ROOT, WAN, read_tensors, refused, run

GROW = ROOT / "models/loras/grow.safetensors"
STILL = [*CIRCLE, "-W", 32, "-H", 32, "--video-frames", 1, "--no-decode"]


def calls(program, *arguments):
    log = Path("calls.log")
    log.unlink(missing_ok=True)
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
    assert done.stderr.count("running on the CPU, since there is no NVIDIA driver") == 1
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


def test_a_failed_launch_is_an_error(simulated, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_REFUSES", "launches")
    assert "the GPU failed while launching a kernel" in run(*STILL, status=1, program=simulated).stderr
    assert list(Path.cwd().iterdir()) == []


def test_bench_gives_the_bandwidth(simulated):
    kernels = json.loads(run("bench", "--only", "_rope", "--json", program=simulated).stdout)["kernels"]
    assert list(kernels) == ["rms_rope", "split_rope"]
    assert all(kernel["bandwidth"] > 0 and kernel["passes"] > 0 for kernel in kernels.values())


def test_the_bundle_is_small_and_runs_from_anywhere(simulated, tmp_path):
    command = [sys.executable, "-m", "tools.gpu.bundle", BUILD, tmp_path / "made", "--without-diffusers"]
    subprocess.run(command, cwd=ROOT, check=True)
    bundle = (tmp_path / "made").rename(tmp_path / "a moved bundle")
    for name in ("libmutoscope-cuda.so", "libcuda.so.1"):
        shutil.copy(Path(simulated).parents[1] / "lib" / name, bundle / "lib", follow_symlinks=False)
    for case in [*bundle.glob("tests/cases/lora/*.case.json"), *bundle.glob("tests/cases/ltx2*/*.case.json")]:
        case.unlink()  # the other tests run them all
    done = subprocess.run([bundle / "run", "selftest", "cases"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" passed, 0 failed") == 2
    assert "simulated GPU" in Path("results/selftest.log").read_text()
