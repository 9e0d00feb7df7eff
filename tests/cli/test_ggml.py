"""How the vulkan back end is chosen, uses its device and fails on it. The device is ggml's CPU."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from footage import MODELS, start_of
from ggml_spy import calls, demo_in_gguf, spying
from support import BUILD, CIRCLE, FOX, WAN, made, read_tensors, refused, relative_error, report, run, write_tensors
from test_gpu import GROW, STILL, deep_model, in_fp8, squeezed
from test_sparse import JOBS, assert_matches_the_oracle, fast_h3, needs_mpi

pytestmark = pytest.mark.usefixtures("on_ggmls_cpu")
VULKAN = ["--backend", "vulkan"]


@pytest.fixture
def unchecked(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def deep_job(tmp_path):
    return ["generate", "-m", deep_model(tmp_path), *FOX, "--video-frames", 1, "--no-decode", *VULKAN]


def test_without_a_driver_it_is_refused_with_the_cause(monkeypatch):
    monkeypatch.delenv("MUTOSCOPE_GGML_DEVICE")
    monkeypatch.delenv("GGML_DISABLE_VULKAN")
    monkeypatch.setenv("VK_DRIVER_FILES", "missing.json")
    for command in (STILL, ["selftest"], ["bench"]):
        assert "there is no Vulkan driver" in refused(*command, *VULKAN)
    notes = run(*STILL, **spying(gpu="a card")).stderr
    assert "running on the CPU" in notes
    assert "there is no Vulkan driver" in notes


def test_a_build_without_the_module_says_how_to_get_it():
    for part in ("bin", "lib"):
        shutil.copytree(BUILD / part, f"copy/{part}", ignore=shutil.ignore_patterns("*ggml*", "mutoscope-*", "*cuda*"))
    assert "make VULKAN=1" in refused(*STILL, *VULKAN, program=Path("copy/bin/mutoscope").resolve())


def test_a_device_is_named_as_ggml_has_it_and_never_for_auto(monkeypatch):
    assert report(*STILL, **spying(gpu="a card"))["settings"]["backend"] == "cpu"
    monkeypatch.setenv("MUTOSCOPE_GGML_DEVICE", "Vulkan9")
    assert "ggml has only CPU" in refused(*STILL, *VULKAN)


@pytest.mark.parametrize("name", MODELS)
def test_no_family_needs_the_host_in_either_type(name):
    job = MODELS[name].sized(1, *start_of(MODELS[name]), *VULKAN, "--profile", "-o", "clip.safetensors")
    for kind in ("f32", "bf16"):
        profile = run(*job, "--type", kind).stderr
        assert "linear" in profile
        assert "CPU" not in profile


def test_fasth3_runs_its_cubes_on_the_device():
    job = [*JOBS["h3"], *fast_h3(), "-o", "clip.safetensors"]
    on_cpu = report(*job)["attention"]
    done = run(*job, *VULKAN, "--json")
    assert "CPU" not in done.stderr
    assert json.loads(done.stdout)["attention"] == pytest.approx(on_cpu)
    assert_matches_the_oracle("fast", read_tensors("clip.safetensors"))
    exact = read_tensors("clip.safetensors")["latents"]
    ours, cpus = (made(*job[:-2], "--type", "bf16", *flags)["latents"] for flags in (VULKAN, []))
    assert relative_error(ours, exact) < 2 * relative_error(cpus, exact)


@pytest.mark.parametrize("mode", ["immediately", "at_runtime"])
def test_a_step_meets_the_host_only_at_its_ends(mode):
    command = [*STILL, *VULKAN, "--cfg-scale", 3, "--lora", GROW, "--lora-apply-mode", mode, "--steps"]
    two, three = (calls(*command, steps) for steps in (2, 3))
    step = Counter(three) - Counter(two)
    assert (step["upload"], step["download"]) == (2, 2)
    after_the_last_upload = three[len(three) - three[::-1].index("upload") :]
    before_the_first_download = after_the_last_upload[: after_the_last_upload.index("download")]
    assert before_the_first_download.count("flash") == step["flash"] > 0


def test_gguf_blocks_are_multiplied_as_they_are_except_in_f32():
    job = [*CIRCLE, *demo_in_gguf(), "--no-decode", "--lora", GROW]
    assert "matmul-q8_0" in calls(*job, *VULKAN, "--steps", 1)
    assert "matmul-q8_0" not in calls(*job, *VULKAN, "--steps", 1, "--type", "f32")
    exact = made(*job, "--type", "f32")["latents"]
    assert relative_error(made(*job, *VULKAN, "--type", "f32")["latents"], exact) < 1e-5
    assert 1e-4 < relative_error(made(*job, *VULKAN)["latents"], exact) < 0.03


def test_an_fp8_file_stays_small(deep_job):
    def weight_bytes():
        return report(*deep_job, "--dry-run")["plan"]["networks"]["transformer"]["weight_bytes"]

    in_bf16 = weight_bytes()
    in_fp8(deep_job[2])
    assert weight_bytes() < 0.6 * in_bf16


def test_activations_beyond_f16_leave_a_finite_video(model):
    """Each norm's gain is grown, and the matmul after it shrunk, so the result stays the same."""
    path = model / "text_encoder/model.safetensors"
    job = ["generate", "-m", model, *FOX, "--no-decode"]
    usual, tensors = made(*job, *VULKAN)["latents"], read_tensors(path)
    for name in tensors:
        if name.endswith(("layer.1.layer_norm.weight", "DenseReluDense.wi_1.weight")):
            tensors[name] *= 2.0**20
        elif name.endswith("DenseReluDense.wi_0.weight"):
            tensors[name] *= 2.0**-20
        elif name.endswith("DenseReluDense.wo.weight"):
            tensors[name] *= 2.0**-40
    write_tensors(path, tensors)
    assert relative_error(made(*job, *VULKAN)["latents"], usual) < 0.01


@pytest.mark.parametrize("form", ["bf16", "quantised"])
def test_streamed_blocks_give_the_same_result_within_the_budget(deep_job, form):
    if form == "quantised":
        in_fp8(deep_job[2])
    rng = np.random.default_rng(1)
    factors = {"lora_A": rng.normal(size=(2, 40)), "lora_B": rng.normal(size=(40, 2))}
    write_tensors("a.safetensors", {f"blocks.11.attn1.to_v.{name}.weight": values for name, values in factors.items()})
    job = [*deep_job, "--steps", 3, "--lora", "a.safetensors:1/0.5", "--lora-apply-mode", "immediately"]
    tight = squeezed(job)
    plan = report(*job, *tight, "-o", "tight.safetensors", **spying(bytes=tight[1]))["plan"]
    assert plan["networks"]["transformer"]["streamed_bytes"] > 0
    assert np.array_equal(read_tensors("tight.safetensors")["latents"], made(*job)["latents"])


@needs_mpi
@pytest.mark.parametrize("sequence", [1, 2])
def test_ranks_exchange_through_the_host(sequence):
    job = ["generate", "-m", WAN / "t2v", *FOX, "--no-decode", "--type", "f32", *VULKAN]
    assert relative_error(made(*job, "--sequence-ranks", sequence, ranks=2)["latents"], made(*job)["latents"]) < 1e-5


def test_a_full_device_is_named(unchecked):
    assert "out of memory: the GPU refused" in run(*STILL, *VULKAN, status=2, **spying(bytes=1000)).stderr


def test_a_device_that_fails_leaves_a_run_that_resumes():
    job = [*CIRCLE, *VULKAN, "--no-decode", "--steps", 6, "--save-every", 0]
    run(*job, "-o", "whole.safetensors", **spying())
    said = run(*job, "-o", "clip.safetensors", status=1, **spying(fails=8)).stderr
    assert "the GPU failed (ErrorDeviceLost)" in said
    assert "after step" in run("resume", "clip.safetensors", **spying()).stderr
    assert Path("clip.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()


def test_a_device_in_the_hosts_memory_leaves_the_host_the_rest():
    plan = report(*STILL, *VULKAN, "--dry-run")["plan"]
    on_cpu = report(*STILL, "--dry-run")["plan"]
    assert plan["available_bytes"] + plan["host_available_bytes"] == pytest.approx(on_cpu["available_bytes"], rel=0.2)


@pytest.mark.parametrize(("kernel", "name"), [("flash", "flash attention"), ("matmul-q8_0", "matmul in Q8_0")])
def test_a_wrong_fast_kernel_is_named_and_not_used(unchecked, kernel, name):
    job = [*CIRCLE, *demo_in_gguf(), "--no-decode"]
    for _ in range(2):
        notes = run(*job, *VULKAN, "-o", "spoilt.safetensors", **spying(spoils=kernel)).stderr
        assert notes.count(f"ggml's {name} failed its check on this GPU") == 1
    assert relative_error(read_tensors("spoilt.safetensors")["latents"], made(*job, "--type", "f32")["latents"]) < 0.03
    assert kernel not in calls(*job, *VULKAN, "--steps", 1)


def test_a_device_with_wrong_plain_kernels_is_refused(unchecked):
    assert "give wrong results" in run(*CIRCLE, *VULKAN, status=2, **spying(spoils="matmul-f16")).stderr


def test_the_check_runs_once_and_again_when_ggmls_settings_change(unchecked, monkeypatch):
    def downloads():
        run(*STILL, *VULKAN, "--steps", 1, **spying(log="calls.log"))
        count = Path("calls.log").read_text().count("download")
        Path("calls.log").unlink()
        return count

    first, second = downloads(), downloads()
    monkeypatch.setenv("GGML_VK_DISABLE_COOPMAT", "1")
    assert downloads() == first > second
