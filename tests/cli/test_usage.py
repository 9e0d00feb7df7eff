"""The help, the suggestions for mistyped words, and the units of sizes."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import CIRCLE, ROOT, refused, run


def help_of(*command):
    return run(*command, "--help").stdout


def commands_under(*parent):
    names = re.findall(r"^  (\w+)", help_of(*parent).partition("SUBCOMMANDS:")[2], re.MULTILINE)
    return [parent, *(command for name in names for command in commands_under(*parent, name))]


def examples_of(*command):
    opening = help_of(*command).split("\n\n")[1]
    assert opening.startswith("EXAMPLES:\n"), command
    return re.findall("^  mutoscope (.*)", opening, re.MULTILINE)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("generate --frames 9", "--video-frames"),
        ("generate --num-frames=9", "--video-frames"),
        ("generate --length 9", "--video-frames"),
        ("generate --cfg 5", "--cfg-scale"),
        ("generate -cfg 5", "--cfg-scale"),
        ("generate --cfg_scale 5", "--cfg-scale"),
        ("generate --guidance-scale 5", "--cfg-scale"),
        ("generate --guidence_scale 5", "--cfg-scale"),
        ("generate --num_inference_steps 5", "--steps"),
        ("generate --stpes 5", "--steps"),
        ("generate --step 5", "--steps"),
        ("generate --STEPS 5", "--steps"),
        ("generate -steps 5", "--steps"),
        ("generate -stpes 5", "--steps"),
        ("generate steps=5", "--steps"),
        ("generate \u2014steps 5", "--steps"),
        ("generate -output=a.mp4", "--output"),
        ("generate -verbose", "--verbose"),
        ("generate --sampler euler", "--sampling-method"),
        ("generate --sampling euler", "--sampling-method"),
        ("generate --image a.png", "--init-img"),
        ("generate --init-image a.png", "--init-img"),
        ("generate --negative blur", "--negative-prompt"),
        ("generate --shift 5", "--flow-shift"),
        ("generate --denoise 0.5", "--strength"),
        ("generate --clip-vision a", "--clip_vision"),
        ("generate --size 832x480", "-W and -H"),
        ("generate -w 64", "-W"),
        ("generate -h 64", "-H"),
        ("generate --W 64", "-W"),
        ("serve --port 80", "--listen-port"),
        ("lora check a --modle demo", "--model"),
        ("lora merge a --save-dtype fp16", "--save_dtype"),
        ("lora extract -m demo", "--base"),
        ("bench --thread 1", "--threads"),
        ("-version", "--version"),
        ("genrate", "`mutoscope generate`"),
        ("server", "`mutoscope serve`"),
        ("inspect a", "`mutoscope lora inspect`"),
        ("lora inspct a", "`mutoscope lora inspect`"),
        ("help", "`mutoscope --help`"),
        ("'a red fox'", "`mutoscope generate -p PROMPT`"),
        ("generate -p a --sampling-method eular", "euler"),
        ("generate -p a --fit strech", "stretch"),
        ("generate -p a --type fp32", "f32"),
        ("selftest --backend gpu", "cuda"),
    ],
)
def test_a_mistyped_word_suggests_the_right_one(typed, meant):
    assert f"Did you mean {meant}?" in refused(*shlex.split(typed))


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("decode a --steps 3", "--steps belongs to `generate`"),
        ("decode a --frames 3", "--video-frames belongs to `generate`"),
        ("generate --listen-port 3", "--listen-port belongs to `serve`"),
        ("-p fox", "-p goes after `generate`"),
        ("generate a red fox --steps 2", "A prompt needs -p, as in -p 'a red fox'"),
        ("generate -p a red fox", "'red fox' was not expected. Put the whole text of --prompt in quotes"),
        ("generate -p --steps 3", "--prompt needs a value, but '--steps' follows it"),
        ("generate -p a --causal true", "--causal takes no value"),
        ("generate -p a --steps", "--steps needs a value"),
        ("generate --qqqq", "'--qqqq' is not a flag of `generate`. See `mutoscope generate --help`"),
        ("generate --a\x1b[2Jb", "'--a?[2Jb'"),
        ("info a b", "'b' was not expected"),
    ],
)
def test_other_mistakes_are_explained(typed, words):
    assert words in refused(*shlex.split(typed))


def test_values_that_look_like_flags_are_still_values():
    run("generate", "-p", "--frames", "-n", "-h", "-t1", "-W32", "-H", 32, "-s", -1, "-mdemo", "--steps=1", "--dry-run")
    shutil.copy(ROOT / "models/loras/grow.safetensors", "-steps")
    run("lora", "inspect", "--", "-steps")
    assert "EXAMPLES" in run("generate", "--frames", 3, "-h").stdout


@pytest.mark.parametrize("parent", [(), ("lora",)])
def test_a_missing_command_lists_all_that_exist(parent):
    names = [command[-1] for command in commands_under(*parent) if len(command) == len(parent) + 1]
    assert f"a command is needed: {', '.join(names[:-1])} or {names[-1]}." in refused(*parent)


def test_every_help_opens_with_examples_that_work():
    Path("loras").mkdir()
    for name in ("ink", "film", "loras/ink", "loras/film"):
        shutil.copy(ROOT / "models/loras/grow.safetensors", f"{name}.safetensors")
    Path("prompts.txt").write_text("a red circle\na blue square\n")
    examples = dict.fromkeys(example for command in commands_under() for example in examples_of(*command))
    for example in examples:
        words = shlex.split(example.replace("NAME", "demo"))
        # The first mistake is the one that is named, so the words before this one are right.
        assert "'--qqqq' is not a flag" in refused(*words, "--qqqq"), example
        needs_more = words[0] in ("serve", "selftest", "bench", "resume") or "cat.jpg" in words
        if not needs_more and "/" not in example:
            run(*words, *(["--steps", 1, "-t", 1] if words[0] == "generate" else []))


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("12G", "12 GiB"),
        ("12GB", "12 GB"),
        ("11.25gib", "11.25 GiB"),
        ("0.5G", "0.5 GiB"),
        ("500M", "500 MiB"),
        ("2048MiB", "2048 MiB"),
        ("1500MB", "1500 MB"),
    ],
)
def test_a_budget_is_shown_as_it_was_typed(typed, shown):
    assert shown in run(*CIRCLE, "--max-memory", typed, "--dry-run").stdout
    assert f" of {shown}: " in run(*CIRCLE, "--max-memory", typed, "--steps", 1, "-t", 1, "-o", "a.safetensors").stderr


@pytest.mark.parametrize(
    ("typed", "shown", "unit"),
    [("10M", "10 MiB", "M"), ("10MB", "10 MB", "MB"), ("0.01G", "0.01 GiB", "G"), ("900k", "900 KiB", "MiB")],
)
def test_a_refusal_suggests_a_budget_that_works_in_the_same_unit(typed, shown, unit):
    job = [*CIRCLE, "--steps", 1, "-t", 1, "-o", "a.safetensors", "--max-memory"]
    message = refused(*job, typed)
    assert f"--max-memory is {shown} " in message
    run(*job, re.findall(rf"Raise --max-memory to ([\d.]+{unit})\b", message)[0])
