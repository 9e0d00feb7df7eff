"""The names and shapes of MAGI-1's tensors."""

KEYS_WIDTH = 8 * 128
TEXT_WIDTH = 4096


def shapes_of(layers: int, width: int, hidden: int, channels: int, halves: int) -> dict[str, tuple[int, ...]]:
    """The checkpoint's tensors. SwiGLU's first layer has two halves."""
    condition = width // 4
    biased = {"t_embedder.mlp.0": (condition, 256), "t_embedder.mlp.2": (condition, condition)}
    biased |= {"y_embedder.y_proj_adaln.0": (condition, TEXT_WIDTH), "y_embedder.y_proj_xattn.0": (width, TEXT_WIDTH)}
    norms = {"videodit_blocks.final_layernorm": width}
    plain = {"final_linear.linear": (4 * channels, width)}
    for layer in range(layers):
        block = f"videodit_blocks.layers.{layer}."
        attention = block + "self_attention."
        biased[block + "ada_modulate_layer.proj.0"] = (2 * width, condition)
        norms |= {block + name: width for name in ("mlp.layer_norm", "mlp_post_norm", "self_attn_post_norm")}
        norms |= {f"{attention}{part}_layernorm{kind}": 128 for part in "qk" for kind in ("", "_xattn")}
        norms[attention + "linear_qkv.layer_norm"] = width
        rows = {"q": width, "qx": width, "k": KEYS_WIDTH, "v": KEYS_WIDTH}
        plain |= {f"{attention}linear_qkv.{part}": (out, width) for part, out in rows.items()}
        plain |= {attention + "linear_kv_xattn": (2 * KEYS_WIDTH, width), attention + "linear_proj": (width, 2 * width)}
        plain |= {block + "mlp.linear_fc1": (halves * hidden, width), block + "mlp.linear_fc2": (width, hidden)}
    shapes: dict[str, tuple[int, ...]] = {"x_embedder.weight": (width, channels, 1, 2, 2), "rope.bands": (16,)}
    shapes["y_embedder.null_caption_embedding"] = (800, TEXT_WIDTH)
    shapes |= {f"{name}.weight": shape for name, shape in (plain | biased).items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in biased.items()}
    return shapes | {f"{name}.{leaf}": (size,) for name, size in norms.items() for leaf in ("weight", "bias")}


def decoder_shapes_of(layers: int, width: int, positions: int) -> dict[str, tuple[int, ...]]:
    """The VAE's decoder, with its norms inside attention, and no final projection."""
    biased: dict[str, tuple[int, ...]] = {"proj_in": (width, 16), "norm": (width,)}
    biased["last_layer"] = (3, width // (4 * 8 * 8), 3, 3, 3)
    block = {"attn.qkv": (3 * width, width), "attn.proj": (width, width), "norm2": (width,)}
    block |= {"mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
    biased |= {f"blocks.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    shapes: dict[str, tuple[int, ...]] = {"cls_token": (1, 1, width), "pos_embed": (1, 1 + positions, width)}
    shapes |= {f"{name}.weight": shape for name, shape in biased.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in biased.items()}
    return {f"decoder.{name}": shape for name, shape in shapes.items()}
