"""Every form of MiniMax-H3's files gives the result of the diffusers folder that it is made from."""

import shutil
from pathlib import Path

import h3_forms
import numpy as np
import pytest
from comfy_formats import int8_convrot, nvfp4, write_comfy
from downloads import failure, weights_fetched
from forms import save, save_gguf, under, weights_of
from h3_forms import MODEL, SMALL
from quantized import fp8, write_gguf
from support import H3, WAN, made, read_tensors, refused, relative_error, run, write_raw
from test_single_files import assert_same, needs_ffmpeg

TINY = [*SMALL, "-m", MODEL]
# The published processor, which applies where there is no folder, leaves an image of this size as it is.
FROM_AN_IMAGE = [*SMALL, "-W", 256, "-H", 256, "--steps", 1, "-i", H3 / "first.png", "--no-decode"]


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        assert relative_error(actual[name], values) < tolerance, name


def test_comfy_files_with_no_model():
    assert_same(made(*SMALL, *h3_forms.comfy_flags()), made(*TINY))


@needs_ffmpeg
def test_the_vision_tower_is_in_the_text_encoders_file_or_in_its_own():
    flags, expected = h3_forms.comfy_flags(), made(*FROM_AN_IMAGE, "-m", MODEL)
    assert_close(made(*FROM_AN_IMAGE, *flags), expected, 1e-9)
    flags += ["--llm", save_gguf("qwen.gguf", h3_forms.llama_qwen(), {"general.architecture": "qwen3vl"})]
    assert "--llm_vision" in failure(*FROM_AN_IMAGE, *flags)
    flags += ["--llm_vision", save_gguf("mmproj.gguf", h3_forms.llama_tower(), {"general.architecture": "clip"})]
    assert_close(made(*FROM_AN_IMAGE, *flags), expected, 1e-9)


def test_a_command_of_stable_diffusion_cpp_with_gguf_files():
    decoded = write_gguf("dit.gguf", under("model.diffusion_model.", h3_forms.transformer()))
    flags = [*h3_forms.comfy_flags(), "--llm", save_gguf("qwen.gguf", h3_forms.llama_qwen(), {})]
    flags += ["-M", "vid_gen", "--cfg-scale", 1, "--fps", 24, "--rng", "cpu", "--diffusion-fa", "--offload-to-cpu"]
    expected = made(*TINY, "--diffusion-model", save("decoded.safetensors", decoded))
    assert_same(made(*SMALL, *flags, "--diffusion-model", "dit.gguf"), expected)


@pytest.mark.parametrize("task", ["fl2va", pytest.param("ref2va", marks=needs_ffmpeg)])
def test_the_upstream_folders(task):
    references = ["-r", H3 / "tall.png", "--ref-audio", H3 / "voice.wav"]
    own, other = ([], references) if task == "fl2va" else (references, [])
    folder = h3_forms.upstream_folder("copy", task)
    assert_same(made(*SMALL, *own, "-m", folder), made(*TINY, *own))
    assert f"is the {task[:-2].upper().replace('REF', 'Ref')}VA transformer" in refused(*SMALL, *other, "-m", folder)


def write_fp8(path, tensors):
    stored, decoded = {name: ("F32", values) for name, values in tensors.items()}, dict(tensors)
    for name, values in tensors.items():
        if values.ndim == 2 and "blocks" in name:
            bits, decoded[name] = fp8(values, "F8_E4M3")
            stored[name] = ("F8_E4M3", bits)
    write_raw(path, stored)
    return decoded


def write_int8(path, tensors):
    return write_comfy(path, tensors, int8_convrot, lambda name: "blocks" in name)


def write_nvfp4(path, tensors):
    return write_comfy(path, tensors, nvfp4, lambda name: "layers" in name or "blocks" in name)


@pytest.mark.parametrize(
    ("flag", "tensors", "write"),
    [
        ("--diffusion-model", h3_forms.transformer, write_fp8),
        ("--diffusion-model", h3_forms.transformer, write_int8),
        ("--diffusion-model", lambda: read_tensors(H3 / "pruned.safetensors"), write_fp8),
        ("--diffusion-model", lambda: read_tensors(H3 / "pruned.safetensors"), write_int8),
        ("--vae", h3_forms.vae, write_int8),
        ("--llm", h3_forms.comfy_qwen, write_nvfp4),
    ],
)
def test_a_quantised_file_gives_the_result_of_its_values(flag, tensors, write):
    decoded = save("decoded.safetensors", write("small.safetensors", tensors()))
    assert_close(made(*TINY, flag, "small.safetensors"), made(*TINY, flag, decoded))


def test_without_evidence_the_qkv_is_stacked_until_the_user_says_otherwise():
    flags = [*TINY, "--diffusion-model", save("dit.safetensors", h3_forms.transformer(by_heads=True))]
    assert "as stacked, as is usual" in run(*flags, "--dry-run").stdout
    assert "head by head, as --qkv-order says" in run(*flags, "--dry-run", "--qkv-order", "heads").stdout
    assert_same(made(*flags, "--qkv-order", "heads"), made(*TINY))


@pytest.mark.parametrize("by_heads", [False, True])
@pytest.mark.parametrize("write", [save, write_int8])
def test_the_weights_statistics_tell_the_qkv_order(by_heads, write):
    tensors = {name: w * 0.5 if ".to_v." in name else w for name, w in weights_of(MODEL / "transformer").items()}
    write("dit.safetensors", h3_forms.transformer(tensors, by_heads))
    said = f"{'head by head' if by_heads else 'as stacked'}, by the weights' statistics"
    assert said in run("info", "dit.safetensors").stdout
    expected = made(*TINY, "--diffusion-model", save("plain.safetensors", tensors))
    assert_close(made(*TINY, "--diffusion-model", "dit.safetensors"), expected, 1e-9 if write is save else 0.03)


@needs_ffmpeg
def test_a_transformer_named_for_the_other_task_is_refused():
    for name, extra in {"h3_ref2va": [], "h3_fl2va_int8": ["-r", H3 / "tall.png"]}.items():
        path = save(f"{name}.safetensors", h3_forms.transformer())
        assert "is named as the" in refused(*TINY, "--diffusion-model", path, *extra)


def test_qwens_own_tokenizer_serves_until_the_prompt_needs_the_added_tokens():
    Path("qwen").mkdir()
    flags = [*TINY, "--tokenizer", shutil.copy(MODEL / "tokenizer/tokenizer.json", "qwen")]
    assert_same(made(*flags), made(*TINY))
    assert "no token <d>" in failure(*flags, "-p", "she says <d>[English] hello</d>")


def test_another_familys_part_is_refused():
    assert "Wan" in refused(*TINY, "--vae", WAN / "t2v/vae")


def test_a_tensor_that_nothing_uses_is_refused():
    extra = h3_forms.transformer() | {"blocks.0.attn.gate.weight": np.ones((4, 32), "f4")}
    assert "attn.gate" in failure(*TINY, "--diffusion-model", save("extra.safetensors", extra))


@pytest.mark.parametrize(
    ("flags", "transformer"),
    [([], "transformer"), pytest.param(["-r", H3 / "tall.png"], "transformer_ref", marks=needs_ffmpeg)],
)
def test_a_download_follows_the_licence_and_takes_one_transformer(hub, flags, transformer):
    hub.put_folder("acme/h3", MODEL)
    hub.put_folder("acme/h3", h3_forms.upstream_folder("FL2VA", "fl2va"), "FL2VA/")
    said = run(*SMALL, *flags, "-m", "acme/h3", "-o", "hub.safetensors").stderr
    assert said.index("the EU, the UK, South Korea or the USA") < said.index("100% of")
    assert weights_fetched(hub) == {transformer, "text_encoder", "vae", "audio_vae"}
    assert_same(read_tensors("hub.safetensors"), made(*TINY, *flags))
    assert "licence" not in run(*SMALL, *flags, "-m", "acme/h3").stderr


def test_upstreams_folder_and_single_files_download_too(hub):
    hub.put_folder("acme/h3", h3_forms.upstream_folder("FL2VA", "fl2va"), "FL2VA/")
    assert_same(made(*SMALL, "-m", "acme/h3/FL2VA"), made(*TINY))
    hub.put("acme/comfy", "dit.safetensors", Path(save("dit.safetensors", h3_forms.transformer())).read_bytes())
    assert "licence" in run(*TINY, "--diffusion-model", "acme/comfy/dit.safetensors").stderr
