"""Writes transformers of the published widths with random weights, in seconds and with NumPy alone."""

import json
import math
import shutil
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tools.bench.weights import Shapes, distribution_of

CASES = Path(__file__).parents[2] / "tests/cases"
WEIGHTS = "transformer/diffusion_pytorch_model.safetensors"
# A tensor repeats one pool of values. Its length is a prime number of blocks, so that rows seldom repeat.
POOL = 256 * 4099
GGUF_TYPES = {"F32": 0, "Q8_0": 8, "Q4_K": 12, "BF16": 30}
Bytes = NDArray[np.uint8]


class Stored(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    pool: Bytes
    size: int  # The size is in bytes.
    block_bytes: int = 0  # A pool of random values may start at any multiple of this.


def linear(name: str, outputs: int, inputs: int, bias: bool = True) -> Shapes:
    return {f"{name}.weight": (outputs, inputs)} | ({f"{name}.bias": (outputs,)} if bias else {})


def wan_shapes(width: int, hidden: int, layers: int) -> Shapes:
    shapes = {"scale_shift_table": (1, 2, width), "patch_embedding.weight": (width, 16, 1, 2, 2)}
    shapes |= {"patch_embedding.bias": (width,)} | linear("proj_out", 64, width)
    for name, inputs in (("text", 4096), ("time", 256)):
        shapes |= linear(f"condition_embedder.{name}_embedder.linear_1", width, inputs)
        shapes |= linear(f"condition_embedder.{name}_embedder.linear_2", width, width)
    shapes |= linear("condition_embedder.time_proj", 6 * width, width)
    block: Shapes = {"scale_shift_table": (1, 6, width), "norm2.weight": (width,), "norm2.bias": (width,)}
    for attention in ("attn1", "attn2"):
        block |= {f"{attention}.norm_{side}.weight": (width,) for side in "qk"}
        for part in ("q", "k", "v", "out.0"):
            block |= linear(f"{attention}.to_{part}", width, width)
    block |= linear("ffn.net.0.proj", hidden, width) | linear("ffn.net.2", width, hidden)
    return shapes | {f"blocks.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}


def wan_decoder_shapes(base: int) -> Shapes:
    def convolution(name: str, outputs: int, inputs: int, *kernel: int) -> Shapes:
        return {f"{name}.weight": (outputs, inputs, *kernel), f"{name}.bias": (outputs,)}

    def resnet(name: str, outputs: int, inputs: int) -> Shapes:
        shapes: Shapes = {f"{name}.norm1.gamma": (inputs, 1, 1, 1), f"{name}.norm2.gamma": (outputs, 1, 1, 1)}
        shapes |= convolution(f"{name}.conv1", outputs, inputs, 3, 3, 3)
        shapes |= convolution(f"{name}.conv2", outputs, outputs, 3, 3, 3)
        return shapes | (convolution(f"{name}.conv_shortcut", outputs, inputs, 1, 1, 1) if inputs != outputs else {})

    width = 4 * base
    shapes = convolution("conv_in", width, 16, 3, 3, 3) | convolution("conv_out", 3, base, 3, 3, 3)
    shapes |= {"norm_out.gamma": (base, 1, 1, 1), "mid_block.attentions.0.norm.gamma": (width, 1, 1)}
    shapes |= convolution("mid_block.attentions.0.to_qkv", 3 * width, width, 1, 1)
    shapes |= convolution("mid_block.attentions.0.proj", width, width, 1, 1)
    shapes |= resnet("mid_block.resnets.0", width, width) | resnet("mid_block.resnets.1", width, width)
    for level, outputs in enumerate((4 * base, 4 * base, 2 * base, base)):
        for index in range(2):
            shapes |= resnet(f"up_blocks.{level}.resnets.{index + 1}", outputs, outputs)
        shapes |= resnet(f"up_blocks.{level}.resnets.0", outputs, width)
        width = outputs // 2
        if level < 3:
            shapes |= convolution(f"up_blocks.{level}.upsamplers.0.resample.1", width, outputs, 3, 3)
        if level < 2:
            shapes |= convolution(f"up_blocks.{level}.upsamplers.0.time_conv", 2 * outputs, outputs, 3, 1, 1)
    decoder = {f"decoder.{name}": shape for name, shape in shapes.items()}
    return decoder | convolution("post_quant_conv", 16, 16, 1, 1, 1)


def h3_shapes(width: int, inner: int, hidden: int, layers: int) -> Shapes:
    """The inputs, the outputs and the time have the tiny model's sizes, which are a trifle of the work."""
    shapes = linear("proj_in", width, 24) | linear("audio_proj_in", width, 8) | linear("context_embedder", width, 16)
    shapes |= linear("proj_out", 24, width) | linear("audio_proj_out", 8, width)
    shapes |= linear("time_embedder.linear_1", 20, 16) | linear("time_embedder.linear_2", 12, 20)
    shapes |= linear("norm_out.linear", 2 * width, 12)
    shapes |= {"norm_out.norm.weight": (width,), "token_refiner.final_norm.weight": (width,)}
    block: Shapes = {"norm1.weight": (width,), "norm2.weight": (width,)}
    block |= {f"attn.norm_{side}.weight": (128,) for side in "qk"}
    block |= {f"attn.to_{part}.weight": (inner, width) for part in "qkv"}
    block |= {"attn.to_out.0.weight": (width, inner), "ff.net.0.proj.weight": (2 * hidden, width)}
    block |= {"ff.net.2.weight": (width, hidden)}
    shapes |= {f"token_refiner.refiner_blocks.0.{name}": shape for name, shape in block.items()}
    block |= linear("adaln_proj.linear", 18 * width, 12)
    return shapes | {f"transformer_blocks.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}


@cache
def pool_of(dtype: str, mean: float, deviation: float) -> Bytes:
    """Codes have a fixed deviation, of 32 in int8 and of 1 in fp8."""
    random = np.random.default_rng(0)
    normal = random.standard_normal(POOL, np.float32)
    values = mean + np.float32(deviation) * normal
    integers = np.clip(32 * normal, -127, 127).astype(np.int8).view(np.uint8)

    def blocks(scales: list[float], codes: Bytes) -> Bytes:
        return np.hstack([np.tile(np.array(scales, np.float16).view(np.uint8), (len(codes), 1)), codes]).ravel()

    if dtype == "Q8_0":
        return blocks([deviation / 32], integers.reshape(-1, 32))
    if dtype == "Q4_K":
        return blocks([deviation / 280, deviation / 280 * 7.5], random.integers(0, 256, (POOL // 256, 140), np.uint8))
    if dtype == "F8_E4M3":
        bits = (normal * np.float32(2**-120)).view("<u4") + 2**19  # The exponent now has fp8's bias.
        return (bits >> 24 & 0x80 | bits >> 20 & 0x7F).astype(np.uint8)
    return {"I8": integers, "F32": values, "BF16": (values.view("<u4") >> 16).astype("<u2")}[dtype].view(np.uint8)


def random_tensor(dtype: str, shape: tuple[int, ...], mean: float, deviation: float) -> Stored:
    pool = pool_of(dtype, mean, deviation)
    return Stored(dtype, shape, pool, math.prod(shape) * len(pool) // POOL, 256 * len(pool) // POOL)


def stored_as(form: str, shapes: Shapes) -> dict[str, Stored]:
    """`form` is the type of the blocks' matrices. int8 and fp8 are as in ComfyUI's files."""
    tensors = {}
    for name, shape in shapes.items():
        mean, deviation = distribution_of(name, shape)
        dtype = form if name.startswith("blocks.") and len(shape) == 2 else "BF16"
        tensors[name] = random_tensor(dtype, shape, mean, deviation)
        if dtype == "F8_E4M3":
            tensors[f"{name}_scale"] = random_tensor("F32", (), deviation, 0)
        if dtype == "I8":
            tensors[f"{name}_scale"] = random_tensor("F32", (shape[0], 1), deviation / 32, 0)
            marker = np.frombuffer(b'{"format": "int8_tensorwise", "convrot": true, "convrot_groupsize": 256}', "u1")
            tensors[name.removesuffix("weight") + "comfy_quant"] = Stored("U8", marker.shape, marker, marker.size)
    return tensors


def safetensors_header(tensors: dict[str, Stored], starts: list[int]) -> bytes:
    entries = {
        name: {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, start + tensor.size]}
        for (name, tensor), start in zip(tensors.items(), starts, strict=False)
    }
    text = json.dumps(entries).encode()
    text += b" " * (-(8 + len(text)) % 64)
    return struct.pack("<Q", len(text)) + text


def gguf_header(tensors: dict[str, Stored], starts: list[int]) -> bytes:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 0)
    for (name, (dtype, shape, *_)), start in zip(tensors.items(), starts, strict=False):
        header += struct.pack("<Q", len(name)) + name.encode()
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], GGUF_TYPES[dtype], start)
    return header + bytes(-len(header) % 32)


def write(path: Path, tensors: dict[str, Stored]) -> Path:
    header_of: Callable[..., bytes] = gguf_header if path.suffix == ".gguf" else safetensors_header
    starts = [0, *np.cumsum([tensor.size for tensor in tensors.values()]).tolist()]
    header = header_of(tensors, starts)
    file = np.memmap(path, np.uint8, "w+", shape=len(header) + starts[-1])
    file[: len(header)] = np.frombuffer(header, np.uint8)

    def fill(index: int, tensor: Stored) -> None:
        # Each tensor starts at another place in the pool, so that no two are equal.
        pool = np.roll(tensor.pool, index * tensor.block_bytes)
        place = file[len(header) + starts[index] :][: tensor.size]
        for first in range(0, tensor.size, len(pool)):
            place[first : first + len(pool)] = pool[: tensor.size - first]

    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, range(len(tensors)), tensors.values()))
    return path


def start_folder(folder: Path, tiny: Path, config: dict[str, int]) -> None:
    """The folder has all of a tiny model except for its transformer's weights."""
    shutil.copytree(tiny, folder, dirs_exist_ok=True)
    (folder / WEIGHTS).unlink()
    path = folder / "transformer/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))


def write_wan(folder: Path, heads: int, hidden: int, layers: int, form: str = "BF16") -> Shapes:
    """`text.safetensors` stands in for the text encoder. It has a prompt of 64 tokens and a negative one of 128."""
    config = {"num_attention_heads": heads, "attention_head_dim": 128, "ffn_dim": hidden, "num_layers": layers}
    start_folder(folder, CASES / "wan/t2v", config | {"freq_dim": 256, "text_dim": 4096})
    texts = {}
    for name, tokens in (("prompt_embeds", 64), ("negative_prompt_embeds", 128)):
        values = np.random.default_rng(tokens).standard_normal((1, 512, 4096), np.float32)
        values[:, tokens:] = 0
        texts[name] = Stored("F32", values.shape, values.view(np.uint8).ravel(), values.nbytes)
    write(folder / "text.safetensors", texts)
    shapes = wan_shapes(128 * heads, hidden, layers)
    write(folder / WEIGHTS, stored_as(form, shapes))
    return shapes


def write_wan_decoder(folder: Path, base: int) -> None:
    """The decoder takes the place of the folder's tiny VAE."""
    path = folder / "vae/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"base_dim": base, "num_res_blocks": 2}))
    write(folder / "vae/diffusion_pytorch_model.safetensors", stored_as("BF16", wan_decoder_shapes(base)))


def write_h3(folder: Path, width: int, heads: int, hidden: int, layers: int) -> None:
    config = {"hidden_size": width, "num_attention_heads": heads, "attention_head_dim": 128, "rope_freq_dim": 16}
    config |= {"ffn_dim": hidden, "num_layers": layers, "num_refiner_layers": 1}
    start_folder(folder, CASES / "h3/model", config)
    write(folder / WEIGHTS, stored_as("BF16", h3_shapes(width, 128 * heads, hidden, layers)))


def write_lora(path: Path, shapes: Shapes, rank: int) -> Path:
    """The LoRA changes every matrix of the blocks."""
    factors = {}
    for name, shape in shapes.items():
        if name.startswith("blocks.") and len(shape) == 2:
            layer = "transformer." + name.removesuffix("weight")
            factors[layer + "lora_A.weight"] = random_tensor("BF16", (rank, shape[1]), 0, shape[1] ** -0.5)
            factors[layer + "lora_B.weight"] = random_tensor("BF16", (shape[0], rank), 0, 0.1 * rank**-0.5)
    return write(path, factors)
