"""`generate --from` makes a video again from its record."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from footage import IMAGES, MODELS, each, needs_ffmpeg, pattern, start_of, write_clip
from support import CIRCLE, ROOT, WAN, made, read_tensors, refused, report, run, write_tensors

LORAS = ROOT / "tests/cases/wan_lora"
TINY = ["generate", "-m", WAN / "t2v_odd_heads", "-p", "a fox", "-W", 32, "-H", 32, "--video-frames", 5, "--steps", 2]
QUICK = [*CIRCLE, "--steps", 2, "--video-frames", 5]
GROW = ROOT / "models/loras/grow.safetensors"
AGAIN = ["generate", "--from", "first.safetensors"]


@pytest.fixture
def move_to_another_machine(tmp_path_factory, monkeypatch):
    return lambda: monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def first(*arguments):
    run(*arguments, "-o", "first.safetensors")
    return read_tensors("first.safetensors")["video"]


def is_remade(*flags):
    run(*AGAIN, *flags, "-o", "again.safetensors")
    return Path("again.safetensors").read_bytes() == Path("first.safetensors").read_bytes()


def settings_after(*flags):
    return report(*AGAIN, *flags, "--dry-run")["settings"]


def write_record(record):
    Path("record.json").write_text(json.dumps(record))
    return "record.json"


@each(*MODELS)
def test_every_model_makes_the_same_file_again_with_no_other_flag(model):
    first(*model.sized(1, "-s", -1, *start_of(model)))
    assert is_remade("-t", 1)


@needs_ffmpeg
@pytest.mark.parametrize("output", ["a.mp4", "a.gif", "a%d.png"])
def test_any_output_serves(output):
    flags = ["-s", 7, "--lora", f"{GROW}:0.5", "--sampling-method", "euler_a", "--eta", 0.5]
    run(*QUICK, *flags, "-o", output)
    assert np.array_equal(made("generate", "--from", output.replace("%d", "3"))["video"], first(*QUICK, *flags))


@needs_ffmpeg
def test_footage_and_windows_are_remade():
    model = MODELS["t2v"]
    first(*model.job("--extend", write_clip("clip.mkv", pattern(9)), "--video-frames", 16, *model.in_windows()))
    assert is_remade("-t", 1)


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ([], ["-s", 9], ["-s", 9]),
        (["-s", 9], ["-s", 42, "-p", "a blue square moving up"], ["-p", "a blue square moving up"]),
        (["--sigmas", "1,0.5"], ["--steps", 3], ["--steps", 3]),
        (["--scheduler", "beta"], ["--sigmas", "1,0.5"], ["--sigmas", "1,0.5"]),
        (["--cache-mode", "flowcache"], ["--cache-mode", "none"], []),
        (["--attention-density", 0.5], ["--attention", "dense"], []),
        (["--lora", f"{GROW}:0.5"], ["--lora", "grow:0.25"], ["--lora", f"{GROW}:0.25"]),
        (["--lora", f"{GROW}:0.5"], ["--lora", f"{GROW}:0"], []),
        ([], ["--lora", GROW], ["--lora", GROW]),
    ],
)
def test_a_change_gives_the_video_of_the_changed_job(before, change, after):
    first(*QUICK, *before)
    assert np.array_equal(made(*AGAIN, *change)["video"], made(*QUICK, *after)["video"])


def test_a_tag_in_a_new_prompt_takes_the_place_of_the_recorded_lora():
    first(*QUICK, "--lora", f"{GROW}:0.5")
    settings = settings_after("-p", "a fox<lora:grow:0.25>", "--lora-model-dir", GROW.parent)
    assert [lora["strengths"] for lora in settings["loras"]] == [[0.25]]


def test_guidance_that_is_turned_on_gets_the_models_negative_prompt():
    first(*TINY, "--cfg-scale", 1)
    assert (
        settings_after("--cfg-scale", 4)["negative_prompt"] == report(*TINY, "--dry-run")["settings"]["negative_prompt"]
    )


def test_new_guidance_holds_for_both_experts():
    model = MODELS["two_experts"]
    first(*model.sized(1, *start_of(model), "--cfg-scale", 2))
    settings = settings_after("--cfg-scale", 3)
    assert settings.get("high_noise_cfg_scale", 3) == settings["cfg_scale"] == 3


@needs_ffmpeg
def test_a_video_can_be_extended_with_its_own_settings():
    model = MODELS["ti2v"]
    first(*model.sized(1, "-i", IMAGES / "first.png"))
    assert len(made(*AGAIN, "--extend", "first.safetensors", "--video-frames", 4)["video"]) == 9


def test_a_renamed_lora_is_found_by_its_fingerprint_and_a_namesake_is_not_taken(move_to_another_machine):
    shutil.copy(LORAS / "first.safetensors", "ink.safetensors")
    first(*TINY, "--lora", "ink.safetensors:0.7")
    move_to_another_machine()
    Path("comfy/loras/wan").mkdir(parents=True)
    Path("ink.safetensors").rename("comfy/loras/wan/pen.safetensors")
    shutil.copy(LORAS / "second.safetensors", "ink.safetensors")
    Path("comfy/loras/broken.safetensors").write_text("")
    Path("comfy/loras/circle").symlink_to("..")

    assert "ink.safetensors has that name, but other contents" in refused(*AGAIN, *TINY[1:3])
    expected = read_tensors("first.safetensors")["video"]
    assert np.array_equal(made(*AGAIN, *TINY[1:3], "--lora-model-dir", "comfy")["video"], expected)
    assert len(settings_after("--lora", "comfy/loras/wan/pen.safetensors:0.1")["loras"]) == 1


def test_a_model_on_another_machine_is_found_in_the_models_folder_and_checked(move_to_another_machine):
    first(*TINY)
    move_to_another_machine()
    assert "t2v_odd_heads" in refused(*AGAIN)
    assert "--models-dir" in refused(*AGAIN)

    shutil.copytree(WAN / "t2v", "wrong/diffusers/t2v_odd_heads")
    assert "other weights in the model's" in refused(*AGAIN, "--models-dir", "wrong")
    assert "this video will differ" in run(*AGAIN, "-m", WAN / "t2v", "--dry-run").stderr
    assert is_remade("--models-dir", WAN)


@needs_ffmpeg
def test_an_image_that_has_changed_is_refused_and_one_that_has_moved_keeps_the_size():
    shutil.copy(IMAGES / "first.png", "cat.png")
    expected = first(*MODELS["ti2v"].job("-i", "cat.png", "-W", 64, "-H", 32, "--video-frames", 5))
    Path("cat.png").rename("moved.png")
    shutil.copy(ROOT / "docs/speed.png", "cat.png")
    assert "cat.png has that name, but other contents. Give its path with -i" in refused(*AGAIN)
    assert np.array_equal(made(*AGAIN, "-i", "moved.png", "-t", 1)["video"], expected)


def test_a_record_of_the_first_release_is_remade(move_to_another_machine):
    expected = first(*QUICK, "--lora", f"{GROW}:0.8")
    record = report("info", "first.safetensors")
    record["adapters"] = [{"name": "grow", "strengths": [0.8]}]
    del record["fingerprints"], record["family"]
    move_to_another_machine()
    video = made("generate", "--from", write_record(record), "--lora-model-dir", GROW.parent)["video"]
    assert np.array_equal(video, expected)


def test_loras_that_change_along_a_video_are_remade():
    timed = ["--lora", f"{GROW}:0.5", "--lora-at", f"9:{GROW}:1", "--lora-at", f"21:{GROW}:0"]
    first(*CIRCLE, "-m", "demo-causal", "--video-frames", 33, *timed)
    assert is_remade()
    # A program can bind a LoRA that ends with none after it.
    record = report("info", "first.safetensors")
    record["adapters"].pop()
    video = made("generate", "--from", write_record(record))["video"]
    assert np.array_equal(video, read_tensors("first.safetensors")["video"])


def test_a_record_is_a_preset():
    expected = first(*QUICK, "-s", 3)
    video = made("generate", "--preset", write_record(report("info", "first.safetensors")))["video"]
    assert np.array_equal(video, expected)


def test_someone_elses_record_chooses_no_path():
    first(*QUICK)
    record = report("info", "first.safetensors")
    done = run("generate", "--from", write_record(record | {"output": "theirs.gif", "future": 1}), "--no-decode")
    assert "'future', which this version leaves out" in done.stderr
    assert not Path("theirs.gif").exists()
    for changes in ({"init_image": str(IMAGES / "first.png")}, {"adapters": [{"name": "a", "path": str(GROW)}]}):
        assert "is not found" in refused("generate", "--from", write_record(record | changes))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mutoscope": 2}, "later version"),
        ({"steps": "many"}, "its record is damaged: steps"),
        ({"adapters": [3]}, "its record is damaged"),
        ({"fingerprints": {"vae": 3}}, "fingerprints"),
        ({"steps": None}, "had no record"),
    ],
)
def test_a_bad_record_is_refused_by_name(changes, cause):
    refusal = refused("generate", "--from", write_record({"mutoscope": 1, "model": "demo", "steps": 2} | changes))
    assert "record.json" in refusal
    assert cause in refusal


def test_a_video_with_no_record_is_refused_and_leaves_no_trace(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    first(*TINY, "--no-record")
    assert not Path("cache/mutoscope/places").exists()
    assert "--no-record" in refused(*AGAIN)
    write_tensors("other.safetensors", {"a": [1]})
    assert "has no record" in refused("generate", "--from", "other.safetensors")


def test_the_video_is_not_replaced_by_its_remake():
    first(*QUICK)
    assert "one of the inputs" in refused(*AGAIN, "-o", "first.safetensors")


def test_a_sweep_starts_from_a_record():
    first(*QUICK, "--lora", f"{GROW}:0.5")
    run(*AGAIN, "--sweep", "lora=0.25,0.5", "-o", "take_{n}.safetensors")
    assert Path("take_2.safetensors").read_bytes() == Path("first.safetensors").read_bytes()
    assert report("info", "take_1.safetensors")["adapters"][0]["strengths"] == [0.25]
