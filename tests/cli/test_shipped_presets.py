"""Each preset that is built in, against a mock of the hub."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import skeletons
from support import H3, ROOT, refused, report, run

SHIPPED = sorted(path.stem for path in (ROOT / "presets").glob("*.json") if path.stem != "demo")
INPUTS = {
    "init_image": ["-i", "square.ppm"],
    "end_image": ["--end-img", "square.ppm"],
    "ref_images": ["-r", "square.ppm"],
    "mask": ["--mask", "square.ppm"],
    "audio": ["--audio", H3 / "voice.wav"],
    "ref_videos": ["--ref-video", "clip"],
    "control_video": ["--control-video", "clip", "--video-frames", 81],
}
TOKENIZER = {"tokenizer/tokenizer.json", "tokenizer/tokenizer_config.json"}
pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="there is no ffmpeg")


def files_of(preset):
    names = [*preset.values(), *(lora["name"] for lora in preset.get("loras", []))]
    return [name for name in names if isinstance(name, str) and name.endswith(".safetensors")]


def place_of(name):
    owner, repository, path = name.split("/", 2)
    return f"{owner}/{repository}", path


def dry_run_of(preset):
    """The type is the one that a CPU with bf16 chooses."""
    Path("clip").mkdir()
    for path in ["square.ppm", *(f"clip/{frame}.ppm" for frame in range(121))]:
        Path(path).write_bytes(b"P6\n16 16\n255\n" + bytes(768))
    inputs = [word for need in preset["needs"] for word in INPUTS[need.split("|")[0]]]
    machine = ["-t", 1, "--type", "int8" if "int8" in preset.get("model", preset.get("diffusion_model")) else "bf16"]
    return ["generate", "--preset", preset["name"], "-p", "a fox", *inputs, *machine, "--dry-run"]


def fill_comfy_folder(preset, top="ComfyUI"):
    for name in files_of(preset):
        folder = Path(name).parent.name
        if not re.fullmatch("[a-z_]+", folder):  # The file is at its repository's top.
            folder = "latent_upscale_models" if "upscaler" in name else "checkpoints" if "fp8" in name else "loras"
        skeletons.skeleton_of(name)[0].write(Path(top, "models", folder, Path(name).name))


@pytest.mark.parametrize("name", SHIPPED)
def test_a_preset_plans_at_full_size_with_the_sizes_that_it_states(name, hub):
    preset = report("presets", name)
    skeletons.put_tokenizer(hub)
    for file in files_of(preset):
        skeleton, published = skeletons.skeleton_of(file)
        assert published is None or len(skeleton) == pytest.approx(published, rel=0.03), file
        skeleton.put(hub, *place_of(file))
    job = dry_run_of(preset)
    planned = report(*job, "--max-memory", "200G")
    assert planned["plan"]["networks"]["transformer"]["streamed_bytes"] == 0
    assert planned["download_bytes"] == sum(len(skeletons.skeleton_of(file)[0]) for file in files_of(preset))
    assert preset["download_bytes"] == pytest.approx(planned["download_bytes"], rel=0.02)
    assert preset["memory_bytes"] == pytest.approx(planned["plan"]["peak_bytes"], rel=0.1)
    for key in ("frames", "fps", "cfg_scale", "flow_shift", "sampling_method", "scheduler", "sigmas"):
        assert key not in preset or planned["settings"][key] == preset[key]
    if "moe_boundary" in preset:
        assert "({0} high-noise, {0} low-noise)".format(preset["steps"] // 2) in planned["summary"]

    # With ComfyUI's copies, and the tokenizer that the dry run has fetched, the hub is no longer asked.
    fill_comfy_folder(preset)
    assert report("download", name, "--models-dir", "ComfyUI")["download_bytes"] == 0
    hub.seen.clear()
    tight = report(*job, "--max-memory", "1G", "--models-dir", "ComfyUI")
    assert (hub.seen, tight["download_bytes"]) == ([], 0)
    if "int8" in job and report("generate", "--dry-run")["settings"]["type"] != "bf16":
        pytest.skip("the least memory is stated for int8 beside bf16, and this CPU keeps the activations in f32")
    assert preset["least_memory_bytes"] == pytest.approx(tight["plan"]["peak_bytes"], rel=0.1)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_preset_downloads_its_files_and_no_others(name, hub):
    preset = report("presets", name)
    skeletons.put_tokenizer(hub)
    for file in files_of(preset):
        hub.put(*place_of(file), file.encode())
        hub.put(place_of(file)[0], "another.safetensors", b"unwanted")
    fetched = report("download", name)["files"]
    paths = [*fetched.pop("loras", []), *(path for key, path in fetched.items() if key != "tokenizer")]
    assert sorted(Path(path).read_text() for path in paths) == sorted(files_of(preset))
    assert all(path.startswith(os.environ["HF_HOME"]) for path in paths)
    assert hub.fetched() == {place_of(file)[1] for file in files_of(preset)} | (
        TOKENIZER if "tokenizer" in preset else set()
    )
    assert "here already" in run("download", name).stdout


def test_a_missing_input_is_refused_before_the_hub_is_asked(hub):
    assert "the preset wan2.2-i2v needs -i" in refused("generate", "--preset", "wan2.2-i2v", "-p", "a fox")
    assert "needs -r or --ref-video" in refused("generate", "--preset", "h3-ref", "-p", "a fox")
    assert hub.seen == []


def test_a_model_of_ones_own_replaces_the_transformer_or_all_parts():
    preset = report("presets", "h3")
    fill_comfy_folder(preset)
    skeletons.skeleton_of(preset["diffusion_model"])[0].write("ComfyUI/models/unet/mine/tuned.safetensors")
    job = [*dry_run_of(preset), "--models-dir", "ComfyUI"]
    for flag, key in [("-m", "model"), ("--diffusion-model", "diffusion_model")]:
        settings = report(*job, flag, "tuned.safetensors", "--tokenizer", H3 / "model")["settings"]
        assert [name for name in ("model", "diffusion_model") if name in settings] == [key]
        assert (settings[key], settings["llm"]) == ("tuned.safetensors", preset["llm"])
    settings = report(*job, "-m", H3 / "model")["settings"]
    assert (settings["steps"], settings.keys() & {"llm", "vae", "diffusion_model"}) == (20, set())


def test_the_manual_has_each_preset_with_its_templates():
    page = (ROOT / "docs/presets.md").read_text()
    for name in SHIPPED:
        assert f"| `{name}` |" in page
        for template in json.loads((ROOT / f"presets/{name}.json").read_text()).get("templates", []):
            assert re.search(rf"^\| {re.escape(template)} \|.*\| `{re.escape(name)}`", page, re.MULTILINE)
