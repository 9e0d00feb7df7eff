"""MiniMax-H3's jobs, beyond those of tests/cases/h3."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from forms import weights_of
from h3_forms import MODEL, SMALL
from support import H3, made, read_tensors, refused, relative_error, report, run, write_tensors
from test_h3_files import assert_close
from test_memory import deepened, within
from test_single_files import needs_ffmpeg

TINY = [*SMALL, "-m", MODEL]
LATENTS = [*TINY, "--no-decode"]
IMAGE, CLIP, VOICE = H3 / "tall.png", H3 / "clip", H3 / "voice.wav"


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)
    return arguments[-1]


def test_the_defaults_are_the_published_ones():
    settings = report("generate", "-m", MODEL, "--dry-run")["settings"]
    assert settings.items() >= {"frames": 124, "fps": 24, "steps": 49, "flow_shift": 12, "audio_flow_shift": 3}.items()


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["mp4", "webm"])
def test_the_video_carries_its_stereo_sound(suffix):
    run(*TINY, "-o", f"a.{suffix}")
    command = ["ffprobe", "-v", "error", "-count_frames", "-show_streams", "-show_format", "-of", "json", f"a.{suffix}"]
    probed = json.loads(subprocess.check_output(command))
    video, audio = probed["streams"]
    assert (video["nb_read_frames"], video["r_frame_rate"], audio["channels"]) == ("22", "24/1", 2)
    assert float(probed["format"]["duration"]) == pytest.approx(22 / 24, abs=0.05)
    heard = np.fromfile(ffmpeg("-i", f"a.{suffix}", "-ar", 32000, "-f", "f32le", "heard"), "f4").reshape(-1, 2).T
    expected = made(*TINY)["audio"]
    assert np.corrcoef(heard[:, :25000].ravel(), expected[:, :25000].ravel())[0, 1] > 0.5


def test_latents_decode_later_to_the_same_video():
    run(*LATENTS, "-o", "latents.safetensors")
    decoded, whole = made("decode", "latents.safetensors", "-m", MODEL, "--type", "f32"), made(*TINY)
    assert all(np.array_equal(decoded[name], whole[name]) for name in ("video", "audio"))


@needs_ffmpeg
def test_the_record_names_the_references_without_their_folders():
    run(*TINY, "-r", IMAGE, "-r", H3 / "wide.png", "--ref-video", CLIP, "--ref-audio", VOICE, "-o", "a.safetensors")
    record = report("info", "a.safetensors")
    assert (record["ref_images"], record["ref_videos"]) == (["tall.png", "wide.png"], ["clip"])


@pytest.mark.parametrize("sampler", ["unipc", "res_multistep", "dpm++2m"])
def test_every_sampler_converges_on_eulers_sample(sampler):
    fine = made(*LATENTS, "--steps", 300, "--flow-shift", 2, "--audio-flow-shift", 1.5)
    assert_close(
        made(*LATENTS, "--steps", 40, "--flow-shift", 2, "--audio-flow-shift", 1.5, "--sampling-method", sampler),
        fine,
        0.03,
    )


def test_sigmas_are_the_videos_and_the_audios_follow():
    assert_close(made(*LATENTS, "--sigmas", f"1,{12 * 0.5 / 6.5}"), made(*LATENTS))


def test_blocks_stream_within_a_budget_and_the_modulation_is_never_resident(tmp_path):
    model = deepened(
        MODEL,
        tmp_path / "deep",
        "transformer_blocks",
        12,
        {40: 15000, 80: 30000, 12: 4000},
        ffn_dim=15000,
        time_embed_dim=4000,
    )
    job = [*SMALL, "-m", model, "--no-decode"]
    plan = report(*job, "-o", "roomy.safetensors")["plan"]
    modulation = sum(values.nbytes for name, values in weights_of(model / "transformer").items() if "adaln" in name)
    assert plan["peak_bytes"] < report(*LATENTS, "--dry-run")["plan"]["peak_bytes"] + 80e6 + modulation / 4
    networks, _ = within(plan["peak_bytes"] - 30_000_000, *job)
    assert networks["transformer"]["streamed_bytes"] > 0
    assert np.array_equal(read_tensors("tight.safetensors")["latents"], read_tensors("roomy.safetensors")["latents"])


@needs_ffmpeg
def test_a_clip_is_the_same_from_a_file_with_its_soundtrack():
    sound = H3 / "soundtrack.wav"
    ffmpeg("-framerate", 24, "-i", CLIP / "%02d.png", "-i", sound, "-c:v", "png", "-c:a", "copy", "clip.mov")
    assert "<Audio 1>" in run(*LATENTS, "--ref-video", "clip.mov", "-o", "file.safetensors").stderr
    assert_close(read_tensors("file.safetensors"), made(*LATENTS, "--ref-video", CLIP, "--ref-video-audio", sound))


@needs_ffmpeg
def test_a_clip_is_taken_at_24_frames_a_second_and_a_folder_in_natural_order():
    expected = made(*LATENTS, "--ref-video", CLIP)
    ffmpeg("-framerate", 24, "-i", CLIP / "%02d.png", "-vf", "fps=48", "-c:v", "png", "fast.mov")
    assert_close(made(*LATENTS, "--ref-video", "fast.mov"), expected)
    Path("frames").mkdir()
    for path in CLIP.iterdir():
        shutil.copy(path, f"frames/frame {int(path.stem)}.PNG")
    for stray in (".DS_Store", "._frame 3.PNG", "Thumbs.db"):
        Path("frames", stray).write_bytes(b"\0\5\x16\7")
    assert_close(made(*LATENTS, "--ref-video", "frames"), expected)


@needs_ffmpeg
def test_a_sound_is_the_same_in_any_lossless_form():
    job = [*LATENTS, "-r", IMAGE, "--ref-audio"]
    expected = made(*job, VOICE)
    for flags in (["a.flac"], ["-c:a", "pcm_s24le", "a.wav"], ["-af", "pan=stereo|c0=c0|c1=c0", "stereo.wav"]):
        assert_close(made(*job, ffmpeg("-i", VOICE, *flags)), expected)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--ref-audio", VOICE], "--ref-audio needs -r or --ref-video"),
        (["-r", IMAGE, "-i", IMAGE], "can't go with references"),
        (["-r", IMAGE] * 10, "at most 9"),
        (["-r", IMAGE] * 9 + ["--ref-video", CLIP] * 2 + ["--ref-audio", VOICE] * 2, "at most 12"),
        (["-r", IMAGE, "--ref-video-audio", VOICE], "more files than --ref-video"),
        (["-r", IMAGE, "--ref-audio", IMAGE], "has no audio"),
        (["-r", IMAGE, "--ref-audio", "missing.wav"], "missing.wav"),
        (["--ref-video", IMAGE], "Give a single image with -r"),
        (["--ref-video", VOICE], "voice.wav"),
        (["--ref-video", MODEL], "model"),
        (["-r", VOICE], "voice.wav"),
        (["--ref-image-size", 64], "needs -r"),
        (["--fps", 16], "24 frames a second"),
        (["--cfg-scale", 5], "--cfg-scale"),
    ],
)
def test_a_job_that_the_model_cannot_do_is_refused(flags, words):
    assert words in refused(*TINY, "--video-frames", 124, *flags)


@needs_ffmpeg
def test_a_reference_is_never_overwritten():
    ffmpeg("-framerate", 24, "-i", CLIP / "%02d.png", "clip.mp4")
    assert "one of the inputs" in refused(*TINY, "--video-frames", 124, "--ref-video", "clip.mp4", "-o", "clip.mp4")


def test_a_length_is_rounded_to_the_models_own_with_a_note():
    assert report(*TINY, "--video-frames", 120, "--dry-run")["settings"]["frames"] == 124
    assert "5 to 15 seconds" in run(*TINY, "--dry-run").stderr


def test_given_noise_replaces_the_seeds():
    shapes = {"noise": "latents", "audio_noise": "audio_latents"}
    rng, plain = np.random.default_rng(0), made(*LATENTS)
    write_tensors("x.safetensors", {name: rng.normal(size=plain[like].shape) for name, like in shapes.items()})
    first, second = (made(*LATENTS, "--inputs", "x.safetensors", "-s", seed) for seed in (1, 2))
    assert_close(first, second, 1e-9)
    assert relative_error(first["latents"], plain["latents"]) > 0.5
