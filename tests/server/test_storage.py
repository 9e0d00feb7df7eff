"""--data-dir, across restarts and failures."""

import contextlib
import os
import random
import resource
import shutil
import sqlite3
from pathlib import Path

import pytest
from outputs import fake_ffmpeg
from serving import ENDLESS, FOX, IMAGES, PATIENT, TI2V, TINY, Server, error_in, generated, until
from support import FOX as FOX_FLAGS
from support import ROOT, WAN, run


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
    job = {"prompt": "a", "input_reference": (IMAGES / "first.png").read_bytes(), "extra_body": FOX}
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


def spoil(path):
    """It keeps the size, as `cp` of another fine-tune does."""
    path.write_bytes(path.read_bytes()[:-4000] + b"\x3e" * 4000)


@pytest.fixture
def own_model(tmp_path):
    return shutil.copytree(TINY[1], tmp_path / "own" / TINY[1].name)


def test_jobs_wait_for_their_own_weights_whatever_the_name(serve, own_model):
    server = serve(*TINY, *PATIENT)
    running, waiting = server.start(), server.submit(FOX)
    server.stop()
    path = min((own_model / "transformer").glob("*.safetensors"))
    whole = path.read_bytes()
    spoil(path)
    server = serve("-m", own_model)
    assert server.video(running)["status"] == "queued"
    server.delete(running)
    assert server.make(FOX)
    assert "the same name, but other weights" in server.video(waiting)["notes"][-1]
    server.stop()
    path.write_bytes(whole)
    assert serve("-m", own_model).content(waiting) == generated(*TINY, *FOX_FLAGS)


@pytest.mark.parametrize("harm", [spoil, lambda path: os.truncate(path, 100)], ids=["overwritten", "truncated"])
@pytest.mark.parametrize("part", ["transformer", "text_encoder", "vae"])
def test_weights_that_change_under_a_server_fail_its_jobs(serve, own_model, part, harm):
    server = serve("-m", own_model)
    first = server.submit(FOX)
    expected = server.content(first)
    path = min((own_model / part).glob("*.safetensors"))
    harm(path)
    assert f"{part}/{path.name}: changed on disk" in server.wait(server.submit(FOX))["error"]["message"]
    assert server.content(first) == expected


def test_a_served_model_may_be_moved(serve, own_model):
    server = serve("-m", own_model)
    own_model.rename("elsewhere")
    assert server.make(FOX) == generated(*TINY, *FOX_FLAGS)


def test_with_closed_streams_the_log_ends_up_in_no_file(serve):
    server = serve(*TINY, preexec_fn=lambda: [os.close(number) for number in (0, 2)])
    assert server.make(FOX)
    server.stop()
    assert files_with(" completed in ") == []


def test_nothing_of_a_job_leaves_the_data_folder(serve, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    # With the job's folder gone, no more can be written there than on a full disk.
    environment = fake_ffmpeg(tmp_path_factory.mktemp("bin"), 'rm -r "$(dirname "$PWD")"; exit 1')
    server = serve(*TINY, env=environment | {"TMPDIR": str(outside), "XDG_CACHE_HOME": str(outside)})
    assert server.wait(server.submit(FOX))["status"] == "failed"
    assert files_with(FOX["prompt"], outside) == []


def files_with(text, folder="data"):
    return [path for path in Path(folder).rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def test_a_deleted_prompt_is_in_no_file(serve):
    server = serve(*TINY, *PATIENT, "--max-queue", 200)
    rng = random.Random(0)
    names = {server.submit(FOX | {"prompt": "secret finished;"}): "secret finished;"}
    server.content(*names)
    running = server.start(ENDLESS | {"prompt": "secret running;"})
    # Rows of many lengths make the database move them from page to page.
    for index in range(120):
        names[server.submit(FOX | {"prompt": f"secret {index};" * rng.choice([1, 5, 30, 900])})] = f"secret {index};"
    for name in rng.sample(sorted(names), len(names)):
        assert files_with(names[name])
        server.delete(name)
        assert files_with(names[name]) == []
    with contextlib.closing(sqlite3.connect("data/jobs.sqlite")) as database:
        assert database.execute("PRAGMA freelist_count").fetchone() == (0,)  # it was rebuilt
    server.delete(running)
    until(lambda: not Path("data/videos", running).exists())
    assert files_with("secret") == []


def test_videos_can_go_without_their_records(serve):
    server = serve(*TINY)
    assert FOX["prompt"].encode() in server.make(FOX)
    plain = server.make(FOX | {"no_record": True})
    assert FOX["prompt"].encode() not in plain
    server.stop()
    assert serve(*TINY, "--no-record").make(FOX) == plain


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


@pytest.mark.parametrize("optional_columns", [[], ["summary", "size"]])
def test_version_1_still_opens(serve, loras, optional_columns):
    sql((ROOT / "tests/data/jobs_version_1.sql").read_text())
    for column in optional_columns:
        sql(f"ALTER TABLE videos ADD COLUMN {column} TEXT NOT NULL DEFAULT ''")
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
        (lambda: sql("PRAGMA user_version = 3"), "later version"),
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
