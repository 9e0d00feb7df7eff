"""What the server refuses."""

import contextlib
import socket
from pathlib import Path

import pytest
from serving import FOX, IMAGES, TINY, error_in
from support import MAGI, WAN

JSON = {"Content-Type": "application/json"}
BAD_FIELDS = [
    ("prompt", None, "a prompt is needed"),
    ("prompt", ["a"], "must be text"),
    ("prompt", "a" * 32_001, "at most 32000"),
    ("negative_prompt", "a" * 200_000, "too long"),
    ("size", "32", "such as 1280x720"),
    ("size", "-32x32", "such as 1280x720"),
    ("size", "4096x4096", "--max-pixels"),
    ("size", f"{2**62}x{2**62}", "--max-pixels"),
    ("frames", 1001, "--max-frames"),
    ("frames", 0, "frames is 0"),
    ("frames", 2**64 - 1, "smaller"),
    ("seconds", "4", "Give one"),
    ("steps", 201, "--max-steps"),
    ("steps", 2.5, "whole number"),
    ("steps", True, "whole number"),
    ("sigmas", list(range(300)), "--max-steps"),
    ("sigmas", [0.5, 0.7], "must fall"),
    ("cfg_scale", "nan", "a number"),
    ("stg_scale", 1, "is for LTX"),
    ("seed", 2**64, "64 bits"),
    ("stpes", 2, "no field"),
    ("loras", {"name": "first"}, "a list"),
    ("loras", ["first"], "needs a name"),
    ("loras", [{"name": "first", "path": "x"}], "'x' is not among"),
    ("loras", [{"name": "first", "strength": "much"}], "strength"),
    ("loras", [{"name": "first", "strength": []}], "empty"),
    ("loras", [{"name": "first", "strength": 1e300}], "finite"),
    ("loras", [{"name": "first", "experts": "high_noise"}], "one transformer"),
    ("loras", [{"name": "first", "stage": 2}], "--upsampler"),
    ("loras", [{"name": "first"}] * 17, "at most 16"),
    ("loras", [{"name": "stranger"}], "stranger.safetensors"),
]


def assert_nothing_was_accepted(server):
    assert server.get("/v1/videos").json()["data"] == []
    assert not list(Path("data/videos").iterdir())


def test_bad_fields(serve, loras, tmp_path):
    server = serve(*TINY, "--lora-model-dir", loras)
    for field, value, words in BAD_FIELDS:
        error = error_in(server.post(FOX | {field: value}), 400)
        assert error["param"] == field, error
        assert words in error["message"]
        assert str(tmp_path) not in error["message"]
        assert str(WAN) not in error["message"]
    assert error_in(server.post({"prompt": "a", "seconds": 1e9}), 400)["code"] == "limit_exceeded"
    assert error_in(server.post(FOX | {"model": "other"}), 404)["code"] == "model_not_found"
    assert_nothing_was_accepted(server)


def test_limits_hold_for_defaults_too(serve):
    server = serve("--max-frames", 8, "--max-steps", 2)
    assert error_in(server.post({"prompt": "a", "steps": 2}), 400)["param"] == "frames"
    assert error_in(server.post({"prompt": "a", "frames": 5}), 400)["param"] == "steps"


def test_limits_hold_for_what_the_model_would_make(serve):
    text = ["--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
    server = serve("-m", MAGI / "distill", *text, "--max-pixels", 4096, "--max-frames", 24)
    job = FOX | {"steps": 4}
    assert "65536 pixels" in error_in(server.post(job | {"size": "1x4096"}), 400)["message"]
    assert "4093 frames" in error_in(server.post(job | {"chunk_frames": 1024}), 400)["message"]
    # Scaled to this height, the image alone would take hundreds of megabytes.
    tall = {"prompt": "a", "steps": 4, "height": 4096}
    before = server.peak_bytes()
    response = server.http.post("/v1/videos", data=tall, files={"prefix_video": (IMAGES / "first.png").read_bytes()})
    assert error_in(response, 400)["param"] == "size"
    assert server.peak_bytes() < before + (100 << 20)
    assert_nothing_was_accepted(server)


def test_bad_requests(serve):
    server = serve(*TINY, "--max-upload-mib", 20)
    post = server.http.post
    for body in (b"", b"[]", b'{"prompt": "\xff"}', b'{"prompt":', b"[" * 100_000, b'{"a":[' + b"0," * 10**5 + b"0]}"):
        assert error_in(post("/v1/videos", content=body, headers=JSON), 400)["code"] == "invalid_json"
    for parts in (
        [("prompt", b"\xff")],
        [("prompt", "a"), ("prompt", "b")],
        [("prompt", "a"), ("sigmas", "[" * 50_000)],
    ):
        error_in(post("/v1/videos", files=[(name, (None, text)) for name, text in parts]), 400)
    error_in(post("/v1/videos", content=b"x", headers={"Content-Type": "multipart/form-data; boundary=b"}), 400)
    error_in(post("/v1/videos", data=FOX), 415)
    error_in(post("/v1/videos", files={"input_reference": bytes(21 << 20)}), 413)
    error_in(post("/v1/videos", content=iter([bytes(1 << 20)] * 21), headers=JSON), 413)
    error_in(server.http.put("/v1/videos"), 405)
    error_in(server.http.get("/v1/videos?limit=101"), 400)
    for path in ("/v1/videos/..%2f..%2fjobs.sqlite/content", "/v1/videos/x", "/%2e%2e/lock", "/" + "a" * 8000):
        error_in(server.http.get(path), 404)
    assert_nothing_was_accepted(server)

    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"POST /v1/videos HTTP/1.1\r\nContent-Length: 999999999999\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_names_stay_inside_the_adapter_folder(serve, loras, tmp_path):
    outside = (loras / "kohya.safetensors").rename(tmp_path / "outside.safetensors")
    (loras / "link.safetensors").symlink_to(outside)
    (loras / "up").symlink_to(tmp_path)
    (loras / "alias.safetensors").symlink_to("first.safetensors")
    server = serve(*TINY, "--lora-model-dir", loras)
    for name in ("../outside", "../outside.safetensors", str(outside), "link", "up/outside", "", ".", "first\0", "a/b"):
        assert "not among" in error_in(server.post(FOX | {"loras": [{"name": name}]}), 400)["message"]
        assert "not among" in error_in(server.post(FOX | {"prompt": f"<lora:{name}:1>"}), 400)["message"]
    assert_nothing_was_accepted(server)
    assert [entry["name"] for entry in server.get("/v1/loras").json()["data"]] == [
        "alias",
        "first",
        "second",
        "stranger",
    ]


def test_with_no_adapter_folder_there_are_no_adapters(serve, loras):
    server = serve(*TINY, cwd=loras)
    assert server.get("/v1/loras").json()["data"] == []
    error_in(server.post(FOX | {"loras": [{"name": "first"}]}), 400)


def test_no_field_opens_a_file_or_an_address(serve):
    server = serve("-m", WAN / "ti2v", "--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer")
    image = IMAGES / "first.png"
    for field in ("init_image", "input_reference", "end_image", "prefix_video", "inputs", "output", "upsampler", "vae"):
        assert error_in(server.post(FOX | {field: str(image)}), 400)["param"] == field
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/first.png"
        error_in(server.post(FOX | {"input_reference": {"image_url": url}}), 400)
        for target in (image, url):
            for name, playlist in {
                "a.ffconcat": f"ffconcat version 1.0\nfile '{target}'\n",
                "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
            }.items():
                response = server.http.post(
                    "/v1/videos", data=FOX, files={"input_reference": (name, playlist.encode())}
                )
                assert error_in(response, 400)["message"].startswith("input_reference: is not an image")
                assert "/ffmpeg" not in response.text
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()
    assert_nothing_was_accepted(server)
    video = server.client().videos.create(
        prompt="a", input_reference=("../../a.png", image.read_bytes()), extra_body=FOX
    )
    assert server.content(video.id)
    assert [path.name for path in Path().rglob("*.png")] == ["thumbnail.png"]


def test_other_sites_are_refused(serve):
    server = serve(*TINY)
    rebound = f"elsewhere.test:{server.port}"
    for headers in (
        {"Origin": "http://elsewhere.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": rebound, "Origin": f"http://{rebound}", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.elsewhere.test"},
    ):
        for method in ("POST", "GET", "OPTIONS"):
            error_in(server.http.request(method, "/v1/videos", json=FOX, headers=headers), 403)
    assert_nothing_was_accepted(server)
    for headers in ({"Origin": server.url}, {"Host": "localhost:80"}, {"Host": "[::1]:80"}):
        server.get("/v1/videos", headers=headers)
    page = server.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


@pytest.mark.parametrize("from_environment", [False, True])
def test_the_key_guards_every_route_but_health(serve, monkeypatch, from_environment):
    key = "open:sesame"
    if from_environment:
        monkeypatch.setenv("MUTOSCOPE_API_KEY", key)
    server = serve(*TINY, *([] if from_environment else ["--api-key", key]))
    videos = server.client(key).videos
    name = videos.poll(videos.create(prompt="a", extra_body=FOX).id, poll_interval_ms=20).id
    paths = ["/", "/page.js", "/metrics", "/v1/models", "/v1/loras", "/v1/videos", f"/v1/videos/{name}"]
    paths += [f"/v1/videos/{name}/content"]
    for wrong in ("", "Bearer", f"Bearer {key[:-1]}", f"Bearer {key}{key}", key, "Basic !"):
        for method, path in [*(("GET", path) for path in paths), ("POST", "/v1/videos"), ("DELETE", paths[-2])]:
            response = server.http.request(method, path, headers={"Authorization": wrong})
            assert error_in(response, 401)["code"] == "invalid_api_key"
    assert response.headers["WWW-Authenticate"].startswith("Basic")
    for path in paths:
        server.get(path, auth=("anyone", key), headers={"Host": "video.test"})
    # A browser sends the password along by itself.
    error_in(server.http.post("/v1/videos", json=FOX, auth=("", key), headers={"Origin": "http://elsewhere.test"}), 403)
    assert server.get("/health").json() == {"status": "ok"}


def test_stalled_connections_starve_nobody(serve):
    server = serve(*TINY)
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            with contextlib.suppress(ConnectionError):
                connection.sendall(b"GET /health HTTP/1.1\r\nAccept")
        assert server.get("/health").json() == {"status": "ok"}
        # The last is still waiting for the rest of its request, so that answer did not need it to time out.
        connection.sendall(b": */*\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
        assert server.stop() == 130
