import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from outputs import fake_ffmpeg, files, interrupt, probe
from support import CIRCLE, FOX, LTX, read_tensors, refused, run, write_tensors


def played(path):
    raw = subprocess.check_output(
        [
            "ffmpeg",
            "-v",
            "error",
            "-i",
            f"file:{path}",
            "-fps_mode",
            "passthrough",
            "-f",
            "rawvideo",
            "-pix_fmt",
            "rgb24",
            "-",
        ]
    )
    return np.frombuffer(raw, np.uint8).reshape(-1, 64, 64, 3) / 255


@pytest.fixture
def video():
    run("generate", "-p", "a green square moving down", "-o", "clip.safetensors")
    return read_tensors("clip.safetensors")["video"]


@pytest.mark.parametrize("name", ["clip.mp4", "clip.webm", "clip.gif", "-a b:c%d é.MP4"])
def test_a_video_plays_with_its_frames_and_colours(name, video):
    run("decode", "clip.safetensors", f"--output={name}")
    assert files() == sorted([name, "clip.safetensors"])
    frames = played(name)
    assert frames.shape == video.shape
    # BT.601 read as BT.709 would be 0.1 off in green.
    lit = video[..., 1] > 0.8
    assert np.abs(np.median(frames[lit] - video[lit], axis=0)).max() < 0.02


def test_an_mp4_is_what_browsers_play():
    run(*CIRCLE, "--fps", "24")
    wanted = {"codec_name": "h264", "pix_fmt": "yuv420p", "color_range": "tv", "r_frame_rate": "24/1"}
    wanted |= dict.fromkeys(["color_space", "color_primaries", "color_transfer"], "bt709")
    assert probe("output.mp4").items() >= wanted.items()
    contents = Path("output.mp4").read_bytes()
    assert contents.index(b"moov") < contents.index(b"mdat")


def test_png_frames_are_exact_and_numbered(video):
    Path("100%").mkdir()
    run("decode", "clip.safetensors", "-o", "100%/frame_%04d.png")
    assert sorted(path.name for path in Path("100%").iterdir()) == [f"frame_{i:04}.png" for i in range(17)]
    shutil.copy("100%/frame_0016.png", "last.png")
    assert np.abs(played("last.png")[0] - video[16]).max() <= 0.5001 / 255
    assert "frame_0005.png" in run(*CIRCLE, "--video-frames", "5", "-o", "100%/frame_%04d.png").stderr
    run(*CIRCLE, "--video-frames", "1", "-o", "still.png")
    assert probe("still.png")["codec_name"] == "png"


def test_a_link_is_written_through():
    Path("real.gif").touch()
    Path("link.gif").symlink_to("real.gif")
    run(*CIRCLE, "-o", "link.gif")
    assert Path("real.gif").read_bytes().startswith(b"GIF")


def test_a_missing_or_unfit_ffmpeg_is_found_out_first(tmp_path_factory):
    assert "no ffmpeg" in refused(*CIRCLE, env=os.environ | {"MUTOSCOPE_FFMPEG": "/nowhere/ffmpeg"})
    environment = fake_ffmpeg(tmp_path_factory.mktemp("bin"), "")
    Path(environment["MUTOSCOPE_FFMPEG"]).write_text("#!/bin/sh\necho \"Unknown encoder 'libx264'\" >&2; exit 8\n")
    assert "Unknown encoder" in refused(*CIRCLE, env=environment)
    run(*CIRCLE, "-o", "clip.safetensors", env=environment)


def test_an_ffmpeg_without_x264_hides_no_working_one(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    (folder / "ffmpeg").write_text(
        f'#!/bin/sh\ncase "$*" in *libx264*) exit 8;; esac\nexec {shutil.which("ffmpeg")} "$@"\n'
    )
    (folder / "ffmpeg").chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if name != "MUTOSCOPE_FFMPEG"}
    # LTX also needs libx264 to compress its image. The working one is later on PATH, and then beside the library.
    command = ["generate", "-m", LTX / "distilled", "-p", "rain", "-W", 32, "-H", 32, "--video-frames", 9]
    for path in (f"{folder}:{os.environ['PATH']}", str(folder)):
        run(*command, "-i", LTX.parent / "ltx2_images/first.png", "-o", "a.mp4", env=environment | {"PATH": path})
        assert probe("a.mp4")["codec_name"] == "h264"
        Path("a.mp4").unlink()


def test_a_failed_encode_keeps_the_latents_and_the_old_output(tmp_path_factory):
    Path("output.mp4").write_text("old")
    environment = fake_ffmpeg(tmp_path_factory.mktemp("bin"), "echo half > video; echo No space left >&2; exit 1")
    for saved in ("output.latents.safetensors", "output-2.latents.safetensors"):
        message = run(*CIRCLE, "-o", "output.mp4", status=1, env=environment).stderr
        assert "No space left" in message
        assert saved in message
    assert files() == ["output-2.latents.safetensors", "output.latents.safetensors", "output.mp4", "output.mp4.state"]
    assert Path("output.mp4").read_text() == "old"
    run("decode", "output.latents.safetensors", "-o", "output.mp4")
    assert len(played("output.mp4")) == 17


@pytest.mark.parametrize(
    ("limit", "left"), [(100_000, ["clip.latents.safetensors", "clip.safetensors.state"]), (1000, [])]
)
def test_a_failed_write_leaves_no_partial_output(limit, left):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    assert "can't be written" in run(*CIRCLE, "-o", "clip.safetensors", status=1, preexec_fn=limit_files).stderr
    assert files() == left


@pytest.mark.parametrize(
    ("part", "name", "words", "left"),
    [
        ("transformer", "blocks.0.attn1.to_q.weight", "after step 1 of 2", []),
        ("vae", "decoder.conv_in.bias", "in frame 0", ["output.latents.safetensors", "output.mp4.state"]),
    ],
)
def test_nan_is_an_error_and_never_a_black_video(part, name, words, left, model):
    path = model / part / "diffusion_pytorch_model.safetensors"
    tensors = read_tensors(path)
    tensors[name].flat[0] = np.nan
    write_tensors(path, tensors)
    message = run("generate", "-m", model, *FOX, status=1).stderr
    assert "NaN" in message
    assert words in message
    assert files() == left


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_while_sampling_leaves_only_the_state(number):
    def has_worked_a_while(process):
        return int(Path(f"/proc/{process.pid}/stat").read_text().split()[13]) > 30

    assert "interrupted" in interrupt([*CIRCLE, "--steps", "5000", "-W", "512"], has_worked_a_while, number)
    assert files() == ["output.mp4.state"]


def test_ctrl_c_while_encoding_keeps_the_latents_and_the_state(tmp_path_factory):
    environment = fake_ffmpeg(tmp_path_factory.mktemp("bin"), "echo half > video; sleep 600")
    message = interrupt(CIRCLE, lambda _: list(Path.cwd().glob(".*/video")), env=environment)
    assert "output.latents.safetensors" in message
    assert files() == ["output.latents.safetensors", "output.mp4.state"]
