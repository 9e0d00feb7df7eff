"""Records and presets, which have the form of a job."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

from serving import FOX, IMAGES, PATIENT, TI2V, TINY, error_in, generated
from support import FOX as FOX_FLAGS
from support import LTX, QWEN, run


def record_of(path="alone.mp4"):
    return json.loads(run("info", path, "--json").stdout)


def frames_of(video):
    """The records of two equal videos may still differ, as in the names of their files."""
    Path("shown.mp4").write_bytes(video)
    return subprocess.check_output(["ffmpeg", "-v", "error", "-i", "shown.mp4", "-f", "framemd5", "-"])


def write_preset(path, **form):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(form, default=str))
    return path


def test_a_record_is_a_job(serve, loras, tmp_path):
    flags = [*TINY, *FOX_FLAGS, "--lora", "loras/first.safetensors:1/0.5", "-s", 9]
    expected = generated(*flags)
    record = record_of()
    server = serve(*TINY, "--lora-model-dir", loras, "--rewriter", QWEN / "moe")
    assert frames_of(server.make(record)) == frames_of(expected)
    changed = frames_of(server.make({"record": record, "seed": 10}))
    assert changed == frames_of(generated(*flags, "-s", 10)) != frames_of(expected)

    (loras / "sub").mkdir()
    (loras / "first.safetensors").rename(loras / "sub/renamed.safetensors")
    shutil.copy(loras / "second.safetensors", loras / "first.safetensors")
    assert server.post(record).json()["loras"] == [{"name": "sub/renamed", "strength": [1, 0.5]}]
    # A file outside the folder is found neither by its path nor by its fingerprint.
    outside = (loras / "sub/renamed.safetensors").rename(tmp_path / "outside.safetensors")
    record["adapters"][0]["path"] = str(outside)
    assert "fingerprint" in error_in(server.post(record), 400)["message"]
    assert "not among" in error_in(server.post(FOX | {"loras": [{"path": str(outside)}]}), 400)["message"]

    record["adapters"] = []
    old = {key: value for key, value in record.items() if key not in ("family", "fingerprints")}
    assert server.post(old).status_code == server.post(record | {"model": "renamed"}).status_code == 200
    for other in (
        record | {"family": "LTX"},
        record | {"fingerprints": record["fingerprints"] | {"transformer": "0" * 16}},
        record | {"upsampler": "x2"},
        old | {"model": "another"},
    ):
        assert error_in(server.post(other), 400)["code"] == "model_mismatch"
    for broken in ({"record": "{}"}, {"record": 7}, record | {"adapters": [7]}, record | {"inputs": "noise"}):
        error_in(server.post(broken), 400)


def test_a_records_files_are_uploaded_again(serve):
    model, image = ["-m", LTX / "distilled"], IMAGES / "first.png"
    flags = ["-p", "a", "-W", 32, "-H", 32, "--video-frames", 9, "--sigmas", "1,0.6"]
    expected = generated(*model, *flags, "-i", image, "--keyframe", f"8:{image}:0.5")
    record = record_of()
    server = serve(*model)
    error = error_in(server.post(record), 400)
    assert (error["param"], "'first.png'" in error["message"]) == ("input_reference", True)
    url = "data:image/png;base64," + base64.b64encode(image.read_bytes()).decode()
    assert error_in(server.post(record | {"input_reference": url}), 400)["param"] == "keyframes"
    files = {"record": json.dumps(record), "input_reference": image.read_bytes(), "keyframes": image.read_bytes()}
    made = server.content(server.http.post("/v1/videos", files=files).json()["id"])
    assert frames_of(made) == frames_of(expected)


def test_a_served_preset_gives_every_job_its_defaults(serve, loras, tmp_path):
    own = (loras / "first.safetensors").rename(tmp_path / "fast.safetensors")
    settings = {"width": 32, "height": 32, "frames": 5, "steps": 2}
    form = {"title": "Fast", "model": TINY[1], **settings, "loras": [{"name": own, "strength": 0.5}]}
    preset = write_preset("config/mutoscope/presets/fast.json", **form)
    write_preset("config/mutoscope/presets/slow.json", model=TINY[1], **settings | {"steps": 3})
    write_preset("config/mutoscope/presets/lacking.json", model=TINY[1], loras=[{"name": "nowhere"}])
    write_preset("config/mutoscope/presets/other.json", model=LTX / "dev")
    server = serve("--preset", "fast", "--models-dir", tmp_path)
    fast = [{"name": "fast", "strength": 0.5}]
    assert server.get("/v1/settings").json()["loras"] == fast
    assert server.get("/v1/presets").json()["data"] == [
        {"name": "fast", "title": "Fast", "own": False, "settings": settings | {"loras": fast}},
        {"name": "slow", "title": "", "own": False, "settings": settings | {"steps": 3}},
    ]
    job = {"prompt": "a fox", "loras": [{"name": "second"}]}
    video = server.post(job).json()
    assert video["loras"] == [*fast, {"name": "second", "strength": 1}]
    expected = generated("--preset", preset, "-p", "a fox", "--lora", "loras/second.safetensors")
    assert server.content(video["id"]) == expected
    assert server.post(video["settings"] | {"loras": video["loras"]}).json()["loras"] == video["loras"]
    slow = server.post({"prompt": "a", "preset": "slow", "sigmas": [1, 0.5]}).json()
    assert (slow["loras"], slow["settings"]["sigmas"], slow["size"]) == ([], [1, 0.5], "32x32")
    whole = json.loads(Path(preset).read_text()) | {"prompt": "a", "loras": [{"name": "fast.safetensors"}]}
    assert server.post(whole).json()["loras"] == [{"name": "fast", "strength": 1}]
    for name in ("lacking", "other", preset, str(tmp_path / preset)):
        assert error_in(server.post({"prompt": "a", "preset": name}), 400)["code"] == "preset_not_found"
    assert str(tmp_path) not in server.get("/v1/loras").text


def test_clients_save_presets(serve, loras):
    server = serve(*TINY, "--lora-model-dir", loras)
    put = server.http.put
    look = {"size": "32x48", "seconds": 0.3, "steps": "2", "seed": -1, "loras": [{"name": "first.safetensors"}]}
    entry = put("/v1/presets/水墨 look", json=look | {"title": "Ink"}).json()
    settings = {"width": 32, "height": 48, "frames": 5, "steps": 2, "seed": -1}
    settings["loras"] = [{"name": "first", "strength": 1}]
    assert entry == {"name": "水墨 look", "title": "Ink", "own": True, "settings": settings}
    job = {"prompt": "a", "seed": 3}
    assert server.make(job | {"preset": "水墨 look"}) == server.make(settings | job)
    assert len({server.post({"prompt": "a", "preset": "水墨 look"}).json()["settings"]["seed"] for _ in "ab"}) == 2
    for name in ("..%2fjobs", ".hidden", "a%0ab", "%ff", "a" * 101):
        assert error_in(put(f"/v1/presets/{name}", json={}), 400)["param"] == "name"
    for field, value in {"steps": 201, "eta": -1, "vae": "/x", "loras": [{"name": "/x"}], "batch_count": 2}.items():
        assert error_in(put("/v1/presets/bad", json={field: value}), 400)["param"] == field
    assert [path.name for path in Path("data/presets").iterdir()] == ["水墨 look.json"]
    server.stop()

    server = serve(*TI2V)
    assert server.get("/v1/presets").json()["data"] == []
    error_in(server.http.put("/v1/presets/水墨 look", json={}), 409)
    server.stop()
    server = serve(*TINY)
    assert server.get("/v1/presets").json()["data"] == [entry]
    assert server.http.delete("/v1/presets/水墨 look").json()["deleted"]
    error_in(server.http.delete("/v1/presets/水墨 look"), 404)


def test_no_value_of_any_type_fails_the_server(serve, loras):
    generated(*TINY, *FOX_FLAGS, "--lora", "loras/first.safetensors")
    record = record_of()
    server = serve(*TINY, *PATIENT, "--lora-model-dir", loras, "--max-queue", 1000)
    server.start()
    values = [None, True, -1, 1e308, "", "[", [], [None], [[]], [{}], {}, {"id": []}, {"lora:": [[{}]]}, [{"path": 1}]]
    fields = ["record", "preset", "base", "batch_count", "prompts", "sweep", "extend_video", "save_every", "title"]
    keys = ["mutoscope", "family", "fingerprints", "adapters", "keyframes", "init_image", "vae", "upsampler"]
    for value in values:
        jobs = [FOX | {field: value} for field in fields] + [record | {key: value} for key in keys]
        lora = record["adapters"][0]
        jobs += [record | {"adapters": [lora | {key: value}]} for key in ("path", "fingerprint", "until_frame")]
        for job in jobs:
            assert server.post(job).status_code in (200, 400), job
        for field in ("title", "seed", "seconds", "loras", "causal"):
            assert server.http.put("/v1/presets/odd", json={field: value}).status_code in (200, 400), (field, value)
