"""What a run's state is checked against, and what never happens to it."""

import json
import re
import resource
import shlex
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest
from footage import IMAGES, MODELS
from outputs import cpu_seconds, files, interrupt, running, wait_until
from stopping import header_of, killed, rewrite_state, steps_taken
from support import CIRCLE, PROGRAM, ROOT, WAN, edit_json, read_header, refused, report, run

LORAS = ROOT / "tests/cases/wan_lora"
JOB = MODELS["t2v"].sized(1, "-m", WAN / "t2v_odd_heads", "--steps", 5, "--save-every", 0)
OUTPUT = "clip.safetensors"
STATE = Path("clip.safetensors.state")
AFTER_TWO_STEPS = 16


def stop(*flags, job=JOB, call=AFTER_TWO_STEPS):
    assert killed([*job, *flags, "-o", OUTPUT], call).returncode == -signal.SIGKILL
    for folder in Path.cwd().glob(".mutoscope-partial-*"):
        shutil.rmtree(folder)


def assert_undisturbed(*flags, output=OUTPUT, job=JOB):
    run(*job, *flags, "-o", "whole.safetensors")
    assert Path(output).read_bytes() == Path("whole.safetensors").read_bytes()


def test_ctrl_c_saves_the_last_step_and_gives_the_command():
    name = "it's $(a) `b`.safetensors"
    job = [*CIRCLE, "-t", 1, "--video-frames", 9, "--steps", 300, "--type", "f32", "--no-decode"]

    def is_sampling(process):
        start = cpu_seconds(process) if "resuming" in process.stderr.readline() else None
        wait_until(lambda: start is None or cpu_seconds(process) > start + 0.1)
        return start is not None

    first = killed([*job, "--save-every", 0, "-o", name], 20, signal.SIGINT)
    assert first.returncode == 130
    saved = header_of(name + ".state")["step"]
    message = interrupt(["resume", name, "--save-every", 1000], is_sampling)
    step, command = re.search(r"To go on after step (\d+) of 300: mutoscope (.*)", message).groups()
    assert header_of(name + ".state")["step"] == int(step) > saved
    subprocess.run(f"{shlex.quote(str(PROGRAM))} {command}", shell=True, check=True)
    assert files() == [name]
    assert_undisturbed(output=name, job=job)


@pytest.mark.parametrize("call", [5, 33, 36, 38, 39])
def test_a_kill_before_the_first_step_or_after_the_last_is_resumed(call):
    stop(call=call)
    header = header_of(STATE)
    assert header["step"] == (0 if call == 5 else 5)
    done = run("resume", STATE)
    assert ("only the decoding left" in done.stderr) == header["sampled"]
    assert files() == [OUTPUT]
    assert_undisturbed()


def test_without_a_state_it_says_so():
    assert "clip.safetensors: no run has left a state" in refused("resume", OUTPUT)
    run(*JOB, "-o", OUTPUT)
    assert "clip.safetensors: is already whole" in refused("resume", OUTPUT)


def test_the_same_job_goes_on_by_itself():
    stop()
    assert steps_taken(report(*JOB, "-o", OUTPUT)) == 3
    assert files() == [OUTPUT]
    assert_undisturbed()


@pytest.mark.parametrize("other", [["-s", 1], ["--type", "bf16"], ["--lora", LORAS / "first.safetensors"]])
def test_another_job_keeps_the_state_and_resuming_keeps_that_job_s_video(other):
    stop()
    saved = STATE.read_bytes()
    assert f'mutoscope resume "{STATE}"' in run(*JOB, *other, "-o", OUTPUT).stderr
    assert STATE.read_bytes() == saved
    later = Path(OUTPUT).read_bytes()
    assert "wrote clip-2.safetensors" in run("resume", OUTPUT).stdout
    assert Path(OUTPUT).read_bytes() == later
    assert_undisturbed(output="clip-2.safetensors")


def test_runs_without_an_output_each_have_a_state_and_get_a_free_name():
    for seed in (1, 2):
        killed([*JOB, "--no-decode", "-s", seed], AFTER_TWO_STEPS + 1)
    assert report("resume", "output.safetensors.state")["settings"]["seed"] == 1
    assert report("resume", "output.safetensors")["settings"]["seed"] == 2
    assert files() == ["output-2.safetensors", "output.safetensors"]


def test_a_running_job_s_state_is_locked_and_private():
    with running(
        [*CIRCLE, "-m", "demo-causal", "--video-frames", 60009, "-t", 1, "--no-decode", "-o", OUTPUT]
    ) as first:
        wait_until(STATE.exists)
        first.send_signal(signal.SIGSTOP)
        assert "a run that is still going" in run("resume", OUTPUT, status=2).stderr
    assert stat.S_IMODE(STATE.stat().st_mode) == 0o600


def test_a_damaged_state_is_refused_by_name():
    stop()
    good = STATE.read_bytes()
    prompt = good.index(b"a fox")
    flipped = [
        good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in (0, 20, prompt, len(good) // 2, len(good) - 1)
    ]
    for bad in [*flipped, b"", good[:100], good[:-1], good + b"\0", (LORAS / "first.safetensors").read_bytes()]:
        STATE.write_bytes(bad)
        assert f"{STATE}: is damaged" in refused("resume", OUTPUT)
    assert f"{STATE}: is damaged" in run(*JOB, "-o", OUTPUT).stderr
    assert files() == [OUTPUT, STATE.name]


def test_a_later_version_is_refused_and_another_machine_gets_a_note():
    stop()
    rewrite_state(STATE, version="2")
    assert f"{STATE}: was written by a later version" in refused("resume", OUTPUT)
    rewrite_state(STATE, device="an abacus")
    assert "ran on 'an abacus', so the bits may differ" in run("resume", OUTPUT).stderr


def test_damaged_or_missing_finished_latents_are_refused():
    stop(job=MODELS["causal"].sized(3, "--save-every", 0), call=35)
    journal = Path("clip.unfinished.safetensors")
    data = bytearray(journal.read_bytes())
    data[len(data) - len(read_header(journal)[1]) + 8] ^= 1
    journal.write_bytes(data)
    assert f"{journal}: is damaged" in refused("resume", OUTPUT)
    journal.unlink()
    assert f"{STATE}: needs the finished latents" in refused("resume", OUTPUT)
    journal.write_bytes(data)
    run(*MODELS["causal"].sized(3), "-o", OUTPUT)
    assert list(Path().iterdir()) == [Path(OUTPUT)]


def test_other_files_are_refused_and_moved_ones_are_taken():
    shutil.copytree(WAN / "ti2v", "model")
    shutil.copy(IMAGES / "first.png", "image.png")
    flags = ["-m", "model", "-i", "image.png"]
    stop(*flags)
    assert f"{STATE}: was saved by a job with another model" in refused("resume", OUTPUT, "-m", WAN / "t2v")
    Path("moved").mkdir()
    for name in ("model", "image.png"):
        Path(name).rename(f"moved/{name}")
    Path("image.png").write_bytes(Path("moved/image.png").read_bytes() + b"\0")
    assert re.search("another (-i|--init-img), or that file has", refused("resume", OUTPUT, "-m", "moved/model"))
    moved = ["-m", "moved/model", "-i", "moved/image.png"]
    run("resume", OUTPUT, *moved)
    assert_undisturbed(*moved)


def test_a_lora_is_checked_and_keeps_its_strength_when_it_moves():
    shutil.copy(LORAS / "first.safetensors", "first.safetensors")
    stop("--lora", "first.safetensors:0.5")
    shutil.copy(LORAS / "second.safetensors", "first.safetensors")
    assert f"{STATE}: was saved by a job with other LoRAs" in refused("resume", OUTPUT)
    run("resume", OUTPUT, "--lora", LORAS / "first.safetensors")
    assert_undisturbed("--lora", f"{LORAS / 'first.safetensors'}:0.5")


def test_a_model_whose_defaults_have_changed_is_refused(model):
    stop("-m", model)
    edit_json(model / "scheduler/scheduler_config.json", flow_shift=1.25)
    assert "another --flow-shift" in refused("resume", OUTPUT)
    assert steps_taken(report(*JOB, "-m", model, "-o", OUTPUT)) == 5


@pytest.mark.parametrize(
    ("config", "change", "cause"),
    [
        ("transformer/config.json", {"eps": 0.1}, "the transformer's config differs"),
        ("scheduler/scheduler_config.json", {"solver_order": 1}, "scheduler_config.json"),
    ],
)
def test_an_edited_config_is_refused(model, config, change, cause):
    stop("-m", model)
    values = json.loads((model / config).read_text())
    edit_json(model / config, **change)
    assert cause in refused("resume", OUTPUT)
    (model / config).write_text(json.dumps(values, indent=7))
    assert "after step 2 " in run("resume", OUTPUT).stderr


def test_a_peft_folder_with_another_alpha_is_another_lora():
    Path("peft").mkdir()
    shutil.copy(LORAS / "second.safetensors", "peft/adapter_model.safetensors")
    config = Path("peft/adapter_config.json")
    config.write_text('{"lora_alpha": 1}')
    stop("--lora", "peft")
    edit_json(config, lora_alpha=3)
    assert "other LoRAs" in refused("resume", OUTPUT)


def test_a_wrong_name_gets_the_names_of_the_states():
    stop()
    assert str(STATE) in refused("resume", "clip-2.safetensors")
    assert "run the batch's command again" in refused("resume", "clip{seed}.safetensors")


def test_a_kill_at_any_point_of_a_save_leaves_no_folder_behind():
    for call in range(AFTER_TWO_STEPS, AFTER_TWO_STEPS + 5):
        killed([*JOB, "-o", OUTPUT], call)
        run("resume", OUTPUT)
        assert list(Path().iterdir()) == [Path(OUTPUT)]


def test_a_resumed_run_keeps_its_tiles():
    job = [*JOB, "-W", 192, "-H", 192, "--cfg-scale", 1]
    stop(job=job)
    (codec,) = header_of(STATE)["tiles"]
    rewrite_state(STATE, tiles={codec: 12})
    assert report("resume", OUTPUT)["plan"]["networks"]["vae"]["tiles"] == 4


def test_a_state_that_can_not_be_written_is_only_a_note():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    done = run(*JOB, "--no-decode", "-o", OUTPUT, preexec_fn=limit)
    assert done.stderr.count("state could not be saved") == 1
    assert files() == [OUTPUT]
