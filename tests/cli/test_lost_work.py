"""No run costs the user an earlier one's result, or more of its own than it must."""

import json
import os
import re
import shlex
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import forms
import numpy as np
import pytest
from outputs import fake_ffmpeg, files, probe, running, wait_until
from support import BUILD, CIRCLE, FOX, LTX, MAGI, PROGRAM, ROOT, WAN, made, read_tensors, report, run, write_tensors

CAUSAL = [*CIRCLE, "-m", "demo-causal"]
ENDLESS = [*CAUSAL, "--video-frames", "60009"]
SPY = BUILD / "tests/libmutoscope-spy.so"
LORA = ROOT / "tests/cases/wan_lora/first.safetensors"


def contents_of(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def wait_for_a_chunk(process):
    """ffmpeg makes its file when it has had one, and in its trial, which comes before the summary."""
    process.stderr.readline()
    wait_until(lambda: any(Path.cwd().glob(".*/video")) or any(Path.cwd().glob(".*/0")))


def slow_ffmpeg(folder):
    """It encodes as ever, but ends only once `folder` has a file called go."""
    wait = f'touch "{folder}/waiting-$$"; until test -e "{folder}/go"; do sleep 0.02; done'
    return fake_ffmpeg(folder, f'"{shutil.which("ffmpeg")}" "$@" || exit 1\n{wait}')


def test_without_a_name_each_run_takes_a_free_one():
    Path("output-2.mp4").symlink_to("nowhere/else.mp4")
    assert "wrote output.mp4 " in run(*CIRCLE, "-s", 1).stdout
    assert report(*CAUSAL, "-s", 2)["settings"]["seed"] == 2
    run(*CIRCLE, "--no-decode", "-s", 3)
    assert "wrote output-2.safetensors " in run(*CIRCLE, "--no-decode", "-s", 4).stdout
    assert "wrote output-4.mp4 " in run("decode", "output.safetensors").stdout
    names = ["output.mp4", "output-3.mp4", "output-4.mp4", "output-2.safetensors"]
    assert [report("info", name)["seed"] for name in names] == [1, 2, 3, 4]


def test_runs_that_race_for_a_name_each_get_one(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    options = {"env": slow_ffmpeg(folder), "stdout": subprocess.PIPE}
    with (
        running([*CIRCLE, "-s", 0], **options) as first,
        running([*CIRCLE, "-s", 1], **options) as second,
        running([*CAUSAL, "-s", 2], **options) as third,
    ):
        wait_until(lambda: len(list(folder.glob("waiting-*"))) == 3)
        (folder / "go").touch()
        names = [process.communicate(timeout=60)[0].split()[1] for process in (first, second, third)]
    assert sorted(names) == files() == ["output-2.mp4", "output-3.mp4", "output.mp4"]
    assert [report("info", name)["seed"] for name in names] == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "earlier", "kept"),
    [
        ("clip.mp4", ["clip.mp4", "clip.partial.mp4"], "clip-2.partial.mp4"),
        ("f%d.png", ["f0.png", "f1.partial.png"], "f0-2.partial.png"),
    ],
)
def test_a_stopped_run_replaces_nothing(name, earlier, kept):
    for path in earlier:
        Path(path).write_text("earlier")
    with running([*ENDLESS, "-o", name]) as process:
        wait_for_a_chunk(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert [Path(path).read_bytes() for path in earlier] == [b"earlier"] * 2
    assert int(probe(kept)["nb_read_frames"]) >= 1


@pytest.fixture
def saving(tmp_path_factory):
    """A run that was stopped, and saves its chunks until the folder gets a file called go."""
    folder = tmp_path_factory.mktemp("bin")
    with running([*ENDLESS, "-o", "clip.mp4"], env=slow_ffmpeg(folder)) as process:
        wait_for_a_chunk(process)
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: list(folder.glob("waiting-*")))
        yield process, folder
        (folder / "go").touch()


def test_further_signals_do_not_end_the_saving(saving):
    process, folder = saving
    # Ctrl-C is held down past the three seconds, and then the system asks again.
    deadline = time.monotonic() + 3.5
    while time.monotonic() < deadline:
        process.send_signal(signal.SIGINT)
        time.sleep(0.01)
    time.sleep(0.6)
    process.send_signal(signal.SIGTERM)
    process.send_signal(signal.SIGHUP)
    time.sleep(0.2)
    (folder / "go").touch()
    message = process.communicate(timeout=60)[1]
    assert message.index("saving what is finished") < message.index("The finished chunks are kept")
    assert set(files()) - {"clip.unfinished.safetensors"} == {"clip.mp4.state", "clip.partial.mp4"}


def test_a_later_ctrl_c_ends_the_saving_and_leaves_the_latents(saving):
    process, _ = saving
    time.sleep(3.1)
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 130
    assert len(made("decode", "-m", "demo-causal", "clip.unfinished.safetensors")["video"]) >= 9


def test_after_kill_9_the_next_run_points_at_the_finished_chunks():
    name = "it's $(a) `b`"
    with running([*ENDLESS, "-o", f"{name}.mp4"]) as process:
        wait_for_a_chunk(process)
        process.send_signal(signal.SIGSTOP)
        assert "did not finish" not in run(*CIRCLE, "-o", "other.mp4").stderr
        assert list(Path.cwd().glob(".mutoscope-partial-*"))
        process.kill()
    note = run(*CAUSAL, "-o", "other.mp4").stderr
    assert files() == [f"{name}.mp4.state", f"{name}.unfinished.safetensors", "other.mp4"]

    command = re.search(r"did not finish.* with: mutoscope (.*) -o VIDEO", note)[1]
    subprocess.run(f"{shlex.quote(str(PROGRAM))} {command} -o kept.safetensors", shell=True, check=True)
    kept = read_tensors("kept.safetensors")["video"]
    assert len(kept) >= 9
    assert np.array_equal(kept, made(*CAUSAL, "--video-frames", len(kept))["video"])
    assert report("info", "kept.safetensors")["prompt"] == CIRCLE[-1]
    assert "decode -m MODEL" in run("generate", "-m", WAN / "t2v", *FOX).stderr


@pytest.mark.parametrize(
    "job", [["-m", "demo"], ["-m", LTX / "distilled", "-W", 32, "-H", 32, "--video-frames", 9]], ids=["wan", "ltx"]
)
def test_a_whole_clip_that_is_killed_while_it_decodes_leaves_its_latents(job, tmp_path_factory):
    environment = fake_ffmpeg(tmp_path_factory.mktemp("bin"), "kill -9 $PPID")
    run(*CIRCLE, *job, "-o", "clip.mp4", status=-signal.SIGKILL, env=environment)
    kept, whole = made("decode", *job[:2], "clip.unfinished.safetensors"), made(*CIRCLE, *job)
    assert kept.keys() == whole.keys()
    assert all(np.array_equal(kept[name], whole[name]) for name in whole)


@pytest.mark.parametrize(
    "command",
    [
        [*CIRCLE, "-o", "out/a.mp4"],
        [*CIRCLE, "-o", "out/a.gif"],
        [*CIRCLE, "--video-frames", 5, "-o", "out/a%d.png"],
        [*CAUSAL, "-o", "out/a.safetensors"],
        ["lora", "merge", LORA, "-o", "out/a.safetensors"],
        ["lora", "bake", "-m", WAN / "t2v_odd_heads", "--lora", LORA, "-o", "out/baked"],
    ],
    ids=["mp4", "gif", "png", "chunks", "merge", "bake"],
)
def test_an_output_is_on_the_disk_before_its_name_is(command):
    Path("out").mkdir()
    run(*command, env=os.environ | {"LD_PRELOAD": str(SPY), "SPY_LOG": str(Path("calls").resolve())})
    calls = Path("calls").read_text().splitlines()

    def last(call, path):
        return max((at for at, line in enumerate(calls) if line == f"{call} {path.stat().st_ino}"), default=-1)

    assert list(Path("out").iterdir())
    for output in Path("out").iterdir():
        for path in [output, *output.rglob("*")]:
            assert 0 <= last("sync", path) < last("rename", output) < last("sync", Path("out")), path


@pytest.mark.parametrize("name", ["clip.mp4", "clip.safetensors", "clip.gif"])
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions(name, mode):
    Path(name).touch()
    Path(name).chmod(mode)
    if os.geteuid() == 0:
        os.chown(name, 12, 34)
    before = Path(name).stat()
    run(*CIRCLE, "--video-frames", 1, "-o", name)
    after = Path(name).stat()
    assert after.st_size > 0
    assert (stat.S_IMODE(after.st_mode), after.st_uid, after.st_gid) == (mode, before.st_uid, before.st_gid)


@pytest.mark.parametrize(
    ("number", "left"), [(signal.SIGINT, "clip.partial.mp4"), (signal.SIGKILL, "clip.unfinished.safetensors")]
)
def test_what_is_left_of_a_private_video_is_private(number, left):
    Path("clip.mp4").touch(0o600)
    with running([*ENDLESS, "-o", "clip.mp4"]) as process:
        wait_for_a_chunk(process)
        process.send_signal(number)
        process.communicate(timeout=60)
    assert stat.S_IMODE(Path(left).stat().st_mode) == 0o600


def test_the_latents_never_take_the_videos_room():
    Path("disk").mkdir()
    script = 'mount -t tmpfs -o size=48k tmpfs disk && exec "$@"'
    on_a_small_disk = ["unshare", "-Urm", "sh", "-c", script, "sh"]
    if subprocess.run(["env", *on_a_small_disk, "true"], capture_output=True).returncode != 0:
        pytest.skip("no small disk can be mounted here")
    run(*on_a_small_disk, PROGRAM, *CIRCLE, "--video-frames", 65, "--steps", 1, "-o", "disk/a.mp4", program="env")


def diffusers_folder(folder):
    shutil.copytree(WAN / "t2v", folder)
    return "transformer/diffusion_pytorch_model.safetensors"


def upstream_folder(folder):
    source = WAN / "t2v_odd_heads"
    shutil.copytree(source / "tokenizer", folder / "google/umt5-xxl")
    forms.save(folder / "diffusion_pytorch_model.safetensors", forms.wan_transformer(source / "transformer"))
    (folder / "config.json").write_text(json.dumps(forms.wan_config(source / "transformer")))
    forms.save(folder / "models_t5_umt5-xxl.safetensors", forms.wan_t5(source / "text_encoder"))
    forms.save(folder / "Wan2.1_VAE.safetensors", forms.wan_vae(source / "vae"))
    return "diffusion_pytorch_model.safetensors"


def magi_folder(folder):
    shutil.copytree(MAGI / "distill", folder)
    return "model.safetensors"


@pytest.mark.parametrize("make_folder", [diffusers_folder, upstream_folder, magi_folder])
def test_every_file_of_a_folder_comes_along_when_it_is_baked(make_folder):
    folder = Path("model")
    weights = make_folder(folder)
    for name in ["LICENSE.txt", ".gitattributes", "a/b/c/d/e/f/g/deep.bin", Path(weights).with_name("model_card.md")]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(name))
    (folder / "empty").mkdir()
    (folder / "run.sh").touch(0o755)
    Path("blob").write_text("as in Hugging Face's cache")
    (folder / "NOTICE").symlink_to("../blob")
    expected = contents_of(folder)
    (folder / "loop").symlink_to(".")
    (folder / "broken").symlink_to("nowhere")
    (folder / ".git").mkdir()
    (folder / ".mutoscope-partial-of-another-run").mkdir()
    shutil.copy(folder / weights, folder / weights.replace(".safetensors", ".fp16.safetensors"))
    tensors = read_tensors(folder / weights)
    layer = next(name for name, values in tensors.items() if name.endswith("2.weight") and values.ndim == 2)
    values = tensors[layer]
    factors = {"lora_A": np.ones((1, values.shape[1])), "lora_B": np.ones((len(values), 1))}
    write_tensors("lora", {layer.replace("weight", f"{name}.weight"): factor for name, factor in factors.items()})

    notes = run("lora", "bake", "-m", folder, "--lora", "lora", "-o", "baked").stderr
    baked = contents_of("baked")
    assert baked.pop(weights) != expected.pop(weights)
    assert baked == expected
    assert os.access("baked/run.sh", os.X_OK)
    assert "left out" in notes


@pytest.mark.parametrize("closed", [[2], [0, 2], [0, 1, 2]])
@pytest.mark.parametrize("command", [CIRCLE, CAUSAL], ids=["whole", "chunks"])
def test_with_closed_streams_nothing_is_printed_into_the_output(command, closed):
    def close():
        for number in closed:
            os.close(number)

    run(*command, "-o", "open.safetensors")
    subprocess.run([PROGRAM, *command, "-o", "closed.safetensors"], preexec_fn=close, timeout=120)
    assert Path("closed.safetensors").read_bytes() == Path("open.safetensors").read_bytes()


@pytest.mark.parametrize("number", [0, 1, 2])
def test_no_file_takes_the_place_of_a_closed_stream(number):
    with running([*ENDLESS, "-o", "clip.mp4"], preexec_fn=lambda: os.close(number)) as process:
        wait_until(lambda: any(Path.cwd().glob(".*/video")))
        assert Path(f"/proc/{process.pid}/fd/{number}").readlink() == Path("/dev/null")
