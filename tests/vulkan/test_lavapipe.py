"""The vulkan back end on a real Vulkan driver, which runs on the CPU. `make test-vulkan` sets it up."""

import json
import os
from collections import Counter

import pytest
from cases import bf16_errors, check_bf16, check_case, name_of
from ggml_spy import calls, demo_in_gguf, spying
from support import BUILD, CIRCLE, H3, LTX, MAGI, WAN, made, read_tensors, refused, relative_error, report, run
from test_demo import describe
from test_gpu import STILL

VULKAN = ["--backend", "vulkan"]


def test_selftest_passes_with_every_fast_path():
    done = run("selftest", *VULKAN)
    assert "llvmpipe" in done.stdout
    assert done.stdout.endswith(" passed, 0 failed\n")
    assert "note" not in done.stderr


def test_the_layers_are_listening(layers_said):
    run(*STILL, *VULKAN, "--steps", 1, env=os.environ | {"VK_KHRONOS_VALIDATION_REPORT_FLAGS": "info"})
    assert "SYNCHRONIZATION_VALIDATION" in layers_said.pop()


def test_the_demo_makes_its_clip():
    done = run(*CIRCLE, *VULKAN, "--json", "--profile", "-o", "clip.safetensors")
    assert json.loads(done.stdout)["settings"].items() >= {"backend": "vulkan", "type": "bf16"}.items()
    assert "CPU" not in done.stderr
    video = read_tensors("clip.safetensors")["video"]
    assert describe(video) == ("red", "circle", "left")
    assert relative_error(video, made(*CIRCLE, "--backend", "cpu", "--type", "f32")["video"]) < 0.02


def test_the_demo_runs_from_gguf_blocks():
    job = [*CIRCLE, *demo_in_gguf(), "--no-decode"]
    exact = made(*job, "--backend", "cpu", "--type", "f32")["latents"]
    assert relative_error(made(*job, *VULKAN)["latents"], exact) < 0.03


@pytest.mark.parametrize(
    "path", [WAN / "t2v.case.json", LTX / "unguided_sigmas.case.json", H3 / "long_prompt.case.json"], ids=name_of
)
def test_a_family_is_at_most_twice_as_far_off_as_diffusers_in_bf16(path, tmp_path):
    check_bf16(path, tmp_path, *VULKAN)


def test_magi_is_at_most_twice_as_far_off_as_the_cpu_in_bf16(tmp_path):
    """diffusers has no MAGI-1."""
    ours, cpus = (bf16_errors(MAGI / "distill.case.json", tmp_path, "--backend", name) for name in ("vulkan", "cpu"))
    assert ours["latents"] <= 2 * cpus["latents"]


@pytest.mark.parametrize("path", [WAN / "t2v.case.json", MAGI / "distill.case.json"], ids=name_of)
def test_f32_keeps_a_cases_own_tolerance(path, tmp_path):
    check_case(path, tmp_path, *VULKAN)


def test_a_step_meets_the_host_only_at_its_ends():
    two, three = (Counter(calls(*STILL, *VULKAN, "--cfg-scale", 1, "--steps", steps)) for steps in (2, 3))
    assert ((three - two)["upload"], (three - two)["download"]) == (2, 1)


def test_large_tensors_and_long_sums(monkeypatch):
    """One weight is more than lavapipe can bind."""
    monkeypatch.setenv("MUTOSCOPE_GGML_DEVICE", "Vulkan0")
    run("--gtest_filter=*NoDriverNeedBind:*AcrossBuffers:*Attends*", program=BUILD / "bin/mutoscope-ggml-tests")


def test_auto_takes_a_gpu_but_never_a_software_driver():
    job = [*STILL, "--steps", 1]
    assert report(*job, **spying(gpu="Radeon"))["settings"]["backend"] == "vulkan"
    assert report(*job)["settings"]["backend"] == "cpu"
    done = run(*job, "--json", **spying(gpu="llvmpipe (LLVM 19.1.7, 256 bits)"))
    assert json.loads(done.stdout)["settings"]["backend"] == "cpu"
    assert "no Vulkan driver has a GPU" in done.stderr


def test_a_software_driver_is_refused_unless_it_is_made_visible(monkeypatch):
    monkeypatch.delenv("GGML_VK_VISIBLE_DEVICES")
    assert "no Vulkan driver has a GPU" in refused(*STILL, *VULKAN)
