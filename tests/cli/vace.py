"""A tiny VACE model and its inputs, all drawn from seeds. tools/oracles/wan_vace.py runs diffusers on the same ones."""

import json
import shutil
import struct
import zlib

import numpy as np
from forms import config_of, weights_of
from support import WAN, edit_json, write_tensors

WIDTH, HEIGHT, FRAMES = 48, 32, 9
# The hints are not evenly spread, so only the config can place them.
LAYERS, VACE_LAYERS = 4, [0, 1, 3]


def write_transformer(folder, vace_layers=VACE_LAYERS, hidden=72):
    plain = {name: values.shape for name, values in weights_of(WAN / "t2v/transformer").items()}
    plain = {name: [hidden if size == 72 else size for size in shape] for name, shape in plain.items()}
    width = plain["patch_embedding.bias"][0]
    block = {name.removeprefix("blocks.0."): shape for name, shape in plain.items() if name.startswith("blocks.0.")}
    shapes = {name: shape for name, shape in plain.items() if not name.startswith("blocks.")}
    shapes |= {f"blocks.{i}.{name}": shape for i in range(LAYERS) for name, shape in block.items()}
    block |= {"proj_out.weight": (width, width), "proj_out.bias": (width,)}
    shapes |= {f"vace_blocks.{i}.{name}": shape for i in range(len(vace_layers)) for name, shape in block.items()}
    for name, inputs in {"vace_blocks.0.proj_in": (width,), "vace_patch_embedding": (96, 1, 2, 2)}.items():
        shapes |= {f"{name}.weight": (width, *inputs), f"{name}.bias": (width,)}

    def drawn(name, shape):
        values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)
        if len(shape) > 1:
            return values / np.sqrt(np.prod(shape[1:]))
        return values / 5 + name.endswith("weight")

    folder.mkdir(parents=True)
    write_tensors(folder / "diffusion_pytorch_model.safetensors", {name: drawn(name, shapes[name]) for name in shapes})
    own = {"_class_name": "WanVACETransformer3DModel", "num_layers": LAYERS, "vace_layers": vace_layers}
    (folder / "config.json").write_text(json.dumps(config_of(WAN / "t2v/transformer") | own | {"ffn_dim": hidden}))
    return folder


def write_png(path, pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">II5B", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype("u1").tobytes() for row in pixels)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND"))


def write_all(root):
    """The folder gets `model`, the clips `control` and `mask`, and the references `wide.png` and `tall.png`."""
    shutil.copytree(WAN / "t2v", root / "model", ignore=shutil.ignore_patterns("transformer"))
    transformer = ["diffusers", "WanVACETransformer3DModel"]
    edit_json(root / "model/model_index.json", _class_name="WanVACEPipeline", transformer=transformer)
    write_transformer(root / "model/transformer")
    rng = np.random.default_rng(0)
    for name in ("control", "mask"):
        (root / name).mkdir()
    for frame in range(FRAMES):
        write_png(root / f"control/{frame}.png", rng.integers(0, 256, (HEIGHT, WIDTH, 3)))
        # The mask is a moving disc with a soft rim.
        distance = np.hypot(*(np.indices((HEIGHT, WIDTH)) - np.reshape([14, 10 + 3 * frame], (2, 1, 1))))
        write_png(root / f"mask/{frame}.png", np.clip(500 - 35 * distance, 0, 255)[..., None].repeat(3, 2))
    for name, size in {"wide": (27, 75), "tall": (24, 16)}.items():
        write_png(root / f"{name}.png", rng.integers(0, 256, (*size, 3)))
    return root
