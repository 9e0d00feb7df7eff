"""LTX's keyframes, sound and references. tests/cases/ltx2_conditions compares them with diffusers."""

import json
import shutil
import subprocess
import wave
from pathlib import Path

import forms
import numpy as np
import pytest
from cases import check_case
from support import BUILD, LTX, edit_json, made, read_tensors, refused, relative_error, report, run, write_tensors

CASES = LTX.parent / "ltx2_conditions"
CLIP, SOUND, IC_LORA = CASES / "clip.mkv", CASES / "sound.wav", CASES / "in_context.safetensors"
WIDE, TALL = (LTX.parent / "ltx2_images" / name for name in ("first.png", "last.png"))
OPTIONS = LTX.parent / "ltx2_options"
PLAIN = ["generate", "-p", "rain", "-W", 64, "-H", 64, "--video-frames", 17, "--type", "f32", "--no-decode", "-t", 1]
QUICK = [*PLAIN, "-m", LTX / "distilled", "--sigmas", "1,0.5"]
OTHER = [*PLAIN, "-m", OPTIONS / "other", "--steps", 2, "--cfg-scale", 1]


def networks_of(*arguments):
    return report(*arguments, "--dry-run")["plan"]["networks"]


def ic_lora(name, **metadata):
    write_tensors(name, read_tensors(IC_LORA), metadata)
    return ["--lora", name]


def test_the_two_images_are_keyframes():
    images = made(*QUICK, "-i", WIDE, "--end-img", TALL)
    keyframes = made(*QUICK, "--keyframe", f"0:{WIDE}", "--keyframe", f"9:{TALL}")
    assert np.array_equal(images["latents"], keyframes["latents"])


def test_a_clip_is_the_same_in_a_folder_and_at_twice_the_rate():
    Path("frames").mkdir()
    subprocess.run(["ffmpeg", "-v", "error", "-i", CLIP, "frames/%d.png"], check=True)
    subprocess.run(["ffmpeg", "-v", "error", "-i", CLIP, "-vf", "fps=48", "-c:v", "ffv1", "fast.mkv"], check=True)
    own, *others = (made(*QUICK, "--keyframe", f"8:{clip}")["latents"] for clip in (CLIP, "frames", "fast.mkv"))
    assert all(np.array_equal(own, other) for other in others)


@pytest.mark.parametrize("flags", [["--keyframe", f"3:{CLIP}"], ["--ref-video", CLIP]])
def test_every_fit_reaches_a_clip(flags):
    results = [made(*QUICK, *flags, "--fit", fit)["latents"].tobytes() for fit in ("crop", "pad", "stretch")]
    assert len(set(results)) == 3


@pytest.mark.parametrize("padding", ["zeros", "reflect"])
def test_encoded_tiles_leave_no_seam(padding):
    model = shutil.copytree(LTX / "distilled", "model")
    edit_json(Path(model) / "vae/config.json", encoder_spatial_padding_mode=padding)
    command = [*QUICK, "-m", model, "-W", 736, "-H", 608, "--video-frames", 9, "--keyframe", f"0:{CLIP}"]
    whole = report(*command, "-o", "whole.safetensors")["plan"]
    assert whole["networks"]["vae_encoder"]["tiles"] == 1
    budget = whole["peak_bytes"] - whole["networks"]["vae_encoder"]["peak_bytes"] // 4
    done = run(*command, "--max-memory", budget, "--json", "-o", "tiled.safetensors")
    tiles = json.loads(done.stdout)["plan"]["networks"]["vae_encoder"]["tiles"]
    assert tiles >= 4
    assert f"encoded in {tiles} tiles" in done.stderr
    assert relative_error(*(read_tensors(f"{name}.safetensors")["latents"] for name in ("tiled", "whole"))) < 1e-6


def test_the_encoders_memory_does_not_grow_with_the_length():
    source = ["-f", "lavfi", "-i", "testsrc=size=32x32:rate=24", "-frames:v", "481"]
    subprocess.run(["ffmpeg", "-v", "error", *source, "-c:v", "ffv1", "long.mkv"], check=True)
    flags = [*QUICK, "--ref-video", "long.mkv", "--video-frames"]
    short, long = (networks_of(*flags, frames)["vae_encoder"] for frames in (49, 481))
    assert long["peak_bytes"] == short["peak_bytes"]
    assert long["flops"] > 9 * short["flops"]


def test_the_plan_adds_up_the_encoders_runs():
    one = networks_of(*QUICK, "--keyframe", f"1:{WIDE}")
    two = networks_of(*QUICK, "--keyframe", f"1:{WIDE}", "--keyframe", f"2:{WIDE}")
    assert two["vae_encoder"]["flops"] == 2 * one["vae_encoder"]["flops"] > 0
    assert two["transformer"]["flops"] > one["transformer"]["flops"]
    assert "audio_vae_encoder" not in one
    assert networks_of(*QUICK, "--audio", SOUND)["audio_vae_encoder"]["flops"] > 0


def test_a_long_sound_is_encoded_in_pieces_without_a_seam():
    with wave.open(str(SOUND)) as short, wave.open("long.wav", "wb") as long:
        long.setparams(short.getparams())
        long.writeframes(short.readframes(short.getnframes()) * 25)
    got = made(*QUICK, "--audio", "long.wav", "--video-frames", 9, "--fps", 0.75)["audio_latents"]
    assert np.abs(got - read_tensors(CASES / "long_sound.safetensors")["audio_latents"]).max() < 2e-5


def test_the_sound_is_encoded_from_an_upstream_file():
    file = forms.save("audio.safetensors", forms.under("audio_vae.", forms.ltx_audio_vae(LTX / "distilled/audio_vae")))
    own, other = made(*QUICK, "--audio", SOUND), made(*QUICK, "--audio", SOUND, "--audio-vae", file)
    assert np.array_equal(own["latents"], other["latents"])


def test_the_sound_is_held_whatever_the_sampler():
    plain = made(*QUICK, "--audio", SOUND)
    other = made(*QUICK, "--audio", SOUND, "--sampling-method", "euler_a", "-s", 1)
    assert np.array_equal(plain["audio_latents"], other["audio_latents"])


@pytest.mark.skipif(not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="built without Open MPI")
@pytest.mark.parametrize(
    ("name", "ranks", "sequence"), [("in_context", 3, 3), ("in_context_two_stages", 2, 2), ("sound", 2, 1)]
)
def test_ranks_share_the_conditions(name, ranks, sequence, tmp_path):
    check_case(CASES / f"{name}.case.json", tmp_path, "--sequence-ranks", sequence, "-t", 1, ranks=ranks)


def test_sparse_attention_takes_a_smaller_reference():
    command = [*OTHER, "-W", 640, "-H", 576, "--steps", 1, "--lora", IC_LORA, "--ref-video", CLIP]
    dense, sparse = made(*command), made(*command, "--attention-density", 0.7)
    assert 0 < relative_error(sparse["latents"], dense["latents"]) < 0.1


def test_the_size_suits_the_reference():
    command = ["generate", "-m", OPTIONS / "other", "--dry-run", "--ref-video", CLIP, "-H", 160]
    sizes = [report(*command, *flags)["settings"] for flags in ([], ["--lora", IC_LORA])]
    assert [(size["width"], size["height"] % 64) for size in sizes] == [(224, 32), (256, 0)]


def test_notes_say_what_is_missing_or_cut():
    def notes(*flags):
        return run(*OTHER, *flags, "--dry-run").stderr

    assert "only with an IC-LoRA" in notes("--ref-video", CLIP)
    assert "Give one with --ref-video" in notes("--lora", IC_LORA)
    assert "IC-LoRA" not in notes("--lora", IC_LORA, "--ref-video", CLIP)
    two_stages = ["--upsampler", OPTIONS / "upsampler", "--stage-two-lora", OPTIONS / "distilled.safetensors"]
    assert "stays on in the second stage" in notes(*ic_lora("plain.safetensors"), "--ref-video", CLIP, *two_stages)
    assert "only the first 17 of the video's 25 frames" in notes("--ref-video", CLIP, "--video-frames", 25)
    assert "first 9 of its 17 frames" in notes("--keyframe", f"1:{CLIP}")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--keyframe", f"17:{WIDE}"], "frames are 0 to 16"),
        (["--keyframe", f"0:{WIDE}", "-i", TALL], "is at frame 0, which"),
        (["--keyframe", f"0:{WIDE}", "--keyframe", f"0:{TALL}"], "is at frame 0, which another"),
        (["--keyframe", "3:missing.png"], "missing.png"),
        (["--keyframe", f"3:{SOUND}"], "sound.wav"),
        (["--audio", SOUND, "--image-crf", 20], "--image-crf needs"),
        (["--audio", CLIP], "has no audio"),
        (["--audio", CLIP, "--dry-run"], "has no audio"),
        (["--audio", SOUND, "--audio-cfg-scale", 7], "nothing to guide"),
    ],
)
def test_bad_conditions_are_refused(flags, words):
    assert words in refused(*QUICK, *flags)


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ({"reference_temporal_scale_factor": "2"}, "only 1 is supported"),
        ({"reference_downscale_factor": "0"}, "whole number"),
        ({"reference_downscale_factor": "1.5"}, "whole number"),
        ({"reference_downscale_factor": "9" * 30}, "whole number"),
        ({"reference_downscale_factor": "4"}, "2 and 4 times smaller"),
    ],
)
def test_ic_loras_that_cannot_be_followed_are_refused(metadata, words):
    assert words in refused(*OTHER, "--lora", IC_LORA, *ic_lora("odd.safetensors", **metadata), "--ref-video", CLIP)
