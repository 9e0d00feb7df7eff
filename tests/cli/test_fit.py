"""--fit in every family, and what reading an image needs of the machine."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, LTX, MAGI, PROGRAM, ROOT, WAN, made, refused, report, run

TEXT = ["--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
JOB = ["generate", "-p", "a fox", "-W", 32, "-H", 32, "--no-decode", "--type", "f32"]
WAN_JOB = [*JOB, *TEXT, "--vae", WAN / "t2v/vae", "--video-frames", 5, "--steps", 1, "-m"]
LTX_JOB = [*JOB, "-m", LTX / "distilled", "--video-frames", 9, "--sigmas", 1, "--image-crf", 0]
MAGI_JOB = [*JOB, "-m", MAGI / "distill", *TEXT, "--video-frames", 8, "--steps", 4]
TI2V = [*JOB, "-m", WAN / "ti2v", "--video-frames", 5, "--steps", 1]
IMAGES = ROOT / "tests/data/images"
NOISE = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)


def saved(levels):
    Path("image.ppm").write_bytes(b"P6\n%d %d\n255\n" % (levels.shape[1], levels.shape[0]) + levels.tobytes())
    subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", "image.ppm", "image.png"], check=True)
    return "image.png"


# Nothing here is scaled, so the result must be that of an image which was cut or padded beforehand.
@pytest.mark.parametrize(
    ("job", "flags"),
    [
        (TI2V, ["-i"]),
        ([*WAN_JOB, WAN.parent / "wan_images/flf2v"], ["-i", "--end-img"]),
        (LTX_JOB, ["-i"]),
        (LTX_JOB, ["-i", "--end-img"]),
        (MAGI_JOB, ["-i"]),
        (MAGI_JOB, ["--prefix-video"]),
    ],
    ids=["wan", "wan and clip", "ltx", "ltx to an end", "magi", "magi's prefix"],
)
def test_an_image_is_cropped_unless_it_is_to_be_padded(job, flags):
    def latents(levels, *fit):
        path = saved(levels) if flags != ["--prefix-video"] else saved(levels).replace("png", "ppm")
        return made(*job, *(word for flag in flags for word in (flag, path)), *fit)["latents"]

    cropped = latents(NOISE)
    assert np.array_equal(cropped, latents(NOISE[:, 16:48]))
    narrow = NOISE[:, :16]
    padded = latents(narrow, "--fit", "pad")
    assert np.array_equal(padded, latents(np.pad(narrow, [(0, 0), (8, 8), (0, 0)])))
    assert not np.array_equal(padded, cropped)


def test_the_fit_is_checked_noted_and_recorded():
    plain = [*TI2V, "--dry-run"]
    started = [*plain, "-i", saved(NOISE)]
    for command in (plain, started):
        assert "--fit 'cover' is unknown. Use crop, pad or stretch" in refused(*command, "--fit", "cover")
    assert report(*started)["settings"]["fit"] == "crop"
    assert report(*started, "--fit", "pad")["settings"]["fit"] == "pad"
    assert "fit" not in report(*plain, "--fit", "pad")["settings"]
    assert "is 64x32, so only its middle fits the video's 32x32. --fit pad" in run(*started).stderr
    assert "is stretched" in run(*MAGI_JOB, "--prefix-video", "image.ppm", "--fit", "stretch", "--dry-run").stderr


def test_a_missing_libheif_or_ffprobe_stops_only_what_needs_it(tmp_path_factory):
    root = tmp_path_factory.mktemp("bare")
    (root / "bin").mkdir()
    (root / "lib").mkdir()
    for name in ("libmutoscope.so", "libmutoscope-cpu.so", "libmutoscope-demos.so"):
        (root / "lib" / name).symlink_to(BUILD / "lib" / name)
    (root / "bin/ffmpeg").write_text(f'#!/bin/sh\nexec {shutil.which("ffmpeg")} "$@"\n')
    (root / "bin/ffmpeg").chmod(0o755)
    environment = os.environ | {"PATH": str(root / "bin"), "MUTOSCOPE_FFMPEG": ""}
    bare = {"program": shutil.copy(PROGRAM, root / "bin"), "env": environment}
    run(*TI2V, "--dry-run", "-i", IMAGES / "turned_6.webp", **bare)
    assert "Install libheif" in refused(*TI2V, "-i", IMAGES / "odd_heic.jpg", **bare)
    assert "needs ffprobe" in refused(*TI2V, "-i", ROOT / "tests/data/files/turned.mp4", **bare)


def test_a_tiff_gives_what_a_png_gives():
    png = saved(NOISE)
    subprocess.run(["ffmpeg", "-v", "error", "-i", png, "image.tiff"], check=True)
    assert np.array_equal(made(*TI2V, "-i", "image.tiff")["latents"], made(*TI2V, "-i", png)["latents"])
