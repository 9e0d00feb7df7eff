"""Output reuse for every family, and MAGI-1's compressed cache."""

import json
import shutil

import numpy as np
import pytest
from support import LTX, MAGI, ROOT, WAN, made, read_tensors, refused, report, run, write_tensors

CASES = ROOT / "tests/cases/flowcache"
FLOWCACHE = ["--cache-mode", "flowcache"]
ALL_HISTORY = ["generate", "-m", CASES / "model", "--inputs", "text.safetensors", "-W", 32, "-H", 32, "--no-decode"]
SMALL = ["generate", "-p", "rain", "-W", 32, "-H", 32, "--video-frames", 9, "--steps", 8, "--no-decode", "-m"]


@pytest.fixture(autouse=True)
def _text(in_a_scratch_folder):
    write_tensors("text.safetensors", {"prompt_embeds": np.random.default_rng(0).normal(size=(1, 5, 24))})


def savings(*command):
    return report(*command, "-o", "out.safetensors")["cache"]


@pytest.mark.parametrize(
    ("model", "steps", "always"),
    [
        ([WAN / "t2v"], 8, 3),
        ([WAN / "two_experts", "--high-noise-steps", 4], 12, 4),
        ([LTX / "dev"], 8, 3),
        ([WAN / "t2v", "--causal", "--video-frames", 21], 16, 11),
    ],
    ids=["wan", "experts", "ltx", "causal"],
)
def test_threshold_0_changes_nothing_and_a_huge_one_skips_all_it_may(model, steps, always):
    plain = made(*SMALL, *model)["latents"]
    assert savings(*SMALL, *model, *FLOWCACHE, "--cache-threshold", 0)["reused_steps"] == 0
    assert np.array_equal(read_tensors("out.safetensors")["latents"], plain)
    # The warm-up, each expert's first step, a causal run's first chunk and the last step are computed.
    most = savings(*SMALL, *model, *FLOWCACHE, "--cache-threshold", 1e9, "--cache-warmup", 2)
    assert (most["steps"], most["reused_steps"]) == (steps, steps - always)
    assert not np.array_equal(read_tensors("out.safetensors")["latents"], plain)


def test_the_demo_averages_25_db_on_half_of_its_steps():
    errors = []
    for seed in range(8):
        command = ["generate", "-p", "a red circle moving left", "-s", seed]
        plain = made(*command)["video"]
        assert savings(*command, *FLOWCACHE, "--cache-threshold", 0.2)["reused_steps"] >= 10
        errors.append(np.mean((read_tensors("out.safetensors")["video"] - plain) ** 2))
    assert np.mean(errors) < 10**-2.5


@pytest.mark.parametrize(
    ("name", "expected"), [("reuse", (192, 129, 0)), ("both", (128, 48, 3)), ("compress", (72, 0, 4))]
)
def test_a_run_reports_what_it_reused_and_dropped(name, expected, tmp_path):
    words = [
        word.replace("{out}", str(tmp_path))
        for word in json.loads((CASES / f"{name}.case.json").read_text())["steps"][0]
    ]
    cache = json.loads(run(*words, "--json", cwd=CASES).stdout)["cache"]
    assert (cache["steps"], cache["reused_steps"], cache["compressions"]) == expected
    assert cache["dropped_tokens"] == 18 * expected[2]
    assert f"reused {expected[1]} of {expected[0]} steps" in run(*words, cwd=CASES).stdout


def test_a_budget_that_is_never_reached_changes_no_bit():
    command = [
        *ALL_HISTORY,
        *FLOWCACHE,
        "--video-frames",
        7 * 12,
        "--steps",
        8,
        "--cache-threshold",
        0.1,
        "--cache-warmup",
        1,
    ]
    unlimited = made(*command)["latents"]
    assert np.array_equal(made(*command, "--kv-budget", 7)["latents"], unlimited)
    assert not np.array_equal(made(*command, "--kv-budget", 6)["latents"], unlimited)


def test_a_budget_keeps_memory_flat_where_all_history_does_not():
    def needed(chunks, *flags):
        return report(
            *ALL_HISTORY, *FLOWCACHE, "--video-frames", 12 * chunks, "--steps", 4, *flags, "-o", "out.safetensors"
        )

    short, long = needed(8, "--kv-budget", 5), needed(80, "--kv-budget", 5)
    assert long["peak_bytes"] <= 1.1 * short["peak_bytes"]
    assert short["plan"]["peak_bytes"] == long["plan"]["peak_bytes"] < needed(80, "--dry-run")["plan"]["peak_bytes"]


def test_a_prefix_counts_as_finished_chunks():
    tensors = read_tensors("text.safetensors") | {
        "prefix_latents": np.random.default_rng(1).normal(size=(1, 16, 19, 4, 4))
    }
    write_tensors("text.safetensors", tensors)
    command = [*ALL_HISTORY, *FLOWCACHE, "--video-frames", 44, "--steps", 4]
    assert "the prefix and a new chunk. The smallest budget that can is 7" in refused(*command, "--kv-budget", 6)
    assert savings(*command, "--kv-budget", 7)["compressions"] == 3
    assert read_tensors("out.safetensors")["latents"].shape[2] == 11


def test_the_configs_own_ranges_leave_nothing_to_compress(tmp_path):
    command = [*ALL_HISTORY, "-m", MAGI / "distill", *FLOWCACHE, "--video-frames", 24 * 7, "--steps", 4]
    assert "nothing is compressed" in run(*command, "--kv-budget", 5, "-o", "out.safetensors").stderr
    assert np.array_equal(read_tensors("out.safetensors")["latents"], made(*command)["latents"])
    model = shutil.copytree(MAGI / "distill", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config["runtime_config"]["noise2clean_kvrange"] = [8, 4, 3, 2]
    (model / "config.json").write_text(json.dumps(config))
    assert "The smallest budget that can is 8" in refused(*command, "-m", model, "--kv-budget", 7)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([*FLOWCACHE, "--kv-budget", 4], "The smallest budget that can is 5"),
        ([*FLOWCACHE, "--kv-budget", -1], "The smallest budget that can is 5"),
        ([*FLOWCACHE, "--kv-budget", 5, "--kv-queries", 0], "frame, all, or a count"),
        ([*FLOWCACHE, "--kv-queries", "all"], "needs --kv-budget"),
        ([*FLOWCACHE, "--cache-threshold", -1], "--cache-threshold is -1"),
        ([*FLOWCACHE, "--cache-threshold", "nan"], "--cache-threshold is nan"),
        ([*FLOWCACHE, "-m", MAGI / "base"], "needs a distilled"),
        (["--kv-budget", 5], "need --cache-mode flowcache"),
        (["--cache-mode", "teacache"], "none or flowcache"),
    ],
)
def test_what_cannot_work_is_refused(flags, words):
    assert words in refused(*ALL_HISTORY, *flags)
