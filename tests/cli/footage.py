"""Clips and sounds for the tests to edit, and a quick job for each kind of model."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support import H3, LTX, MAGI, WAN

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="clips are read by ffmpeg")

T5 = ["--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
IMAGES = WAN.parent / "wan_images"


class Model(NamedTuple):
    flags: list
    first: int  # A clip has `first + n * unit` frames.
    unit: int
    has_sound: bool = False
    side: int = 32

    def frames(self, units):
        return self.first + units * self.unit

    def job(self, *flags):
        return ["generate", "-p", "a fox", "--type", "f32", "-t", 1, *self.flags, *flags]

    def sized(self, units, *flags):
        return self.job("-W", self.side, "-H", self.side, "--video-frames", self.frames(units), *flags)

    def in_windows(self, units=3):
        return ["--window-frames", self.frames(units), "--window-overlap", self.frames(1)]


WAN_PARTS = ["--vae", WAN / "t2v/vae", *T5, "--steps", 2]
LTX_STEPS = ["-m", LTX / "distilled", "--sigmas", "1,0.6"]
UPSAMPLER = ["--upsampler", LTX.parent / "ltx2_options/upsampler", "--stage-two-sigmas", 0.5]
MODELS = {
    "t2v": Model(["-m", WAN / "t2v", "--steps", 2], 1, 4),
    "ti2v": Model(["-m", WAN / "ti2v", "--steps", 2], 1, 4),
    "i2v": Model(["-m", IMAGES / "i2v", *WAN_PARTS], 1, 4),
    "two_experts": Model(["-m", IMAGES / "two_experts", *WAN_PARTS], 1, 4),
    "ltx": Model(LTX_STEPS, 1, 8, has_sound=True),
    "ltx_stages": Model([*LTX_STEPS, *UPSAMPLER], 1, 8, has_sound=True, side=64),
    "h3": Model(["-m", H3 / "model", "--steps", 2], 5, 17, has_sound=True),
    "causal": Model(["-m", WAN / "t2v", "--causal", "--kv-window", 7, "--kv-sink", 1, "--steps", 2], 9, 12),
    "magi": Model(["-m", MAGI / "distill", *T5, "--chunk-frames", 3, "--steps", 4], 12, 12),
}
CHUNKED = ["causal", "magi"]
WHOLE = [name for name in MODELS if name not in CHUNKED]


def each(*names):
    return pytest.mark.parametrize("model", [MODELS[name] for name in names], ids=names)


def start_of(model):
    """An image-to-video model needs an image where it has no clip."""
    return ["-i", IMAGES / "first.png"] if model in (MODELS["i2v"], MODELS["two_experts"]) else []


def pattern(frames, side=32, seed=0):
    """8-bit frames, each unlike the others."""
    return np.random.default_rng(seed).integers(0, 256, (frames, side, side, 3), np.uint8)


def tone(seconds, rate=48000):
    """[2, samples], with another pitch in each channel."""
    time = np.arange(round(seconds * rate)) / rate
    return np.stack([np.sin(2 * np.pi * pitch * time) / 2 for pitch in (220, 330)]).astype(np.float32)


def write_clip(path, frames, fps=24, sound=None, rate=48000):
    """A lossless clip."""
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    command = ["ffmpeg", "-v", "error", "-y", "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", fps, "-i", "-"]
    if sound is not None:
        Path("sound.raw").write_bytes(sound.T.tobytes())
        command += ["-f", "f32le", "-ar", rate, "-ac", len(sound), "-i", "sound.raw", "-c:a", "pcm_f32le"]
    subprocess.run([*map(str, command), "-c:v", "ffv1", "-pix_fmt", "bgr0", path], input=frames.tobytes(), check=True)
    return path


def levels(video):
    return np.round(video * 255).astype(np.uint8)
