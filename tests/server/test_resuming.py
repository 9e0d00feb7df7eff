"""A job goes on from its saved state after the server has stopped or died."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from serving import ENDLESS, FOX, PATIENT, TINY, until
from support import BUILD, LTX, QWEN, read_tensors, write_tensors

LONG = FOX | {"size": "64x64", "frames": 9, "steps": 150}
EACH_STEP = ["--save-every", 0]
needs_mpi = pytest.mark.skipif(not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="built without Open MPI")


def ranks_of(server):
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


def stop_after(server, name, percent, number):
    until(lambda: server.video(name)["progress"] >= percent, 0.005)
    server.process.send_signal(number)
    server.process.wait(60)


def files_of(name):
    return sorted(path.name for path in Path("data/videos", name).iterdir())


def check_resumed(server, name, job):
    """The undisturbed job comes second, on the same server."""
    video = server.content(name)
    other = server.submit(job | {"save_every": 1000})
    assert video == server.content(other)
    thumbnails = {server.get(f"/v1/videos/{one}/content?variant=thumbnail").content for one in (name, other)}
    assert len(thumbnails) == 1
    added = [note for note in server.video(name)["notes"] if note not in server.video(other)["notes"]]
    assert added
    assert all(note.startswith("resuming from the saved state") for note in added), added
    assert files_of(name) == ["thumbnail.png", "video.mp4"]


def test_a_job_that_gets_further_outlives_any_number_of_deaths(serve):
    model = [*TINY, "--rewriter", QWEN / "moe", *EACH_STEP]
    job = LONG | {"max_tokens": 8}
    server = serve(*model)
    name = server.submit(job)
    for percent in (10, 20, 30, 40):
        stop_after(server, name, percent, signal.SIGKILL)
        server = serve(*model)
        assert server.video(name)["progress"] >= percent - 2
    check_resumed(server, name, job)


@pytest.mark.parametrize(
    ("model", "job", "number"),
    [
        (TINY, LONG, signal.SIGINT),
        ([*TINY, "--no-record"], LONG | {"causal": True, "frames": 189, "steps": 8}, signal.SIGTERM),
        (TINY, LONG | {"frames": 33, "window_frames": 9, "steps": 24, "save_every": 0}, signal.SIGKILL),
    ],
    ids=["clip", "chunks", "windows"],
)
def test_a_stop_loses_no_work(serve, model, job, number):
    server = serve(*model)
    name = server.submit(job)
    stop_after(server, name, 30, number)
    check_resumed(serve(*model), name, job)


def test_a_job_whose_length_was_predicted_resumes(serve):
    folder = shutil.copytree(LTX.parent / "ltx25/small", Path("ltx25"))
    shutil.copytree(LTX / "dev/scheduler", folder / "scheduler", dirs_exist_ok=True)
    (head,) = folder.glob("duration_head/*.safetensors")
    write_tensors(head, read_tensors(head) | {"mlp_out.bias": [-9.0]})
    model = ["-m", folder, "--vae", LTX / "dev", "--audio-vae", LTX / "dev", "--type", "f32"]
    job = {"prompt": "rain", "size": "64x64", "steps": 200, "fps": 8}
    server = serve(*model)
    name = server.submit(job)
    stop_after(server, name, 10, signal.SIGTERM)
    check_resumed(serve(*model), name, job)


@needs_mpi
def test_ranks_resume_together(serve):
    server = serve(*TINY, *EACH_STEP, ranks=2)
    name = server.submit(LONG)
    until(lambda: server.video(name)["progress"] >= 20, 0.005)
    for rank in ranks_of(server):
        os.kill(rank, signal.SIGKILL)
    server.process.wait(60)
    check_resumed(serve(*TINY, ranks=2), name, LONG)


def test_a_damaged_state_costs_only_its_work(serve):
    server = serve(*TINY)
    name = server.submit(LONG)
    stop_after(server, name, 10, signal.SIGTERM)
    (state,) = Path("data/videos", name).glob("*.state")
    os.truncate(state, state.stat().st_size - 1)
    server = serve(*TINY)
    assert server.content(name) == server.make(LONG)
    (note,) = server.video(name)["notes"]
    assert "state is not used" in note
    assert "/" not in note
    assert files_of(name) == ["thumbnail.png", "video.mp4"]


def test_the_state_goes_with_its_job(serve):
    server = serve(*TINY, *PATIENT, *EACH_STEP)
    name = server.start(ENDLESS | {"size": "128x128"})
    assert until(lambda: server.video(name)["seconds_left"]) > 0
    until(lambda: list(Path("data/videos", name).glob("*.state")))
    server.delete(name)
    until(lambda: not list(Path("data/videos").iterdir()))
