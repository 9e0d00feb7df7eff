"""--models-dir, with a tiny model in a folder that is laid out as ComfyUI's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from adapters import write_adapter
from forms import weights_of
from support import FOX, WAN, made, refused, report, run

MODEL = WAN / "t2v"
JOB = ["generate", *FOX, "-m", MODEL]
TUNED = Path("ComfyUI/models/unet/wan/tuned.safetensors")
INK = Path("ComfyUI/models/loras/styles/ink.safetensors")
ON_HUB = "acme/files/split/tuned.safetensors"


@pytest.fixture(autouse=True)
def comfy():
    Path("disk").mkdir()
    TUNED.parent.mkdir(parents=True)
    INK.parents[1].mkdir()
    INK.parent.symlink_to(Path("disk").resolve())
    Path("disk/again").symlink_to(".")
    shutil.copyfile(MODEL / "transformer/diffusion_pytorch_model.safetensors", TUNED)
    write_adapter(INK, "lora", weights_of(MODEL / "transformer"))


def latents(*arguments):
    return made(*JOB, "--no-decode", *arguments)["latents"]


@pytest.mark.parametrize("folder", ["ComfyUI", "ComfyUI/models/"])
@pytest.mark.parametrize(
    "names",
    [
        ["--diffusion-model", "tuned.safetensors", "--lora", "ink.safetensors:0.5"],
        ["--diffusion-model", "wan/tuned.safetensors", "--lora", "styles\\ink:0.5"],
        ["--diffusion-model", ON_HUB, "--lora", "acme/files/ink.safetensors:0.5"],
        ["-p", "a red fox<lora:ink:0.5>"],
    ],
)
def test_names_are_found_without_the_hub(folder, names, hub):
    assert np.array_equal(latents("--models-dir", folder, *names), latents("--lora", f"{INK}:0.5"))
    assert hub.seen == []


def test_a_batch_finds_its_loras_there_too(hub):
    run(*JOB, "--models-dir", "ComfyUI", "--lora", "acme/files/ink.safetensors", "-b", 2, "-o", "{n}.safetensors")
    assert (len(list(Path().glob("?.safetensors"))), hub.seen) == (2, [])


def test_a_copy_is_named_in_a_note():
    assert (
        "unet/wan/tuned.safetensors"
        in run(*JOB, "--dry-run", "--models-dir", "ComfyUI", "--diffusion-model", ON_HUB).stderr
    )


@pytest.mark.parametrize("damage", ["cut", "zeros", "page", "aria2"])
def test_an_unfinished_copy_gives_way_to_the_hubs_file(damage, hub):
    whole = TUNED.read_bytes()
    hub.put("acme/files", "split/tuned.safetensors", whole)
    half = whole[: len(whole) // 2]
    TUNED.write_bytes(
        {"cut": half, "zeros": half.ljust(len(whole), b"\0"), "page": b"<!DOCTYPE html>"}.get(damage, whole)
    )
    if damage == "aria2":
        Path(f"{TUNED}.aria2").touch()
    done = run(*JOB, "--models-dir", "ComfyUI", "--diffusion-model", ON_HUB, "-o", "a.safetensors")
    assert "The file on Hugging Face is used in its place" in done.stderr
    assert hub.fetched() == {"split/tuned.safetensors"}


def test_a_name_that_many_repositories_use_is_not_matched(hub):
    name = "transformer/diffusion_pytorch_model.safetensors"
    shutil.copyfile(TUNED, TUNED.with_name(Path(name).name))
    latents("--models-dir", "ComfyUI", "--diffusion-model", f"acme/wan/{name}")
    assert name in hub.fetched()


def test_two_files_of_one_name_must_be_alike():
    other = INK.parents[1] / "old/ink.safetensors"
    other.parent.mkdir()
    shutil.copyfile(INK, other)
    job = [*JOB, "--dry-run", "--models-dir", "ComfyUI", "--lora"]
    run(*job, "ink")
    other.write_bytes(INK.read_bytes()[:-4] + bytes(4))
    assert "which differ" in refused(*job, "ink")
    run(*job, "styles/ink")


def test_what_is_not_there_is_refused():
    job = [*JOB, "--models-dir", "ComfyUI"]
    assert "Did you mean wan/tuned.safetensors?" in refused(*job, "--diffusion-model", "tuned.safetensor")
    assert "nor in vae or checkpoints of ComfyUI/models" in refused(*job, "--vae", "tuned.safetensors")
    assert "is not in ComfyUI/models/loras" in refused(*job, "-p", "<lora:../unet/wan/tuned:1>")
    assert "Comfy: is no folder" in refused(*JOB, "--models-dir", "Comfy")


@pytest.mark.parametrize(("changed", "cause"), [(TUNED, "other weights"), (INK, "other contents")])
def test_a_remake_refuses_a_copy_with_other_contents(changed, cause, hub):
    for path in (TUNED, INK):
        hub.put("acme/files", path.name, path.read_bytes())
    names = ["-m", "acme/wan", "--diffusion-model", f"acme/files/{TUNED.name}", "--lora", f"acme/files/{INK.name}"]
    run(*JOB, *names, "--no-decode", "-o", "first.safetensors")
    again = ["generate", "--from", "first.safetensors", "--no-decode", "--models-dir", "ComfyUI"]
    run(*again)
    changed.write_bytes(changed.read_bytes()[:-4] + bytes(4))
    assert cause in refused(*again)


def test_a_remake_finds_a_lora_by_the_name_that_the_first_releases_server_recorded(hub):
    expected = latents("--lora", INK)
    run(*JOB, "--no-decode", "-o", "first.safetensors")
    record = report("info", "first.safetensors") | {"adapters": [{"name": "styles/ink", "strengths": [1]}]}
    Path("record.json").write_text(json.dumps(record))
    again = ["generate", "--from", "record.json", "--no-decode"]
    assert "--lora-model-dir" in refused(*again)
    assert np.array_equal(made(*again, "--lora-model-dir", INK.parents[1])["latents"], expected)
    assert hub.seen == []
