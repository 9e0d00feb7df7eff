"""A run that is killed at any moment goes on to the bits of an undisturbed one."""

import hashlib
import json
import os
import random
import re
import signal
from pathlib import Path

import pytest
import vace
from footage import IMAGES, MODELS, needs_ffmpeg, pattern, tone, write_clip
from stopping import header_of, killed, spied, steps_taken
from support import BUILD, LTX, MAGI, QWEN, ROOT, TENSOR_SPLIT, WAN, read_tensors, relative_error, report, run

LORA = ROOT / "tests/cases/wan_lora/first.safetensors"
FITS_LORA = ["-m", WAN / "t2v_odd_heads"]
REUSE = ["--cache-mode", "flowcache", "--cache-warmup", 1, "--cache-threshold"]
WAN_JOB, LTX_JOB, STAGES, H3_JOB = (MODELS[name] for name in ("t2v", "ltx", "ltx_stages", "h3"))
CAUSAL, MAGI_JOB = MODELS["causal"], MODELS["magi"]
FOUR_SIGMAS = ["--sigmas", "1,0.8,0.6,0.3"]
MAGI_BASE = MAGI_JOB.sized(4, "-m", MAGI / "base", "--steps", 8, "--no-decode")
COMPRESSED = MAGI_JOB.sized(
    6, "-m", MAGI.parent / "flowcache/model", "--steps", 8, *REUSE, 0.3, "--kv-budget", 5, "--no-decode"
)

JOBS = {
    **{
        sampler: WAN_JOB.sized(1, "--steps", 6, "--sampling-method", sampler)
        for sampler in ("unipc", "euler", "euler_a", "lcm", "res_multistep", "dpm++2m")
    },
    "two_experts": MODELS["two_experts"].sized(1, "-i", IMAGES / "first.png", "--steps", 3, "--high-noise-steps", 3),
    "reuse_and_lora": WAN_JOB.sized(
        1, "--steps", 10, *REUSE, 0.5, *FITS_LORA, "--lora", f"{LORA}:1/1/1/0.5/0.5/0.5/0.2"
    ),
    "windows": WAN_JOB.sized(7, *WAN_JOB.in_windows(), "--steps", 3, "--sampling-method", "euler_a"),
    "rewriter": WAN_JOB.sized(1, "--steps", 6, "--rewriter", QWEN / "moe", "--max-tokens", 4),
    "sparse": WAN_JOB.sized(3, "-W", 304, "-H", 240, "--steps", 4, "--cfg-scale", 1, "--attention-density", 0.5)
    + ["--no-decode"],
    "ltx": LTX_JOB.sized(1, *FOUR_SIGMAS, *REUSE, 0.5, "--type", "bf16"),
    "ltx_stages_in_windows": STAGES.sized(4, *STAGES.in_windows(2), "--stage-two-sigmas", "0.5,0.2", "--no-decode")
    + ["--sampling-method", "euler_a"],
    "ltx_predicted_length": ["generate", "-m", LTX.parent / "ltx25/small", "-p", "rain", "-W", 64, "-H", 64, "-t", 1]
    + [*FOUR_SIGMAS, "--type", "f32", "--fps", 2, "--no-decode"],
    "h3": H3_JOB.sized(0, "--steps", 6, *REUSE, 0.5),
    "h3_windows": H3_JOB.sized(3, *H3_JOB.in_windows(2), "--steps", 3, "--no-decode"),
    "causal": CAUSAL.sized(4, "--prompt-at", "20:it sleeps", *FITS_LORA, "--lora-at", f"30:{LORA}:1/0.5"),
    "causal_reuse": CAUSAL.sized(3, "--steps", 4, *REUSE, 0.9, "--kv-positions", "window"),
    "magi": MAGI_JOB.sized(6, "--steps", 8, "-i", IMAGES / "first.png"),
    "magi_base": MAGI_BASE,
    "magi_compressed": COMPRESSED,
}
WITH_FOOTAGE = {
    "init_video": LTX_JOB.job("--init-video", "clip.mkv", "--mask", "mask.mkv", "--strength", 1, *FOUR_SIGMAS),
    "extend": WAN_JOB.sized(6, *WAN_JOB.in_windows(), "--extend", "clip.mkv", "--audio", "clip.mkv"),
    "extend_chunks": CAUSAL.sized(2, "--extend", "clip.mkv"),
}
ON_RANKS = {
    "tensor": [*COMPRESSED, *TENSOR_SPLIT],
    "guidance": [*MAGI_BASE, "--guidance-ranks", 2],
    "sequence": [*JOBS["causal"], "--sequence-ranks", 2],
    "windows": [*JOBS["windows"], "--guidance-ranks", 2],
}
needs_mpi = pytest.mark.skipif(not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="built without Open MPI")


def contents_of(folder):
    """What a stop has handed to the user stays, and so do the finished latents if a kill comes at the very end."""
    paths = [
        path for path in Path(folder).glob("[!.]*") if not re.search(r"\.(partial|latents|unfinished)\.", path.name)
    ]
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def kill_and_resume(job, seed, name="clip.safetensors", ranks=1, further_kills=2):
    """The first kill is sure to land after a step and before the output. The others land anywhere."""
    chance = random.Random(f"{seed}{os.environ.get('MUTOSCOPE_TEST_SEED', '')}")
    job = [*job, "--save-every", 0, "--json"]
    output, state = f"killed/{name}", Path(f"killed/{name}.state")
    for folder in ("whole", "killed"):
        Path(folder).mkdir()
    whole = spied([*job, "-o", f"whole/{name}"], "calls", ranks=ranks)
    assert whole.returncode == 0, whole.stderr
    steps, calls = steps_taken(json.loads(whole.stdout)), len(Path("calls").read_text().splitlines())

    first = chance.randrange(17, calls - 8)
    assert killed([*job, "-o", output], first, ranks=ranks).returncode != 0
    assert header_of(state)["step"] > 0
    for _ in range(further_kills):
        before = header_of(state)["step"]
        number = chance.choice([signal.SIGKILL, signal.SIGINT])
        call = chance.randrange(1, max((calls - first) // 2, 3))
        done = killed(["resume", output], call, number, chance.randrange(2000), ranks)
        assert done.returncode in (0, 130, -signal.SIGKILL) or ranks > 1, done.stderr
        if not state.exists():
            break
        assert header_of(state)["step"] >= before
    else:
        saved = header_of(state)["step"]
        done = run("resume", output, "--json", ranks=ranks)
        assert "may differ" not in done.stderr
        assert steps_taken(json.loads(done.stdout)) == steps - saved
        reused = [json.loads(one.stdout).get("cache", {}).get("reused_steps") for one in (done, whole)]
        assert reused[0] == reused[1]
    assert contents_of("killed") == contents_of("whole")
    return json.loads(whole.stdout)


@pytest.mark.parametrize("name", JOBS)
def test_a_killed_run_resumes_to_the_same_bits(name):
    whole = kill_and_resume(JOBS[name], name)
    if "--cache-mode" in JOBS[name]:
        assert 0 < whole["cache"]["reused_steps"] < whole["cache"]["steps"]
    if "--kv-budget" in JOBS[name]:
        assert whole["cache"]["compressions"] > 0


def test_vace_resumes():
    vace.write_all(Path.cwd())
    job = [
        "generate",
        "-m",
        "model",
        "-p",
        "a fox",
        "--steps",
        5,
        "--type",
        "f32",
        "-t",
        1,
        "--no-decode",
        "-W",
        vace.WIDTH,
        "-H",
        vace.HEIGHT,
    ]
    kill_and_resume([*job, "--control-video", "control", "--mask", "mask", "-r", "wide.png"], "vace")


@needs_ffmpeg
@pytest.mark.parametrize("name", WITH_FOOTAGE)
def test_a_run_with_footage_resumes(name):
    write_clip("clip.mkv", pattern(9), sound=tone(9 / 24))
    write_clip("mask.mkv", pattern(9, seed=1))
    kill_and_resume(WITH_FOOTAGE[name], name, further_kills=1)


@needs_ffmpeg
@pytest.mark.parametrize(("job", "name"), [("ltx", "clip.mp4"), ("causal", "clip.mp4"), ("unipc", "frame%d.png")])
def test_an_encoded_video_is_the_same_file(job, name):
    kill_and_resume(JOBS[job], name, name, further_kills=1)


@needs_mpi
@pytest.mark.parametrize("name", ON_RANKS)
def test_a_run_on_ranks_resumes(name):
    kill_and_resume(ON_RANKS[name], name, ranks=2, further_kills=0)


@needs_mpi
def test_with_other_ranks_a_kv_cache_is_rebuilt_and_a_note_says_so():
    job = [*COMPRESSED, "--save-every", 0, "--no-decode"]
    run(*job, "-o", "whole.safetensors")
    killed([*job, "-o", "clip.safetensors"], 85)
    finished = header_of("clip.safetensors.state")["finished_frames"]
    assert finished > 0
    assert "ran on one rank, so the bits may differ" in run("resume", "clip.safetensors", ranks=2).stderr
    resumed, whole = (read_tensors(f"{name}.safetensors")["latents"] for name in ("clip", "whole"))
    assert (resumed[:, :, :finished] == whole[:, :, :finished]).all()
    assert relative_error(resumed, whole) < 0.3


@pytest.mark.parametrize("name", ["reuse_and_lora", "magi_compressed"])
def test_every_back_end_resumes(backend, name, monkeypatch):
    if program := backend.options.get("program"):
        monkeypatch.setattr("stopping.PROGRAM", program)
    job = [*JOBS[name], "--backend", backend.name, "--save-every", 0, "--no-decode", "-W", 16, "-H", 16]
    run(*job, "-o", "whole.safetensors", **backend.options)
    killed([*job, "-o", "clip.safetensors"], 32)
    assert "after step 5 " in run("resume", "clip.safetensors", **backend.options).stderr
    assert Path("clip.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()


def test_a_random_seed_and_relative_paths_are_kept(monkeypatch):
    Path("lora.safetensors").symlink_to(LORA)
    job = WAN_JOB.sized(1, "-m", os.path.relpath(FITS_LORA[1]), "--steps", 4, "--lora", "lora.safetensors")
    killed([*job, "-s", -1, "--save-every", 0, "-o", "clip.safetensors"], 16)
    Path("elsewhere").mkdir()
    with monkeypatch.context() as there:
        there.chdir("elsewhere")
        seed = report("resume", "../clip.safetensors")["settings"]["seed"]
    run(*job, "-s", seed, "-o", "whole.safetensors")
    assert Path("clip.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()
