"""What MAGI-1 and causal Wan share: chunks leave as they are made, and memory stays flat."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from outputs import fake_ffmpeg, files, finished_frames, interrupt, probe
from support import MAGI, WAN, made, read_tensors, refused, relative_error, report, run, write_tensors

T5 = ["--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
SMALL = ["-p", "a red fox", "-W", 32, "-H", 32, "--steps", 4]
CAUSAL = ["generate", "-m", WAN / "t2v", "--causal", "--kv-window", 7, "--kv-sink", 1, *SMALL]
DISTILLED = ["generate", "-m", MAGI / "distill", *T5, "--chunk-frames", 3, *SMALL]
# Each with its first chunk's frames. Every later chunk has 12.
FAMILIES = pytest.mark.parametrize(("command", "first"), [(CAUSAL, 9), (DISTILLED, 12)], ids=["causal", "magi"])


def of_chunks(count, first):
    return ["--video-frames", first + 12 * (count - 1)]


def write_lora(command):
    layer, width = (
        ("blocks.0.self_attn.v", 48)
        if command is CAUSAL
        else ("videodit_blocks.layers.0.self_attention.linear_qkv.qx", 128)
    )
    rng = np.random.default_rng(0)
    write_tensors(
        "ink.safetensors",
        {f"{layer}.lora_A.weight": rng.normal(size=(2, width)), f"{layer}.lora_B.weight": rng.normal(size=(width, 2))},
    )


def first_difference(video, other):
    return int(np.argmax((video != other).any(axis=(1, 2, 3))))


@FAMILIES
def test_ten_times_the_length_takes_no_more_memory(command, first):
    short, long = (
        report(*command, "-W", 64, "-H", 64, *of_chunks(count, first), "-o", "clip.safetensors") for count in (8, 80)
    )
    assert long["peak_bytes"] <= 1.1 * short["peak_bytes"]
    assert long["plan"]["peak_bytes"] == short["plan"]["peak_bytes"] >= long["peak_bytes"]
    assert long["frames"] == len(read_tensors("clip.safetensors")["video"]) == first + 12 * 79


@FAMILIES
def test_the_saved_latents_decode_to_the_same_video(command, first):
    video = made(*command, *of_chunks(3, first))["video"]
    run(*command, *of_chunks(3, first), "--no-decode", "-o", "latents.safetensors")
    assert np.array_equal(made("decode", *command[1:3], "latents.safetensors")["video"], video)


@FAMILIES
def test_a_prompt_changes_at_the_first_chunk_that_starts_at_or_after_its_frame(command, first):
    def video(*more):
        return made(*command, *of_chunks(5, first), *more)["video"]

    plain = video()
    assert first_difference(plain, video("--prompt-at", f"{first + 12}:rain: heavy")) == first + 12
    assert first_difference(plain, video("--prompt-at", f"{first + 13}:rain")) == first + 24
    assert np.array_equal(video("--prompt-at", "0:rain"), video("-p", "rain"))
    in_order = ["--prompt-at", "5:rain", "--prompt-at", "30:snow"]
    assert np.array_equal(video(*in_order), video(*in_order[2:], *in_order[:2]))
    assert "is not used" in run(*command, *of_chunks(2, first), "--prompt-at", "13:rain", "--dry-run").stderr
    assert (
        "2 is not used" in run(*command, *of_chunks(2, first), "--prompt-at=2:a", "--prompt-at=3:b", "--dry-run").stderr
    )


@FAMILIES
@pytest.mark.parametrize("mode", ["immediately", "at_runtime"])
def test_an_adapter_changes_at_a_chunk_boundary(command, first, mode):
    write_lora(command)

    def video(*more):
        return made(*command, *of_chunks(6, first), "--lora-apply-mode", mode, *more)["video"]

    plain, always = video(), video("--lora", "ink.safetensors:0.5")
    assert relative_error(always, plain) > 1e-3
    assert "500 is not used" in run(*command, "--lora-at", "500:ink.safetensors", "--dry-run").stderr
    assert first_difference(plain, video("--lora-at", f"{first + 12}:ink.safetensors:0.5")) == first + 12
    assert (
        first_difference(always, video("--lora", "ink.safetensors:0.5", "--lora-at", "5:./ink.safetensors:0")) == first
    )
    assert np.array_equal(video("--lora", "ink.safetensors:2", "--lora-at", "0:ink.safetensors:0.5"), always)
    assert np.array_equal(video("--lora", "ink.safetensors:0.5/0.5"), always)


@FAMILIES
@pytest.mark.parametrize("name", ["clip.mp4", "clip.webm", "clip.gif", "clip_%04d.png", "clip.safetensors"])
def test_ctrl_c_keeps_the_finished_chunks(command, first, name):
    message = interrupt([*command, "--video-frames", "60000", "-o", name], lambda _: finished_frames() >= 12)
    to_resume = [f"{name}.state", f"{Path(name).stem.replace('%', '')}.unfinished.safetensors"]
    name = name.replace(".", ".partial.")
    frames = int(re.search(rf"finished chunks are kept: {name} has the first (\d+) of", message)[1])
    assert (frames - first) % 12 == 0
    if name.endswith(".png"):
        assert files() == sorted([name % index for index in range(frames)] + to_resume)
        return
    assert files() == sorted([name, *to_resume])
    if name.endswith(".safetensors"):
        kept = read_tensors(name)["video"]
        assert len(kept) == frames
        assert np.array_equal(made("decode", *command[1:3], name)["video"], kept)
    else:
        assert int(probe(name)["nb_read_frames"]) == frames


@FAMILIES
def test_a_failed_encoder_leaves_the_latents_so_far(command, first, tmp_path_factory):
    environment = fake_ffmpeg(tmp_path_factory.mktemp("bin"), "echo broken >&2; exit 1")
    message = run(*command, *of_chunks(40, first), "-o", "clip.mp4", status=1, env=environment).stderr
    assert "clip.latents.safetensors" in message
    assert set(files()) - {"clip.unfinished.safetensors"} == {"clip.latents.safetensors", "clip.mp4.state"}
    saved = read_tensors("clip.latents.safetensors")["latents"]
    whole = made(*command, *of_chunks(40, first), "--no-decode")["latents"]
    assert np.array_equal(saved, whole[:, :, : saved.shape[2]])


def test_the_command_that_finishes_a_failed_run_has_its_parts(tmp_path_factory):
    environment = fake_ffmpeg(tmp_path_factory.mktemp("bin"), "exit 1")
    command = [*DISTILLED, "-m", MAGI / "base", "--vae", MAGI / "distill/vae", "-o", "clip.mp4"]
    message = run(*command, status=1, env=environment).stderr
    assert len(made(*shlex.split(message.split("finish with: mutoscope ")[1]))["video"]) >= 12


@pytest.mark.parametrize(
    ("command", "flags", "words"),
    [
        (CAUSAL, "--kv-window 2 --kv-sink 0", "smallest window that can is 3"),
        (CAUSAL, "--kv-window 9 --kv-sink 7", "smallest window that can is 10, and the largest sink for this one is 6"),
        (CAUSAL, "--kv-sink -1", "--kv-sink is -1"),
        (CAUSAL, "--chunk-frames 0", "--chunk-frames is 0"),
        (CAUSAL, "--kv-positions near", "absolute or window"),
        (CAUSAL, "--cfg-scale 5", "Leave out --cfg-scale"),
        (CAUSAL, "--sampling-method unipc", "Leave out --sampling-method"),
        (CAUSAL, "--kv-budget 5", "is for MAGI-1"),
        (CAUSAL, "--prompt-at rain", "must start with a frame's number"),
        (CAUSAL, "--prompt-at 4:<lora:ink>", "Use --lora-at"),
        (CAUSAL, "--video-frames 99999999", "--video-frames is"),
        (DISTILLED, "--causal", "is for Wan"),
        (DISTILLED, "--steps 6", "such as 8"),
        (DISTILLED, "--sigmas 1,0.5", "--sigmas is for Wan, LTX or MiniMax-H3"),
        (DISTILLED, "--cfg-scale 5", "Leave out --cfg-scale"),
        (DISTILLED, "-i a.png --prefix-video b.mp4", "Give one"),
        (DISTILLED, "-i missing.png", "no such file"),
        (["generate", "-p", "rain"], "--kv-window 9", "with --causal"),
        (["generate", "-p", "rain"], "--prompt-at 4:snow", "this video is one window"),
        (["generate", "-p", "rain", "-m", WAN / "two_experts"], "--causal", "two experts"),
    ],
)
def test_what_cannot_work_is_refused(command, flags, words):
    assert words in refused(*command, *flags.split())
