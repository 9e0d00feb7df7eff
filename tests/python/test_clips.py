"""Clips, keyframes and sound as keywords."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import LTX, ROOT, WAN, made

from mutoscope import Pipeline

IMAGE = ROOT / "tests/cases/wan_images/first.png"


@pytest.fixture
def clip():
    sources = ["-f", "lavfi", "-i", "testsrc2=s=32x32:r=10:d=0.9", "-f", "lavfi", "-i", "sine=d=0.9"]
    subprocess.run(["ffmpeg", "-v", "error", *sources, "clip.mp4"], check=True)
    return Path("clip.mp4")


def test_keyframes_and_a_sound_are_the_command_lines(clip):
    pipeline = Pipeline(LTX / "distilled")
    settings = {"width": 32, "height": 32, "frames": 17, "sigmas": [1]}
    video = pipeline.generate("a fox", keyframes=[(0, clip), (16, IMAGE, 0.5)], audio=clip, **settings)
    flags = [
        "generate",
        "-m",
        LTX / "distilled",
        "-p",
        "a fox",
        "-W",
        32,
        "-H",
        32,
        "--video-frames",
        17,
        "--sigmas",
        1,
    ]
    expected = made(*flags, "--keyframe", f"0:{clip}", "--keyframe", f"16:{IMAGE}:0.5", "--audio", clip)
    assert np.array_equal(video.frames, expected["video"])
    with pytest.raises(TypeError, match="keyframes"):
        pipeline.generate("a fox", keyframes=[IMAGE], **settings)


def test_an_extended_video_has_the_clips_frames_rate_and_sound(clip):
    video = Pipeline(WAN / "t2v_odd_heads").generate("a fox", extend=clip, frames=8, steps=2)
    assert (video.frames.shape, video.fps) == ((17, 32, 32, 3), 10)
    assert video.sound.samples.shape == (2, round(1.7 * video.sound.rate))
