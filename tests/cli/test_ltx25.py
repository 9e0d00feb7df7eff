"""LTX-2.5's files, its defaults and its duration head. tests/cases/ltx25 holds its results against diffusers'."""

import json
import re
import shutil
from pathlib import Path

import forms
import numpy as np
import pytest
from adapters import write_adapter
from cases import check_case
from comfy_formats import int8_convrot, quantise
from downloads import weights_fetched
from support import LTX, TENSOR_SPLIT, edit_json, made, refused, relative_error, report, run, write_raw, write_tensors
from test_single_files import assert_same, kijai_ltx, needs_ffmpeg

CASES = LTX.parent / "ltx25"
OLD = LTX / "distilled"
UPSAMPLER = LTX.parent / "ltx2_options/upsampler"
IMAGE = LTX.parent / "ltx2_images/first.png"
OPEN_JOB = ["generate", "-p", "the rain on the roof", "-W", 64, "-H", 64, "--type", "f32"]
JOB = [*OPEN_JOB, "--video-frames", 9, "--sigmas", "1,0.5"]


@pytest.fixture
def folder():
    """A whole LTX-2.5 in diffusers' form, which the test may change."""
    for part in ("vae", "audio_vae", "vocoder"):
        shutil.copytree(OLD / part, Path("ltx25", part))
    return shutil.copytree(CASES / "small", Path("ltx25"), dirs_exist_ok=True)


def latents(*arguments, **options):
    return made(*arguments, "--no-decode", **options)["latents"]


def plan(*arguments):
    return report(*arguments, "--dry-run")


def networks(*arguments):
    return set(plan(*arguments)["plan"]["networks"])


def change_weights(part, change):
    (path,) = part.glob("*.safetensors")
    write_tensors(path, change(forms.weights_of(part)))


def plain(tensors):
    return {name: ("F32", values) for name, values in tensors.items()}


def upstream_head(folder):
    tensors = forms.renamed(forms.weights_of(folder), ("to_out", "cross_attn.out_proj"))
    for kind in ("weight", "bias"):
        thirds = [tensors.pop(f"attention_pooler.to_{letter}.{kind}") for letter in "qkv"]
        tensors[f"attention_pooler.cross_attn.in_proj_{kind}"] = np.concatenate(thirds)
    return forms.under("duration_head.", tensors)


def single_files(model, store=plain, flat=True, byte="U8"):
    """Lightricks' five files, by flag. `store` gives the stored form of the transformer's and Gemma's tensors."""
    connectors, projection = forms.ltx_connectors(model / "connectors")
    metadata = {"config": json.dumps(forms.ltx_config(model)), "model_version": "2.5.0"}
    gemma = forms.weights_of(model / "text_encoder")
    if flat:
        towers = [(r"^model\.embed_vision", "vision_model"), (r"^model\.embed_audio", "audio_projector")]
        gemma = forms.renamed(gemma, (r"language_model\.", ""), *towers)
    assets = {
        "tokenizer_json": (model / "tokenizer/tokenizer.json").read_bytes(),
        "hf_asset__processor_config.json": b"{}",
    }
    audio = forms.under("audio_vae.", forms.ltx_audio_vae(model / "audio_vae"))
    audio |= forms.under("vocoder.", forms.ltx_vocoder(model / "vocoder"))
    transformer = forms.under("model.diffusion_model.", forms.ltx_transformer(model / "transformer") | connectors)
    files = {
        "--diffusion-model": ("ltx-2.5-22b-distilled-transformer", store(transformer), metadata),
        "--llm": (
            "gemma4-12b-with-proj",
            store(gemma | projection) | {name: (byte, np.frombuffer(data, "u1")) for name, data in assets.items()},
            {"gemma_config": (model / "text_encoder/config.json").read_text()},
        ),
        "--vae": ("ltx-2.5-video-vae-conv", plain(forms.ltx_vae(model / "vae")), metadata),
        "--audio-vae": ("ltx-2.5-audio-vae", plain(audio), metadata),
        "--duration-head": ("ltx-2.5-duration-head", plain(upstream_head(model / "duration_head")), metadata),
    }
    for name, tensors, own in files.values():
        write_raw(f"{name}.safetensors", tensors, own)
    return {flag: f"{name}.safetensors" for flag, (name, _, _) in files.items()}


def flags_of(files):
    return [word for pair in files.items() for word in pair]


@pytest.mark.skipif(not shutil.which("mpirun"), reason="there is no mpirun")
@pytest.mark.parametrize(
    ("name", "ranks", "split"),
    [
        ("predicted_length", 2, ["--guidance-ranks", 1, *TENSOR_SPLIT]),
        # The first frame's 6 tokens end inside the second rank's 5, and the last rank has only appended ones.
        pytest.param("both_ends", 4, ["--sequence-ranks", 4], marks=needs_ffmpeg),
    ],
)
def test_the_cases_on_ranks(name, ranks, split, tmp_path):
    check_case(CASES / f"{name}.case.json", tmp_path, "-t", 1, *split, ranks=ranks)


@pytest.mark.parametrize(("flat", "byte"), [(True, "U8"), (False, "I8")])
def test_single_files_give_the_folders_bits(folder, flat, byte):
    job = [*OPEN_JOB, "--sigmas", "1,0.5", "--fps", 4]
    files = single_files(folder, flat=flat, byte=byte)
    assert np.array_equal(latents(*job, *flags_of(files)), latents(*job, "-m", folder))
    if flat:
        assert_same(made(*JOB, "--video-frames", 1, *flags_of(files)), made(*JOB, "--video-frames", 1, "-m", folder))
    for flag, title in [
        ("--diffusion-model", "an LTX-2.5 transformer"),
        ("--llm", "a Gemma 4 text encoder"),
        ("--duration-head", "LTX-2.5's duration head"),
    ]:
        assert title in (text := run("info", files[flag]).stdout)
        assert flag in text


def test_int8_convrot_files_run_as_what_they_decode_to(folder):
    def run_as(store):
        return latents(*JOB, *flags_of(single_files(folder, store)))

    def quantised(tensors):
        return quantise(tensors, int8_convrot, lambda name: re.search("blocks|layers|aggregate", name))

    expected = run_as(lambda tensors: plain(quantised(tensors)[1]))
    assert relative_error(run_as(lambda tensors: quantised(tensors)[0]), expected) < 1e-5
    assert relative_error(run_as(plain), expected) > 1e-4


def test_gemmas_config_may_give_the_global_heads_in_either_way(folder):
    expected = latents(*JOB, "-m", folder)
    path = folder / "text_encoder/config.json"
    text = json.loads(path.read_text())["text_config"]
    padded = {f"0{layer}": own for layer, own in text.pop("per_layer_config").items()}
    for form in ({"per_layer_config": padded}, {"global_head_dim": 16, "num_global_key_value_heads": 1}):
        edit_json(path, text_config=text | form)
        assert np.array_equal(latents(*JOB, "-m", folder), expected)
    for change, cause in [
        ({"num_kv_shared_layers": 2}, "num_kv_shared_layers"),
        ({"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ({"global_head_dim": 15}, "heads of an odd size"),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "'yarn'"),
    ]:
        edit_json(path, text_config=text | change)
        assert cause in refused(*JOB, "-m", folder)


def test_a_prompt_has_exactly_one_bos(folder):
    job = [*JOB, "-m", folder]
    for prompt in ("rain", "", "the rain " * 600):
        expected = latents(*job, "-p", prompt)
        assert np.array_equal(latents(*job, "-p", prompt, "--tokenizer", OLD / "tokenizer"), expected)
    assert np.array_equal(latents(*job, "-p", "<bos>", "--tokenizer", OLD / "tokenizer"), latents(*job, "-p", ""))


@pytest.mark.parametrize("expected", json.loads((CASES / "lengths.json").read_text()), ids=lambda row: row["fps"])
def test_the_head_predicts_diffusers_length(folder, expected):
    prompt = f"{expected['prompt']} " * expected["times"]
    job = [*OPEN_JOB, "-m", folder, "-p", prompt, "--fps", expected["fps"], "--sigmas", 1, "-W", 60, "--no-decode"]
    done = run(*job, "-o", "open.safetensors")
    assert (
        f"predicts {round(expected['seconds'], 2):g} s, and the video gets {expected['frames']} frames" in done.stderr
    )
    assert done.stderr.count("60 is adjusted to 64") == 1
    assert report("info", "open.safetensors")["frames"] == expected["frames"]
    run(*job, "--video-frames", expected["frames"], "-o", "given.safetensors")
    assert Path("open.safetensors").read_bytes() == Path("given.safetensors").read_bytes()


@pytest.mark.parametrize(("log_seconds", "fps", "frames"), [(-50, 24, 25), (-50, 25, 25), (1e30, 4, 73), (-50, 0.3, 1)])
def test_the_prediction_is_clamped_to_between_1_and_20_seconds(folder, log_seconds, fps, frames):
    change_weights(folder / "duration_head", lambda tensors: tensors | {"mlp_out.bias": np.full(1, log_seconds)})
    result = report(*OPEN_JOB, "-m", folder, "--fps", fps, "--sigmas", 1, "--no-decode", "-o", "out.safetensors")
    assert result["settings"]["frames"] == frames


@needs_ffmpeg
def test_a_predicted_length_reaches_the_last_keyframe(folder):
    job = [*OPEN_JOB, "-m", folder, "--sigmas", 1, "--image-crf", 0, "--no-decode", "-o", "out.safetensors"]
    assert "gets 137 frames to reach its last keyframe" in run(*job, "--keyframe", f"130:{IMAGE}").stderr


def test_a_damaged_or_foreign_head_is_named(folder):
    change_weights(folder / "duration_head", lambda tensors: tensors | {"mlp_out.bias": np.full(1, np.nan)})
    done = run(*OPEN_JOB, "-m", folder, "--no-decode", "-o", "out.safetensors", status=1)
    assert "the duration head gave NaN" in done.stderr
    edit_json(folder / "duration_head/config.json", video_cross_attention_dim=8)
    assert "connectors and duration_head belong to different models" in refused(*OPEN_JOB, "-m", folder)


def test_the_head_runs_only_if_nothing_else_settles_the_length(folder):
    job = [*OPEN_JOB, "-m", folder]
    assert "this assumes 121 frames" in run(*job, "--dry-run").stderr
    assert "duration_head" in networks(*job)
    write_tensors("noise.safetensors", {"noise": np.zeros((1, 8, 16, 2, 2))})
    for flags in (["--video-frames", 121], ["--inputs", "noise.safetensors"]):
        assert "duration_head" not in networks(*job, *flags)
    shutil.rmtree(folder / "duration_head")
    done = run(*job, "--dry-run")
    assert "64x64x121" in done.stdout
    assert "assumes" not in done.stderr


@needs_ffmpeg
def test_the_defaults(folder):
    job = [*OPEN_JOB, "-m", folder, "--video-frames", 9]
    assert plan(*job)["summary"] == "LTX-2.5 distilled, 8 steps, cfg 1, euler_a, 64x64x9"
    assert plan(*job, "-i", IMAGE)["settings"]["image_crf"] == 18
    assert plan(*job, "--cache-mode", "flowcache")["settings"]["sampling_method"] == "euler"
    # A last step adds no noise, so with one step in the first stage only the second could tell the samplers apart.
    two_stages = [*job, "--upsampler", UPSAMPLER, "--sigmas", 1]
    assert relative_error(latents(*two_stages), latents(*two_stages, "--sampling-method", "euler")) < 1e-5
    assert relative_error(latents(*job), latents(*job, "--sampling-method", "euler")) > 0.1


def test_the_dev_model_is_transformer_full_and_only_needed_parts_are_fetched(folder, hub):
    shutil.copytree(folder / "transformer", folder / "transformer_full")
    change_weights(folder / "transformer_full", lambda tensors: tensors | {"proj_out.bias": np.ones(8)})
    hub.put_folder("acme/ltx", folder)
    dev = [*JOB, "-m", "acme/ltx", "--diffusion-model", "acme/ltx/transformer_full"]
    result = report(*dev, "--no-decode", "-o", "dev.safetensors")
    assert result["summary"] == "LTX-2.5 dev, 2 steps, cfg 3, audio cfg 7, modality 3, euler, 64x64x9"
    assert weights_fetched(hub) == {"transformer_full", "connectors", "text_encoder"}
    hub.seen.clear()
    assert latents(*OPEN_JOB, "-m", "acme/ltx", "--sigmas", 1).shape[1] != 16
    assert weights_fetched(hub) == {"transformer", "duration_head"}


def test_a_dry_run_reads_the_tokenizer_in_a_file_on_the_hub(folder, hub):
    files = single_files(folder, byte="I8")
    for name in files.values():
        hub.put("acme/ltx", name, Path(name).read_bytes())
    names = flags_of({flag: f"acme/ltx/{name}" for flag, name in files.items()})
    assert "is cut to the model's 1024" in run(*OPEN_JOB, *names, "-p", "the rain " * 600, "--dry-run").stderr


def test_the_text_side_must_be_of_the_transformers_release(folder):
    new = single_files(folder)
    old = dict(zip(*[iter(kijai_ltx(OLD))] * 2, strict=True))
    write_tensors("stated.safetensors", forms.ltx_connectors(OLD / "connectors")[1], {"model_version": "2.3.0"})
    named = shutil.copy("projection.safetensors", "ltx-2.3_text_projection.safetensors")
    for flags, cause in [
        (
            ["-m", folder, "--llm", old["--llm"]],
            "is Gemma 3, the text encoder of LTX-2.3, but the transformer is LTX-2.5's",
        ),
        (["-m", OLD, "--llm", folder / "text_encoder"], "is Gemma 4, the text encoder of LTX-2.5"),
        (["-m", OLD, "--llm", new["--llm"]], "holds the text projection of LTX-2.5"),
        (["-m", OLD, "--diffusion-model", folder / "transformer"], "holds the text connectors of LTX-2.3"),
        (["-m", folder, "--embeddings-connectors", OLD], "holds the text connectors of LTX-2.3"),
        ([*flags_of(new), "--embeddings-connectors", "stated.safetensors"], ": holds the text projection of LTX-2.3"),
        ([*flags_of(new), "--embeddings-connectors", named], "by its name, holds the text projection of LTX-2.3"),
        (["-m", OLD, "--duration-head", new["--duration-head"]], "is the duration head of LTX-2.5"),
    ]:
        assert cause in refused(*JOB, *flags)
    # The latents are the same in both, so the VAEs may be mixed.
    assert "LTX-2.3" in plan(*JOB, "-m", OLD, "--vae", new["--vae"], "--audio-vae", new["--audio-vae"])["summary"]
    assert "LTX-2.5" in plan(*JOB, *flags_of(new | {"--vae": old["--vae"]}))["summary"]
    assert "duration_head" not in networks(*OPEN_JOB, "-m", folder, *flags_of(old))


def test_a_later_release_and_gemma_4_in_gguf_are_refused(folder):
    write_tensors("next.safetensors", forms.ltx_transformer(folder / "transformer"), {"model_version": "2.6.0"})
    assert "a part of LTX-2.6" in refused(*JOB, "-m", folder, "--diffusion-model", "next.safetensors")
    gemma = forms.renamed(forms.llama_gemma(folder / "text_encoder"), ("layer_scalar", "layer_output_scale.weight"))
    assert "Gemma 4 under llama.cpp's names" in refused(
        *JOB, "-m", folder, "--llm", forms.save_gguf("g.gguf", gemma, {})
    )


@pytest.mark.parametrize("mode", ["immediately", "at_runtime"])
def test_loras_change_the_transformer_and_gemma(folder, mode):
    job = [*OPEN_JOB, "-m", folder, "--sigmas", "1,0.5", "-W", 32, "-H", 32, "--lora-apply-mode", mode]
    gemma = forms.under("model.", forms.renamed(forms.weights_of(folder / "text_encoder"), (".*language_model.", "")))
    layers = {name: values for name, values in gemma.items() if name.startswith("model.layers")}
    on_gemma = write_adapter("gemma.safetensors", "lora", layers, prefix="text_encoders.transformer.")
    on_blocks = write_adapter("ltx-2.3-ink.safetensors", "lora", forms.weights_of(folder / "transformer"))
    loras = ["--lora", "gemma.safetensors", "--lora", "ltx-2.3-ink.safetensors"]
    assert "is named for LTX-2.3, but this model is LTX-2.5" in run(*job, *loras, "--dry-run").stderr
    actual = latents(*job, *loras)
    change_weights(folder / "transformer", on_blocks)
    change_weights(
        folder / "text_encoder", lambda _: {n: v for n, v in on_gemma(gemma).items() if "model.model" not in n}
    )
    assert relative_error(actual, latents(*job)) < 1e-4
