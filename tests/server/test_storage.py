"""--data-dir, across restarts and failures."""

import contextlib
import resource
import sqlite3
from pathlib import Path

import pytest
from serving import ENDLESS, FOX, PATIENT, PICTURES, TINY, Server, error_in, generated, until
from support import FOX as FOX_FLAGS
from support import ROOT, WAN, run

TI2V = ["-m", WAN / "ti2v", "--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]


def sql(script):
    Path("data").mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect("data/jobs.sqlite")) as database:
        database.executescript(script)


def refusal(*arguments):
    done = run("serve", *TINY, "--listen-port", 0, "--data-dir", "data", *arguments, status=2)
    assert done.stderr.count("\n") == 1
    return done.stderr


def test_kill_9_loses_no_accepted_job(serve):
    server = serve(*TI2V, *PATIENT)
    job = {"prompt": "a", "input_reference": (PICTURES / "first.png").read_bytes(), "extra_body": FOX}
    done = server.client().videos.create(**job).id
    expected = server.content(done)
    running = server.start()
    waiting = server.client().videos.create(**job).id
    server.kill()
    Path("data/videos/video_orphan").mkdir()
    Path(f"data/videos/{running}/.mutoscope-partial-1-a").mkdir()

    server = serve(*TI2V)
    until(lambda: server.video(running)["progress"] >= 5)
    assert not list(Path("data").rglob(".mutoscope-partial-1-*"))
    server.delete(running)
    assert server.content(waiting) == server.content(done) == expected
    assert sorted(path.name for path in Path("data/videos").iterdir()) == [done, waiting]


def test_a_job_that_the_server_keeps_dying_in_fails(serve):
    server = serve(*TINY, *PATIENT)
    fatal, innocent = server.submit(ENDLESS), server.submit(FOX)
    for end in [Server.stop] * 3 + [Server.kill] * 3:
        until(lambda server=server: server.video(fatal)["status"] == "in_progress")
        end(server)
        server = serve(*TINY)
    assert server.video(fatal)["error"]["code"] == "server_died"
    assert server.content(innocent)


def test_jobs_wait_for_their_own_model(serve):
    server = serve(*TINY, *PATIENT)
    running, waiting = server.start(), server.submit(FOX)
    server.stop()
    server = serve("--max-queue", 1)
    assert server.make(FOX)
    assert "another model" in server.log()
    assert (server.video(waiting)["status"], server.video(waiting)["model"]) == ("queued", "t2v_odd_heads")
    assert "waits for a server" in server.video(waiting)["notes"][-1]
    server.delete(running)
    server.stop()
    assert serve(*TINY).content(waiting) == generated(*TINY, *FOX_FLAGS)


def test_results_expire_only_if_asked(serve):
    server = serve(*TINY)
    name = server.submit(FOX)
    assert server.wait(name)["expires_at"] is None
    server.stop()
    server = serve(*TINY, "--expire-after", "2d")
    assert server.video(name)["expires_at"] == server.video(name)["completed_at"] + 2 * 86400
    server.stop()
    server = serve(*TINY, *PATIENT, "--expire-after", "1s")
    unfinished = [server.start(), server.submit(FOX)]
    until(lambda: server.http.get(f"/v1/videos/{name}").status_code == 404)
    assert not Path("data/videos", name).exists()
    assert [server.video(one)["status"] for one in unfinished] == ["in_progress", "queued"]


def test_version_1_still_opens(serve, loras):
    sql((ROOT / "tests/data/jobs_version_1.sql").read_text())
    folder = Path("data/videos/video_066379f21210f8000000000000000a")
    folder.mkdir(parents=True)
    (folder / "video.mp4").write_bytes(b"an old video")
    server = serve(*TINY, "--lora-model-dir", loras)
    done, failed, interrupted = server.get("/v1/videos?order=asc").json()["data"]
    assert server.content(done["id"]) == b"an old video"
    assert (done["prompt"], done["size"], done["notes"]) == ("水墨 fox", "32x32", ["a note"])
    assert failed["error"] == {"code": "generation_failed", "message": "a cause"}
    # Its empty negative prompt meant none, and still does.
    flags = [*TINY, *FOX_FLAGS, "--lora", "loras/first.safetensors:1/0.5"]
    assert server.content(interrupted["id"]) == generated(*flags, "-n", "") != generated(*flags)


def test_a_full_disk_refuses_jobs_and_loses_none(serve):
    server = serve(*TI2V, *PATIENT)
    expected = server.make(FOX)
    running, waiting = server.start(), server.submit(FOX)
    _, most = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, most))
    assert error_in(server.post(FOX), 507)["code"] == "disk_full"
    error_in(server.http.post("/v1/videos", data=FOX, files={"input_reference": bytes(5000)}), 507)
    assert len(server.get("/v1/videos").json()["data"]) == 3
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
    server.delete(running)
    assert server.content(waiting) == expected
    assert len(list(Path("data/videos").iterdir())) == 2


def test_a_folder_and_a_port_have_one_server(serve):
    server = serve(*TINY)
    assert "another server is using it" in refusal()
    assert "--listen-port" in refusal("--data-dir", "other", "--listen-port", server.port)
    assert server.make(FOX)


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda: sql("PRAGMA user_version = 2"), "later version"),
        (lambda: sql("PRAGMA application_id = 7"), "another program's"),
        (lambda: Path("data/jobs.sqlite").write_bytes(b"junk" * 4000), "Restore it"),
        (lambda: (path := Path("data/jobs.sqlite")).write_bytes(path.read_bytes()[:-4096] + bytes(4096)), "Restore it"),
        (lambda: Path("data/jobs.sqlite").unlink(), "missing or empty"),
    ],
    ids=["newer", "foreign", "junk", "damaged", "missing"],
)
def test_a_database_that_cannot_be_used_costs_no_video(serve, harm, words):
    server = serve(*TINY)
    server.make(FOX)
    server.stop()
    harm()
    assert words in refusal()
    assert len(list(Path("data").rglob("video.mp4"))) == 1


@pytest.mark.usefixtures("serve")
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--api-key", ""], "--api-key is empty"),
        (["--expire-after", "7"], "such as 90s"),
        (["--listen-port", 65536], "--listen-port"),
        (["--max-queue", 0], "--max-queue"),
        (["--lora-model-dir", "nowhere"], "is no folder"),
        (["--data-dir", "/dev/null"], "--data-dir"),
        (["-m", WAN / "incomplete"], "incomplete"),
    ],
)
def test_bad_arguments(arguments, words):
    assert words in refusal(*arguments)
