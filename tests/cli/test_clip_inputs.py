"""A clip that is given in place of an image."""

import shutil
import subprocess
from pathlib import Path

from support import FOX, ROOT, WAN, run

IMAGES = ROOT / "tests/cases/wan_images"
JOB = ["generate", "-m", WAN / "ti2v", "--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer", *FOX]


def folder_of_frames():
    Path("frames").mkdir()
    shutil.copy(IMAGES / "first.png", "frames/1.png")
    subprocess.run(["ffmpeg", "-v", "error", "-i", "frames/1.png", "-vf", "negate", "frames/2.png"], check=True)


def test_a_note_says_which_frame_is_taken():
    folder_of_frames()
    subprocess.run(["ffmpeg", "-v", "error", "-i", "frames/%d.png", "-c:v", "png", "clip.mov"], check=True)
    notes, videos = [], set()
    for start in ("frames/1.png", "frames", "clip.mov"):
        notes.append(run(*JOB, "-i", start, "--no-record", "-o", "a.safetensors").stderr)
        videos.add(Path("a.safetensors").read_bytes())
    assert len(videos) == 1
    assert "first frame" not in notes[0]
    assert "frames is a clip, and -i takes its first frame, frames/1.png" in notes[1]
    assert "clip.mov is a clip, and -i takes its first frame. --extend" in notes[2]


def test_the_output_may_not_overwrite_a_frame():
    folder_of_frames()
    assert "one of the inputs" in run(*JOB, "-i", "frames", "-o", "frames/%d.png", status=2).stderr
