"""Turns the tiny MiniMax-H3's parts into the files of upstream, of ComfyUI and of llama.cpp."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
from forms import config_of, renamed, save, weights_of
from support import H3

MODEL = H3 / "model"
HEAD_DIM = 16
SMALL = ["generate", "-p", "a fox", "-W", 32, "-H", 32, "--video-frames", 22, "--steps", 2, "--type", "f32"]
TRANSFORMER_NAMES = [
    (r"^transformer_blocks", "blocks"),
    (r"refiner_blocks", "blocks"),
    (r"^proj_in", "video_patch_proj"),
    (r"^audio_proj_in", "audio_patch_proj"),
    (r"^context_embedder", "condition_proj"),
    (r"linear_1", "proj_in"),
    (r"linear_2", "proj_out"),
    (r"^norm_out\.norm", "final_layer.norm"),
    (r"^norm_out\.linear", "final_layer.adaln_proj.linear"),
    (r"^proj_out", "final_layer.video_out"),
    (r"^audio_proj_out", "final_layer.audio_out"),
    (r"norm_([qk])", r"\1_norm"),
    (r"to_out\.0", "out_proj"),
    (r"ff\.net\.0\.proj", "mlp.fc1"),
    (r"ff\.net\.2", "mlp.fc2"),
]


def fused(tensors, name, by_heads):
    """Joins each Q, K and V under `name`, and puts each feed-forward's gate first."""
    tensors = dict(tensors)
    for key in list(tensors):
        if ".to_q." in key:
            thirds = [tensors.pop(key.replace(".to_q.", f".to_{letter}.")) for letter in "qkv"]
            rest = thirds[0].shape[1:]
            heads = [third.reshape(-1, HEAD_DIM, *rest) for third in thirds]
            tensors[key.replace("to_q", name)] = np.stack(heads, axis=int(by_heads)).reshape(-1, *rest)
        elif "ff.net.0.proj" in key:
            tensors[key] = np.concatenate(np.split(tensors[key], 2)[::-1])
    return tensors


def transformer(tensors=None, by_heads=False):
    tensors = renamed(fused(tensors or weights_of(MODEL / "transformer"), "qkv_proj", by_heads), *TRANSFORMER_NAMES)
    return tensors | {"rope.inv_freq": np.array([1, 0.01], "f4")}


def vae():
    return renamed(
        fused(weights_of(MODEL / "vae"), "to_qkv", by_heads=True),
        (r"down_blocks", "down"),
        (r"resnets", "block"),
        (r"conv_shortcut", "nin_shortcut"),
        (r"downsamplers\.0", "downsample"),
        (r"proj_in", "x_embedder"),
        (r"to_out\.0", "to_out"),
        (r"ff\.net\.0\.proj", "ff.w1"),
        (r"ff\.net\.2", "ff.w2"),
    )


def comfy_qwen():
    """It stops after the last layer that is used."""
    tensors = weights_of(MODEL / "text_encoder")
    kept = {name: values for name, values in tensors.items() if not re.search(r"layers\.5\d|lm_head|l\.norm", name)}
    return renamed(kept, (r"language_model\.", ""), (r"model\.visual", "visual"))


def llama_qwen():
    return renamed(
        {name: values for name, values in comfy_qwen().items() if name.startswith("model.")},
        (r"model\.embed_tokens", "token_embd"),
        (r"model\.layers", "blk"),
        (r"input_layernorm", "attn_norm"),
        (r"self_attn\.o_proj", "attn_output"),
        (r"self_attn\.(\w)(_proj)?", r"attn_\1"),
        (r"post_attention_layernorm", "ffn_norm"),
        (r"mlp\.(\w+)_proj", r"ffn_\1"),
    )


def llama_tower():
    tensors = renamed(
        {name: values for name, values in comfy_qwen().items() if name.startswith("visual.")},
        (r"visual\.deepstack_merger_list\.(\d)\.(linear_)?", r"v.deepstack.\1."),
        (r"visual\.merger\.norm", "v.post_ln"),
        (r"visual\.merger\.linear_fc(\d)", lambda m: f"mm.{2 * int(m[1]) - 2}"),
        (r"visual\.patch_embed\.proj", "v.patch_embd"),
        (r"visual\.pos_embed", "v.position_embd"),
        (r"visual\.blocks", "v.blk"),
        (r"norm(\d)", r"ln\1"),
        (r"attn\.qkv", "attn_qkv"),
        (r"attn\.proj", "attn_out"),
        (r"mlp\.linear_fc1", "ffn_up"),
        (r"mlp\.linear_fc2", "ffn_down"),
    )
    both = tensors["v.patch_embd.weight"]
    return tensors | {"v.patch_embd.weight": both[:, :, 0].copy(), "v.patch_embd.weight.1": both[:, :, 1].copy()}


def write_config(path="tiny.json"):
    """What a tiny model's shapes can't tell."""
    qwen = config_of(MODEL / "text_encoder")
    parts = {part: config_of(MODEL / part) for part in ("vae", "audio_vae")}
    Path(path).write_text(json.dumps(parts | {"text_encoder": qwen, "image_encoder": qwen}))
    return path


def comfy_flags():
    files = {"--diffusion-model": transformer(), "--vae": vae(), "--llm": comfy_qwen()}
    files["--audio-vae"] = weights_of(MODEL / "audio_vae")
    flags = [word for flag, tensors in files.items() for word in (flag, save(f"{flag[2:]}.safetensors", tensors))]
    return [*flags, "--tokenizer", MODEL / "tokenizer", "--config", write_config()]


def upstream_folder(top, task):
    top = Path(top)
    for part in ("text_encoder", "tokenizer", "processor"):
        shutil.copytree(MODEL / part, top / part)
    own, audio = config_of(MODEL / "transformer"), config_of(MODEL / "audio_vae")
    video = config_of(MODEL / "vae")
    source = MODEL / ("transformer_ref" if task == "ref2va" else "transformer")
    configs = {
        "model_index.json": json.loads((MODEL / "model_index.json").read_text())
        | {
            "_class_name": "MiniMaxH3Pipeline",
            "_minimax_h3": {"partition": task},
            "transformer_ref": None,
            "vae": None,
        },
        "transformer/config.json": {"_class_name": "MiniMaxH3DiTModel", "ffn_hidden_size": own["ffn_dim"]},
        "video_vae/config.json": {"_class_name": "MiniMaxH3VideoVAE", "vae_clip_length": 17, "vae_token_drop": 3}
        | {key: video[key] for key in ("latents_mean", "latents_std")},
        "video_vae/source/config.json": {"_class_name": "AutoencoderKLLegacy", "norm_num_groups": 2}
        | {"space_down": video["spatial_downsample_factors"], "time_down": video["temporal_downsample_factors"]}
        | {"vit_decoder_kwargs": {"dim_head": HEAD_DIM, "rope_theta": 100.0, "rope_dim_ratio": 0.75}},
        "audio_vae/config.json": {"_class_name": "MiniMaxH3AudioVAE", "sample_rate": audio.pop("sampling_rate")},
        "audio_vae/metadata.json": {"metadata": {"kwargs": {k: v for k, v in audio.items() if k[0] != "_"}}},
    }
    for name, config in configs.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(json.dumps(config))
    save(top / "transformer/model.safetensors", transformer(weights_of(source), by_heads=True))
    save(top / "video_vae/source/model.safetensors", vae())
    save(top / "audio_vae/model.safetensors", weights_of(MODEL / "audio_vae"))
    return top
