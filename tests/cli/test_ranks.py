"""Real mpirun jobs."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from cases import CASES, check_case, name_of
from h3_forms import MODEL, SMALL
from outputs import files, finished_frames
from support import (
    BUILD,
    CIRCLE,
    FOX,
    LTX,
    MAGI,
    PROGRAM,
    QWEN,
    ROOT,
    TENSOR_SPLIT,
    WAN,
    edit_json,
    launcher,
    made,
    read_tensors,
    refused,
    relative_error,
    report,
    run,
    write_sparse,
    write_tensors,
)
from test_memory import deepened

pytestmark = pytest.mark.skipif(not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="built without Open MPI")

SHARED_CASES = [path for path in CASES if path.parent.name != "lora" and '"bake"' not in path.read_text()]
# For assert_same, since the default is bf16 on some processors.
F32 = ["--type", "f32"]
TINY_WAN = ["generate", "-m", WAN / "t2v", *FOX]
TINY_LTX = [
    "generate",
    "-m",
    LTX / "dev",
    "-p",
    "rain",
    "-W",
    64,
    "-H",
    64,
    "--video-frames",
    9,
    "--steps",
    2,
    "--stg-blocks",
    1,
]
TINY_MAGI = ["generate", "-m", MAGI / "base", "--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
TINY_MAGI += ["-p", "a fox", "-W", 32, "-H", 32, "--video-frames", 48, "--chunk-frames", 2, "--steps", 8, "--no-decode"]
TINY_H3 = [*SMALL, "-m", MODEL, "--no-decode"]
TINY_CAUSAL = ["generate", "-m", "demo-causal", "-p", "a red circle moving left", "--no-decode"]


def messages_in(stderr):
    return [line for line in stderr.splitlines() if line.startswith("mutoscope: ")]


def refused_on(ranks, *arguments, **options):
    before = sorted(Path.cwd().iterdir())
    (message,) = messages_in(run(*arguments, ranks=ranks, status=2, **options).stderr)
    assert sorted(Path.cwd().iterdir()) == before
    return message


def assert_same(got, expected):
    assert got.keys() == expected.keys()
    for name in expected:
        assert relative_error(got[name], expected[name]) < 2e-5, name


def splits_of(path):
    """Gives the counts of ranks that a case runs on, each with its --sequence-ranks. MAGI-1 takes only 1."""
    steps = json.loads(path.read_text())["steps"]
    if steps[0][0] != "generate":
        return [(2, None), (3, None), (4, None)]
    if path.parent.name in ("magi", "flowcache", "streaming_options") and "-m ../wan/" not in " ".join(steps[0]):
        return [(2, 1), (3, 1), (4, 1)]
    # These cases differ only in what happens outside the transformer.
    return [(2, 2)] if path.parent.name == "samplers" else [(3, 1), (3, 3), (4, 2)]


@pytest.mark.parametrize(
    ("path", "ranks", "sequence"),
    [(path, *split) for path in SHARED_CASES for split in splits_of(path)],
    ids=lambda value: name_of(value) if isinstance(value, Path) else None,
)
def test_case(path, ranks, sequence, tmp_path):
    try:
        check_case(path, tmp_path, *(["--sequence-ranks", sequence] if sequence else []), ranks=ranks)
    except AssertionError as fault:
        heads = re.search(r"has (\d+) attention heads?, so", str(fault))
        if not heads or int(heads[1]) >= ranks // (sequence or 1):
            raise
        pytest.skip("the model has fewer heads than ranks")


@pytest.mark.parametrize(
    ("command", "ranks", "teams", "sequence"),
    [
        (TINY_WAN, 8, 2, 2),
        (TINY_LTX, 6, 2, 3),
        # Some ranks have no heads, and some have no tokens.
        ([*TINY_WAN, "--video-frames", 1], 5, 1, 5),
        ([*TINY_LTX, "--video-frames", 1], 5, 1, 5),
        (TINY_H3, 5, 1, 5),
        (TINY_CAUSAL, 5, 1, 5),
    ],
)
def test_tokens_are_shared_out(command, ranks, teams, sequence):
    split = ["--guidance-ranks", teams, "--sequence-ranks", sequence]
    assert_same(made(*command, *F32, *split, ranks=ranks), made(*command, *F32))


def split_of(result):
    return tuple(result["settings"][name] for name in ("guidance_ranks", "sequence_ranks"))


def test_without_a_flag_the_ranks_take_the_split_with_the_least_traffic():
    def traffic(split):
        flags = ["--guidance-ranks", split[0], "--sequence-ranks", split[1]]
        return report(*TINY_WAN, "--dry-run", "--ranks", 4, *flags)["plan"]["traffic_bytes"]

    least = min([(1, 1), (1, 2), (1, 4), (2, 1), (2, 2)], key=traffic)
    assert split_of(report(*TINY_WAN, "--no-decode", ranks=4)) == least
    for command, ranks, split in (
        (TINY_WAN, 4, least),
        (TINY_WAN, 2, (2, 1)),
        (TINY_WAN, 5, (1, 5)),
        ([*TINY_WAN, "--guidance-ranks", 2], 4, (2, 1)),
        ([*TINY_WAN, "--sequence-ranks", 2], 4, (1, 2)),
        (TINY_MAGI, 2, (1, 1)),
        (TINY_MAGI, 3, (3, 1)),
    ):
        assert split_of(report(*command, "--dry-run", "--ranks", ranks)) == split


@pytest.mark.parametrize(
    ("command", "ranks", "teams"),
    [
        (TINY_WAN, 2, 2),
        (TINY_WAN, 6, 2),
        (TINY_LTX, 4, 2),
        (TINY_LTX, 3, 3),
        (TINY_LTX, 4, 4),
        (TINY_MAGI, 4, 2),
        (TINY_MAGI, 3, 3),
    ],
)
def test_guidance_passes_are_shared_out(command, ranks, teams):
    assert_same(made(*command, *F32, "--guidance-ranks", teams, ranks=ranks), made(*command, *F32))
    alone = report(*command, "--dry-run")["plan"]["networks"]["transformer"]["flops"]
    plans = report(*command, "--dry-run", "--ranks", teams, "--guidance-ranks", teams)["plan"]["ranks"]
    assert max(plan["networks"]["transformer"]["flops"] for plan in plans) < 0.9 * alone


@pytest.mark.parametrize("command", [CIRCLE, TINY_LTX, TINY_MAGI])
def test_in_bf16_two_ranks_are_as_near_to_f32_as_one(command):
    exact = made(*command, *F32)["latents"]
    alone = relative_error(made(*command, "--type", "bf16")["latents"], exact)
    for sequence in [1] if command is TINY_MAGI else [1, 2]:
        shared = made(*command, "--type", "bf16", "--sequence-ranks", sequence, ranks=2)
        assert 0 < relative_error(shared["latents"], exact) < 1.5 * alone


def test_a_team_may_have_no_pass_in_a_second_stage():
    command = [*TINY_LTX, *F32, "--upsampler", LTX.parent / "ltx2_options/upsampler", "--no-decode"]
    command += ["--stage-two-lora", LTX / "sparse.safetensors"]
    assert_same(made(*command, "--guidance-ranks", 2, ranks=2), made(*command))


def test_all_ranks_skip_the_same_steps():
    command = [*CIRCLE, *F32, "--cache-mode", "flowcache", "--cache-threshold", 0.2, "--no-decode", "-o"]
    alone, shared = report(*command, "a.safetensors"), report(*command, "b.safetensors", ranks=2)
    assert shared["cache"] == alone["cache"]
    assert alone["cache"]["reused_steps"] > 0
    assert_same(read_tensors("b.safetensors"), read_tensors("a.safetensors"))


def test_ranks_stream_their_slices_to_the_same_bits(tmp_path):
    command = [
        "generate",
        "-m",
        deepened(WAN / "two_experts", tmp_path / "deep", "blocks", 8, {72: 30000}, ffn_dim=30000),
    ]
    edit_json(tmp_path / "deep/model_index.json", transformer_2=[None, None], boundary_ratio=None)
    command += [*FOX, "--no-decode", *F32, *TENSOR_SPLIT]
    plan = report(*command, "--dry-run", "--max-memory", 1, ranks=2)["plan"]
    assert plan["networks"]["transformer"]["streamed_bytes"] > 0
    tight = made(*command, "--max-memory", max(rank["peak_bytes"] for rank in plan["ranks"]), ranks=2)
    assert np.array_equal(tight["latents"], made(*command, ranks=2)["latents"])


def test_a_random_seed_and_a_piped_prompt_are_rank_0s():
    done = run(
        "generate",
        "--prompt-file",
        "/dev/stdin",
        *F32,
        "-s",
        -1,
        "--json",
        "-o",
        "a.safetensors",
        ranks=2,
        input="a red circle moving left",
    )
    assert_same(read_tensors("a.safetensors"), made(*CIRCLE, *F32, "-s", json.loads(done.stdout)["settings"]["seed"]))
    assert done.stderr.count("running on the CPU") == 1


def test_other_commands_run_once():
    assert run("--version", ranks=2).stdout == run("--version").stdout
    inspect = ["lora", "inspect", ROOT / "models/loras/grow.safetensors"]
    assert run(*inspect, ranks=2).stdout == run(*inspect).stdout


def test_a_split_that_can_not_work_is_refused_with_the_counts_that_can():
    counts = "Use 1 to 4 ranks, or a multiple of 2 up to 8 with --guidance-ranks 2"
    assert counts in refused_on(5, *TINY_WAN, *TENSOR_SPLIT)
    assert "or --sequence-ranks 2, 3 or 6" in refused(*TINY_WAN, "--dry-run", "--ranks", 6, *TENSOR_SPLIT)
    assert refused_on(3, *TINY_WAN, "--sequence-ranks", 2).endswith("It can be 1 or 3")
    assert "It can be 1" in refused(*TINY_WAN, "--sequence-ranks", 2)
    magi = run(*TINY_MAGI, "--dry-run", "--ranks", 2, "--sequence-ranks", 2, status=2)
    assert "can't split its tokens" in magi.stderr
    assert refused_on(3, *TINY_WAN, "--guidance-ranks", 2).endswith("It can be 1")
    assert "It can be 1, 2 or 4" in refused(*TINY_LTX, "--dry-run", "--ranks", 8, "--guidance-ranks", 8)
    assert "1 guidance pass " in refused(*TINY_WAN, "--cfg-scale", 1, "--dry-run", "--ranks", 2, "--guidance-ranks", 2)
    assert "Use 1 to 8 ranks" in refused("rewrite", "-m", QWEN / "moe", "--dry-run", "--ranks", 9)
    assert "mpirun" in refused(*TINY_WAN, "--ranks", 2)
    for flag in ("--ranks", "--guidance-ranks", "--sequence-ranks"):
        assert flag in refused(*TINY_WAN, "--dry-run", flag, 0)


def test_a_mistake_gets_one_message_whichever_ranks_find_it():
    assert refused_on(3, *TINY_WAN, "--steps", 0).startswith("mutoscope: --steps")
    assert "--nonsense" in refused_on(2, "generate", "--nonsense")
    assert "its folder does not exist" in refused_on(2, *TINY_WAN, "-o", "absent/fox.mp4")
    for flags, words in (
        (["-m", "absent"], "no such folder"),
        (["--flow-shift", 9], "flow_shift"),
        (["--guidance-ranks", 3], "--guidance-ranks"),
        (["--sequence-ranks", 1], "--sequence-ranks"),
        (["--cache-mode", "flowcache"], "rank 0 has"),
        (["--backend", "reference"], "--backend"),
    ):
        message = refused_on(2, *TINY_WAN, ":", "-n", 1, PROGRAM, *TINY_WAN, *flags)
        assert message.startswith("mutoscope: rank 2: ")
        assert words in message


def test_another_mpis_launcher_is_refused(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    assert "Open MPI's mpirun" in refused(*CIRCLE)


def test_mpi_is_not_loaded_without_a_launcher(monkeypatch):
    monkeypatch.setenv("LD_DEBUG", "files")
    assert "libmpi" not in run(*TINY_WAN, "-o", "fox.safetensors").stderr


def start_long_video(*flags, program=PROGRAM):
    """Returns once some chunks are finished, with the ranks' process ids."""
    command = [program, "generate", "-m", "demo-causal", "-p", "a red circle moving left", "--video-frames", "99993"]
    job = subprocess.Popen(
        [*launcher(2), *command, *flags, "-o", "long.safetensors"], stderr=subprocess.PIPE, text=True
    )
    deadline = time.monotonic() + 100
    while not any(path.stat().st_size > 100_000 for path in Path.cwd().glob(".mutoscope-partial-*/output")):
        assert job.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.05)
    ranks = {}
    for child in Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split():
        ranks[int(re.findall(rb"OMPI_COMM_WORLD_RANK=(\d+)", Path(f"/proc/{child}/environ").read_bytes())[0])] = int(
            child
        )
    return job, ranks


def is_running(process):
    status = Path(f"/proc/{process}/status")
    return status.exists() and "zombie" not in status.read_text()


@pytest.mark.parametrize(("rank", "how"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGTERM)])
def test_when_a_rank_is_killed_all_stop_and_leave_only_the_latents(rank, how):
    def clears_up():
        for left in Path.cwd().iterdir():
            shutil.rmtree(left) if left.is_dir() else left.unlink()
        job, ranks = start_long_video()
        os.kill(ranks[rank], how)
        messages = messages_in(job.communicate(timeout=10)[1])
        assert job.returncode != 0
        time.sleep(0.3)
        assert not any(map(is_running, ranks.values()))
        assert not Path("long.safetensors").exists()
        assert finished_frames() >= 3
        said = rank == 0 or re.fullmatch(
            r"mutoscope: a rank was killed.*long\.unfinished\.safetensors.*", "".join(messages)
        )
        return said and files() == ["long.safetensors.state", "long.unfinished.safetensors"]

    # mpirun leaves the others a quarter of a second for that, which a busy machine may not grant them.
    assert any(clears_up() for _ in range(3))


def test_ranks_with_other_weights_of_the_same_name_and_size_are_refused(model):
    model = model.rename(model.with_name("t2v"))
    path = model / "transformer/diffusion_pytorch_model.safetensors"
    path.write_bytes(path.read_bytes()[:-1000] + b"\x3f" * 1000)
    assert "fingerprint" in refused_on(2, *TINY_WAN, ":", "-n", 1, PROGRAM, *TINY_WAN, "-m", model)


def test_a_rank_that_fails_in_the_middle_stops_the_others(tmp_path_factory):
    noise = made(*TINY_WAN, "--no-decode")["latents"]
    Path("made.safetensors").unlink()
    inputs = [tmp_path_factory.mktemp("rank") / "inputs.safetensors" for _ in range(2)]
    # Ranks compare samples of their inputs, and behind this padding none falls on the first channel.
    padding = {"padding": " " * 8_000_000}
    write_tensors(inputs[0], {"noise": noise}, padding)
    noise[:, 0] = 3e38
    write_tensors(inputs[1], {"noise": noise}, padding)
    command = [*TINY_WAN, "--inputs", inputs[0], ":", "-n", 1, PROGRAM, *TINY_WAN, "--inputs", inputs[1]]
    (message,) = messages_in(run(*command, ranks=2, status=1).stderr)
    assert "NaN" in message
    assert list(Path.cwd().iterdir()) == []


def test_ctrl_c_on_mpirun_leaves_the_finished_chunks():
    job, _ = start_long_video()
    job.send_signal(signal.SIGINT)
    job.communicate(timeout=20)
    # Which of the two it is depends on how soon mpirun kills the ranks.
    kept = min(Path.cwd().glob("long.*.safetensors"))
    assert kept.name in ("long.partial.safetensors", "long.unfinished.safetensors")
    assert len(made("decode", "-m", "demo-causal", kept)["video"]) >= 9


def test_interrupting_all_ranks_keeps_the_finished_chunks():
    job, ranks = start_long_video()
    for process in ranks.values():
        os.kill(process, signal.SIGINT)
    (message,) = messages_in(job.communicate(timeout=10)[1])
    assert "The finished chunks are kept" in message
    assert len(read_tensors("long.partial.safetensors")["video"]) >= 9


def widened(folder):
    """The tiny Wan with 12 blocks of Wan 1.3B's width, as sparse files."""
    shutil.copytree(WAN / "two_experts", folder)
    edit_json(folder / "model_index.json", transformer_2=[None, None], boundary_ratio=None)
    path = folder / "transformer/diffusion_pytorch_model.safetensors"
    grown = {40: 1536, 6 * 40: 6 * 1536, 72: 8960}
    shapes = {
        re.sub(r"^blocks\.\d+", f"blocks.{layer}", name): [grown.get(size, size) for size in values.shape]
        for name, values in read_tensors(path).items()
        for layer in range(12)
    }
    write_sparse(path, shapes)
    edit_json(
        folder / "transformer/config.json", num_attention_heads=12, attention_head_dim=128, ffn_dim=8960, num_layers=12
    )
    return 4 * sum(int(np.prod(shape)) for name, shape in shapes.items() if name.startswith("blocks."))


def test_a_rank_holds_only_its_slices_even_while_it_loads(tmp_path):
    blocks = widened(tmp_path / "wide")
    command = ["generate", "-m", "wide", *FOX, "--steps", 1, "--cfg-scale", 1, "--no-decode", "--type", "f32"]
    command += TENSOR_SPLIT
    plans = report(*command, "--dry-run", "--ranks", 4)["plan"]["ranks"]
    whole = report(*command, "--dry-run")["plan"]["networks"]["transformer"]["weight_bytes"]
    rest = whole - blocks
    assert all(plan["networks"]["transformer"]["weight_bytes"] - rest < 0.26 * blocks for plan in plans)
    alone = report(*command)
    assert alone["peak_bytes"] < alone["plan"]["peak_bytes"]
    program = report(*TINY_WAN, "--no-decode", ranks=4)["peak_bytes"]
    assert report(*command, ranks=4)["peak_bytes"] - program - rest < 0.3 * blocks


def test_the_plan_counts_the_traffic():
    config = json.loads((WAN / "t2v/transformer/config.json").read_text())
    width = config["num_attention_heads"] * config["attention_head_dim"]

    def traffic_of_a_frame(sequence):
        command = [*TINY_WAN, *F32, "--dry-run", "--ranks", 4, "--sequence-ranks", sequence, "--video-frames"]
        less, more = (report(*command, frames)["plan"]["ranks"][3]["networks"]["transformer"] for frames in (5, 9))
        return more["traffic_bytes"] - less["traffic_bytes"]

    # A latent frame has four tokens, and there are two steps of two passes, which share their first self-attention.
    blocks = 2 * 2 * config["num_layers"]
    attentions = blocks - 2
    # A self-attention sums its result and the squares of Q and K. The rest sums two results and the squares of a Q.
    assert traffic_of_a_frame(1) == 4 * (attentions * (width + 2) + blocks * (2 * width + 1)) * 4 * (2 * 3 / 4)
    # With one of the tokens, a rank exchanges Q, K, V and the result, and sends its velocity to the three others.
    assert traffic_of_a_frame(4) == (attentions * 4 * width * 3 / 4 + 2 * 2 * 4 * config["out_channels"] * 3) * 4
    assert "traffic" in run(*TINY_WAN, "--dry-run", "--ranks", 4).stdout


@pytest.fixture
def gpus(simulated, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_COUNT", "4")
    monkeypatch.setenv("SIMULATED_GPU_LOG", "calls")
    if not (BUILD / "simulated/libmutoscope-nccl.so").exists():
        pytest.skip("built without NCCL")
    return {"program": simulated}


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        (TINY_WAN, ["--sequence-ranks", 2]),
        (TINY_LTX, ["--guidance-ranks", 2]),
        (["rewrite", "-m", QWEN / "moe", "-p", "a cat", "--raw", "--max-tokens", 4], []),
    ],
)
def test_simulated_gpus_exchange_through_nccl(gpus, command, flags):
    command = [*command, "--type", "f32"]
    assert_same(made(*command, *flags, "--backend", "cuda", ranks=4, **gpus), made(*command))
    assert "nccl" in Path("calls").read_text()


def test_without_nccl_they_exchange_through_the_host(gpus):
    root = shutil.copytree(Path(gpus["program"]).parents[1], "copy")
    Path(root, "lib/libmutoscope-nccl.so").unlink()
    command = [*TINY_WAN, *F32]
    done = run(*command, "--sequence-ranks", 2, "-o", "a.safetensors", ranks=4, program="copy/bin/mutoscope")
    assert done.stderr.count("through the host") == 1
    assert_same(read_tensors("a.safetensors"), made(*command))


def test_ranks_do_not_share_a_gpu(gpus, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_COUNT", "2")
    monkeypatch.delenv("SIMULATED_GPU_LOG")
    assert "one rank for each GPU" in refused_on(3, *TINY_WAN, **gpus)


def test_gpus_that_lose_each_other_stop(gpus, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_REFUSES", "network")
    (message,) = messages_in(run(*TINY_WAN, *TENSOR_SPLIT, "-o", "fox.safetensors", ranks=2, status=1, **gpus).stderr)
    assert "the GPUs can't reach each other" in message
    assert [path.name for path in Path.cwd().glob("fox*")] == ["fox.safetensors.state"]


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_all_to_all_works_even_after_one_was_given_up(ranks):
    out = run("cpu", program=BUILD / "bin/mutoscope-all-to-all", ranks=ranks).stdout
    assert "a planned failure" in out
    assert "all arrived" in out


@pytest.mark.parametrize("with_nccl", [True, False])
def test_all_to_all_on_simulated_gpus(gpus, with_nccl):
    root = shutil.copytree(Path(gpus["program"]).parents[1], "copy", symlinks=True)
    program = shutil.copy(BUILD / "bin/mutoscope-all-to-all", "copy/bin")
    if not with_nccl:
        Path(root, "lib/libmutoscope-nccl.so").unlink()
    assert "all arrived" in run("cuda", program=program, ranks=3).stdout
    assert ("nccl" in Path("calls").read_text()) == with_nccl
