"""`lora inspect` and `lora check` on folders, and the model that they name for each LoRA."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, refused, report, run, write_sparse, write_tensors

GROW = ROOT / "models/loras/grow.safetensors"


def write_outline(path, layers, metadata=None):
    """`layers` has the rows and the columns of each."""
    shapes = {}
    for layer, (rows, columns) in layers.items():
        shapes |= {f"{layer}.lora_A.weight": (16, columns), f"{layer}.lora_B.weight": (rows, 16)}
    write_sparse(path, shapes, metadata)


def lines_of(done):
    return dict(map(str.strip, line.split("  ", 1)) for line in done.stdout.splitlines())


@pytest.fixture
def folder():
    Path("loras/deep/.hidden").mkdir(parents=True)
    shutil.copy(GROW, "loras/deep/grow.safetensors")
    shutil.copy(GROW, "loras/deep/.hidden/grow.safetensors")
    shutil.copy(GROW, "loras/adapter_model.safetensors")
    run("lora", "convert", GROW, "--to", "peft", "-o", "loras/peft")
    write_outline("loras/wide.safetensors", {"blocks.0.self_attn.q": (5120, 5120)})
    Path("loras/broken.safetensors").write_bytes(GROW.read_bytes()[:5000])
    Path("loras/notes.txt").write_text("trigger words")
    Path("loras/deep/circle").symlink_to("..")
    Path("loras/gone.pt").symlink_to("nowhere")
    os.mkfifo("loras/pipe.safetensors")


GOOD = ["loras/adapter_model.safetensors", "loras/deep/grow.safetensors", "loras/peft"]
BROKEN = ["loras/broken.safetensors", "loras/gone.pt", "loras/pipe.safetensors"]
WIDE = "loras/wide.safetensors"


@pytest.mark.usefixtures("folder")
def test_inspect_gives_each_a_line_and_goes_on_past_broken_files():
    done = run("lora", "inspect", "loras", status=2)
    lines = lines_of(done)
    assert list(lines) == sorted([*GOOD, *BROKEN, WIDE])
    assert all(lines[name].startswith("can't be read: ") for name in BROKEN)
    assert lines[WIDE] == "for Wan 14B; LoRA, rank 16, 656 kB"
    assert done.stderr == "mutoscope: 3 of 7 can't be read as LoRAs\n"
    result = json.loads(run("lora", "inspect", "loras", "--json", status=2).stdout)
    assert [one["file"] for one in result["adapters"]] == [*GOOD, WIDE]
    assert [one["file"] for one in result["errors"]] == BROKEN
    assert len(lines_of(run("lora", "inspect", *GOOD))) == 3
    assert "  dialect   peft" in run("lora", "inspect", "loras/peft").stdout


@pytest.mark.usefixtures("folder")
def test_check_says_which_fit():
    done = run("lora", "check", "loras", "-m", "demo", status=2)
    lines = lines_of(done)
    assert [name for name, line in lines.items() if line.startswith("fits; ")] == GOOD
    assert lines[WIDE].startswith("does not fit; for Wan 14B; ")
    assert "3 of 7 fit" in done.stderr
    result = json.loads(run("lora", "check", "loras", "-m", "demo", "--json", status=2).stdout)
    assert [one["ok"] for one in [result, *result["adapters"]]] == [False, True, True, True, False]
    assert report("lora", "check", *GOOD, "-m", "demo")["adapters"][2] == report("lora", "check", GOOD[2], "-m", "demo")


def test_a_folder_with_no_loras_is_refused():
    Path("empty").mkdir()
    assert "no LoRAs" in refused("lora", "inspect", "empty")
    assert "no LoRAs" in refused("lora", "check", "empty", "-m", "demo")


def test_a_listing_reads_no_values_and_prints_no_control_characters():
    Path("loras").mkdir()
    name = "loras/a\n\x1b[2J.safetensors"
    write_tensors(name, {"x.lora_A.weight": np.full((2, 4), np.nan), "x.lora_B.weight": np.ones((4, 2))})
    assert list(lines_of(run("lora", "inspect", "loras"))) == ["loras/a??[2J.safetensors"]
    assert "NaN" in run("lora", "inspect", name, status=2).stderr


WAN_14B = {"diffusion_model.blocks.0.ffn.0": (13824, 5120)}
TARGETS = {
    "small_high_noise": ({"lora_unet_blocks_3_self_attn_q": (1536, 1536)}, "Wan 2.1 1.3B"),
    "five": ({"transformer.blocks.0.attn1.to_q": (3072, 3072)}, "Wan 2.2 5B"),
    "ink_high_noise": (WAN_14B, "Wan 14B, high-noise expert by its name"),
    "keyed": ({"transformer_2.blocks.0.attn1.to_q": (5120, 5120)}, "Wan 14B, low-noise expert"),
    "pair": ({f"transformer_{n}.blocks.0.attn1.to_q": (5120, 5120) for n in (1, 2)}, "Wan 14B, both experts"),
    "image": (WAN_14B | {"blocks.0.cross_attn.k_img": (5120, 5120)}, "Wan 2.1 I2V 14B"),
    "ltx": ({"transformer_blocks.0.video_to_audio_attn.to_k": (2048, 4096)}, "LTX-2"),
    "h3": ({"blocks.0.attn.qkv_proj": (21504, 5376)}, "MiniMax-H3"),
    "magi": ({"videodit_blocks.layers.0.mlp.linear_fc1": (12288, 3072)}, "MAGI-1 4.5B"),
    "lookalike": ({"transformer_blocks.0.attn.to_q": (3072, 3072)}, "a model like MiniMax-H3, 3072 wide"),
    "stranger": ({"double_blocks.0.img_attn.qkv": (9216, 3072)}, "an unknown model"),
}


def test_the_model_is_named():
    for name, (layers, _) in TARGETS.items():
        write_outline(f"{name}.safetensors", layers)
    write_outline("stated.safetensors", TARGETS["stranger"][0], {"ss_base_model_version": "flux1"})
    models = {Path(one["file"]).stem: one["model"] for one in report("lora", "inspect", ".")["adapters"]}
    assert models == {name: model for name, (_, model) in TARGETS.items()} | {"stated": "'flux1' by its metadata"}
