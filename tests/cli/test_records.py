"""What outputs say of how they were made, and `info`."""

import json
import shutil
import subprocess
import zlib
from pathlib import Path

import pytest
from outputs import fake_ffmpeg, probe
from support import FOX, LTX, ROOT, WAN, made, read_tensors, refused, report, run, write_tensors

TINY = ["generate", "-m", WAN / "t2v_odd_heads", *FOX[2:]]
LORA = ROOT / "tests/cases/wan_lora/first.safetensors"
OUTPUTS = ["a.mp4", "a.webm", "a.gif", "a%d.png", "a.safetensors"]
HOSTILE = "-i x\n[CHAPTER]\r\ncomment=a;b#c \\\\ \\n 'q' \"q\" %d $(x) 狐 🦊 \x1b[2J\x9b \\"


def last_file_of(output):
    return output.replace("%d", "4")


@pytest.mark.parametrize("output", OUTPUTS)
def test_every_output_records_its_run(output):
    prompt = HOSTILE.replace("\r", "") + " 狐" * 60_000
    Path("prompt.txt").write_text(prompt)
    flags = ["--prompt-file", "prompt.txt", "-n", HOSTILE, "-s", 2**64 - 1, "--lora", f"{LORA}:1/-0.25"]
    settings = report(*TINY, *flags, "-o", output)["settings"]
    del settings["loras"]
    record = report("info", last_file_of(output))
    assert len(record["adapters"][0].pop("fingerprint")) == 16
    adapters = {"adapters": [{"name": "first", "strengths": [1, -0.25], "path": LORA.name}], "adapter_mode": "auto"}
    assert record.pop("fingerprints").keys() == {"text_encoder", "transformer", "vae"}
    assert record == settings | adapters | {"mutoscope": 1, "model": "t2v_odd_heads", "family": "Wan"}
    assert (record["prompt"], record["negative_prompt"], record["seed"]) == (prompt, HOSTILE, 2**64 - 1)
    assert b"tests/cases" not in Path(last_file_of(output)).read_bytes()
    if output != "a.safetensors":
        assert probe(last_file_of(output))["nb_read_frames"] == ("1" if output.endswith(".png") else "5")


@pytest.mark.parametrize("output", OUTPUTS)
def test_no_record_leaves_the_prompt_out(output):
    run(*TINY, "-p", "a private fox", "--no-decode", "-o", "latents.safetensors")
    for command in ([*TINY, "-p", "a private fox"], ["decode", "latents.safetensors", *TINY[1:3]]):
        run(*command, "--no-record", "-o", output)
        contents = Path(last_file_of(output)).read_bytes()
        assert b"private" not in contents
        assert b"t2v_odd_heads" not in contents
        assert "--no-record" in refused("info", last_file_of(output))


def test_no_record_covers_what_a_failed_run_saves(tmp_path_factory):
    environment = fake_ffmpeg(tmp_path_factory.mktemp("bin"), "exit 1")
    run(*TINY, "-p", "a private fox", "--no-record", status=1, env=environment)
    run("decode", "output.latents.safetensors", *TINY[1:3])
    # Resuming needs the prompt, so the state has it, and nobody else can read that.
    assert Path("output.mp4.state").stat().st_mode & 0o077 == 0
    Path("output.mp4.state").unlink()
    assert not any(b"private" in path.read_bytes() for path in Path.cwd().iterdir())


def test_other_programs_find_the_record():
    for output in ("a.mp4", "a.webm"):
        run(*TINY, "-p", HOSTILE, "-o", output)
        found = subprocess.check_output(["ffprobe", "-v", "error", "-show_format", "-of", "json", output])
        tags = {key.lower(): value for key, value in json.loads(found)["format"]["tags"].items()}
        assert json.loads(tags["comment"])["prompt"] == HOSTILE
    run(*TINY, "-p", HOSTILE, "-o", "a%d.png")
    data = Path("a0.png").read_bytes()
    end = 41 + int.from_bytes(data[33:37])
    assert zlib.crc32(data[37:end]) == int.from_bytes(data[end : end + 4])
    assert json.loads(data[37:end].removeprefix(b"tEXtComment\0"))["prompt"] == HOSTILE


def test_info_prints_a_line_for_each_setting_and_no_control_character():
    shutil.copytree(WAN / "t2v_odd_heads/vae", "private/my-vae")
    run(*TINY, "-p", HOSTILE, "-s", 7, "--lora", f"{LORA}:0.8", "--vae", "private/my-vae/", "-o", "-a b.mp4")
    lines = dict(line.split(maxsplit=1) for line in run("info", "./-a b.mp4").stdout.split("\n") if " " in line.strip())
    assert (lines["seed"], lines["vae"]) == ("7", "my-vae")
    assert lines["adapter"].startswith('{"name":"first","strengths":[0.8],"path":"first.safetensors",')
    assert "狐 🦊 \\u001b[2J\\u009b" in lines["prompt"]
    assert lines["prompt"].isprintable()


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_chunk_by_chunk_run_records_its_changes(output):
    changes = ["--prompt-at", "9:it sleeps", "--lora", LORA, "--lora-at", f"9:{LORA}:0.5"]
    run(*TINY, "-p", "a fox", "--causal", "--video-frames", 21, *changes, "-o", output)
    record = report("info", last_file_of(output))
    assert record["prompt_changes"] == [{"frame": 9, "prompt": "it sleeps"}]
    for adapter in record["adapters"]:
        del adapter["path"], adapter["fingerprint"]
    assert record["adapters"] == [
        {"name": "first", "strengths": [1], "until_frame": 9},
        {"name": "first", "strengths": [0.5], "from_frame": 9},
    ]


@pytest.mark.parametrize("output", ["a.mp4", "a.webm"])
def test_a_video_with_audio_has_a_record(output):
    run("generate", "-m", LTX / "distilled", "-p", "rain", "-W", 64, "-H", 64, "--video-frames", 9, "-o", output)
    assert report("info", output)["prompt"] == "rain"


def test_decode_carries_the_record_over():
    latents = made(*TINY, "-p", HOSTILE, "--lora", LORA, "--no-decode")
    decode = ["decode", "-m", WAN / "t2v_odd_heads"]
    run(*decode, "made.safetensors")
    assert report("info", "output.mp4") == report("info", "made.safetensors")
    write_tensors("foreign.safetensors", latents, {"mutoscope.record": "[" * 1000})
    run(*decode, "foreign.safetensors", "-o", "output.mp4")
    record = report("info", "output.mp4")
    assert (record["frames"], "seed" in record) == (5, False)


def test_files_without_a_record_are_refused():
    run(*TINY, "-p", "a fox")
    subprocess.run(["ffmpeg", "-v", "error", "-i", "output.mp4", "-metadata", "comment=mine", "b.mp4"], check=True)
    assert "has no record" in refused("info", "b.mp4")
    run(*TINY, "-p", "a fox", "-o", "a.safetensors")
    metadata = {"mutoscope.version": "1", "mutoscope.record": '{"mutoscope": 2}'}
    write_tensors("a.safetensors", read_tensors("a.safetensors"), metadata)
    assert "later version" in refused("info", "a.safetensors")
    assert "no such file" in refused("info", "nowhere.mp4")


@pytest.mark.parametrize("output", ["a.mp4", "a.gif", "a%d.png"])
def test_a_file_that_is_cut_short_is_refused(output):
    run(*TINY, "-p", "a fox", "-o", output)
    data = Path(last_file_of(output)).read_bytes()
    for length in (8, 11, 35, data.index(b'"prompt"')):
        Path("cut").write_bytes(data[:length])
        refused("info", "cut")
