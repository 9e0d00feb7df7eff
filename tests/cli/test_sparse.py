"""Block-sparse attention in whole jobs, and FastH3."""

import json
from pathlib import Path

import h3_forms
import numpy as np
import pytest
from forms import weights_of
from support import (
    BUILD,
    H3,
    LTX,
    MAGI,
    ROOT,
    WAN,
    made,
    read_tensors,
    refused,
    relative_error,
    report,
    run,
    write_tensors,
)
from test_magi import T5

EXPECTED = read_tensors(ROOT / "tests/data/sparse.safetensors")
QUICK = ["generate", "-p", "a red fox", "--steps", 2, "--type", "f32", "--no-decode"]
# Each has a little over 1,024 tokens, in a chunk if it has chunks.
JOBS = {
    "wan": [*QUICK, "-m", WAN / "t2v", "-W", 304, "-H", 240, "--video-frames", 13, "--cfg-scale", 1],
    "h3": [*QUICK, "-m", H3 / "model", "-W", 320, "-H", 288, "--video-frames", 39, "-p", "a fox"]
    + ["-i", H3 / "tall.png", "--fit", "stretch"],
    "ltx": [*QUICK, "-m", LTX / "distilled", "-W", 512, "-H", 416, "--video-frames", 33, "--cfg-scale", 1],
    "causal": [*QUICK[:3], *QUICK[5:], "-m", "demo-causal", "-W", 304, "-H", 304, "--video-frames", 21],
    "magi": [*QUICK, "-m", MAGI / "base", "--steps", 4, "-W", 224, "-H", 208, "--video-frames", 48, *T5],
}
# The demo is trained, and this has 6,400 tokens.
TRAINED = ["generate", "-p", "a red circle moving left", "-W", 256, "-H", 256, "--video-frames", 97, "--steps", 2]
TRAINED += ["--window-frames", 97]
TRAINED += ["--type", "f32", "--no-decode"]
needs_mpi = pytest.mark.skipif(not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="built without Open MPI")


def assert_matches_the_oracle(name, tensors):
    for part, values in tensors.items():
        assert relative_error(values.ravel()[::13], EXPECTED[f"{name}.{part}"]) < 2e-5, part


def fast_h3(name="fast.safetensors", form=dict):
    gates = np.random.default_rng(0).standard_normal((2, 64, 32), np.float32)
    tensors = weights_of(H3 / "model/transformer")
    tensors |= {f"transformer_blocks.{i}.attn.to_gate_compress.weight": gate for i, gate in enumerate(gates)}
    write_tensors(name, form(tensors))
    Path("config.json").write_text((H3 / "model/transformer/config.json").read_text())
    return ["--diffusion-model", name, "--config", "config.json"]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("family", ["wan", "h3"])
def test_a_fixed_density_matches_the_oracle(family, backend):
    assert_matches_the_oracle(family, made(*JOBS[family], "--attention-density", 0.3, "--backend", backend))


@pytest.mark.parametrize("family", JOBS)
def test_every_family_nears_dense_attention_as_the_density_grows(family):
    dense = made(*JOBS[family])["latents"]
    assert np.array_equal(made(*JOBS[family], "--attention-density", 1)["latents"], dense)
    for blocks in ("consecutive", "regrouped"):
        flags = [*JOBS[family], "--attention-blocks", blocks, "--attention-density"]
        low, high, whole = (relative_error(made(*flags, density)["latents"], dense) for density in (0.1, 0.8, 0.999))
        assert low > high > 1e-5 > whole, blocks


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_fasth3_matches_the_oracle(backend):
    assert_matches_the_oracle("fast", made(*JOBS["h3"], *fast_h3(), "--backend", backend))


def test_fasth3_keeps_its_coarse_branch_when_it_is_dense_and_loads_under_comfyuis_names():
    comfy = fast_h3(form=h3_forms.transformer)
    assert_matches_the_oracle("fast_dense", made(*JOBS["h3"], *comfy, "--attention", "dense"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fastvideo_fasth3_8step_v2_pruned_int8_convrot", (8, 0.2, 10)),
        ("fasth3_omniref_8step_pruned_int8_convrot", (8, 0.2, 12)),
        ("FastH3-Preview-v0.1", (4, 0.1, 12)),
        ("renamed", (8, 0.2, 12)),
    ],
)
def test_fasth3_takes_the_settings_that_it_was_trained_with(name, expected):
    plan = report("generate", "-m", H3 / "model", *fast_h3(f"{name}.safetensors"), "--dry-run")
    assert tuple(plan["settings"][key] for key in ("steps", "attention_density", "flow_shift")) == expected
    assert plan["summary"].startswith("FastH3")


def test_settings_that_contradict_each_other_are_refused():
    job = [*JOBS["wan"], "-o", "a.safetensors"]
    assert "--attention is dense" in refused(*job, "--attention", "dense", "--attention-density", 0.5)
    assert "can't be given with --attention-density" in refused(
        *job, "--attention-error", 0.1, "--attention-density", 1
    )
    assert "--attention-density is 20" in refused(*job, "--attention-density", 20)
    assert "--attention-density is 0" in refused(*job, "--attention-density", 0)
    assert "Use --attention-density" in refused(
        *JOBS["h3"], *fast_h3(), "--attention-error", 0.1, "-o", "a.safetensors"
    )


def test_a_trained_model_skips_more_as_the_error_grows_and_says_so():
    dense = made(*TRAINED)["latents"]
    reached, errors = [], []
    for flags in (["--attention-error", 0.01], ["--attention", "sparse"], ["--attention-error", 0.25]):
        done = report(*TRAINED, *flags, "-o", "a.safetensors")
        assert done["attention"]["error"] <= done["attention"]["worst_error"] <= done["settings"]["attention_error"]
        reached.append(done["attention"]["density"])
        errors.append(relative_error(read_tensors("a.safetensors")["latents"], dense))
    assert 1 >= reached[0] > reached[1] > reached[2]
    assert errors[0] < errors[1] < errors[2]
    assert f"computed {reached[1]:.1%} of the blocks" in run(*TRAINED, "--attention", "sparse").stdout


def test_a_short_video_stays_dense():
    job = ["generate", "-p", "a red circle moving left", "--steps", 2, "--no-decode"]
    assert "skipped nothing" in run(*job, "--attention", "sparse", "-o", "a.safetensors").stdout
    assert np.array_equal(read_tensors("a.safetensors")["latents"], made(*job)["latents"])
    assert "attention" not in report(*job)


@pytest.mark.parametrize(
    ("family", "output"),
    [("wan", "a.mp4")] + [("causal", f"a.{kind}") for kind in ("mp4", "webm", "gif", "safetensors")],
)
def test_the_record_has_what_was_reached(family, output):
    job = [word for word in JOBS[family] if word != "--no-decode"]
    reached = report(*job, "--video-frames", 13 if family == "wan" else 9, "--attention-density", 0.3, "-o", output)
    record = report("info", output)
    assert record["attention_reached"] == reached["attention"]
    assert 0.3 < reached["attention"]["density"] < 0.5
    assert reached["attention"]["error"] > 0
    assert (record["attention"], record["attention_density"]) == ("sparse", 0.3)


def test_the_plan_counts_only_the_blocks_that_a_density_keeps():
    flops = [report(*TRAINED, *flags, "--dry-run")["plan"]["flops"] for flags in ([], ["--attention-density", 0.1])]
    assert flops[1] < flops[0] / 2


@pytest.mark.parametrize("backend", ["simulated", "gpu"], indirect=True)
def test_a_gpu_chooses_the_same_blocks(backend):
    def on_the_gpu(*job):
        done = run(*job, "--backend", "cuda", "--json", "-o", "gpu.safetensors", **backend.options)
        assert "CPU" not in done.stderr
        return json.loads(done.stdout)["attention"], read_tensors("gpu.safetensors")

    job = [*JOBS["wan"], "--attention-density", 0.3]
    reached, tensors = on_the_gpu(*job)
    assert reached == pytest.approx(report(*job, "-o", "cpu.safetensors")["attention"], rel=1e-3)
    assert_matches_the_oracle("wan", tensors)
    assert_matches_the_oracle("fast", on_the_gpu(*JOBS["h3"], *fast_h3())[1])


@needs_mpi
@pytest.mark.parametrize("sequence", [1, 2])
def test_ranks_give_the_same_result_and_report_all_heads(sequence):
    split = ["--sequence-ranks", sequence]
    job = [*JOBS["wan"], "--attention-density", 0.3]
    alone = report(*job, "-o", "a.safetensors")["attention"]
    assert json.loads(run(*job, *split, "--json", "-o", "b.safetensors", ranks=2).stdout)["attention"] == pytest.approx(
        alone, rel=1e-3
    )
    assert_matches_the_oracle("wan", read_tensors("b.safetensors"))
    assert_matches_the_oracle("fast", made(*JOBS["h3"], *fast_h3(), *split, ranks=2))
