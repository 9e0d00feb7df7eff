"""The LoRA tools on quantised checkpoints."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import read_header, read_tensors, relative_error, report, run, write_raw, write_tensors

RNG = np.random.default_rng(0)
CODES = RNG.integers(0x28, 0x40, (16, 32), "u1")  # in E4M3, from 0.25 to 1.875
FP8 = (1 + (CODES & 7) / 8) * 2.0 ** ((CODES >> 3).astype(int) - 7)
UP, DOWN = RNG.normal(size=(16, 2)) * 0.01, RNG.normal(size=(2, 32))
HALF = ("F32", np.float32(0.5))


def marker(**settings):
    return ("U8", np.frombuffer(json.dumps(settings).encode(), "u1"))


# Each has a layer's tensors, its values, and its entry in the header if it has one.
LAYERS = {
    "plain fp8": ({"weight": ("F8_E4M3", CODES)}, FP8, None),
    "scaled fp8": ({"weight": ("F8_E4M3", CODES), "scale_weight": HALF, "scale_input": HALF}, FP8 / 2, None),
    "marked int8": (
        {
            "weight": ("I8", CODES),
            "weight_scale": ("F32", np.full((16, 1), 1 / 64, "f4")),
            "comfy_quant": marker(format="int8_tensorwise"),
        },
        CODES / 64,
        None,
    ),
    "listed fp8": ({"weight": ("F8_E4M3", CODES), "weight_scale": HALF}, FP8 / 2, {"format": "float8_e4m3fn"}),
}


def layer(name, tensors):
    return {f"{name}.{suffix}": tensor for suffix, tensor in tensors.items()}


def stored(path):
    header, data = read_header(path)
    metadata = header.pop("__metadata__", None)
    return {name: (t["dtype"], t["shape"], data[slice(*t["data_offsets"])]) for name, t in header.items()}, metadata


@pytest.fixture(autouse=True)
def _small_adapter(tmp_path):
    write_tensors(tmp_path / "small", {"a.lora_A.weight": DOWN, "a.lora_B.weight": UP})


@pytest.mark.parametrize("name", LAYERS)
def test_a_touched_layer_is_widened_and_the_others_keep_their_bytes(name):
    tensors, values, entry = LAYERS[name]
    metadata = entry and {"_quantization_metadata": json.dumps({"layers": {"a": entry, "b": entry}})}
    write_raw("base", layer("a", tensors) | layer("b", tensors), metadata)
    assert report("lora", "check", "small", "-m", "base")["weights"] == ["a.weight"]
    assert "widened" in run("lora", "bake", "-m", "base", "--lora", "small", "-o", "baked").stderr

    after, metadata = stored("baked")
    dtype, shape, data = after.pop("a.weight")
    assert dtype == "F16"
    assert np.allclose(np.frombuffer(data, "<f2").reshape(shape), values + UP @ DOWN, rtol=2**-11, atol=0)
    assert after == {key: tensor for key, tensor in stored("base")[0].items() if key.startswith("b.")}
    assert not entry or json.loads(metadata["_quantization_metadata"]) == {"layers": {"b": entry}}

    run("lora", "extract", "--base", "base", "--tuned", "baked", "--rank", 2, "-o", "found")
    up, down = (read_tensors("found")[f"diffusion_model.a.lora_{side}.weight"] for side in "BA")
    assert relative_error(up @ down, UP @ DOWN) < 0.02
    run("lora", "bake", "-m", "base", "--lora", "small:0", "-o", "same")
    assert stored("same") == stored("base")


def test_an_index_loses_the_scales_of_widened_layers():
    tensors = LAYERS["scaled fp8"][0]
    shards = {f"model-0000{i + 1}-of-00002.safetensors": layer(name, tensors) for i, name in enumerate("ab")}
    Path("base").mkdir()
    for shard, own in shards.items():
        write_raw(f"base/{shard}", own)
    places = {name: shard for shard, own in shards.items() for name in own}
    Path("base/model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    run("lora", "bake", "-m", "base", "--lora", "small", "-o", "baked")
    assert json.loads(Path("baked/model.safetensors.index.json").read_text()) == {
        "metadata": {"total_size": 3 * CODES.size + 8},
        "weight_map": {name: shard for name, shard in places.items() if "a.scale" not in name},
    }
