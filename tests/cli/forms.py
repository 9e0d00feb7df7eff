"""Turns a diffusers folder's parts into the files of upstream, of ComfyUI and of llama.cpp.

tools/oracles/single_files.py checks some of them against the converters in diffusers.
"""

import json
import re
import struct
from pathlib import Path

import numpy as np
from support import read_tensors, write_raw


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def weights_of(folder):
    """The tensors themselves may stand for their folder."""
    if isinstance(folder, dict):
        return folder
    return {name: values for path in folder.glob("*.safetensors") for name, values in read_tensors(path).items()}


def renamed(tensors, *rules):
    def spell(name):
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        return name

    return {spell(name): values for name, values in tensors.items()}


def under(prefix, tensors):
    return {prefix + name: values for name, values in tensors.items()}


def save(path, tensors, config=None, spiece=None):
    raw = {name: ("F32", values) for name, values in tensors.items()}
    if spiece:
        raw["spiece_model"] = ("U8", np.frombuffer(spiece, "u1"))
    write_raw(path, raw, config and {"config": json.dumps(config)})
    return path


def wan_transformer(folder):
    return renamed(
        weights_of(folder),
        (r"^scale_shift_table", "head.modulation"),
        (r"^proj_out", "head.head"),
        (r"condition_embedder\.(text|time)_embedder\.linear_(\d)", lambda m: f"{m[1]}_embedding.{2 * int(m[2]) - 2}"),
        (r"condition_embedder\.time_proj", "time_projection.1"),
        (r"condition_embedder\.image_embedder", "img_emb"),
        (r"img_emb\.norm(\d)", lambda m: f"img_emb.proj.{4 * int(m[1]) - 4}"),
        (r"img_emb\.ff\.net\.(\d)(\.proj)?", lambda m: f"img_emb.proj.{int(m[1]) + 1}"),
        (r"pos_embed", "emb_pos"),
        (r"attn1", "self_attn"),
        (r"attn2", "cross_attn"),
        (r"to_out\.0", "o"),
        (r"to_([qkv])", r"\1"),
        (r"add_([kv])_proj", r"\1_img"),
        (r"norm_added_k", "norm_k_img"),
        (r"ffn\.net\.(\d)(\.proj)?", r"ffn.\1"),
        (r"norm2", "norm3"),
        (r"scale_shift_table", "modulation"),
    )


def wan_config(folder):
    config = config_of(folder)
    heads = config["num_attention_heads"]
    return {"_class_name": "WanModel", "dim": heads * config["attention_head_dim"], "num_heads": heads, "eps": 1e-6}


def wan_vae(folder):
    config = config_of(folder)
    resnets = config["num_res_blocks"]
    nested = [
        (r"down_blocks\.(\d)\.downsampler", rf"downsamples.\1.downsamples.{resnets}"),
        (r"up_blocks\.(\d)\.upsampler", rf"upsamples.\1.upsamples.{resnets + 1}"),
        (r"(up|down)_blocks\.(\d)\.resnets", r"\1samples.\2.\1samples"),
    ]
    flat = [
        (r"down_blocks", "downsamples"),
        (r"up_blocks\.(\d)\.upsamplers\.0", lambda m: f"upsamples.{(int(m[1]) + 1) * (resnets + 2) - 1}"),
        (r"up_blocks\.(\d)\.resnets\.(\d)", lambda m: f"upsamples.{int(m[1]) * (resnets + 2) + int(m[2])}"),
    ]
    return renamed(
        weights_of(folder),
        (r"norm(\d)", lambda m: f"residual.{3 * int(m[1]) - 3}"),
        (r"conv(\d)", lambda m: f"residual.{4 * int(m[1]) - 2}"),
        (r"conv_shortcut", "shortcut"),
        (r"mid_block\.resnets\.(\d)", lambda m: f"middle.{2 * int(m[1])}"),
        (r"mid_block\.attentions\.0", "middle.1"),
        (r"norm_out", "head.0"),
        (r"conv_out", "head.2"),
        (r"conv_in|^quant_conv", "conv1"),
        (r"post_quant_conv", "conv2"),
        *(nested if config["is_residual"] else flat),
    )


def t5_as(folder, embedding, norm, blocks, *inner):
    parts = ["0.layer_norm", *(f"0.SelfAttention.{name}" for name in ("q", "k", "v", "o", "relative_attention_bias"))]
    parts += ["1.layer_norm", *(f"1.DenseReluDense.{name}" for name in ("wi_0", "wi_1", "wo"))]
    rules = [(rf"layer\.{old}\.", f"{new}.") for old, new in zip(parts, inner, strict=True)]
    outer = [(r"^shared|encoder\.embed_tokens", embedding), (r"encoder\.final_layer_norm", norm)]
    return renamed(weights_of(folder), *outer, (r"encoder\.block", blocks), *rules)


def wan_t5(folder):
    attention = ["attn.q", "attn.k", "attn.v", "attn.o", "pos_embedding.embedding"]
    feed_forward = ["norm2", "ffn.gate.0", "ffn.fc1", "ffn.fc2"]
    return t5_as(folder, "token_embedding", "norm", "blocks", "norm1", *attention, *feed_forward)


def llama_t5(folder):
    attention = ["attn_norm", "attn_q", "attn_k", "attn_v", "attn_o", "attn_rel_b"]
    feed_forward = ["ffn_norm", "ffn_gate", "ffn_up", "ffn_down"]
    return t5_as(folder, "token_embd", "enc.output_norm", "enc.blk", *attention, *feed_forward)


def wan_clip(folder):
    tensors = renamed(
        {name: values for name, values in weights_of(folder).items() if "visual_projection" not in name},
        (r"^(vision_model\.)?(embeddings\.)?", "visual."),
        (r"class_embedding", "cls_embedding"),
        (r"position_embedding\.weight", "pos_embedding"),
        (r"(pre|post)_laye?rnorm", r"\1_norm"),
        (r"encoder\.layers", "transformer"),
        (r"layer_norm", "norm"),
        (r"self_attn", "attn"),
        (r"out_proj", "proj"),
        (r"fc(\d)", lambda m: str(2 * int(m[1]) - 2)),
    )
    for name in [name for name in tensors if "q_proj" in name]:
        thirds = [tensors.pop(name.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
        tensors[name.replace("q_proj", "to_qkv")] = np.concatenate(thirds)
    tensors["visual.cls_embedding"] = tensors["visual.cls_embedding"][None, None]
    tensors["visual.pos_embedding"] = tensors["visual.pos_embedding"][None]
    return tensors | dict.fromkeys(["visual.head", "textual.token_embedding.weight", "log_scale"], np.ones(1, "f4"))


QK_NORMS = (r"norm_([qk])", r"\1_norm")
STATISTICS = (r"latents_(mean|std)", r"per_channel_statistics.\1-of-means")


def ltx_transformer(folder):
    return renamed(
        weights_of(folder),
        (r"proj_in", "patchify_proj"),
        (r"^(audio_)?time_embed", r"\1adaln_single"),
        (r"prompt_adaln", "prompt_adaln_single"),
        (r"av_cross_attn_(\w+)_scale_shift\.", r"av_ca_\1_scale_shift_adaln_single."),
        (r"av_cross_attn_\w+_(\w2\w)_gate", r"av_ca_\1_gate_adaln_single"),
        (r"(video|audio)_a2v_cross_attn_scale_shift_table", r"scale_shift_table_a2v_ca_\1"),
        QK_NORMS,
    )


def ltx_connectors(folder):
    """The connectors, and the projection."""
    tensors = renamed(
        weights_of(folder),
        (r"_connector", "_embeddings_connector"),
        (r"transformer_blocks", "transformer_1d_blocks"),
        (r"(\w+)_text_proj_in", r"text_embedding_projection.\1_aggregate_embed"),
        QK_NORMS,
    )
    projection = {name: tensors.pop(name) for name in list(tensors) if "projection" in name}
    return tensors, projection


def ltx_vae(folder):
    tensors = renamed(
        weights_of(folder),
        (r"up_blocks\.(\d)(\.upsamplers\.0)?", lambda m: f"up_blocks.{2 * int(m[1]) + (1 if m[2] else 2)}"),
        (r"down_blocks\.(\d)(\.downsamplers\.0)?", lambda m: f"down_blocks.{2 * int(m[1]) + (1 if m[2] else 0)}"),
        (r"decoder\.mid_block", "decoder.up_blocks.0"),
        (r"encoder\.mid_block", "encoder.down_blocks.8"),
        (r"resnets", "res_blocks"),
        STATISTICS,
    )
    return tensors | {"per_channel_statistics.channel": np.zeros(1, "f4")}


def ltx_audio_vae(folder):
    return renamed(weights_of(folder), STATISTICS)


def ltx_vocoder(folder):
    return renamed(
        weights_of(folder),
        (r"resnets", "resblocks"),
        (r"upsamplers", "ups"),
        (r"conv_in", "conv_pre"),
        (r"(conv|act)_out", r"\1_post"),
        (r"downsample", "downsample.lowpass"),
    )


def ltx_config(model):
    """What the upstream metadata says that shapes don't."""
    vocoder = config_of(model / "vocoder")
    blocks = [["compress_space", {}], ["compress_time", {}], ["compress_all", {}], ["compress_all", {"multiplier": 2}]]
    return {
        "transformer": {
            "_class_name": "AVTransformer3DModel",
            "caption_channels": config_of(model / "connectors")["caption_channels"],
            "qk_norm": "rms_norm",
            "rope_type": "split",
            "positional_embedding_theta": 10000.0,
            "positional_embedding_max_pos": [20, 2048, 2048],
            "audio_positional_embedding_max_pos": [20],
            "connector_positional_embedding_max_pos": [4096],
            "av_ca_timestep_scale_multiplier": 1000.0,
        },
        "vae": {
            "_class_name": "CausalVideoAutoencoder",
            "causal_decoder": False,
            "spatial_padding_mode": "zeros",
            "decoder_blocks": [step for block in blocks for step in (["res_x", 1], block)] + [["res_x", 1]],
        },
        "vocoder": {
            "vocoder": {"upsample_rates": vocoder["upsample_factors"]},
            "bwe": {"upsample_rates": vocoder["bwe_upsample_factors"], "hop_length": vocoder["hop_length"]},
        },
        "scheduler": {"_class_name": "RectifiedFlowScheduler"},
    }


def comfy_gemma(folder):
    return renamed(weights_of(folder), (r"^.*language_model\.(model\.)?", "model."), (r"^.*vision_tower\.", ""))


def llama_gemma(folder):
    tensors = {name: values for name, values in comfy_gemma(folder).items() if re.match(r"model\.(emb|lay|norm)", name)}
    return renamed(
        {name: values + 1 if name.endswith("norm.weight") else values for name, values in tensors.items()},
        (r"model\.embed_tokens", "token_embd"),
        (r"model\.norm", "output_norm"),
        (r"model\.layers", "blk"),
        (r"input_layernorm", "attn_norm"),
        (r"self_attn\.o_proj", "attn_output"),
        (r"self_attn\.(\w)(_proj)?", r"attn_\1"),
        (r"post_attention_layernorm", "post_attention_norm"),
        (r"pre_feedforward_layernorm", "ffn_norm"),
        (r"post_feedforward_layernorm", "post_ffw_norm"),
        (r"mlp\.(\w+)_proj", r"ffn_\1"),
    )


def pieces_of(folder):
    """A tokenizer.json's pieces, each with its score and SentencePiece's type, and whether it is BPE."""
    description = json.loads((folder / "tokenizer.json").read_text())
    model, special = description["model"], {token["content"] for token in description["added_tokens"]}
    pieces = model["vocab"]
    if is_bpe := model["type"] == "BPE":
        ranks = {"".join(pair): rank for rank, pair in enumerate(model["merges"])}
        pieces = [(text, -ranks.get(text, 9999)) for text in sorted(pieces, key=pieces.get)]

    def type_of(text):
        return 2 if text == "<unk>" else 3 if text in special else 6 if text.startswith("<0x") else 1

    return [(text, float(score), type_of(text)) for text, score in pieces], is_bpe


def spiece_model(folder):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    pieces, is_bpe = pieces_of(folder)
    listed = [field(1, text.encode()) + struct.pack("<BfBB", 0x15, score, 0x18, kind) for text, score, kind in pieces]
    ending = field(2, bytes([0x18, 1 + is_bpe])) + field(3, bytes([0x18, not is_bpe]))
    return b"".join(field(1, piece) for piece in listed) + ending


def gguf_tokenizer(folder):
    pieces, is_bpe = pieces_of(folder)
    tokens, scores, types = map(list, zip(*pieces, ("[PAD]", -10000.0, 5), strict=True))
    values = {"model": "llama" if is_bpe else "t5", "tokens": tokens, "scores": scores, "token_type": types}
    return under("tokenizer.ggml.", values)


def save_gguf(path, tensors, metadata):
    """In f32, and without leading axes of 1, as ggml's tools leave them."""
    kinds = {int: 5, float: 6, str: 8, list: 9}

    def packed(value):
        if isinstance(value, str):
            return struct.pack("<Q", len(value.encode())) + value.encode()
        if isinstance(value, list):
            return struct.pack("<IQ", kinds[type(value[0])], len(value)) + b"".join(map(packed, value))
        return struct.pack("<i" if isinstance(value, int) else "<f", value)

    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), b""
    for key, value in metadata.items():
        header += packed(key) + struct.pack("<I", kinds[type(value)]) + packed(value)
    for name, values in tensors.items():
        shape = values.shape[1:] if values.shape[:-1][:1] == (1,) else values.shape
        header += packed(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], 0, len(data))
        data += values.tobytes() + bytes(-values.nbytes % 32)
    Path(path).write_bytes(header + bytes(-len(header) % 32) + data)
    return path
