"""The server under a real mpirun."""

import os
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest
from serving import FOX, PATIENT, TINY, generated, until
from support import BUILD, PROGRAM, QWEN, WAN, run
from support import FOX as FOX_FLAGS

pytestmark = pytest.mark.skipif(not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="built without Open MPI")

JOB = FOX | {"loras": [{"name": "first", "strength": 0.8}]}
FLAGS = [*FOX_FLAGS, "--lora", "loras/first.safetensors:0.8"]
BY_TOKENS = ["--sequence-ranks", 2]


def rank_of(server, number):
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    for child in (child for task in tasks for child in (task / "children").read_text().split()):
        if f"OMPI_COMM_WORLD_RANK={number}".encode() in Path(f"/proc/{child}/environ").read_bytes().split(b"\0"):
            return int(child)
    raise LookupError(number)


def check_cancels_and_failures(server, expected):
    assert server.make(JOB) == expected
    for _ in range(3):
        server.delete(server.start())
        server.delete(server.submit(JOB))  # at whatever point it has reached
        assert server.make(JOB) == expected
    diverging = server.submit(FOX | {"loras": [{"name": "first", "strength": 1e30}]})
    assert "NaN" in server.wait(diverging)["error"]["message"]
    assert server.make(JOB) == expected


@pytest.mark.parametrize(("ranks", "teams", "sequence"), [(4, 1, 2), (4, 2, 1)])
def test_ranks_go_on_after_cancels_and_failures(serve, loras, ranks, teams, sequence):
    model = [*TINY, "--guidance-ranks", teams, "--sequence-ranks", sequence]
    expected = generated(*model, *FLAGS, ranks=ranks)
    check_cancels_and_failures(serve(*model, *PATIENT, "--lora-model-dir", loras, ranks=ranks), expected)


def test_simulated_gpus_connect_again_after_a_cancel(serve, loras, simulated, monkeypatch):
    if not (BUILD / "simulated/libmutoscope-nccl.so").exists():
        pytest.skip("built without NCCL")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setenv("SIMULATED_GPU_COUNT", "2")
    model, options = [*TINY, "--backend", "cuda", *BY_TOKENS], {"ranks": 2, "program": simulated}
    expected = generated(*model, *FLAGS, **options)
    monkeypatch.setenv("SIMULATED_GPU_LOG", "calls")
    check_cancels_and_failures(serve(*model, *PATIENT, "--lora-model-dir", loras, **options), expected)
    assert "nccl" in Path("calls").read_text()


def test_a_failure_on_another_rank_alone_fails_only_its_job(serve, loras):
    shutil.copytree(loras, "fewer", ignore=shutil.ignore_patterns("second.*"))
    second_rank = [":", "-n", 1, PROGRAM, "serve", *TINY, "--lora-model-dir", "fewer"]
    server = serve(*TINY, "--lora-model-dir", loras, *second_rank, launch=["mpirun", "--oversubscribe", "-n", 1])
    error = server.wait(server.submit(FOX | {"loras": [{"name": "second"}]}))["error"]
    assert error["message"].startswith("rank 1: the LoRA 'second'")
    assert server.make(JOB) == generated(*TINY, *FLAGS, *BY_TOKENS, ranks=2)
    # The split that the server has chosen also suits a job with one guidance pass.
    assert server.make(FOX | {"cfg_scale": 1})


def test_an_idle_rank_sleeps(serve):
    server = serve(*TINY, ranks=2)
    server.make(FOX)
    rank = rank_of(server, 1)
    # Its main thread is parked, where waiting inside an exchange would have it yield or nap.
    status = Path(f"/proc/{rank}/task/{rank}/status")
    until(
        lambda: (
            "S (sleeping)" in (before := status.read_text()) and server.get("/metrics") and before == status.read_text()
        )
    )


def test_a_lost_rank_stops_the_server_and_the_job_runs_again(serve):
    server = serve(*TINY, *PATIENT, ranks=2)
    running, waiting = server.start(), server.submit(FOX)
    os.kill(rank_of(server, 1), signal.SIGKILL)
    assert server.process.wait(60) != 0
    server = serve(*TINY, ranks=2)
    until(lambda: server.video(running)["progress"] >= 5)
    server.delete(running)
    assert server.content(waiting)


@pytest.mark.usefixtures("serve")
def test_a_mistake_of_rank_0_alone_ends_all():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run("serve", "-m", WAN / "t2v", "--listen-port", taken.getsockname()[1], ranks=2, status=2)
    assert done.stderr.count("mutoscope: ") == 1
    assert "--listen-port" in done.stderr


def test_ranks_rewrite_a_prompt_together(serve):
    model = [*TINY, "--rewriter", QWEN / "moe"]
    expected = generated(*model, *FOX_FLAGS, "--max-tokens", 8, *BY_TOKENS, ranks=2)
    server = serve(*model, ranks=2)
    for pause in (0, 0.01, 0.03, 0.1):
        name = server.submit(FOX)
        time.sleep(pause)
        server.delete(name)  # at whatever point it has reached
        assert server.make(FOX | {"max_tokens": 8}) == expected
