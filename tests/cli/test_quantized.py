"""A quantised file gives what a plain file of the same values gives."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from quantized import fp8, write_gguf
from support import (
    FOX,
    MAGI,
    TENSOR_SPLIT,
    WAN,
    edit_json,
    made,
    read_tensors,
    refused,
    relative_error,
    report,
    write_raw,
    write_sparse,
    write_tensors,
)

TRANSFORMER = read_tensors(WAN / "t2v/transformer/diffusion_pytorch_model.safetensors")
RUN = ["generate", "-m", WAN / "t2v", *FOX, "--no-decode", "--type", "f32"]


def write_fp8(path, tensors, kind, scale_name=None, by_row=False):
    stored, decoded = {name: ("F32", values) for name, values in tensors.items()}, dict(tensors)
    for name, values in tensors.items():
        if values.ndim != 2 or not name.endswith(".weight"):
            continue
        scale = np.abs(values).max(axis=1 if by_row else None, keepdims=by_row) / 448 if scale_name else np.float32(1)
        bits, rounded = fp8(values / scale, kind)
        stored[name], decoded[name] = (kind, bits), rounded * scale
        if scale_name:
            stored[name.removesuffix("weight") + scale_name] = ("F32", scale)
            stored[name.removesuffix("weight") + "input_scale"] = ("F32", np.float32(7))
    write_raw(path, stored | ({"scaled_fp8": (kind, np.zeros(2, "u1"))} if scale_name == "scale_weight" else {}))
    return decoded


FORMS = {
    "gguf": write_gguf,
    "e4m3": lambda path, tensors: write_fp8(path, tensors, "F8_E4M3"),
    "e5m2": lambda path, tensors: write_fp8(path, tensors, "F8_E5M2"),
    "scaled": lambda path, tensors: write_fp8(path, tensors, "F8_E4M3", "scale_weight"),
    "by-row": lambda path, tensors: write_fp8(path, tensors, "F8_E5M2", "weight_scale", by_row=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_transformer_and_the_text_encoder(form, backend):
    text = read_tensors(WAN / "t2v/text_encoder/model.safetensors")
    for name, tensors in {"model": TRANSFORMER, "text": text}.items():
        write_tensors(f"plain-{name}", FORMS[form](name, tensors))
    command = [*RUN, "--backend", backend.name]
    got = made(*command, "--diffusion-model", "model", "--t5xxl", "text", **backend.options)["latents"]
    plain = made(*command, "--diffusion-model", "plain-model", "--t5xxl", "plain-text", **backend.options)["latents"]
    assert np.array_equal(got, plain)


@pytest.mark.parametrize("form", ["gguf", "by-row"])
@pytest.mark.parametrize("dora", [False, True])
@pytest.mark.parametrize("ranks", [1, 3])
def test_an_adapter_far_smaller_than_the_rounding_is_kept(form, dora, ranks):
    write_tensors("plain", FORMS[form]("model", TRANSFORMER))
    rng, adapter = np.random.default_rng(0), {}
    for layer in ("blocks.0.attn1.to_k", "blocks.1.attn2.to_out.0", "blocks.1.ffn.net.2"):
        weight = read_tensors("plain")[f"{layer}.weight"]
        adapter[f"{layer}.lora_A.weight"] = 0.01 * rng.normal(size=(2, weight.shape[1]))
        adapter[f"{layer}.lora_B.weight"] = 0.05 * rng.normal(size=(weight.shape[0], 2))
        if dora:
            adapter[f"{layer}.dora_scale"] = np.linalg.norm(weight, axis=1, keepdims=True)
    write_tensors("lora", adapter)
    without, plain = (made(*RUN, "--diffusion-model", "plain", *flags)["latents"] for flags in ([], ["--lora", "lora"]))
    got = made(*RUN, "--diffusion-model", "model", "--lora", "lora", *TENSOR_SPLIT, ranks=ranks)["latents"]
    assert relative_error(got, plain, without) < 0.01


def test_they_stay_quantised_in_memory():
    model = Path(shutil.copytree(WAN / "t2v", "wide"))
    hidden = TRANSFORMER["blocks.0.ffn.net.0.proj.bias"].size
    shapes = {}
    for layer in range(16):
        for name, values in TRANSFORMER.items():
            shapes[re.sub(r"^blocks\.\d+", f"blocks.{layer}", name)] = [
                64000 if size == hidden and ".ffn." in name else size for size in values.shape
            ]
    kinds = {
        name: ("F8_E4M3", np.zeros(shape, "u1")) if len(shape) == 2 else ("F32", np.zeros(shape, "f4"))
        for name, shape in shapes.items()
    }
    write_raw(model / "transformer/diffusion_pytorch_model.safetensors", kinds)
    edit_json(model / "transformer/config.json", ffn_dim=64000, num_layers=16)
    stored = (model / "transformer/diffusion_pytorch_model.safetensors").stat().st_size
    result = report(*RUN, "-m", model, "--steps", 1, "--cfg-scale", 1)
    assert result["plan"]["networks"]["transformer"]["weight_bytes"] == pytest.approx(stored, rel=0.02)
    assert result["peak_bytes"] < result["plan"]["peak_bytes"] < 3 * stored


@pytest.mark.parametrize("ranks", [1, 3])
def test_magis_fp8_folders_load_as_they_are(ranks):
    rng, tensors = np.random.default_rng(0), read_tensors(MAGI / "distill/model.safetensors")
    stored, decoded = {name: ("F32", values) for name, values in tensors.items()}, dict(tensors)
    for name, values in tensors.items():
        layer = name.removesuffix("weight")
        if not layer.endswith((".q.", ".qx.", ".k.", ".v.", "fc1.", "fc2.", "linear_proj.")):
            continue
        # The reference multiplies fp8(x / divisors) by the bits, and the result by the two scales.
        smooths = layer.endswith(("fc2.", "linear_proj."))
        divisors = (
            rng.uniform(0.5, 2, (1, values.shape[1])).astype("f4") if smooths else np.full(values.shape[1], 0.3, "f4")
        )
        bits, rounded = fp8(values * divisors / 0.3 / 0.01, "F8_E4M3")
        stored |= {name: ("F8_E4M3", bits[None]), layer + "weight_scale": ("F32", np.full(1, 0.01, "f4"))}
        stored[layer + "input_scale"] = ("F32", np.full(1, 0.3, "f4") if smooths else divisors)
        stored |= {layer + "smooth_scale": ("F32", divisors)} if smooths else {}
        decoded[name] = rounded * 0.01 * 0.3 / divisors
    Path("quant/inference_weight.fp8.distill").mkdir(parents=True)
    write_raw("quant/inference_weight.fp8.distill/model.safetensors", stored)
    config = json.loads((MAGI / "distill/config.json").read_text())
    config["engine_config"]["fp8_quant"] = True
    Path("quant/config.json").write_text(json.dumps(config))
    write_tensors("plain.safetensors", decoded)
    command = ["generate", "--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer", "-p", "a fox"]
    command += ["-W", 32, "-H", 32, "--video-frames", 24, "--steps", 4, "--no-decode", "--type", "f32"]
    plain = made(*command, "-m", MAGI / "distill", "--diffusion-model", "plain.safetensors")["latents"]
    assert relative_error(made(*command, "-m", "quant", ranks=ranks)["latents"], plain) < 1e-5


def test_what_can_not_be_read_is_refused():
    name = "blocks.0.attn1.to_q.weight"
    stored = {key: ("F32", values) for key, values in TRANSFORMER.items()}
    write_raw(
        "tiled",
        stored
        | {name: ("F8_E4M3", fp8(TRANSFORMER[name], "F8_E4M3")[0]), f"{name}_scale": ("F32", np.ones((2, 2), "f4"))},
    )
    assert "one for each row" in refused(*RUN, "--diffusion-model", "tiled")
    write_gguf("model.gguf", {"w": np.ones((1, 32), "f4")})
    data = Path("model.gguf").read_bytes()
    Path("iq.gguf").write_bytes(data.replace(b"\x08\0\0\0\0", b"\x15\0\0\0\0"))
    assert "IQ3_S" in refused(*RUN, "--diffusion-model", "iq.gguf")
    write_gguf("model.gguf", TRANSFORMER)
    write_sparse("lora", {f"blocks.0.attn1.to_q.lora_{side}.weight": TRANSFORMER[name].shape for side in "AB"})
    assert "only `generate` takes" in refused("lora", "bake", "-m", "model.gguf", "--lora", "lora", "-o", "out")
