"""--grid shows a batch's takes side by side."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from footage import needs_ffmpeg
from outputs import files, probe
from support import read_tensors, refused, run

pytestmark = needs_ffmpeg
JOB = ["generate", "-t", 1, "-p", "a red circle moving left", "--steps", 2, "-W", 32, "-H", 32, "--video-frames", 5]
CELL, GAP = 192, 4


def frames_of(path):
    stream = probe(path)
    command = ["ffmpeg", "-v", "error", "-i", path, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    return np.frombuffer(subprocess.check_output(command), "u1").reshape(-1, stream["height"], stream["width"], 3) / 255


def cell(grid, column, row=0, rows=1):
    """A cell's label and its picture, for square takes."""
    height = (grid.shape[1] - GAP) // rows
    whole = grid[:, GAP + row * height : (row + 1) * height, GAP + column * (CELL + GAP) : (column + 1) * (CELL + GAP)]
    return whole[:, :-CELL], whole[:, -CELL:]


def shrunk(pictures):
    return pictures.reshape(-1, 32, 6, 32, 6, 3).mean((2, 4))


def nearest(picture, frames):
    errors = np.abs(frames - shrunk(picture)).mean((1, 2, 3))
    assert errors.min() < 0.01
    return errors.argmin()


def test_takes_of_other_lengths_and_rates_play_in_time():
    run(*JOB, "--sweep", "frames=5,9", "--sweep", "fps=8,16", "-o", "{n}.safetensors", "--grid", "g%d.png")
    grid = frames_of("g%d.png")
    assert len(grid) == 18
    for number, (length, slowness) in enumerate([(5, 2), (5, 1), (9, 2), (9, 1)]):
        video = read_tensors(f"{number + 1}.safetensors")["video"]
        pictures = cell(grid, number % 2, number // 2, rows=2)[1]
        assert [nearest(picture, video) for picture in pictures] == [min(i // slowness, length - 1) for i in range(18)]


@pytest.mark.parametrize(("takes", "name"), [("t.mp4", "g.gif"), ("t%d.png", "g.mp4")])
def test_videos_and_numbered_images_make_grids(takes, name):
    run(*JOB, "--sweep", "W=32,16", "-o", takes, "--grid", name)
    grid = frames_of(name)
    assert grid.shape[::2] == (5, 2 * CELL + 3 * GAP)
    assert cell(grid, 0)[1][..., 0].max() > 0.7
    assert cell(grid, 1)[1][:, :, :40].mean() < 0.03  # The narrow take lies between bars.


def test_a_failed_take_is_marked_and_labels_are_only_text():
    Path("p.txt").write_text("a red circle'; %{pts} [x]:\\\n猫\n")
    job = [word for word in JOB if word not in ("-p", "a red circle moving left")]
    done = run(*job, "--prompts", "p.txt", "--sweep", "steps=1,-1", "-o", "t.safetensors", "--grid", "g.png", status=1)
    assert "boxes" in done.stderr
    assert files() == ["g.png", "p.txt", "t_1.safetensors", "t_3.safetensors"]
    grid = frames_of("g.png")
    inks = {(cell(grid, column, row, 2)[0] == 1).tobytes() for column in (0, 1) for row in (0, 1)}
    assert len(inks) == 4
    assert np.allclose(cell(grid, 1, 0, 2)[1], (0.45, 0.08, 0.08), atol=0.01)


def test_without_a_record_the_labels_do_not_depend_on_the_prompts():
    def labels(prompts, *flags):
        run(*JOB, "--sweep", f"prompt={prompts}", "-o", "t.safetensors", "--grid", "g.png", *flags)
        return cell(frames_of("g.png"), 0)[0]

    private = labels("a secret,a cat", "--no-record")
    assert np.array_equal(private, labels("a circle,a dog", "--no-record"))
    assert not np.array_equal(private, labels("a secret,a cat"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--grid", "g.jpg"], ".png"),
        (["--grid", "nowhere/g.mp4"], "folder does not exist"),
        (["--grid", "./output_2.mp4"], "output of take 2"),
        (["--grid", "g.mp4", "--no-decode"], "--no-decode"),
        (["--grid", "g.mp4", "-b", 145], "at most 144"),
        (["--grid", "cat.png", "--sweep", "i=cat.png"], "one of the inputs"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(flags, words):
    Path("cat.png").write_text("a cat")
    assert words in refused(*JOB, "-b", 2, *flags)
