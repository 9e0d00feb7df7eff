"""The files of upstream, ComfyUI and llama.cpp give the bits of the diffusers folder that they are made from."""

import json
import shutil
from pathlib import Path

import forms
import numpy as np
import pytest
from adapters import write_adapter
from forms import config_of, save, save_gguf, under, weights_of
from support import CIRCLE, FOX, LTX, MAGI, ROOT, WAN, made, refused, report, run, write_sparse
from test_weight_files import write_torch

WAN_JOB = ["generate", *FOX, "-n", "blurry, 21 <pad>", "--type", "f32"]
LTX_JOB = ["generate", "-p", "the rain  on the \u00e9t\u00e9\n", "-W", 64, "-H", 64, "--video-frames", 9]
LTX_JOB += ["--type", "f32", "--sigmas", "1,0.5"]
SHIFTED = [*WAN_JOB, "--steps", 4, "--flow-shift", 5]  # the tiny folders' shifts are not all the published ones
T2V = WAN / "t2v"
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="images are read by ffmpeg")


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    assert "video" in expected
    for name, values in expected.items():
        assert np.array_equal(actual[name], values), name


def write_json(name, contents):
    Path(name).write_text(json.dumps(contents))
    return name


def scale_of(model):
    return {key: config_of(model / "vae")[key] for key in ("latents_mean", "latents_std")}


def comfy_wan(model):
    """The flags for its parts. What a tiny model's shapes can't tell is in their metadata."""
    names = {"--diffusion-model": "transformer"}
    if (model / "transformer_2").exists():
        names = {"--diffusion-model": "transformer_2", "--high-noise-diffusion-model": "transformer"}
    flags = []
    for flag, name in names.items():
        tensors = under("model.diffusion_model.", forms.wan_transformer(model / name))
        flags += [flag, save(f"{name}.safetensors", tensors, {"transformer": forms.wan_config(model / name)})]
    t5 = save("t5.safetensors", weights_of(model / "text_encoder"), spiece=forms.spiece_model(model / "tokenizer"))
    vae = save("vae.safetensors", forms.wan_vae(model / "vae"), {"vae": scale_of(model)})
    return [*flags, "--vae", vae, "--t5xxl", t5]


@pytest.mark.parametrize("name", ["t2v", "t2v_odd_heads", "ti2v", "two_experts"])
def test_wan_from_comfy_files_with_no_model(name):
    assert_same(made(*SHIFTED, *comfy_wan(WAN / name)), made(*SHIFTED, "-m", WAN / name))


@pytest.mark.parametrize(("name", "fps", "shift"), [("t2v", 16, 5), ("ti2v", 24, 5), ("two_experts", 16, 12)])
def test_the_defaults_follow_the_shapes(name, fps, shift):
    settings = report(*WAN_JOB, *comfy_wan(WAN / name), "--dry-run")["settings"]
    assert (settings["fps"], settings["flow_shift"], settings["t5xxl"]) == (fps, shift, "t5.safetensors")


@pytest.mark.parametrize("name", ["t2v", "two_experts"])
def test_the_upstream_folder(name):
    model, top = WAN / name, Path("Wan")
    experts = {"high_noise_model": "transformer", "low_noise_model": "transformer_2"}
    for folder, part in (experts if name == "two_experts" else {"": "transformer"}).items():
        (top / folder).mkdir(parents=True)
        save(top / folder / "diffusion_pytorch_model.safetensors", forms.wan_transformer(model / part))
        write_json(top / folder / "config.json", forms.wan_config(model / part))
    write_torch(top / "Wan2.1_VAE.pth", forms.wan_vae(model / "vae"))
    write_torch(top / "models_t5_umt5-xxl-enc-bf16.pth", forms.wan_t5(model / "text_encoder"))
    shutil.copytree(model / "tokenizer", top / "google/umt5-xxl")
    config = write_json("scale.json", {"vae": scale_of(model)})
    assert_same(made(*SHIFTED, "-m", top, "--config", config), made(*SHIFTED, "-m", model))


def test_each_part_overrides_the_models_and_takes_its_config(model):
    for weights in model.glob("*/*.safetensors"):
        weights.unlink()
    shutil.rmtree(model / "tokenizer")
    Path("spiece.model").write_bytes(forms.spiece_model(T2V / "tokenizer"))
    flags = ["--diffusion-model", save("dit.safetensors", forms.wan_transformer(T2V / "transformer"))]
    flags += ["--vae", save("vae.safetensors", forms.wan_vae(T2V / "vae"))]
    flags += ["--t5xxl", save("t5.safetensors", forms.wan_t5(T2V / "text_encoder"))]
    expected = made(*WAN_JOB, "-m", T2V)
    for tokenizer in ("spiece.model", T2V / "tokenizer/tokenizer.json"):
        assert_same(made(*WAN_JOB, "-m", model, *flags, "--tokenizer", tokenizer), expected)
    assert "one of the inputs" in refused(*WAN_JOB, "-m", T2V, *flags, "-o", "vae.safetensors")


def test_a_second_expert_joins_a_model_of_one(model):
    two = WAN / "two_experts"
    for part in ("text_encoder", "vae"):
        shutil.copytree(two / part, model / part, dirs_exist_ok=True)
    shutil.copytree(two / "transformer_2", model / "transformer", dirs_exist_ok=True)
    flags = ["--high-noise-diffusion-model", two / "transformer"]
    assert_same(made(*SHIFTED, "-m", model, *flags), made(*SHIFTED, "-m", two))


def test_all_of_wan_in_one_file_with_an_adapter():
    tensors = under("model.diffusion_model.", forms.wan_transformer(T2V / "transformer"))
    tensors |= under("vae.", forms.wan_vae(T2V / "vae"))
    tensors |= under("text_encoders.umt5xxl.transformer.", weights_of(T2V / "text_encoder"))
    save("all.safetensors", tensors, spiece=forms.spiece_model(T2V / "tokenizer"))
    config = write_json("tiny.json", {"transformer": {"num_heads": 4}, "vae": scale_of(T2V)})
    job = [*SHIFTED, "--lora", WAN.parent / "wan_lora/kohya.safetensors"]
    assert_same(made(*job, "-m", "all.safetensors", "--config", config), made(*job, "-m", T2V))


def test_a_command_of_stable_diffusion_cpp_with_gguf_files():
    model = WAN / "two_experts"
    flags = [
        "--config",
        write_json("tiny.json", {"transformer": config_of(model / "transformer"), "vae": scale_of(model)}),
    ]
    for flag, part in (("--diffusion-model", "transformer_2"), ("--high-noise-diffusion-model", "transformer")):
        flags += [flag, save_gguf(f"{part}.gguf", forms.wan_transformer(model / part), {"general.architecture": "wan"})]
    t5 = save_gguf("t5.gguf", forms.llama_t5(model / "text_encoder"), forms.gguf_tokenizer(model / "tokenizer"))
    flags += ["--t5xxl", t5, "--vae", save("vae.safetensors", forms.wan_vae(model / "vae"))]
    job = [*SHIFTED, "-M", "vid_gen", "--sampling-method", "euler", "--high-noise-sampling-method", "euler"]
    job += ["--high-noise-steps", 1, "--high-noise-cfg-scale", 3.5, "--diffusion-fa", "--offload-to-cpu", "-v"]
    assert_same(made(*job, *flags), made(*job, "-m", model))
    assert "must equal --sampling-method" in refused(*job, *flags, "--sampling-method", "unipc")


@pytest.mark.parametrize("name", ["i2v", "flf2v", "two_experts"])
@needs_ffmpeg
def test_wan_from_an_image(name):
    source, model = WAN.parent / "wan_images", shutil.copytree(T2V, Path("model"))
    shutil.copytree(source / name, model, dirs_exist_ok=True)
    job = [*SHIFTED, "-i", source / "first.png", *(["--end-img", source / "last.png"] if name == "flf2v" else [])]
    flags = comfy_wan(model)
    if (clip := model / "image_encoder").exists():
        if name == "flf2v":
            shutil.rmtree(model / "image_processor")  # it crops, and the published one stretches
        assert "--clip_vision" in refused(*job, *flags)
        flags += [
            "--config",
            write_json("tiny.json", {"image_encoder": {"num_attention_heads": config_of(clip)["num_attention_heads"]}}),
        ]
        write_torch("clip.pth", forms.wan_clip(clip))
        comfy = save("clip.safetensors", weights_of(clip))
        assert_same(made(*job, *flags, "--clip_vision", comfy), made(*job, "-m", model))
        flags += ["--clip_vision", "clip.pth"]
    assert_same(made(*job, *flags), made(*job, "-m", model))


def test_the_demo_stays_for_its_own_parts():
    transformer = save("demo.safetensors", forms.wan_transformer(ROOT / "models/demo/transformer"))
    assert_same(made(*CIRCLE, "--steps", 1, "--diffusion-model", transformer), made(*CIRCLE, "--steps", 1))


def test_magi_takes_a_t5_file_with_its_tokenizer():
    job = ["generate", "-m", MAGI / "distill", "-p", "a red fox", "-W", 32, "-H", 32, "--video-frames", 4, "--steps", 4]
    folders = ["--t5xxl", T2V / "text_encoder", "--tokenizer", T2V / "tokenizer"]
    assert_same(made(*job, *comfy_wan(T2V)[-2:]), made(*job, *folders))
    assert "is the Wan 2.1 VAE" in refused(*job, *folders, "--vae", "vae.safetensors")


def ltx_parts(model):
    connectors, projection = forms.ltx_connectors(model / "connectors")
    audio = under("audio_vae.", forms.ltx_audio_vae(model / "audio_vae"))
    audio |= under("vocoder.", forms.ltx_vocoder(model / "vocoder"))
    transformer = under("model.diffusion_model.", forms.ltx_transformer(model / "transformer") | connectors)
    return transformer, projection, forms.ltx_vae(model / "vae"), audio


def gemma_flags(model):
    """The tiny one's window and attention scale are not the 12B's."""
    spiece = forms.spiece_model(model / "tokenizer")
    config = {"text_encoder": config_of(model / "text_encoder")}
    return ["--llm", save("gemma.safetensors", forms.comfy_gemma(model / "text_encoder"), config, spiece)]


def kijai_ltx(model):
    transformer, projection, vae, audio = ltx_parts(model)
    config = forms.ltx_config(model)
    flags = ["--diffusion-model", save(f"ltx-{model.name}_transformer_only.safetensors", transformer, config)]
    flags += ["--vae", save("video_vae.safetensors", vae), "--audio-vae", save("audio_vae.safetensors", audio, config)]
    return [*flags, *gemma_flags(model), "--embeddings-connectors", save("projection.safetensors", projection)]


@pytest.mark.parametrize("name", ["dev", "distilled"])
def test_ltx_as_one_file_and_as_several(name):
    model = LTX / name
    transformer, projection, vae, audio = ltx_parts(model)
    whole = transformer | projection | under("vae.", vae) | audio
    single = save(f"ltx-2.3-{name}.safetensors", whole, forms.ltx_config(model))
    job = LTX_JOB if name == "distilled" else [*LTX_JOB[:-2], "--steps", 2]
    expected = made(*job, "-m", model)
    assert "audio" in expected
    assert_same(made(*job, "-m", single, *gemma_flags(model)), expected)
    assert_same(made(*job, *kijai_ltx(model)), expected)
    assert_same(
        made(*job, "--diffusion-model", single, "--llm", model / "text_encoder", "--tokenizer", model / "tokenizer"),
        expected,
    )


@needs_ffmpeg
def test_ltx_from_an_image():
    job = [*LTX_JOB, "-i", WAN.parent / "wan_images/first.png"]
    assert_same(made(*job, *kijai_ltx(LTX / "distilled")), made(*job, "-m", LTX / "distilled"))


def test_ltx_from_gguf_files():
    model = LTX / "distilled"
    transformer, projection, _, _ = ltx_parts(model)
    tensors = {name.removeprefix("model.diffusion_model."): values for name, values in transformer.items()}
    connectors = {name: tensors.pop(name) for name in list(tensors) if "connector" in name}
    flags = [
        *kijai_ltx(model),
        "--diffusion-model",
        save_gguf("distilled.gguf", tensors, {"general.architecture": "ltxv"}),
    ]
    flags += [
        "--embeddings-connectors",
        save("both.safetensors", projection | under("model.diffusion_model.", connectors)),
    ]
    metadata = forms.gguf_tokenizer(model / "tokenizer") | {"gemma3.attention.sliding_window": 8}
    flags += ["--llm", save_gguf("gemma.gguf", forms.llama_gemma(model / "text_encoder"), metadata)]
    flags += [
        "--config",
        write_json("tiny.json", {"text_encoder": {"sliding_window_pattern": 2, "query_pre_attn_scalar": 6}}),
    ]
    assert_same(made(*LTX_JOB, *flags), made(*LTX_JOB, "-m", model))


def test_an_ltx_transformers_name_says_how_to_sample():
    tensors = forms.ltx_transformer(LTX / "dev/transformer")
    for model, name, steps in [("dev", "x_distilled", 8), ("distilled", "x-dev", 30), ("distilled", "x", 8)]:
        flags = ["-m", LTX / model, "--diffusion-model", save(f"{name}.safetensors", tensors)]
        assert report(*LTX_JOB[:-2], *flags, "--dry-run")["settings"]["steps"] == steps


def test_ltx_parts_in_place_of_a_folders():
    model = LTX.parent / "ltx2_options/other"
    _, projection = forms.ltx_connectors(model / "connectors")
    flags = ["--embeddings-connectors", save("projection.safetensors", projection), "--vae", model / "vae"]
    flags += ["--audio-vae", save("vocoder.safetensors", forms.ltx_vocoder(model / "vocoder"))]
    flags += ["--diffusion-model", save("dit.safetensors", forms.ltx_transformer(model / "transformer"))]
    assert_same(made(*LTX_JOB, "-m", model, *flags), made(*LTX_JOB, "-m", model))


@pytest.mark.parametrize("model", [WAN / "ti2v", LTX / "distilled"])
def test_decoding_needs_only_the_vaes(model):
    is_ltx = model.parent == LTX
    expected = made(*(LTX_JOB if is_ltx else WAN_JOB), "-m", model)
    shutil.move("made.safetensors", "latents.safetensors")
    flags = kijai_ltx(model)[2:6] if is_ltx else comfy_wan(model)[2:4]
    assert np.array_equal(made("decode", "latents.safetensors", "--type", "f32", *flags)["video"], expected["video"])


def test_a_wrong_file_is_named_as_what_it_is():
    wan = [*WAN_JOB, *comfy_wan(T2V)]
    ltx = [*LTX_JOB, *kijai_ltx(LTX / "distilled")]
    write_adapter("lora.safetensors", "lora", {"blocks.0.attn1.to_q.weight": np.zeros((48, 48), "f4")})
    save("other.safetensors", {"weight": np.zeros(1, "f4")})
    shutil.copy("transformer.safetensors", "wan_high_noise.safetensors")
    shutil.copy("transformer.safetensors", "Wan-LowNoise.safetensors")
    save("s2v.safetensors", forms.wan_transformer(T2V / "transformer") | {"audio_injector.x": np.zeros(1, "f4")})
    swapped = [
        "--diffusion-model",
        "wan_high_noise.safetensors",
        "--high-noise-diffusion-model",
        "Wan-LowNoise.safetensors",
    ]
    for command, words in [
        ([*WAN_JOB, "-m", "vae.safetensors"], "vae.safetensors: is the Wan 2.1 VAE, which goes to --vae. -m needs"),
        ([*wan, "--diffusion-model", "vae.safetensors"], "is the Wan 2.1 VAE, which goes to --vae"),
        ([*wan, "--diffusion-model", "lora.safetensors"], "is a LoRA, which goes to --lora"),
        ([*wan, "--diffusion-model", "other.safetensors"], "is no part of Wan"),
        ([*wan, "--diffusion-model", "s2v.safetensors"], "is a Wan S2V transformer, which is not supported"),
        ([*wan, "--diffusion-model", MAGI / "base/model.safetensors"], "is a MAGI-1 transformer"),
        ([*wan, *swapped], "is named as the high-noise expert"),
        ([*wan, "--vae", "transformer.safetensors"], "T2V transformer, which goes to --diffusion-model"),
        ([*wan, "--vae", WAN / "ti2v/vae"], "is the Wan 2.2 VAE, with 48 latent channels"),
        ([*WAN_JOB, "-m", WAN / "ti2v", "--vae", "vae.safetensors"], "Give --vae the Wan 2.2 VAE"),
        ([*wan, "--vae", "video_vae.safetensors"], "is LTX's video VAE, a part of LTX"),
        ([*wan, "--t5xxl", "gemma.safetensors"], "is a Gemma 3 text encoder, which goes to --llm"),
        ([*wan, "--llm", "gemma.safetensors"], "Give its text encoder with --t5xxl"),
        ([*wan, "--clip_vision", "t5.safetensors"], "is a umT5 text encoder"),
        ([*wan, "--config", write_json("wide.json", {"dim": 64})], "wide.json: has '64' for dim"),
        ([*wan, "--config", write_json("odd.json", {"_class_name": 3})], "has a value of the wrong kind"),
        ([*ltx, "--llm", "t5.safetensors"], "is a umT5 text encoder, which goes to --t5xxl. --llm needs Gemma for LTX"),
        ([*ltx, "--vae", "audio_vae.safetensors"], "is LTX's audio VAE, which goes to --audio-vae"),
        ([*ltx, "--vae", LTX.parent / "ltx2_options/upsampler"], "which goes to --upsampler"),
        ([*LTX_JOB, "-m", LTX / "dev", "--diffusion-model", "transformer.safetensors"], "a part of Wan"),
        ([*wan, "--lora", "vae.safetensors"], "is the Wan 2.1 VAE, which goes to --vae. --lora needs"),
        ([*ltx, "--upsampler", "video_vae.safetensors"], "is LTX's video VAE, which goes to --vae. --upsampler needs"),
        ([*wan, "--tokenizer", "vae.safetensors"], "It has no tokenizer in it"),
    ]:
        assert words in refused(*command)


def test_info_knows_what_is_not_one_file_of_weights():
    Path("spiece.model").write_bytes(forms.spiece_model(T2V / "tokenizer"))
    for tokenizer in ("spiece.model", T2V / "tokenizer/tokenizer.json"):
        assert "It goes to --tokenizer" in run("info", tokenizer).stdout
    Path("photo.jpg").write_bytes(b"\xff\xd8\xff\xe0\0\x10JFIF" + bytes(100))
    assert "is not a video that Mutoscope made, a file of weights" in refused("info", "photo.jpg")
    assert "demo: a diffusers folder" in run("info", "demo").stdout
    shards = sorted((WAN / "t2v_odd_heads/transformer").glob("*-of-*"))
    assert {"one shard of several" in run("info", shard).stdout for shard in shards} == {True}


def test_the_tokenizer_may_be_that_of_a_text_encoders_file():
    t5 = save_gguf("t5.gguf", forms.llama_t5(T2V / "text_encoder"), forms.gguf_tokenizer(T2V / "tokenizer"))
    assert_same(made(*WAN_JOB, "-m", T2V, "--tokenizer", t5), made(*WAN_JOB, "-m", T2V))


def test_the_t5_of_other_models_is_not_taken_for_umt5():
    attention = "encoder.block.{}.layer.0.SelfAttention.q.weight"
    write_sparse("t5xxl.safetensors", {attention.format(0): [8, 4096], "encoder.final_layer_norm.weight": [4096]})
    assert "is a T5 text encoder. --t5xxl needs umT5" in refused(*WAN_JOB, "-m", T2V, "--t5xxl", "t5xxl.safetensors")


def test_a_missing_part_names_its_flag():
    for job, flags in ((WAN_JOB, comfy_wan(T2V)), (LTX_JOB, kijai_ltx(LTX / "distilled"))):
        for index in range(0 if job is LTX_JOB else 2, len(flags), 2):
            assert f"with {flags[index]}" in refused(*job, *flags[:index], *flags[index + 2 :])
    wan = [*WAN_JOB, *comfy_wan(T2V)]
    bare = ["--t5xxl", save("bare.safetensors", weights_of(T2V / "text_encoder"))]
    assert "bare.safetensors: has no tokenizer in it" in refused(*wan, *bare)
    run(*wan, *bare, "--dry-run")
    assert "low-noise one with --diffusion-model" in refused(*WAN_JOB, "--high-noise-diffusion-model", wan[-5])
    untold = save("untold.safetensors", forms.wan_transformer(T2V / "transformer"))
    assert "how many heads it has" in refused(*wan, "--diffusion-model", untold)
