"""Stands in for the files that the presets name, with their full-size headers and zeros for weights.

tools/oracles/skeletons.py takes the shapes from diffusers' and transformers' networks. No published single file was
opened, so which layers are quantised, and the LoRAs' ranks, are chosen to give each file's published size.
"""

import gzip
import hashlib
import json
import math
import re
from functools import cache
from pathlib import Path

import forms
import h3_forms
from support import H3, LTX, ROOT, WAN

BYTES = {"F32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "I8": 1, "U8": 1}
GIB, MIB = 2**30, 2**20


class Skeleton:
    """It reads as bytes do, and holds only its start."""

    def __init__(self, tensors, metadata=None, embedded=None):
        tensors = {name: ("U8", [len(data)]) for name, data in (embedded or {}).items()} | tensors
        header, end = {"__metadata__": metadata or {}}, 0
        for name, (dtype, shape) in tensors.items():
            start, end = end, end + math.prod(shape) * BYTES[dtype]
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        self.start = len(text).to_bytes(8, "little") + text + b"".join((embedded or {}).values())
        self.size = 8 + len(text) + end

    def __len__(self):
        return self.size

    def __getitem__(self, span):
        first, last, _ = span.indices(self.size)
        assert last - first < 64 * MIB, "the weights themselves were asked for"
        return self.start[first:last].ljust(last - first, b"\0")

    def write(self, path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with Path(path).open("wb") as file:
            file.write(self.start)
            file.truncate(self.size)

    def put(self, hub, repository, path):
        hub.files[repository][path] = self
        lfs = {"oid": hashlib.sha256(path.encode()).hexdigest(), "size": self.size}
        hub.entries[repository][path] = {"type": "file", "path": path, "size": self.size, "oid": "1" * 40, "lfs": lfs}


@cache
def networks():
    found = {}
    for section in gzip.decompress((ROOT / "tests/data/skeletons.txt.gz").read_bytes()).decode().split("\n\n"):
        title, *lines = section.split("\n")
        found[title] = {}
        for pattern, shape, numbers in (line.split(" ") for line in lines):
            found[title] |= {pattern.replace("#", number): json.loads(shape) for number in numbers.split(",")}
    return found


def shapes(network, without="$^"):
    return {name: shape for name, shape in networks()[network].items() if not re.search(without, name)}


def fp8(rows, columns):
    return {"weight": ("F8_E4M3", [rows, columns]), "weight_scale": ("F32", [])}, {"format": "float8_e4m3fn"}


def int8(rows, columns):
    marker = {"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": 256}
    return {"weight": ("I8", [rows, columns]), "weight_scale": ("F32", [rows, 1])}, marker


def nvfp4(rows, columns):
    scales = ("F8_E4M3", [math.ceil(rows / 128) * 128, math.ceil(columns / 64) * 4])
    parts = {"weight": ("U8", [rows, columns // 2]), "weight_scale": scales, "weight_scale_2": ("F32", [])}
    return parts, {"format": "nvfp4"}


def stored(tensors, dtype, *rules, metadata=None, embedded=None):
    """Each rule has a pattern of matrices' names, and their format. All else is stored as `dtype`."""
    entries, markers = {}, {}
    for name, shape in tensors.items():
        is_a_matrix = len(shape) == 2 and name.endswith(".weight")
        if form := next((form for pattern, form in rules if is_a_matrix and re.search(pattern, name)), None):
            layer = name.removesuffix(".weight")
            parts, markers[layer] = form(*shape)
            entries |= {f"{layer}.{suffix}": part for suffix, part in parts.items()}
        else:
            entries[name] = dtype, shape
    quantisation = {"_quantization_metadata": json.dumps({"layers": markers})} if markers else {}
    return Skeleton(entries, (metadata or {}) | quantisation, embedded)


def lora(tensors, layers, rank, dtype, metadata=None):
    """A fused QKV has three times the rank."""
    factors = {}
    for name, shape in tensors.items():
        if len(shape) == 2 and name.endswith(".weight") and re.search(layers, name):
            layer, own = "diffusion_model." + name.removesuffix(".weight"), rank * (3 if "qkv" in name else 1)
            factors |= {f"{layer}.lora_A.weight": [own, shape[1]], f"{layer}.lora_B.weight": [shape[0], own]}
    return stored(factors, dtype, metadata=metadata)


def wan(network):
    return forms.renamed(
        forms.wan_transformer(shapes(network)),
        (r"(vace_blocks\.\d)\.proj_in", r"\1.before_proj"),
        (r"(vace_blocks\.\d)\.proj_out", r"\1.after_proj"),
    )


def umt5():
    embedded = {"spiece_model": forms.spiece_model(WAN / "t2v/tokenizer")}
    return stored(shapes("umt5", "embed_tokens"), "F16", (r"n\.[qkvo]\.|Dense", fp8), embedded=embedded)


def ltx_audio():
    audio = forms.under("audio_vae.", forms.ltx_audio_vae(shapes("ltx_audio_vae")))
    return audio | forms.under("vocoder.", forms.ltx_vocoder(shapes("ltx_vocoder")))


def ltx_transformer(network):
    connectors, _ = forms.ltx_connectors(shapes("ltx_connectors"))
    return forms.under("model.diffusion_model.", forms.ltx_transformer(shapes(network)) | connectors)


def ltx_projection():
    return forms.ltx_connectors(shapes("ltx_connectors"))[1]


def ltx_vae():
    tensors = forms.ltx_vae(shapes("ltx_vae"))
    del tensors["per_channel_statistics.channel"]
    return tensors


def ltx_checkpoint():
    tensors = ltx_transformer("ltx_2.3") | ltx_projection() | forms.under("vae.", ltx_vae()) | ltx_audio()
    return stored(tensors, "BF16", (r"transformer_blocks\.(?!(0|1|46|47)\.)", fp8), metadata={"model_version": "2.3.0"})


def ltx_lora(layers, rank, metadata=None):
    return lora(forms.ltx_transformer(shapes("ltx_2.3")), layers, rank, "BF16", metadata)


def ltx_diffusion_vae():
    decoder = forms.renamed(
        shapes("ltx_diffusion_decoder", r"\.to_[kv]\."),
        (r"timestep_embedder\.linear_(\d)", lambda m: f"mlp.{2 * int(m[1]) - 2}"),
        (r"to_out\.0", "proj"),
        (r"\.to_q\.", ".qkv."),
        forms.QK_NORMS,
        forms.STATISTICS,
    )
    encoder = {name: shape for name, shape in ltx_vae().items() if name.startswith("encoder.")}
    return stored(with_whole_qkv(decoder) | encoder, "BF16")


def gemma_3():
    tensors = forms.comfy_gemma(shapes("gemma_3", "lm_head"))
    rules = (r"^model\.layers\.[0-5]\.", fp8), (r"^model\.layers", nvfp4)
    return stored(tensors, "BF16", *rules, embedded={"spiece_model": forms.spiece_model(LTX / "distilled/tokenizer")})


def gemma_4():
    tensors = forms.renamed(shapes("gemma_4", "lm_head"), (r"language_model\.", "")) | ltx_projection()
    embedded = {"tokenizer_json": (LTX.parent / "ltx25/small/tokenizer/tokenizer.json").read_bytes()}
    return stored(tensors, "BF16", (r"^model\.layers", int8), embedded=embedded)


def with_whole_qkv(tensors):
    return {name: [3 * shape[0], *shape[1:]] if "qkv" in name else shape for name, shape in tensors.items()}


def pruned_h3():
    tensors = forms.renamed(shapes("h3", r"\.to_[kv]\.|time_embedder"), ("to_q", "qkv_proj"))
    tensors = forms.renamed(with_whole_qkv(tensors), *h3_forms.TRANSFORMER_NAMES)
    narrowed = {name: [shape[0], 8] for name, shape in tensors.items() if name.endswith("adaln_proj.linear.weight")}
    return tensors | narrowed | {"adaln_t_table": [1025, 8]}


def h3_transformer(has_gates=False):
    gates = {f"blocks.{i}.attn.to_gate_compress.weight": [7168, 5376] for i in range(50 * has_gates)}
    layers = r"(attn|mlp)\." if has_gates else r"^blocks.*(attn|mlp)\."
    return stored(pruned_h3() | gates, "BF16", (layers, int8))


def h3_audio_vae():
    return stored(shapes("h3_audio_vae") | {"latents_mean": [32], "latents_std": [32]}, "F32")


def qwen():
    tensors = shapes("qwen3_vl", r"layers\.[56]\d|lm_head|language_model\.norm")
    tensors = forms.renamed(tensors, (r"language_model\.", ""), (r"model\.visual", "visual"))
    return stored(tensors, "BF16", (r"^model\.layers", nvfp4), ("embed_tokens", fp8))


# A pattern of file names, the size that ComfyUI's templates state, if they do, and the skeleton.
FILES = [
    (r"wan2.2_i2v_.*fp8", 13.31 * GIB, lambda: stored(wan("wan_14b_i2v"), "F16", ("", fp8))),
    (r"wan2.2_t2v_.*fp8", 13.31 * GIB, lambda: stored(wan("wan_14b"), "F16", ("", fp8))),
    (r"wan2.2_.*lightx2v", 1.14 * GIB, lambda: lora(wan("wan_14b"), "^blocks", 64, "F32")),
    (r"Wan21_CausVid", 304.3 * MIB, lambda: lora(wan("wan_14b"), "", 32, "F16")),
    (r"wan2.2_ti2v_5B", 9.31 * GIB, lambda: stored(wan("wan_5b"), "F16")),
    (r"wan2.1_t2v_1.3B", None, lambda: stored(wan("wan_1.3b"), "F16")),
    (r"wan2.1_i2v", 30.54 * GIB, lambda: stored(wan("wan_14b_clip"), "F16")),
    (r"wan2.1_vace", 32.29 * GIB, lambda: stored(wan("wan_14b_vace"), "F16")),
    (r"wan_2.1_vae", 242.1 * MIB, lambda: stored(shapes("wan_vae"), "BF16")),
    (r"wan2.2_vae", 1.31 * GIB, lambda: stored(shapes("wan_2.2_vae"), "F16")),
    (r"umt5", 6.27 * GIB, umt5),
    (r"clip_vision_h", 1.18 * GIB, lambda: stored(shapes("clip"), "F16")),
    (r"ltx-2.3-22b-dev", 27.14 * GIB, ltx_checkpoint),
    (r"ltx-2.3-22b-distilled", 27.5 * GIB, ltx_checkpoint),
    (r"ltx_2.3_22b_distilled", 2.55 * GIB, lambda: ltx_lora("^transformer_blocks(?!.*gate_logits)", 142)),
    (
        r"ltx-2.3-22b-ic-lora",
        624.1 * MIB,
        lambda: ltx_lora(r"\d\.(attn\d\.to_(?!gate)|ff)", 64, {"reference_downscale_factor": "2"}),
    ),
    (r"ltx-2.3-spatial", 949.6 * MIB, lambda: stored(shapes("ltx_upsampler"), "BF16")),
    (r"gemma_3", 8.8 * GIB, gemma_3),
    (r"ltx-2.5-22b", None, lambda: stored(ltx_transformer("ltx_2.5"), "BF16", (r"_blocks\.(?!.*gate_logits)", int8))),
    (r"ltx-2.5-video-vae", None, ltx_diffusion_vae),
    (r"ltx-2.5-audio-vae", None, lambda: stored(ltx_audio(), "BF16")),
    (r"ltx-2.5-latent", None, lambda: stored(shapes("ltx_upsampler"), "BF16")),
    (r"gemma4", None, gemma_4),
    (r"minimax_h3_.*pruned", 19.53 * GIB, h3_transformer),
    (r"fastvideo_fasth3", 20.61 * GIB, lambda: h3_transformer(has_gates=True)),
    (r"minimax_h3_.*turbo", 1.82 * GIB, lambda: lora(pruned_h3(), r"(attn|mlp)\.", 128, "BF16")),
    (r"minimax_h3_video", 2.62 * GIB, lambda: stored(shapes("h3_vae"), "F16", ("transformer_blocks", int8))),
    (r"minimax_h3_audio", 577.2 * MIB, h3_audio_vae),
    (r"qwen3vl", 14.61 * GIB, qwen),
]
TOKENIZER_REPOSITORY = "MiniMaxAI/MiniMax-H3"


@cache
def built(make):
    return make()


def skeleton_of(name):
    """The result is the file's skeleton and its published size."""
    ((size, make),) = [(size, make) for pattern, size, make in FILES if re.match(pattern, Path(name).name)]
    return built(make), size


def put_tokenizer(hub):
    """The repository has weights too, which no preset may fetch."""
    hub.put_folder(TOKENIZER_REPOSITORY, H3 / "model")
