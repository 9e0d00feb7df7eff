import json
import shutil
import subprocess

import numpy as np
import pytest
from outputs import fake_ffmpeg
from support import (
    FOX,
    LTX,
    WAN,
    edit_json,
    made,
    read_tensors,
    refused,
    relative_error,
    report,
    run,
    write_raw,
    write_tensors,
)

OPTIONS = LTX.parent / "ltx2_options"
SIZE = ["-W", 64, "-H", 64, "--video-frames", 9, "--type", "f32"]
QUICK = ["generate", "-m", LTX / "distilled", *SIZE, "--sigmas", "1,0.5"]
RAIN = [*QUICK, "-p", "rain"]
WIDE, TALL = (LTX.parent / "ltx2_images" / name for name in ("first.png", "last.png"))


@pytest.fixture
def ltx(tmp_path_factory):
    return shutil.copytree(LTX / "distilled", tmp_path_factory.mktemp("model") / "ltx")


def streams_of(path):
    done = subprocess.run(["ffprobe", "-show_streams", "-of", "json", path], capture_output=True, check=True)
    return {stream["codec_type"]: stream for stream in json.loads(done.stdout)["streams"]}


def heard(path):
    done = subprocess.run(["ffmpeg", "-i", path, "-f", "f32le", "-"], capture_output=True, check=True)
    return np.frombuffer(done.stdout, "<f4").reshape(-1, 2).T


@pytest.mark.parametrize(("name", "codec"), [("clip.mp4", "aac"), ("clip.webm", "opus")])
def test_the_audio_is_in_step_with_the_video(name, codec):
    run(*RAIN, "--video-frames", 25, "-o", "clip.safetensors")
    run("decode", "clip.safetensors", "-m", LTX / "distilled", "--type", "f32", "-o", name)
    streams = streams_of(name)
    assert (streams["audio"]["codec_name"], streams["audio"]["sample_rate"]) == (codec, "48000")
    assert float(streams["video"]["start_time"]) == pytest.approx(0, abs=0.01)
    sound, played = read_tensors("clip.safetensors")["audio"], heard(name)
    assert played.shape[1] == pytest.approx(25 / 24 * 48000, abs=1024)  # an AAC frame
    for own, other in zip(sound, played, strict=True):
        middle = np.diff(own[10000:30000])
        assert np.correlate(np.diff(other[9000:31000]), middle).argmax() == 1000


def test_outputs_without_audio_say_so():
    assert "can't carry the audio" in run(*RAIN, "-o", "clip.gif").stderr
    assert "audio" not in run(*RAIN, "-o", "clip.mp4").stderr


def test_saved_latents_decode_to_the_same_video_and_audio():
    run(*RAIN, "-o", "whole.safetensors")
    run(*RAIN, "--no-decode", "-o", "latents.safetensors")
    decode = ["decode", "-m", LTX / "distilled", "--type", "f32"]
    run(*decode, "latents.safetensors", "-o", "later.safetensors")
    whole, later = read_tensors("whole.safetensors"), read_tensors("later.safetensors")
    assert list(whole) == ["audio", "audio_latents", "latents", "video"]
    assert all(np.array_equal(whole[name], later[name]) for name in whole)
    assert "out of step" in run(*decode, "latents.safetensors", "--fps", 12).stderr

    write_tensors("silent.safetensors", {"latents": whole["latents"]})
    run(*decode, "silent.safetensors", "-o", "silent.mp4")
    assert list(streams_of("silent.mp4")) == ["video"]


def test_a_damaged_vocoder_loses_neither_kind_of_latents(ltx):
    path = ltx / "vocoder/diffusion_pytorch_model.safetensors"
    weights = read_tensors(path)
    weights["vocoder.conv_in.bias"][0] = np.nan
    write_tensors(path, weights)
    assert "The latents are saved" in run(*RAIN, "-m", ltx, status=1).stderr
    assert list(read_tensors("output.latents.safetensors")) == ["audio_latents", "latents"]


def test_given_embeddings_and_noise_need_no_text_encoder_or_vae(ltx):
    for part in ("text_encoder", "tokenizer", "vae", "vocoder"):
        shutil.rmtree(ltx / part)
    rng = np.random.default_rng(0)
    real, padding = rng.normal(size=(1, 5, 128)), rng.normal(size=(1, 1019, 128))
    noise = {"noise": rng.normal(size=(1, 8, 2, 2, 2)), "audio_noise": rng.normal(size=(1, 2, 9, 4))}

    def latents(tensors, seed):
        write_raw("in.safetensors", tensors | {name: ("F64", values) for name, values in noise.items()})
        return made(*QUICK, "-m", ltx, "--inputs", "in.safetensors", "--no-decode", "-s", seed)["latents"]

    padded = {"prompt_embeds": ("F64", np.concatenate([padding, real], 1))}
    mask = np.arange(1024)[None] >= 1019
    masked = latents(padded | {"prompt_attention_mask": ("I64", mask.astype("<i8"))}, 1)
    assert np.array_equal(masked, latents({"prompt_embeds": ("F64", real)}, 2))
    assert relative_error(latents(padded, 1), masked) > 1e-3
    # Without a mask, padding is known by its one embedding, which is every fourth number.
    padded["prompt_embeds"][1][0, :1019, ::4] = padding[0, 0, ::4]
    assert np.array_equal(latents(padded, 1), masked)
    noise["noise"] = noise["noise"].reshape(1, 8, 8).transpose(0, 2, 1)
    noise["audio_noise"] = noise["audio_noise"].transpose(0, 2, 1, 3).reshape(1, 9, 8)
    assert np.array_equal(latents(padded, 1), masked)

    write_raw("in.safetensors", padded | {"prompt_attention_mask": ("I64", np.arange(1024)[None] % 2)})
    assert "one run of ones" in refused(*QUICK, "--inputs", "in.safetensors")


def test_each_model_has_its_own_defaults():
    dev, distilled = (report("generate", "-m", LTX / name, "--dry-run")["settings"] for name in ("dev", "distilled"))
    size = {"width": 768, "height": 512, "frames": 121, "fps": 24}
    guided = {"steps": 30, "cfg_scale": 3, "audio_cfg_scale": 7, "modality_scale": 3, "guidance_rescale": 0.7}
    assert dev.items() >= (size | guided).items()
    assert distilled.items() >= (size | {"steps": 8, "cfg_scale": 1, "audio_cfg_scale": 1}).items()
    notes = run("generate", "-m", LTX / "dev", "--dry-run", "-W", 100, "--video-frames", 20).stderr
    assert "100 is adjusted to 96" in notes
    assert "20 is adjusted to 17" in notes


def test_other_levels_for_the_distilled_model_get_a_note_and_the_shift_stops_growing_at_4096_tokens():
    assert "trained for its own 8" in run("generate", "-m", LTX / "distilled", "--dry-run", "--steps", 4).stderr
    settings = report("generate", "-m", LTX / "dev", "--dry-run", "-W", 1920, "-H", 1088)["settings"]
    assert np.log(settings["flow_shift"]) == pytest.approx(2.05)
    settings = report("generate", "-m", LTX / "dev", "--dry-run", "-W", 512, "-H", 256)["settings"]
    assert np.log(settings["flow_shift"]) == pytest.approx(0.95 + 1.1 * (2048 - 1024) / 3072)


def test_a_prompt_is_stripped_as_python_strips_it():
    results = [made(*QUICK, "-p", prompt, "--no-decode")["latents"] for prompt in ("rain", "\u3000\x1c rain\x1f\n")]
    assert np.array_equal(*results)


@pytest.mark.parametrize(
    ("key", "tensor"),
    [
        (
            "connectors.video_connector.transformer_blocks.0.attn1.to_k",
            "video_connector.transformer_blocks.0.attn1.to_k",
        ),
        ("text_embedding_projection.audio_aggregate_embed", "audio_text_proj_in"),
        (
            "diffusion_model.audio_embeddings_connector.transformer_1d_blocks.1.ff.net.2",
            "audio_connector.transformer_blocks.1.ff.net.2",
        ),
    ],
)
def test_an_adapter_on_the_connectors_equals_changed_weights(ltx, key, tensor):
    path = ltx / "connectors/diffusion_pytorch_model.safetensors"
    weights, rng = read_tensors(path), np.random.default_rng(0)
    rows, columns = weights[f"{tensor}.weight"].shape
    down, up = rng.normal(size=(2, columns)), rng.normal(size=(rows, 2))
    write_tensors("a.safetensors", {f"{key}.lora_A.weight": down, f"{key}.lora_B.weight": up})
    weights[f"{tensor}.weight"] += 0.5 * up @ down
    write_tensors(path, weights)

    def latents(*flags):
        return made(*RAIN, "--no-decode", *flags)["audio_latents"]

    assert relative_error(latents("--lora", "a.safetensors:0.5"), latents("-m", ltx), latents()) < 0.01


def test_guidance_passes_share_their_common_work():
    def flops(*flags):
        unguided = ["--cfg-scale", 1, "--audio-cfg-scale", 1, "--modality-scale", 1]
        plan = report("generate", "-m", LTX / "dev", "--dry-run", *unguided, *flags)["plan"]
        return plan["networks"]["transformer"]["flops"]

    plain = flops()
    # Of three blocks, only the last is run again, and without its self-attention.
    assert plain < flops("--stg-scale", 1, "--stg-blocks", 2) < plain * 4 / 3
    assert flops("--cfg-scale", 3) < plain * 1.9


def test_the_hot_path_uses_the_fused_kernels():
    profile = run(*RAIN, "--no-decode", "--profile").stderr
    assert all(kernel in profile for kernel in ("split_rope", "rms_rope", "scale_shift", "norm_modulate"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--stg-scale", 1], "--stg-blocks, from 0 to 1"),
        (["--stg-scale", 1, "--stg-blocks", "0,2"], "--stg-blocks is 2"),
        (["--stg-blocks", "1.5"], "whole number"),
        (["--guidance-rescale", 2], "--guidance-rescale"),
        (["--modality-scale", "nan"], "--modality-scale"),
        (["--moe-boundary", 0.5], "is for Wan"),
        (["--fps", 0.01, "--video-frames", 801], "hours"),
        (["--stage-two-sigmas", "0.9,0.4"], "needs --upsampler"),
        (["--stage-two-lora", LTX / "sparse.safetensors"], "needs --upsampler"),
        (["--upsampler", OPTIONS / "upsampler", "--stage-two-sigmas", "0.4,0.9"], "must fall"),
        (["--upsampler", LTX / "sparse.safetensors"], "not an LTX latent upsampler"),
        (["--upsampler", "missing.safetensors"], "missing.safetensors"),
        (["-i", "missing.png"], "missing.png"),
        (["--end-img", LTX / "sparse.safetensors"], "is not an image"),
        (["--end-img", TALL, "--video-frames", 1], "--video-frames of 9 or more"),
        (["--image-crf", 20], "needs -i, --end-img or --keyframe"),
        (["-i", WIDE, "--image-crf", 52], "--image-crf is 52"),
    ],
)
def test_bad_flags_are_refused(flags, words):
    assert words in refused(*RAIN, *flags)


@pytest.mark.parametrize(
    "flag", ["--stg-scale", "--audio-cfg-scale", "--guidance-rescale", "--upsampler", "--image-crf"]
)
def test_wan_refuses_ltx_flags(flag):
    assert f"{flag} is for LTX" in refused("generate", "-m", WAN / "t2v", *FOX, flag, 1)


@pytest.mark.parametrize(
    ("part", "changes", "words"),
    [
        ("transformer", {"use_prompt_embeddings": True}, "LTX-2.0"),
        ("transformer", {"rope_type": "interleaved"}, "rope_type"),
        ("transformer", {"gated_attn": False}, "to_gate_logits"),
        ("connectors", {"text_proj_in_factor": 5}, "text_encoder and connectors"),
        ("vae", {"timestep_conditioning": True}, "timestep_conditioning"),
        ("vae", {"latent_channels": 16}, "transformer and vae"),
        ("audio_vae", {"mel_bins": 32}, "transformer and audio_vae"),
        ("vocoder", {"final_act_fn": "tanh"}, "final_act_fn"),
        ("text_encoder", {"model_type": "t5"}, "not gemma3"),
    ],
)
def test_parts_that_would_give_a_wrong_result_are_refused(ltx, part, changes, words):
    edit_json(ltx / part / "config.json", **changes)
    assert words in refused(*RAIN, "-m", ltx)


def test_the_video_follows_the_images_shape():
    def size(*flags):
        settings = report("generate", "-m", LTX / "distilled", "--dry-run", *flags)["settings"]
        return settings["width"], settings["height"]

    assert size("-i", TALL, "--end-img", WIDE) == (544, 736)
    assert size("--end-img", WIDE, "-H", 64) == (96, 64)
    assert "is 75x51, and is stretched" in run(*RAIN, "-i", WIDE, "--fit", "stretch", "--dry-run").stderr
    assert "only its middle" in run(*RAIN, "--end-img", WIDE, "--dry-run").stderr


@pytest.mark.parametrize(
    "flags", [["--video-frames", 1], ["--sampling-method", "unipc"], ["--cache-mode", "flowcache"]]
)
def test_the_first_frame_is_the_images_whatever_the_sampling(flags):
    started = [*RAIN, "-i", WIDE, "--no-decode"]
    plain, other = made(*started)["latents"], made(*started, "-s", 1, *flags)["latents"]
    assert relative_error(other[:, :, 0], plain[:, :, 0]) < 1e-6


def test_the_encoder_is_planned_only_for_an_image():
    assert "vae_encoder" not in report(*RAIN, "--dry-run")["plan"]["networks"]
    assert report(*RAIN, "-i", WIDE, "--dry-run")["plan"]["networks"]["vae_encoder"]["flops"] > 0


def test_an_image_is_not_overwritten():
    shutil.copy(WIDE, "still.png")
    assert "still.png" in refused(*RAIN, "-i", "still.png", "-W", 96, "--video-frames", 1, "-o", "still.png")


def test_an_ffmpeg_without_x264_is_found_out(tmp_path_factory):
    script = f'case "$*" in *libx264*) exit 1;; esac; exec {shutil.which("ffmpeg")} "$@"'
    environment = fake_ffmpeg(tmp_path_factory.mktemp("bin"), script)
    assert "--image-crf 0" in refused(*RAIN, "-i", WIDE, env=environment)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"block_out_channels": [8, 8, 8, 24]}, "block_out_channels"),
        ({"downsample_type": ["conv"] * 4}, "downsample_type"),
        ({"downsample_type": ["spatial"] * 4}, "does not fit upsample_type"),
        ({"layers_per_block": [1, 1, 0, 1, 1]}, "encoder.down_blocks.2"),
    ],
)
def test_an_encoder_that_differs_from_its_config_is_refused(ltx, changes, words):
    edit_json(ltx / "vae/config.json", **changes)
    assert words in refused(*RAIN, "-m", ltx, "-i", WIDE, "-W", 96)


def test_gemma_loads_as_older_transformers_saved_it(ltx):
    run(*RAIN, "--no-decode", "-o", "new.safetensors")
    config = json.loads((ltx / "text_encoder/config.json").read_text())["text_config"]
    del config["rope_parameters"], config["layer_types"]
    edit_json(
        ltx / "text_encoder/config.json", text_config=config | {"rope_scaling": {"rope_type": "linear", "factor": 8}}
    )
    path = ltx / "text_encoder/model.safetensors"
    weights = read_tensors(path)
    for root in ("model.language_model.", "language_model.model."):
        own = {name.split("model.")[-1]: values for name, values in weights.items() if "language_model" in name}
        write_tensors(path, {root + name: values for name, values in own.items()})
        run(*RAIN, "-m", ltx, "--no-decode", "-o", "old.safetensors")
        assert np.array_equal(read_tensors("old.safetensors")["latents"], read_tensors("new.safetensors")["latents"])
