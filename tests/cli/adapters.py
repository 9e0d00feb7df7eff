"""Random LoRAs of every kind, each with what it makes of a weight, worked out in NumPy."""

import numpy as np
from support import write_tensors

RANK, ALPHA = 3, 2.0
SCALE = ALPHA / RANK
KINDS = [
    "lora",
    "mid",
    "loha",
    "loha_core",
    "lokr",
    "lokr_whole",
    "lokr_core",
    "dora_rows",
    "dora_columns",
    "diff",
    "set",
]


def make_layer(kind, shape, rng):
    """Returns the layer's tensors by suffix, and a function from a weight to what it becomes at strength 1."""
    out, inputs, *kernel = shape
    ones = [1] * len(kernel)

    def normal(*size):
        return (0.3 * rng.normal(size=size)).astype(np.float32)

    def pair(rows, columns):
        up, down = normal(rows, RANK), normal(RANK, columns, *kernel)
        return up, down, np.tensordot(up, down, 1)

    def with_core(rows, columns):
        # A larger core keeps the delta well above the rounding of the weight that it is added to.
        a, core, b = normal(RANK, rows), 4 * normal(RANK, RANK, *kernel), normal(RANK, columns)
        return a, core, b, np.einsum("po,pq...,qi->oi...", a, core, b)

    if kind in ("lora", "dora_rows", "dora_columns"):
        up, down, product = pair(out, inputs)
        tensors = {"lora_up.weight": up.reshape(out, RANK, *ones), "lora_down.weight": down}
    elif kind == "mid":
        a, core, b, product = with_core(out, inputs)
        tensors = {"lora_up.weight": a.T.reshape(out, RANK, *ones), "lora_mid.weight": core}
        tensors["lora_down.weight"] = b.reshape(RANK, inputs, *ones)
    elif kind in ("loha", "loha_core"):
        names = ["hada_w{}_a", "hada_w{}_b"] if kind == "loha" else ["hada_w{}_a", "hada_t{}", "hada_w{}_b"]
        halves = [(pair if kind == "loha" else with_core)(out, inputs) for _ in range(2)]
        tensors = {name.format(n + 1): half[i] for n, half in enumerate(halves) for i, name in enumerate(names)}
        product = halves[0][-1] * halves[1][-1]
    elif kind.startswith("lokr"):
        outer = normal(2, 2)
        names = {"lokr": ["lokr_w2_a", "lokr_w2_b"], "lokr_core": ["lokr_w2_a", "lokr_t2", "lokr_w2_b"]}.get(kind)
        inner = (with_core if kind == "lokr_core" else pair)(out // 2, inputs // 2)
        tensors = {"lokr_w1": outer, **(dict(zip(names, inner, strict=False)) if names else {"lokr_w2": inner[-1]})}
        product = np.kron(outer.reshape(2, 2, *ones), inner[-1]) / (1 if names else SCALE)
    else:
        whole = normal(*shape)
        return ({"diff": whole}, lambda w: w + whole) if kind == "diff" else ({"set_weight": whole}, lambda w: whole)

    tensors["alpha"] = np.float32(ALPHA)
    if not kind.startswith("dora"):
        return tensors, lambda w: w + SCALE * product
    axis = 0 if kind == "dora_rows" else 1
    magnitude = tensors["dora_scale"] = 1 + normal(*[size if i == axis else 1 for i, size in enumerate(shape)])

    def dora(w):
        v = w + SCALE * product
        others = tuple(i for i in range(len(shape)) if i != axis)
        return magnitude * v / np.sqrt((v**2).sum(axis=others, keepdims=True))

    return tensors, dora


def write_adapter(path, kind, weights, seed=0, prefix="diffusion_model.", metadata=None):
    """Covers every matrix and convolution of `weights`. Returns a function that applies it to such weights."""
    rng = np.random.default_rng(seed)
    shapes = {name: w.shape for name, w in weights.items() if name.endswith(".weight") and w.ndim > 1}
    layers = {name: make_layer(kind, shape, rng) for name, shape in shapes.items()}
    spelled = {name: name.removesuffix(".weight").replace(".", "_" if prefix.endswith("_") else ".") for name in layers}
    keys = {f"{prefix}{spelled[name]}.{suffix}": t for name in layers for suffix, t in layers[name][0].items()}
    write_tensors(path, keys, metadata)

    def apply(base, strength=1.0):
        return {name: w + strength * (layers[name][1](w) - w) if name in layers else w for name, w in base.items()}

    return apply
