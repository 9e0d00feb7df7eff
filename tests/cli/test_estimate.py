"""What a dry run answers. tools/bench/estimate.py holds the estimates against real runs, which no test can time."""

import json
import re
import shutil
import time
from pathlib import Path

import pytest
from support import FOX, WAN, edit_json, read_header, refused, report, run, write_sparse

STAGES = ("load", "text", "denoise", "decode")
LARGER = ["-W", 256, "-H", 256, "--video-frames", 33]


@pytest.fixture
def wide(model, tmp_path, monkeypatch):
    """The tiny model with a transformer of Wan 1.3B's width, as a sparse file. It has a cache of its own."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    config = json.loads((model / "transformer/config.json").read_text())
    width = config["num_attention_heads"] * config["attention_head_dim"]
    grown = {width: 1536, 6 * width: 6 * 1536, config["ffn_dim"]: 8960}
    path = model / "transformer/diffusion_pytorch_model.safetensors"
    entries = {name: entry for name, entry in read_header(path)[0].items() if name != "__metadata__"}
    shapes = {name: [grown.get(size, size) for size in entry["shape"]] for name, entry in entries.items()}
    write_sparse(path, shapes)
    edit_json(model / "transformer/config.json", num_attention_heads=12, attention_head_dim=128, ffn_dim=8960)
    yield ["generate", "-m", model, "-p", "a fox", *LARGER, "--dry-run"]
    shutil.rmtree(model)


def sampling(*flags):
    """A toy model's estimate rests on fixed rates, so estimates can be compared exactly."""
    return report("generate", "-m", WAN / "t2v", "-p", "a fox", *LARGER, "--dry-run", *flags)["estimate"]["denoise"]


def test_the_answers_come_first_and_the_table_stays():
    lines = run("generate", "--dry-run").stdout.splitlines()
    assert lines[2] == "Download  Nothing."
    assert lines[3].startswith("Memory    It fits. It needs ")
    assert re.match(r"Time      Perhaps \d+ seconds?\. ", lines[4])
    assert any(line.startswith("transformer ") for line in lines)


def test_a_job_that_does_not_fit_gets_the_refusals_own_advice():
    job = ["generate", "-m", WAN / "t2v", "-p", "a fox", *LARGER, "--type", "f32", "--max-memory", "97MB"]
    advice = refused(*job).removeprefix("mutoscope: ").strip()
    planned = report(*job, "--dry-run")
    assert (planned["fits"], planned["refusal"]) == (False, advice)
    assert f"Memory    It does not fit: {advice}." in run(*job, "--dry-run").stdout
    enough = report(*job, "--max-memory", re.search(r"Raise --max-memory to (\w+)", advice)[1], "--dry-run")
    assert enough["fits"]
    assert "refusal" not in enough


def test_memory_is_shown_in_the_unit_that_was_typed():
    assert " of the 6 GiB available." in run("generate", "--dry-run", "--max-memory", "6G").stdout


def test_the_estimate_follows_the_work():
    base = sampling("--steps", 10)
    assert sampling("--steps", 20) == pytest.approx(2 * base, rel=0.05)
    assert sampling("--steps", 10, "--cfg-scale", 1) < 0.8 * base
    assert sampling("--steps", 10, "--attention-density", 0.2) < base
    assert sampling("--steps", 10, "--ranks", 2) < base


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--ranks", 2], "exchanges take no time"),
        (["--attention", "sparse"], "counts attention as dense"),
        (["--cache-mode", "flowcache"], "counts every step"),
    ],
)
def test_assumptions_are_stated(flags, words):
    assert words in run("generate", "-m", WAN / "t2v", *FOX, "--dry-run", *flags).stdout


def test_a_gpu_that_is_not_here_has_no_estimate():
    job = ["generate", "--dry-run", "--backend", "cuda", "--max-memory", "12G"]
    assert report(*job)["estimate"] is None
    assert "There is no estimate" in run(*job).stdout


def test_a_real_run_has_no_answers():
    assert not report("generate", "-m", WAN / "t2v", *FOX, "-o", "out.safetensors").keys() & {"estimate", "fits"}


def test_a_wide_model_is_timed_and_only_recent_rates_are_used(wide):
    first = report(*wide)
    estimate = first["estimate"]
    assert all(estimate[stage] > 0 for stage in STAGES)
    assert estimate["total"] == pytest.approx(sum(estimate[stage] for stage in STAGES))
    assert first["peak_bytes"] < 200e6

    (cache,) = Path("cache").glob("*/rates-*.json")
    ((device, text),) = json.loads(cache.read_text()).items()
    assert first["device"] in device

    def with_slow_rates(age):
        lines = [f"{int(time.time()) - age} 1000 {line.split(' ', 2)[2]}" for line in text.splitlines()]
        cache.write_text(json.dumps({device: "\n".join([*lines, "1 nan -1 damaged"])}))
        return report(*wide)["estimate"]["denoise"]

    # A thousand multiplications a second would take years.
    assert with_slow_rates(age=0) > 1e8
    assert with_slow_rates(age=3600) < 1e8
