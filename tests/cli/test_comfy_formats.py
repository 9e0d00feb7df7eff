"""ComfyUI's weight formats give what a plain file of the same values gives, and other packings are refused by name."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from adapters import write_adapter
from comfy_formats import INTEGERS, WRITERS, int8, int8_convrot, marker_tensor, nvfp4, quantise, write_comfy
from support import (
    FOX,
    LTX,
    QWEN,
    TENSOR_SPLIT,
    WAN,
    made,
    read_tensors,
    refused,
    relative_error,
    report,
    run,
    write_raw,
    write_tensors,
)

TRANSFORMER = read_tensors(WAN / "t2v/transformer/diffusion_pytorch_model.safetensors")
TEXT = read_tensors(WAN / "t2v/text_encoder/model.safetensors")
RUN = ["generate", "-m", WAN / "t2v", *FOX, "--no-decode"]
Q = "blocks.0.attn1.to_q"


def latents(model, kind, *flags, **options):
    return made(*RUN, "--diffusion-model", model, "--type", kind, *flags, **options)["latents"]


def in_blocks(name):
    return name.startswith("blocks.")


def copies_of(folder, writer, chosen=lambda name: True):
    """Writes the folders `model`, whose chosen matrices are quantised, and `plain`, which has their values."""
    for name in ("plain", "model"):
        shutil.copytree(folder, name)
    for path in Path("model").glob("*/*.safetensors"):
        write_tensors("plain" / path.relative_to("model"), write_comfy(path, read_tensors(path), writer, chosen))


@pytest.mark.parametrize("form", WRITERS)
def test_the_transformer_and_the_text_encoder(form):
    """These widths are no multiples of 16, so nvfp4 and mxfp8 pad them."""
    copies_of(WAN / "t2v", WRITERS[form])
    plain = made(*RUN, "--type", "f32", "-m", "plain")["latents"]
    for ranks in (1, 3):
        got = made(*RUN, "--type", "f32", "-m", "model", *TENSOR_SPLIT, ranks=ranks)
        assert relative_error(got["latents"], plain) < 1e-5


@pytest.mark.parametrize("form", ["int8_convrot", "w6a8"])
def test_integers_are_multiplied_in_int8_by_default(form, backend):
    write_tensors("plain", write_comfy("model", TRANSFORMER, INTEGERS[form], in_blocks))
    command = [*RUN, "--diffusion-model", "model", "--backend", backend.name, "-o", "out.safetensors"]
    result = report(*command, **backend.options)
    assert result["settings"]["type"] == ("bf16" if backend.name == "vulkan" else "int8")
    assert 1e-4 < relative_error(read_tensors("out.safetensors")["latents"], latents("plain", "f32")) < 0.03


@pytest.mark.parametrize("form", INTEGERS)
def test_a_rank_whose_share_cuts_a_rotation_multiplies_them_too(form):
    write_comfy("model", TRANSFORMER, INTEGERS[form], in_blocks)
    assert 1e-4 < relative_error(latents("model", "int8", *TENSOR_SPLIT, ranks=3), latents("model", "f32")) < 0.03


def test_integers_that_share_no_rotation_are_not_rounded_again():
    """Q, K and V are one matmul, so its input can be rotated only one way."""

    def operations():
        done = run(*RUN, "--diffusion-model", "model", "--type", "int8", "--profile", "-o", "out.safetensors")
        return {line.split()[0] for line in done.stderr.splitlines() if line.strip()}

    stored, _ = quantise(TRANSFORMER, int8_convrot, in_blocks)
    write_raw("model", stored)
    assert "dequantize" not in operations()
    write_raw("model", stored | quantise({f"{Q}.weight": TRANSFORMER[f"{Q}.weight"]}, int8)[0])
    assert "dequantize" in operations()


def test_only_the_transformers_file_chooses_the_default_type():
    write_comfy("text", TEXT, int8, lambda name: "relative" not in name)
    write_comfy("model", TRANSFORMER, nvfp4, lambda name: "to_v" in name)
    usual = report(*RUN, "--dry-run")["settings"]["type"]
    assert report(*RUN, "--dry-run", "--t5xxl", "text", "--diffusion-model", "model")["settings"]["type"] == usual


@pytest.mark.parametrize("kind", ["lora", "dora_rows"])
@pytest.mark.parametrize("ranks", [1, 3])
def test_an_adapter_adds_to_the_true_weights_in_int8(kind, ranks):
    decoded = write_comfy("model", TRANSFORMER, int8_convrot, in_blocks)
    write_tensors("merged", write_adapter("style", kind, decoded)(decoded, 1))
    got = latents("model", "int8", "--lora", "style", *TENSOR_SPLIT, ranks=ranks)
    assert relative_error(got, latents("merged", "f32"), latents("model", "f32")) < 0.1


def test_the_header_wins_over_a_marker_and_may_leave_out_the_prefix():
    stored, _ = quantise(TRANSFORMER, int8_convrot, in_blocks)
    write_raw("marked", stored)
    markers = {name: json.loads(values.tobytes()) for name, (_, values) in stored.items() if "comfy_quant" in name}
    stored |= {name: marker_tensor({"format": "int8_tensorwise"}) for name in markers}
    stored["blocks.0.attn1.comfy_attention.config"] = marker_tensor({"attention": "int8"})
    layers = {name.removesuffix(".comfy_quant"): marker for name, marker in markers.items()}
    prefixed = {f"model.diffusion_model.{name}": part for name, part in stored.items()}
    write_raw("listed", prefixed, {"_quantization_metadata": json.dumps({"layers": layers})})
    assert np.array_equal(latents("listed", "f32"), latents("marked", "f32"))


def test_every_network_of_ltx():
    copies_of(LTX / "distilled", int8_convrot)
    command = ["generate", "-p", "rain", "-W", 64, "-H", 64, "--video-frames", 9, "--type", "f32", "-m"]
    plain = made(*command, "plain")
    for name, values in made(*command, "model").items():
        assert relative_error(values, plain[name]) < 1e-3


@pytest.mark.parametrize("stacked", [False, True])
def test_a_rewriters_experts_stay_quantised(stacked):
    for name in ("plain", "model"):
        shutil.copytree(QWEN / "moe", name)
    stored, decoded = quantise(read_tensors("plain/model.safetensors"), int8_convrot, lambda name: "experts" in name)
    for name in [name for name in stored if stacked and ".experts.0." in name]:
        pattern = re.escape(name).replace(r"\.experts\.0", r"\.experts\.(\d+)")
        each = sorted((int(match[1]), other) for other in stored if (match := re.fullmatch(pattern, other)))
        kinds, values = zip(*(stored.pop(other) for _, other in each), strict=True)
        stored[name.replace(".experts.0.", ".experts.")] = kinds[0], values[0] if "comfy" in name else np.stack(values)
    write_raw("model/model.safetensors", stored)
    write_tensors("plain/model.safetensors", decoded)
    command = ["rewrite", "-p", "a cat", "--raw", "--max-tokens", 3, "--temperature", 0, "--type", "f32", "-m"]
    assert relative_error(made(*command, "model")["logits"], made(*command, "plain")["logits"]) < 1e-5
    held, plain = (report(*command, name, "--dry-run")["plan"]["networks"]["rewriter"] for name in ("model", "plain"))
    experts = sum(values.nbytes for name, values in decoded.items() if "experts" in name)
    assert plain["weight_bytes"] - held["weight_bytes"] > experts / 2


def test_info_names_the_format_and_counts_the_values():
    write_comfy("model.safetensors", TRANSFORMER, WRITERS["w4a4"])
    plain = run("info", WAN / "t2v/transformer/diffusion_pytorch_model.safetensors").stdout
    assert re.search(r".*parameters in ", plain)[0] + "convrot_w4a4" in run("info", "model.safetensors").stdout


def layer_with(writer, marker=None, **changed):
    own, parts, _ = writer(TRANSFORMER[f"{Q}.weight"])
    parts |= {"comfy_quant": marker_tensor(own | (marker or {}))} | changed
    return {suffix: part for suffix, part in parts.items() if part is not None}


BYTES = ("I8", np.zeros((4, 4), "i1"))
ONE = ("F32", np.ones(1, "f4"))
REFUSED = {
    "quanto": {"weight._data": BYTES, "weight._scale": ONE},
    "bitsandbytes": {"weight": BYTES, "weight.absmax": ONE},
    "GPTQ": {"qweight": BYTES, "qzeros": BYTES},
    "SVDQuant": {"qweight": BYTES, "wscales": ONE},
    "ModelOpt": layer_with(nvfp4, comfy_quant=None),
    "no comfy_quant marker": layer_with(int8, comfy_quant=None),
    "awq_w4a16": layer_with(int8, {"format": "awq_w4a16"}),
    "names no format": layer_with(int8, {"format": None}),
    "comfy_quant.*JSON": layer_with(int8, comfy_quant=("U8", np.zeros(20, "u1"))),
    "marked as float8_e4m3fn, but is i8": layer_with(int8, {"format": "float8_e4m3fn"}),
    "power of 4": layer_with(int8_convrot, {"convrot_groupsize": 8}),
    "has no weight_scale_2": layer_with(nvfp4, weight_scale_2=None),
    "its weight_scale is": layer_with(nvfp4, weight_scale=("F8_E4M3", np.zeros((128, 8), "u1"))),
    "group_size of 8": layer_with(WRITERS["w4a8"], {"group_size": 8}),
    "codebook": layer_with(WRITERS["w6a8"], weight_codebook=("F32", np.ones(16, "f4"))),
    "correction": layer_with(WRITERS["w4a8"], weight_correction=ONE),
    "pre_quant_scale": layer_with(nvfp4, pre_quant_scale=ONE),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_packing_that_is_not_read_is_refused_by_name(cause):
    stored = {name: ("F32", values) for name, values in TRANSFORMER.items() if name != f"{Q}.weight"}
    write_raw("odd.safetensors", stored | {f"{Q}.{suffix}": part for suffix, part in REFUSED[cause].items()})
    for command in (["info"], [*RUN, "--diffusion-model"]):
        assert re.search(f"odd.safetensors: .*{cause}", refused(*command, "odd.safetensors"))
