"""MAGI-1's folders, prompts and prefixes."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import MAGI, ROOT, WAN, made, read_tensors, refused, report, run, write_sparse, write_tensors

from tools.bench.magi import shapes_of

SMALL = ["-W", 32, "-H", 32, "--steps", 4, "--video-frames", 24]
T5 = ["--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
FOX = ["generate", "-p", "a red fox", *SMALL]
DISTILLED = [*FOX, "-m", MAGI / "distill", *T5]
CONFIG = "code/example/tiny/config.json"
WEIGHTS = "hub/ckpt/magi/tiny_distill"


@pytest.fixture
def published(in_a_scratch_folder):
    """The two upstream repositories, of code and of weights."""
    shutil.copytree(MAGI / "distill/vae", "hub/ckpt/vae")
    for part in ("text_encoder", "tokenizer"):
        shutil.copytree(WAN / "t2v" / part, "hub/ckpt/t5/t5-v1_1-xxl", dirs_exist_ok=True)
    Path(WEIGHTS, "inference_weight.distill").mkdir(parents=True)
    shutil.copy(MAGI / "distill/model.safetensors", Path(WEIGHTS, "inference_weight.distill"))
    config = json.loads((MAGI / "distill/config.json").read_text())
    config["runtime_config"] |= {
        "load": "./downloads/tiny_distill",
        "t5_pretrained": "./downloads/t5_pretrained",
        "vae_pretrained": "./downloads/vae",
    }
    Path(CONFIG).parent.mkdir(parents=True)
    Path(CONFIG).write_text(json.dumps(config))


def draw(name, size, frames):
    subprocess.run(
        ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", f"testsrc={size}:rate=24", "-frames:v", str(frames), name],
        check=True,
    )


@pytest.mark.usefixtures("published")
def test_the_published_layout_loads_as_it_is(monkeypatch):
    expected = made(*DISTILLED)["video"]
    for model in ("hub", WEIGHTS, WEIGHTS + "/", WEIGHTS + "/inference_weight.distill"):
        assert np.array_equal(made(*FOX, "-m", model, "--config", CONFIG)["video"], expected)
    assert "Give its config with --config" in refused(*FOX, "-m", WEIGHTS)
    assert "is for the other kind" in refused(*FOX, "-m", WEIGHTS, "--config", MAGI / "base/config.json")

    # The upstream instructions lay it out so.
    Path("code/downloads").mkdir()
    for name, source in {"tiny_distill": WEIGHTS, "t5_pretrained": "hub/ckpt/t5", "vae": "hub/ckpt/vae"}.items():
        shutil.move(source, f"code/downloads/{name}")
    monkeypatch.chdir("code")
    for flags in (
        ["-m", CONFIG[5:]],
        ["--config", CONFIG[5:]],
        ["-m", "downloads/tiny_distill", "--config", CONFIG[5:]],
    ):
        assert np.array_equal(made(*FOX, *flags)["video"], expected)


@pytest.mark.usefixtures("published")
def test_so_do_its_zst_shards_and_spiece_model():
    spiece = ROOT / "tests/data/tokenizers/spiece"
    expected = made(*DISTILLED, "--tokenizer", spiece)["video"]
    Path("hub/ckpt/t5/t5-v1_1-xxl/tokenizer.json").unlink()
    shutil.copytree(spiece, "hub/ckpt/t5/t5-v1_1-xxl", dirs_exist_ok=True)
    weights = Path(WEIGHTS, "inference_weight.distill")
    shard = (weights / "model.safetensors").rename(weights / "model-00001-of-00001.safetensors")
    index = {"weight_map": dict.fromkeys(read_tensors(shard), shard.name)}
    (weights / "model.safetensors.index.json").write_text(json.dumps(index))
    subprocess.run(["zstd", "-q", "--rm", shard], check=True)
    assert np.array_equal(made(*FOX, "-m", WEIGHTS, "--config", CONFIG)["video"], expected)


@pytest.mark.usefixtures("published")
def test_the_special_tokens_are_used_if_they_are_there():
    command = [*FOX, "-m", WEIGHTS, "--config", CONFIG, "--no-decode"]
    note = run(*command, "-o", "without.safetensors").stderr
    assert "example/assets/special_tokens.npz, and give it with --special-tokens" in note
    Path("code/example/assets").mkdir()
    tokens = np.random.default_rng(0).normal(size=(17, 24))

    def latents(changed_row):
        np.savez(
            "code/example/assets/special_tokens.npz", other_tokens=tokens + (np.arange(17) == changed_row)[:, None]
        )
        return made(*command)["latents"]

    usual = latents(None)
    assert not np.array_equal(usual, read_tensors("without.safetensors")["latents"])
    assert [row for row in (0, 1, 2, 7, 8) if not np.array_equal(latents(row), usual)] == [1, 7]
    np.savez("code/example/assets/special_tokens.npz", other_tokens=tokens[:, :5])
    assert "15 rows of 24" in refused(*command)

    np.savez("elsewhere.npz", other_tokens=tokens)
    assert np.array_equal(made(*command, "--special-tokens", "elsewhere.npz")["latents"], usual)
    assert report("info", "made.safetensors")["special_tokens"].startswith("elsewhere")
    assert "no such file" in refused(*command, "--special-tokens", "assets/absent.npz")
    assert "Download this one" in refused(*command, "--special-tokens", "http://127.0.0.1/special_tokens.npz")
    assert "is for MAGI-1" in refused(*FOX, "-m", WAN / "t2v", "--special-tokens", "elsewhere.npz")


@pytest.mark.parametrize(
    ("sizes", "folder", "parameters", "settings"),
    [
        ((34, 3072, 12288, 16, 1), "inference_weight", 4.5e9, (720, 720, 64, 7.5)),
        ((48, 6144, 16384, 32, 2), "inference_weight.distill", 24e9, (1280, 720, 16, 1)),
    ],
)
def test_the_published_sizes_need_no_config(sizes, folder, parameters, settings):
    Path("model", folder).mkdir(parents=True)
    write_sparse(f"model/{folder}/model.safetensors", shapes_of(*sizes))
    write_tensors("text.safetensors", {"prompt_embeds": np.zeros((1, 9, 4096))})
    plan = report(
        "generate", "-m", "model", "--inputs", "text.safetensors", "--no-decode", "--dry-run", "--type", "f32"
    )
    assert tuple(plan["settings"][key] for key in ("width", "height", "steps", "cfg_scale")) == settings
    assert plan["plan"]["networks"]["transformer"]["weight_bytes"] / 4 == pytest.approx(parameters, rel=0.03)


def test_an_image_starts_the_video_and_gives_its_shape():
    draw("wide.png", "200x50", 1)
    settings = report("generate", "-m", MAGI / "distill", *T5, "-i", "wide.png", "--dry-run")["settings"]
    assert (settings["width"], settings["height"]) == (64, 16)
    started = made(*DISTILLED, "-i", "wide.png")
    assert started["video"].shape == (48, 32, 32, 3)
    assert not np.array_equal(started["video"][0], made(*DISTILLED)["video"][0])


def test_a_clip_gives_its_shape_and_an_end_image_is_refused():
    draw("tall.mp4", "50x200", 4)
    settings = report("generate", "-m", MAGI / "distill", *T5, "--prefix-video", "tall.mp4", "--dry-run")["settings"]
    assert (settings["width"], settings["height"]) == (16, 64)
    assert "--end-img is for Wan, LTX or MiniMax-H3" in refused(*DISTILLED, "--end-img", "tall.mp4", "-o", "end.mp4")


def test_a_video_is_continued_and_its_own_frames_are_left_out():
    draw("start.mp4", "64x64", 40)
    done = run(*DISTILLED, "--prefix-video", "start.mp4", "-o", "more.safetensors")
    assert "last 32 frames" in done.stderr
    assert "37 frames" in done.stdout
    # Eight latent frames are given. The four that finish their chunk make 13 frames, and the next chunk 24.
    more = read_tensors("more.safetensors")
    assert (more["latents"].shape[2], len(more["video"])) == (10, 37)
    assert np.array_equal(made("decode", "-m", MAGI / "distill", "more.safetensors")["video"], more["video"])


def test_a_prompt_that_the_cleaning_empties_is_noted():
    assert "nothing is left of the prompt" in run(*DISTILLED, "-p", "狐狸", "--dry-run").stderr


def test_a_missing_part_is_named():
    assert "ckpt/t5 was not found" in refused(*FOX, "-m", MAGI / "distill")
    assert "ckpt/vae was not found" in refused(*FOX, "-m", MAGI / "base", *T5)


def test_cfg_scale_is_the_base_models_text_guidance():
    command = [*FOX, "-m", MAGI / "base", *T5, "--no-decode"]
    assert np.array_equal(made(*command)["latents"], made(*command, "--cfg-scale", 7.5)["latents"])
    unguided = [*command, "--cfg-scale", 0]
    assert np.array_equal(made(*unguided)["latents"], made(*unguided, "-p", "rain")["latents"])
