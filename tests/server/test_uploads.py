"""What one client uploads costs the others nothing."""

import os
import shutil
import struct
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from serving import FOX, IMAGES, TI2V, error_in, generated, until
from support import FOX as FOX_FLAGS
from support import H3, MAGI, WAN

IMAGE = (IMAGES / "first.png").read_bytes()
SLOW = IMAGE + b"slow to decode"


def blank_png(side):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0), bytes(side * (1 + side // 8))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def upload(server, image):
    return server.http.post("/v1/videos", data=FOX, files={"input_reference": image})


@pytest.fixture
def environment(tmp_path):
    """Its ffmpeg never finishes with SLOW, and leaves a file in ./decoding each time that it starts on that."""
    Path("decoding").mkdir()
    script = f"""#!/bin/sh
case "$*" in */dev/stdin*)
  grep -q "slow to decode" /dev/stdin && touch "{tmp_path}/decoding/$$" && exec sleep 100;;
esac
exec "{shutil.which("ffmpeg")}" "$@"
"""
    Path("ffmpeg").write_text(script)
    Path("ffmpeg").chmod(0o755)
    return os.environ | {"MUTOSCOPE_FFMPEG": str(tmp_path / "ffmpeg")}


def decoding():
    return [int(path.name) for path in Path("decoding").iterdir()]


def test_slow_uploads_stall_neither_other_jobs_nor_the_stop(serve, environment):
    server = serve(*TI2V, "--max-decode-seconds", 100, env=environment)
    with ThreadPoolExecutor() as pool:
        slow = [pool.submit(upload, server, SLOW)]
        until(decoding)
        assert server.content(upload(server, IMAGE).json()["id"])
        slow += [pool.submit(upload, server, SLOW) for _ in range(3)]
        until(lambda: len(decoding()) == 2)
        assert server.make(FOX)
        assert len(decoding()) == 2
        assert server.stop() == 130
    for answer in slow:
        assert isinstance(answer.exception(), httpx.TransportError) or answer.result().status_code == 503
    assert not any(Path(f"/proc/{process}").exists() for process in decoding())
    assert len(list(Path("data/videos").iterdir())) == 2


def test_uploads_that_overlap_are_planned_on_the_files_that_the_server_holds(serve, environment):
    shutil.copytree(WAN, "wan")
    server = serve(*[str(word).replace(str(WAN), "wan") for word in TI2V], env=environment)
    Path("wan").rename("elsewhere")
    with ThreadPoolExecutor() as pool:
        pool.submit(upload, server, SLOW)
        until(decoding)
        assert server.content(upload(server, IMAGE).json()["id"])
        server.stop()


def clip_of(*arguments):
    command = ["ffmpeg", "-v", "error", "-f", "lavfi", *arguments, "-c:v", "libx264", "-preset", "ultrafast"]
    return subprocess.check_output([*command, "-f", "mpegts", "-"])


def test_a_clip_whose_later_frames_are_huge_is_refused(serve):
    server = serve("-m", MAGI / "distill", *TI2V[2:], "--max-memory", "150M")
    small = clip_of("-i", "color=s=64x64:d=0.5")
    huge = clip_of("-i", "color=s=3200x3200", "-frames:v", "2", "-output_ts_offset", "0.5")

    def post(clip):
        return server.http.post("/v1/videos", data=FOX | {"steps": 4}, files={"prefix_video": clip})

    assert "prefix_video: has too many pixels" in error_in(post(small + huge), 400)["message"]
    assert server.content(post(small).json()["id"])


def test_decoding_has_a_deadline(serve, environment):
    server = serve(*TI2V, "--max-decode-seconds", 1, env=environment)
    error = error_in(upload(server, SLOW), 400)
    assert (error["code"], error["param"]) == ("limit_exceeded", "input_reference")
    assert "--max-decode-seconds" in error["message"]
    assert not list(Path("data/videos").iterdir())


def test_a_small_file_of_a_huge_image_is_refused_within_the_budget(serve):
    server = serve(*TI2V, "--max-memory", "300M")
    assert len(blank_png(8000)) < 10_000
    error = error_in(upload(server, blank_png(8000)), 400)
    assert error["message"].startswith("input_reference: is 8000x8000")
    assert server.content(upload(server, blank_png(2000)).json()["id"])
    assert server.peak_bytes() < 300e6


def test_references_are_uploaded_in_order_and_never_named_by_path(serve):
    server, job = serve("-m", H3 / "model", "--no-record"), FOX | {"frames": 22}
    flags = ["-m", H3 / "model", *FOX_FLAGS, "--video-frames", 22, "--no-record"]
    names = [("ref_images[]", "wide.png"), ("ref_images[]", "tall.png"), ("ref_audios", "voice.wav")]
    answer = server.http.post("/v1/videos", data=job, files=[(key, (H3 / name).read_bytes()) for key, name in names])
    references = ["-r", H3 / "wide.png", "-r", H3 / "tall.png", "--ref-audio", H3 / "voice.wav"]
    assert server.content(answer.json()["id"]) == generated(*flags, *references)
    assert server.make(job) == generated(*flags)
    assert error_in(server.post(job | {"ref_images": [str(H3 / "tall.png")]}), 400)["param"] == "ref_images"
