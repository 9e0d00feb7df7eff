"""Batches, and videos that go on from finished ones."""

import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import FOX, IMAGES, PATIENT, TI2V, TINY, error_in

FIRST = [{"name": "first"}]


def test_each_take_has_the_bits_of_its_job_alone(serve, loras):
    server = serve(*TINY, "--lora-model-dir", loras)
    batch = {"loras": FIRST, "seed": 7, "batch_count": 2, "sweep": {"lora:first": [0.5, [1, 0.25]], "cfg_scale": [3]}}
    reply = server.post(FOX | batch).json()
    takes = reply.pop("takes")
    assert reply == takes[0]
    assert [(take["batch"]["number"], take["batch"]["count"]) for take in takes] == [(n, 4) for n in (1, 2, 3, 4)]
    assert takes[1]["batch"]["label"] == "lora:first=0.5, cfg_scale=3, seed=8"
    videos = [server.content(take["id"]) for take in takes]
    assert len(set(videos)) == 4
    last = server.post(FOX | {"seed": 8, "cfg_scale": 3, "loras": [{"name": "first", "strength": [1, 0.25]}]}).json()
    assert (server.content(last["id"]), last["batch"], "takes" in last) == (videos[3], None, False)
    listed = server.get("/v1/videos", params={"batch": reply["batch"]["id"], "order": "asc"}).json()["data"]
    assert [(video["id"], video["batch"]) for video in listed] == [(take["id"], take["batch"]) for take in takes]


def test_every_take_keeps_the_uploads(serve):
    server = serve(*TI2V, *PATIENT)
    running = server.start()
    form = FOX | {"prompt": None, "prompts": json.dumps(["a cat", "a dog"]), "sweep": '{"fit": ["pad"]}'}
    image = {"input_reference": (IMAGES / "first.png").read_bytes()}
    cat, dog = server.http.post("/v1/videos", data=form, files=image).json()["takes"]
    alone = server.http.post("/v1/videos", data=FOX | {"prompt": "a dog", "fit": "pad"}, files=image).json()
    server.delete(cat["id"])
    server.delete(running)
    assert server.content(dog["id"]) == server.content(alone["id"])


def test_a_batch_is_queued_whole_or_not_at_all(serve, loras):
    server = serve(*TINY, *PATIENT, "--lora-model-dir", loras, "--max-queue", 3)
    kept = [server.start(), server.submit(FOX)]
    for batch, param, words in [
        ({"batch_count": 4}, "batch_count", "--max-queue"),
        ({"batch_count": 2**62}, "batch_count", "--max-queue"),
        ({"batch_count": 0}, "batch_count", "1 or more"),
        ({"prompts": []}, "prompts", "empty"),
        ({"prompts": ["a", 1]}, "prompts", "text"),
        ({"prompts": ["a", "<lora:none:1>"]}, "prompt", "take 2 (prompt=<lora:none:1>): "),
        ({"sweep": "[1"}, "sweep", "an object"),
        ({"sweep": {"steps": []}}, "sweep", "one or more"),
        ({"sweep": {"steps": [2, "many"]}}, "sweep", "whole number"),
        ({"sweep": {"steps": [2, 1001]}}, "steps", "take 2 (steps=1001): "),
        ({"sweep": {"lora:first": [1]}}, "sweep", "no such LoRA"),
        ({"sweep": {"lora:first": [str(loras)]}, "loras": FIRST}, "sweep", "as in 0.8"),
        *(({"sweep": {name: ["x"]}}, "sweep", "can't be swept") for name in ("loras", "init_image", "vae", "output")),
    ]:
        error = error_in(server.post(FOX | batch), 400)
        assert (error["param"], words in error["message"]) == (param, True), error
    assert "room for 2" in error_in(server.post(FOX | {"batch_count": 3}), 429)["message"]
    assert [video["id"] for video in server.get("/v1/videos?order=asc").json()["data"]] == kept
    assert [path.name for path in Path("data/videos").iterdir()] == kept[:1]


def test_a_store_from_before_batches_still_opens(serve):
    server = serve(*TINY)
    old = server.wait(server.submit(FOX))
    server.stop()
    with contextlib.closing(sqlite3.connect("data/jobs.sqlite")) as database:
        for column in ("batch", "take", "steps", "saved_steps", "outcome"):
            database.execute(f"ALTER TABLE videos DROP COLUMN {column}")
    server = serve(*TINY)
    assert server.video(old["id"]) == old
    first = server.post(FOX | {"batch_count": 2}).json()
    assert server.content(first["id"]) == server.content(old["id"])
    assert server.video(first["id"])["batch"] == first["batch"]


def test_a_finished_video_is_extended_by_its_id(serve):
    server = serve(*TINY, *PATIENT)
    source = server.submit(FOX)
    clip = server.content(source)
    running = server.start()
    more = {"prompt": "it runs", "steps": 2, "seconds": "0.25"}
    uploaded = server.http.post("/v1/videos", data=more, files={"extend": clip}).json()["id"]
    others = [
        server.submit(more | {"extend_video": source}),
        server.http.post("/v1/videos/extensions", data=more, files={"video[id]": (None, source)}).json()["id"],
        server.client().videos.extend(prompt="it runs", seconds="0.25", video=clip, extra_body={"steps": 2}).id,
    ]
    for wrong, words in ((running, "is in_progress"), ("../x", "no video"), (7, "text")):
        error = error_in(server.post(more | {"extend_video": wrong}), 400)
        assert (error["param"], words in error["message"]) == ("extend_video", True)
    assert error_in(server.http.post("/v1/videos/extensions", json=more), 400)["param"] == "video"
    server.delete(source)
    server.delete(running)
    assert {server.content(name) for name in others} == {server.content(uploaded)}
    assert float(server.video(uploaded)["seconds"]) > 5 / 16


def test_only_two_large_uploads_are_held_at_a_time(serve):
    server = serve(*TI2V, "--max-upload-mib", 64)
    image = (IMAGES / "first.png").read_bytes()
    before = server.peak_bytes()
    reply = server.http.post("/v1/videos", data=FOX, files={"input_reference": image + bytes(60 << 20)})
    assert reply.status_code == 200, reply.text
    assert server.peak_bytes() < before + (100 << 20)
    server.content(reply.json()["id"])
    before, files = server.peak_bytes(), {"input_reference": bytes(60 << 20)}
    with ThreadPoolExecutor(5) as pool:
        for reply in pool.map(lambda _: server.http.post("/v1/videos", data={"stpes": 2}, files=files), range(5)):
            assert error_in(reply, 400)["param"] == "stpes"
    assert server.peak_bytes() < before + (130 << 20)
    refusal = server.http.post("/v1/videos", data=FOX, files={"input_reference": bytes(65 << 20)})
    assert "--max-upload-mib" in error_in(refusal, 413)["message"]
    error_in(server.http.post("/v1/videos", files={"prompt": (None, "a" * (21 << 20))}), 413)
    error_in(server.http.request("GET", "/v1/videos", content=bytes(21 << 20)), 413)
