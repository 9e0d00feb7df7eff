import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import CIRCLE, FOX, PROGRAM, WAN, read_tensors, relative_error, report, run, write_tensors

EXPERTS = ["-m", WAN / "two_experts", *FOX]


def latents(*arguments):
    run("generate", "--type", "f32", *arguments, "--no-decode", "-o", "latents.safetensors")
    return read_tensors("latents.safetensors")["latents"]


def test_json_reports_settings_times_and_memory():
    result = report(*CIRCLE, "-s", "7", "-o", "clip.safetensors")
    assert result["settings"].items() >= {"width": 64, "height": 64, "frames": 17, "seed": 7, "fps": 16}.items()
    assert list(result["seconds"]) == ["load", "text", "denoise", "decode"]
    assert min(result["seconds"].values()) > 0
    assert 1e6 < result["peak_bytes"] <= result["plan"]["peak_bytes"]


@pytest.mark.parametrize(
    ("flag", "key", "asked", "made"),
    [
        ("-W", "width", 57, 64),
        ("-W", "width", 56, 48),
        ("-H", "height", 1, 16),
        ("--video-frames", "frames", 8, 9),
        ("--video-frames", "frames", 2, 1),
    ],
)
def test_a_size_off_the_grid_goes_to_the_nearest_with_a_note(flag, key, asked, made):
    done = run(*CIRCLE, "--steps", "1", flag, asked, "--json", "-o", "clip.safetensors")
    settings = json.loads(done.stdout)["settings"]
    assert settings[key] == made
    assert f"{asked} is adjusted to {made}" in done.stderr
    assert read_tensors("clip.safetensors")["video"].shape == (
        settings["frames"],
        settings["height"],
        settings["width"],
        3,
    )


def test_high_noise_steps_come_on_top_of_steps():
    by_count = latents(*EXPERTS, "--high-noise-steps", "4", "--steps", "1")
    assert np.array_equal(by_count, latents(*EXPERTS, "--steps", "5", "--moe-boundary", "0.7"))
    assert not np.array_equal(by_count, latents(*EXPERTS, "--steps", "5"))


def test_sigmas_are_used_as_they_are():
    tiny = ["-m", WAN / "t2v", *FOX]
    assert relative_error(latents(*tiny, "--sigmas", "1,0.5005,0"), latents(*tiny, "--flow-shift", "1")) < 1e-6


def test_given_tensors_need_no_tokenizer_text_encoder_or_vae(model):
    for part in ("tokenizer", "text_encoder", "vae"):
        shutil.rmtree(model / part)
    rng = np.random.default_rng(0)
    inputs = {"noise": rng.normal(size=(1, 16, 2, 4, 4)), "prompt_embeds": np.zeros((1, 512, 24))}
    inputs["prompt_embeds"][:, :7] = rng.normal(size=(7, 24))
    write_tensors("padded.safetensors", inputs)
    # This changes no value that matters, but makes the transformer attend to all 512 rows one by one.
    inputs["prompt_embeds"][:, -1] = 1e-30
    write_tensors("whole.safetensors", inputs)
    flags = ["-m", model, *FOX[2:], "--cfg-scale", "1", "--inputs"]
    folded = latents(*flags, "padded.safetensors")
    assert relative_error(folded, latents(*flags, "whole.safetensors", "-s", "1")) < 1e-5


def test_decoding_later_gives_the_same_video():
    run(*CIRCLE, "--fps", "12.5", "-o", "whole.safetensors")
    run(*CIRCLE, "--fps", "12.5", "--no-decode", "-o", "latents.safetensors")
    assert list(read_tensors("latents.safetensors")) == ["latents"]
    assert report("decode", "latents.safetensors", "-o", "later.safetensors")["settings"]["fps"] == 12.5
    assert Path("later.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()


def test_decoding_takes_the_same_memory_at_ten_times_the_length():
    peaks = []
    for frames in (4, 40):
        write_tensors("latents.safetensors", {"latents": np.zeros((1, 8, frames, 12, 12))})
        peaks.append(report("decode", "latents.safetensors", "-o", "clip.safetensors")["peak_bytes"])
    assert peaks[1] < 1.1 * peaks[0]


def test_a_prompt_file_may_come_from_windows():
    Path("prompt.txt").write_bytes(b"\xef\xbb\xbfa red\r\ncircle moving left\r\n")
    assert np.array_equal(latents("--prompt-file", "prompt.txt"), latents(*CIRCLE[1:]))


def test_a_prompt_that_is_cut_says_so():
    assert "the last 89 are dropped" in run("generate", "-p", "red " * 600, "--dry-run").stderr


def test_a_negative_seed_is_drawn_and_reported():
    seed = report(*CIRCLE, "--type", "f32", "-s", "-1", "--no-decode", "-o", "drawn.safetensors")["settings"]["seed"]
    assert np.array_equal(read_tensors("drawn.safetensors")["latents"], latents(*CIRCLE[1:], "-s", seed))


def test_stable_diffusion_cpp_flags_are_accepted():
    flags = ["-M", "vid_gen", "--diffusion-fa", "--offload-to-cpu", "--vae-tiling", "-v", "-t", "-1", "-n", "-blurry"]
    assert report(*CIRCLE, *flags, "-o", "clip.safetensors")["settings"]["negative_prompt"] == "-blurry"


def test_progress_redraws_with_time_left_only_on_a_terminal():
    command = [*CIRCLE, "--steps", "300", "--no-decode"]
    plain = run(*command).stderr
    assert "300/300" in plain
    assert not {"\r", "\x1b"} & set(plain)
    screen, terminal = pty.openpty()
    subprocess.run([PROGRAM, *command], stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(screen, 1 << 16)
    assert b" left in all\r\x1b[K" in shown


def test_profile_lists_operations():
    assert "attention" in run(*CIRCLE, "--no-decode", "--profile").stderr


def test_selftest_passes():
    assert run("selftest").stdout.endswith(" passed, 0 failed\n")


def test_the_default_type_follows_the_timing_of_the_bf16_instruction(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    device = report("generate", "--dry-run")["device"]
    if "with bf16" not in device:
        pytest.skip(f"only a processor with AVX-512 bf16 and no AMX is timed, and this is {device}")
    cache = tmp_path / "mutoscope/launch-v1.json"
    (key,) = json.loads(cache.read_text())
    for winner in ("f32", "bf16"):
        cache.write_text(json.dumps({key: winner}))
        for threads in (1, 2):
            assert report("generate", "--dry-run", "-t", threads)["settings"]["type"] == winner
        assert report("generate", "-p", "a red circle", "--steps", 1, "--type", "bf16")["settings"]["type"] == "bf16"


def test_bench_reports_a_kernel():
    result = report("bench", "--only", "scale_shift")
    assert list(result["kernels"]) == ["scale_shift"]
    assert result["peak_flops"] > 0
