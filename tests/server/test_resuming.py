"""A job goes on from its saved state after the server has stopped or died."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import httpx
import pytest
from serving import FOX, PATIENT, TINY, until
from support import BUILD, LTX, QWEN, launcher, read_tensors, write_tensors

LONG = FOX | {"steps": 40}
RESUMING = "resuming from the saved state, after step "
needs_mpi = pytest.mark.skipif(not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="built without Open MPI")


def die(serve, model, job=None, calls=50, ranks=1):
    """The server is killed after `calls` syncs and renames, of which each step's saving makes five."""
    spy = [f"LD_PRELOAD={BUILD}/tests/libmutoscope-spy.so", "SPY_LOG=/dev/null", f"SPY_SIGNAL={calls} 9 0"]
    server = serve(*model, "--save-every", 0, launch=[*launcher(ranks), "env", *spy])
    if job:
        with contextlib.suppress(httpx.TransportError):  # The server may die before its reply is sent.
            server.submit(job)
    assert server.process.wait(90) != 0
    (folder,) = Path("data/videos").iterdir()
    return folder.name


def files_of(name):
    return sorted(path.name for path in Path("data/videos", name).iterdir())


def notes_after_resuming(server, name, job):
    """The video is that of an undisturbed job, which runs second. The result has the notes that this one lacks."""
    other = server.submit(job)
    assert server.content(name) == server.content(other)
    thumbnails = {server.get(f"/v1/videos/{one}/content?variant=thumbnail").content for one in (name, other)}
    assert len(thumbnails) == 1
    assert files_of(name) == ["thumbnail.png", "video.mp4"]
    return [note for note in server.video(name)["notes"] if note not in server.video(other)["notes"]]


def test_a_job_that_gets_further_outlives_any_number_of_deaths(serve):
    model, job = [*TINY, "--rewriter", QWEN / "moe"], LONG | {"max_tokens": 8}
    name = die(serve, model, job)
    for _ in range(3):
        die(serve, model, calls=30)
    with_another_model = serve()
    waiting = with_another_model.video(name)
    with_another_model.stop()
    (note,) = notes_after_resuming(serve(*model), name, job)
    step = int(note.removeprefix(RESUMING).split()[0])
    assert (waiting["status"], waiting["progress"]) == ("queued", int(5 + 85 * step / 40))
    assert step >= 10


@pytest.mark.parametrize(
    ("job", "ranks"),
    [
        (FOX | {"causal": True, "frames": 69, "steps": 4, "no_record": True}, 1),
        (FOX | {"frames": 21, "window_frames": 9, "steps": 6}, 1),
        pytest.param(FOX | {"steps": 24}, 2, marks=needs_mpi),
    ],
    ids=["chunks", "windows", "ranks"],
)
def test_a_death_loses_no_saved_work(serve, job, ranks):
    name = die(serve, TINY, job, 70, ranks)
    (note,) = notes_after_resuming(serve(*TINY, ranks=ranks), name, job)
    assert note.startswith(RESUMING)


@pytest.mark.parametrize("job", [FOX, FOX | {"causal": True, "frames": 21}], ids=["clip", "chunks"])
def test_a_death_once_the_video_is_whole_does_not_run_the_job_again(serve, job):
    """The spy's log of an undisturbed job tells which call gives the video its name."""
    spy = ["env", "XDG_CACHE_HOME=/dev/null", f"LD_PRELOAD={BUILD}/tests/libmutoscope-spy.so"]
    server = serve(*TINY, launch=[*spy, "SPY_LOG=calls"])
    whole = server.wait(server.submit(job))
    server.stop()
    path = Path("data/videos", whole["id"], "video.mp4")
    content, renaming = path.read_bytes(), f"rename {path.stat().st_ino}"
    calls = Path("calls").read_text().splitlines()
    call = len(calls) - calls[::-1].index(renaming)
    shutil.rmtree("data")

    server = serve(*TINY, launch=[*spy, "SPY_LOG=/dev/null", f"SPY_SIGNAL={call + 1} 9 0"])
    with contextlib.suppress(httpx.TransportError):
        server.submit(job)
    assert server.process.wait(90) != 0
    (path,) = Path("data/videos").glob("*/video.mp4")
    name = path.parent.name
    server = serve()  # Another model could not run the job.
    video = server.video(name)
    assert [video[key] for key in ("status", "settings", "notes")] == ["completed", whole["settings"], whole["notes"]]
    assert server.content(name) == content
    assert files_of(name) == ["thumbnail.png", "video.mp4"]


def test_a_damaged_state_costs_only_its_work(serve):
    job = FOX | {"steps": 16}
    name = die(serve, TINY, job)
    (state,) = Path("data/videos", name).glob("*.state")
    os.truncate(state, state.stat().st_size - 1)
    (note,) = notes_after_resuming(serve(*TINY), name, job)
    assert "state is not used" in note
    assert "/" not in note


def test_a_stop_saves_the_state_which_goes_with_its_job(serve):
    """This model predicts the length, which must not make the job look like another."""
    folder = shutil.copytree(LTX.parent / "ltx25/small", Path("ltx25"))
    shutil.copytree(LTX / "dev/scheduler", folder / "scheduler", dirs_exist_ok=True)
    (head,) = folder.glob("duration_head/*.safetensors")
    write_tensors(head, read_tensors(head) | {"mlp_out.bias": [-9.0]})
    model = ["-m", folder, "--vae", LTX / "dev", "--audio-vae", LTX / "dev", "--type", "f32", *PATIENT]
    server = serve(*model)
    name = server.submit({"prompt": "rain", "size": "128x128", "steps": 1000, "fps": 8, "save_every": 1000})
    percent = 5
    for number in (signal.SIGINT, signal.SIGTERM):
        until(lambda server=server, percent=percent: server.video(name)["progress"] > percent)
        assert until(lambda server=server: server.video(name)["seconds_left"]) > 0
        percent = server.video(name)["progress"]
        server.process.send_signal(number)
        server.process.wait(60)
        server = serve(*model)
        assert server.video(name)["progress"] >= percent
        until(lambda server=server: RESUMING in server.log())
    server.delete(name)
    until(lambda: not list(Path("data/videos").iterdir()))
