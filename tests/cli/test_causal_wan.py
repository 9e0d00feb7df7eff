"""Causal Wan, beyond the cases."""

import numpy as np
import pytest
from support import ROOT, WAN, made, read_tensors, refused, relative_error, run, write_tensors

CASES = ROOT / "tests/cases/causal_wan"
FOX = ["generate", "--causal", "-p", "a red fox", "-W", 32, "-H", 32, "--no-decode"]
TINY = [*FOX, "-m", WAN / "t2v"]
ORIGINAL = ["--diffusion-model", CASES / "model.safetensors", "--config", CASES / "config.json"]


def latents(*flags):
    return made(*TINY, *flags)["latents"]


def test_it_goes_past_1024_latent_frames_and_starts_as_a_short_video_does():
    flags = ["--kv-window", 6, "--steps", 1, "--type", "f32"]
    long = latents(*flags, "--video-frames", 4 * 1050 - 3)
    assert long.shape[2] == 1050
    assert np.array_equal(long[:, :, :9], latents(*flags, "--video-frames", 33))
    # Without a sink only distances count, and positions within the window never grow.
    near = latents(*flags, "--video-frames", 4 * 1050 - 3, "--kv-positions", "window")
    assert relative_error(long[:, :, 1024:], near[:, :, 1024:]) < 1e-5


def test_positions_within_the_window_differ_once_it_has_rolled_past_a_sink():
    flags = ["--kv-window", 9, "--kv-sink", 3, "--video-frames", 57, "--type", "f32"]
    absolute, within = latents(*flags), latents(*flags, "--kv-positions", "window")
    assert np.array_equal(absolute[:, :, :9], within[:, :, :9])
    assert relative_error(absolute[:, :, 9:], within[:, :, 9:]) > 1e-4


def test_frames_go_to_the_nearest_whole_chunks():
    assert "--video-frames 30 is adjusted to 33" in run(*TINY, "--video-frames", 30, "--dry-run").stderr


@pytest.mark.parametrize("prefix", ["model.", "model.diffusion_model."])
def test_a_checkpoint_may_have_a_prefix(prefix):
    write_tensors("named.safetensors", {prefix + name: values for name, values in read_tensors(ORIGINAL[1]).items()})
    assert np.array_equal(latents(*ORIGINAL), latents(*ORIGINAL, "--diffusion-model", "named.safetensors"))


def test_parts_that_do_not_belong_together_are_refused():
    assert "Give umT5 with --t5xxl" in refused(*FOX, *ORIGINAL)
    assert "Use the config of that model" in refused(*TINY, *ORIGINAL[2:])
    assert "one of the inputs" in refused(*TINY, *ORIGINAL, "-o", ORIGINAL[1])
