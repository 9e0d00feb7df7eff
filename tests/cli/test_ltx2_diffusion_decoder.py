import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from downloads import weights_fetched
from forms import STATISTICS, ltx_vae, renamed, save, weights_of
from support import (
    LTX,
    edit_json,
    made,
    read_tensors,
    refused,
    relative_error,
    report,
    run,
    write_sparse,
    write_tensors,
)

CASES = LTX.parent / "ltx2_diffusion_decoder"
DECODER = CASES / "diffusion_decoder"
MODEL = ["-m", LTX / "distilled", "--type", "f32", "-t", 1]
RAIN = ["generate", "-p", "rain", "-W", 64, "-H", 64, "--video-frames", 9, "--sigmas", "1,0.5"]
IMAGE = ["-i", LTX.parent / "ltx2_images/first.png", "--image-crf", 0]


def write_single_file(path="video-vae.safetensors", **changes):
    """Lightricks' file has fused projections, the encoder, and a config in their own words."""
    tensors = renamed(
        weights_of(DECODER),
        (r"timestep_embedder\.linear_(\d)", lambda m: f"mlp.{2 * int(m[1]) - 2}"),
        (r"to_out\.0", "proj"),
        (r"norm_([qk])", r"\1_norm"),
        STATISTICS,
    )
    for name in [name for name in tensors if ".to_q." in name]:
        stacked = [tensors.pop(name.replace("to_q", layer)) for layer in ("to_q", "to_k", "to_v")]
        tensors[name.replace("to_q", "qkv")] = np.concatenate(stacked)
    tensors |= {name: values for name, values in ltx_vae(LTX / "distilled/vae").items() if name.startswith("encoder.")}
    tensors["decoder.type_emb"] = np.ones(8, "f4")
    config = json.loads((CASES / "upstream.json").read_text())
    config["vae"]["decoder"] |= changes
    return save(path, tensors, config)


def write_latents(*shape):
    write_tensors("in.safetensors", {"latents": np.random.default_rng(0).normal(size=(1, *shape))})
    return "in.safetensors"


def error_on(case, *arguments, **options):
    video = made("decode", CASES / f"{case}.safetensors", *MODEL, *arguments, **options)["video"]
    return relative_error(video[:, ::3, ::3], read_tensors(CASES / f"{case}.safetensors")["every_third_pixel"], 0.5)


def test_it_matches_diffusers(backend):
    assert error_on("clip", "--vae", DECODER, "--backend", backend.name, **backend.options) < 1e-5


def test_latents_that_are_smaller_than_a_kernel_are_padded():
    assert error_on("still", "--vae", DECODER) < 1e-5


def test_bf16_stays_close():
    assert 1e-4 < error_on("clip", "--vae", DECODER, "--type", "bf16") < 0.02


def test_the_single_file_decodes_alike_and_info_names_it():
    assert error_on("clip", "--vae", write_single_file()) < 1e-5
    assert "video VAE with the diffusion decoder" in run("info", "video-vae.safetensors").stdout
    assert "LTX-2.5's diffusion decoder" in run("info", DECODER).stdout


@pytest.mark.parametrize("form", ["file", "folder"])
def test_images_and_the_upsampler_work_as_with_the_convolutional_vae(form):
    command = [*RAIN, *MODEL, *IMAGE, "--no-decode", "--upsampler", LTX.parent / "ltx2_options/upsampler"]
    vae = write_single_file() if form == "file" else DECODER
    assert np.array_equal(made(*command, "--vae", vae)["latents"], made(*command)["latents"])


def test_a_decoder_alone_takes_the_encoder_beside_it_or_says_that_it_has_none():
    shutil.copytree(LTX / "distilled", "ltx")
    shutil.copytree(DECODER, "parts/diffusion_decoder")
    Path("ltx/vae").rename("parts/aside")
    command = [*RAIN, "-m", "ltx", "--vae", "parts/diffusion_decoder", "--dry-run"]
    run(*command)
    assert "with no encoder" in run(*command, *IMAGE, status=2).stderr
    Path("parts/aside").rename("parts/vae")
    run(*command, *IMAGE)


def test_a_download_of_the_decoder_brings_the_encoder(hub):
    hub.put_folder("acme/ltx", LTX / "distilled")
    hub.put_folder("acme/ltx", DECODER, "diffusion_decoder/")
    run(*RAIN, "-m", "acme/ltx", "--no-decode", "-o", "out.safetensors")
    assert not {"vae", "diffusion_decoder"} & weights_fetched(hub)
    run(*RAIN, *IMAGE, "-m", "acme/ltx", "--vae", "acme/ltx/diffusion_decoder", "--no-decode", "-o", "out.safetensors")
    assert {"vae", "diffusion_decoder"} <= weights_fetched(hub)


def test_saved_latents_decode_with_either_decoder_and_with_no_other():
    video = made(*RAIN, *MODEL, "--vae", DECODER, "-s", 7)["video"]
    Path("made.safetensors").rename("clip.safetensors")
    assert np.array_equal(made("decode", "clip.safetensors", *MODEL, "--vae", DECODER)["video"], video)
    # The folder's own VAE is the default, even if the folder has both.
    shutil.copytree(LTX / "distilled", "ltx")
    shutil.copytree(DECODER, "ltx/diffusion_decoder")
    assert relative_error(made("decode", "clip.safetensors", "-m", "ltx")["video"], video) > 0.1
    assert "another VAE" in refused("decode", "clip.safetensors", "-m", LTX.parent / "ltx2_options/other")


def test_tiles_leave_no_seam():
    command = ["decode", write_latents(8, 2, 5, 8), *MODEL, "--vae", DECODER]
    whole = report(*command, "-o", "whole.safetensors")["plan"]
    budget = whole["peak_bytes"] - whole["networks"]["vae"]["peak_bytes"] * 2 // 5
    assert report(*command, "--max-memory", budget, "-o", "tiled.safetensors")["plan"]["networks"]["vae"]["tiles"] >= 4
    tiled, untiled = (read_tensors(f"{name}.safetensors")["video"] for name in ("tiled", "whole"))
    assert np.abs(tiled - untiled).max() < 1e-5
    assert untiled.std() > 0.1, "a flat image would show nothing"


def test_ten_times_the_length_takes_no_more_memory():
    def peak(frames):
        command = ["decode", write_latents(8, frames, 2, 3), *MODEL, "--vae", DECODER, "-o", "out.safetensors"]
        return report(*command)["peak_bytes"]

    assert peak(50) < 1.1 * peak(5)


def write_published_skeleton():
    widths, depths, places = (2048, 1024, 512, 512, 256), (4, 6, 4, 2, 8), (4, 2, 8, 8)
    layers = {"conv_in": (2048, 8), "conv_in_x_t": (256, 48), "conv_out": (48, 256), "shared_adaln.proj": (1792, 384)}
    layers |= {"t_embedder.mlp.0": (384, 256), "t_embedder.mlp.2": (384, 384)}
    layers |= {f"upsamples.{i}.proj": (places[i] * widths[i + 1], widths[i]) for i in range(4)}
    shapes = {"norm_out.weight": (256,)}
    for stage, width in enumerate(widths):
        for i in range(depths[stage]):
            block = f"det_stages.{stage}.{i}" if stage < 4 else f"diff_blocks.{i}"
            layers |= {f"{block}.attn.qkv": (3 * width, width), f"{block}.attn.proj": (width, width)}
            own = {"norm1": (width,), "norm2": (width,), "attn.q_norm": (64,), "attn.k_norm": (64,)}
            own |= {"mlp.w_gate": (4 * width, width), "mlp.w_up": (4 * width, width), "mlp.w_down": (width, 4 * width)}
            shapes |= {f"{block}.{name}.weight": shape for name, shape in own.items()}
            if stage == 4:
                layers[f"{block}.context_proj"] = (width, width)
                shapes[f"{block}.scale_shift_table"] = (7, width)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    statistics = {f"per_channel_statistics.{name}-of-means": (8,) for name in ("mean", "std")}
    write_sparse("skeleton.safetensors", {f"decoder.{name}": shape for name, shape in shapes.items()} | statistics)
    return "skeleton.safetensors"


def test_the_published_size_plans_within_8_gb_untiled():
    command = ["generate", "-m", LTX / "distilled", "--vae", write_published_skeleton(), "--dry-run", "--type", "bf16"]
    vae = report(*command, "-W", 768, "-H", 512, "--video-frames", 121, "--max-memory", "8G")["plan"]["networks"]["vae"]
    assert vae["tiles"] == 1
    assert vae["tensors_used"] == 407


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"decoder_num_inference_steps": 2}, "decoder_num_inference_steps.*must be 1"),
        ({"decoder_model_output_type": "v"}, "decoder_model_output_type"),
        ({"decoder_stage5_kernel": [3, 3]}, "three numbers"),
        ({"decoder_stage_kernels": [[3, 0, 3]] * 4}, "decoder_stage_kernels"),
        ({"decoder_upsample_strides": [[2, 2, 2]] * 3}, "four entries"),
        ({"decoder_upsample_strides": [[2, 1, 2]] * 4}, "same for rows and columns"),
        ({"decoder_upsample_strides": [[2, 2, 2]] * 4}, "upsamples.0.proj"),
        ({"decoder_head_dim": 8}, "decoder_head_dim"),
    ],
)
def test_a_config_that_it_cannot_follow_is_refused(changes, cause):
    edit_json(shutil.copytree(DECODER, Path("decoder")) / "config.json", **changes)
    assert re.search(cause, refused("decode", CASES / "still.safetensors", *MODEL, "--vae", "decoder"))


def test_a_single_file_for_more_steps_is_refused():
    vae = write_single_file(default_num_inference_steps=2)
    assert "must be 1" in refused("decode", CASES / "still.safetensors", *MODEL, "--vae", vae)
