from pathlib import Path

import numpy as np
import pytest
from footage import MODELS
from support import FOX, WAN, made, refused, run

JOB = ["generate", "-m", WAN / "t2v", *FOX, "--backend", "cpu"]


def pictures():
    return sorted(path.name for path in Path().glob("*.png"))


def test_a_preview_is_a_png_that_leaves_the_result_alone():
    plain = made(*JOB)
    previewed = made(*JOB, "--preview", "so far.png")
    assert all(np.array_equal(plain[name], previewed[name]) for name in plain)
    png = Path("so far.png").read_bytes()
    assert png.startswith(b"\x89PNG")
    assert png[16:24] == (32).to_bytes(4, "big") * 2
    assert sorted(path.name for path in Path().iterdir()) == ["made.safetensors", "so far.png"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--preview", "vae"], ["preview.png"]),
        (["--preview", "none", "--preview-path", "p.png"], []),
        (["--preview", "proj", "--preview-path", "%02d.png", "--preview-interval", 2], ["00.png", "01.png"]),
    ],
)
def test_stable_diffusion_cpps_flags(flags, expected):
    made(*JOB, "--steps", 4, *flags)
    assert pictures() == expected


def test_a_chunked_run_previews_each_chunk():
    made(*MODELS["causal"].sized(1, "--preview", "%d.png"))
    assert pictures() == ["0.png", "1.png"]


def test_only_rank_0_writes_previews():
    made(*JOB, "--preview", "%d.png", "--preview-interval", 1, ranks=2)
    assert pictures() == ["0.png", "1.png"]


def test_a_preview_never_replaces_an_input_or_a_result():
    run(*JOB, "-o", "frame%d.png")
    Path("clip").mkdir()
    for name in pictures():
        Path("clip", name).write_bytes(Path(name).read_bytes())
    Path("link.png").symlink_to("clip/frame1.png")
    assert "an input or the output" in refused(*JOB, "--init-video", "clip", "--fps", 16, "--preview", "link.png")
    assert "an input or the output" in refused(*JOB, "-o", "new%d.png", "--preview", "./new3.png")
    assert "an earlier run" in refused(*JOB, "--preview", "frame0.png")


def test_a_preview_that_cannot_be_written_is_one_note():
    done = run(*JOB, "-o", "out.safetensors", "--preview", "nowhere/p.png", "--preview-interval", 1)
    assert done.stderr.count("a preview was not written") == 1
    assert Path("out.safetensors").exists()


def test_bad_flags_are_refused():
    assert "previews are PNGs" in refused(*JOB, "--preview", "p.mp4")
    assert "--preview-interval" in refused(*JOB, "--preview-interval", 0)
