"""Checks that diffusers and PEFT load what `lora merge` and `lora convert` write, and compute the same delta.

python -m tools.oracles.adapters [SD15_LORA]

The optional file is a Stable Diffusion 1.5 attention LoRA in the old diffusers dialect.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from diffusers import LTX2Pipeline, UNet2DConditionModel, WanPipeline
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file, save_file

MODEL = "tests/cases/wan/t2v_odd_heads"
LTX = "tests/cases/ltx2/distilled"
Deltas = dict[str, torch.Tensor]


def lora(*arguments: object) -> None:
    subprocess.run(["build/bin/mutoscope", "lora", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def loaded_deltas(model: torch.nn.Module) -> Deltas:
    layers = ((name, layer) for name, layer in model.named_modules() if isinstance(layer, LoraLayer))
    return {name: layer.get_delta_weight(layer.active_adapters[0]).detach() for name, layer in layers}


def compare(title: str, got: Deltas, expected: Deltas) -> None:
    assert got.keys() == expected.keys(), title
    error = max(((got[name] - expected[name]).norm() / expected[name].norm()).item() for name in expected)
    print(f"{title}: {len(expected)} layers, worst relative error {error:.1e}")
    assert error < 1e-5


def through_peft(model: torch.nn.Module, folder: Path) -> Deltas:
    return loaded_deltas(PeftModel.from_pretrained(model, folder).base_model.model)


def check_wan(scratch: Path) -> None:
    """Two LoRAs with mixed ranks and alphas, merged and then converted to each dialect."""
    torch.manual_seed(0)
    expected: Deltas = {}
    linears = WanPipeline.from_pretrained(MODEL).transformer.blocks.named_modules(prefix="blocks")
    shapes = {name: layer.weight.shape for name, layer in linears if isinstance(layer, torch.nn.Linear)}
    for file, strength in [("a", 0.7), ("b", -0.4)]:
        tensors: Deltas = {}
        for i, (name, (out, inputs)) in enumerate(shapes.items()):
            rank, alpha = 2 + i % 3, torch.tensor(1.0 + i % 5)
            up, down = torch.randn(out, rank), torch.randn(rank, inputs)
            parts = {"lora_B.weight": up, "lora_A.weight": down, "alpha": alpha}
            tensors |= {f"transformer.{name}.{suffix}": part for suffix, part in parts.items()}
            expected[name] = expected.get(name, 0) + strength * alpha / rank * up @ down
        save_file(tensors, scratch / file)
    lora("merge", f"{scratch}/a:0.7", f"{scratch}/b:-0.4", "--save_dtype", "fp32", "-o", scratch / "merged")

    for dialect in ("comfy", "kohya", "diffusers", "peft"):
        output = scratch / (dialect if dialect == "peft" else f"{dialect}.safetensors")
        lora("convert", scratch / "merged", "--to", dialect, "-o", output)
        pipeline = WanPipeline.from_pretrained(MODEL)
        if dialect == "peft":
            compare("Wan, in PEFT", through_peft(pipeline.transformer, output), expected)
        else:
            pipeline.load_lora_weights(scratch, weight_name=output.name)
            compare(f"Wan, {dialect} in diffusers", loaded_deltas(pipeline.transformer), expected)


def check_without_a_model(family: type[WanPipeline] | type[LTX2Pipeline], model: str, scratch: Path) -> None:
    """A LoRA on every linear layer goes through each dialect, and is merged with its diffusers form."""
    torch.manual_seed(0)
    scratch.mkdir()
    pipeline = family.from_pretrained(model, dtype=torch.float32)
    networks = [name for name in ("transformer", "connectors") if name in pipeline.components]
    tensors: Deltas = {}
    expected: Deltas = {}
    for network in networks:
        for i, (name, layer) in enumerate(pipeline.components[network].named_modules(prefix=network)):
            if not isinstance(layer, torch.nn.Linear):
                continue
            rank = 2 + i % 3
            up, down = torch.randn(layer.out_features, rank), torch.randn(rank, layer.in_features)
            tensors |= {f"{name}.lora_B.weight": up, f"{name}.lora_A.weight": down}
            expected[name] = 5 / rank * up @ down
    save_file(tensors, scratch / "own", {"lora_alpha": "5"})

    def check(title: str, *command: object, wanted: Deltas = expected) -> None:
        lora(*command, "-o", scratch / "out.safetensors")
        pipeline.load_lora_weights(scratch, weight_name="out.safetensors")
        got = {
            f"{network}.{name}": delta
            for network in networks
            for name, delta in loaded_deltas(pipeline.components[network]).items()
        }
        pipeline.unload_lora_weights()
        compare(f"{family.__name__}, {title}", got, wanted)

    for dialect in ("comfy", "kohya"):
        lora("convert", scratch / "own", "--to", dialect, "-o", scratch / dialect)
        check(f"from {dialect}", "convert", scratch / dialect, "--to", "diffusers")
        check(
            f"merged with {dialect}", "merge", f"{scratch}/own:0.25", f"{scratch}/{dialect}:0.75", "--save_dtype=fp32"
        )
    # In ComfyUI's dialect, diffusers knows the text projection but not the connectors' blocks.
    reached = {name: delta for name, delta in expected.items() if "_connector." not in name}
    check("merged as comfy", "merge", f"{scratch}/comfy:2", f"{scratch}/own:-1", "--save_dtype=fp32", wanted=reached)


def check_sd15(path: Path, scratch: Path) -> None:
    factors = load_file(path)
    expected = {}
    for key, down in factors.items():
        if key.endswith("_lora.down.weight"):
            name = key.removesuffix("_lora.down.weight").replace(".processor", "").replace("to_out", "to_out.0")
            expected[name] = factors[key.replace(".down.weight", ".up.weight")] @ down
    unet = UNet2DConditionModel(cross_attention_dim=768)

    def through_diffusers(name: str, prefix: str | None) -> Deltas:
        unet.load_lora_adapter(load_file(scratch / name), prefix=prefix)
        deltas = loaded_deltas(unet)
        unet.unload_lora()
        return deltas

    halved = {name: 0.5 * delta for name, delta in expected.items()}
    checks: dict[str, tuple[str, Callable[[str], Deltas], Deltas]] = {
        "merged": (f"merge {path}:0.8 {path}:-0.3 --save_dtype fp32", lambda n: through_diffusers(n, None), halved),
        "cut": (
            f"merge {path}:0.8 {path}:-0.3 --save_dtype fp32 --rank 4",
            lambda n: through_diffusers(n, None),
            halved,
        ),
        "diffusers": (f"convert {path} --to diffusers", lambda n: through_diffusers(n, "transformer"), expected),
        "peft": (f"convert {path} --to peft", lambda n: through_peft(unet, scratch / n), expected),
    }
    for name, (command, load, deltas) in checks.items():
        lora(*command.split(), "-o", scratch / name)
        compare(f"SD 1.5, {name}", load(name), deltas)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        check_wan(Path(first))
        check_without_a_model(WanPipeline, MODEL, Path(first, "wan"))
        check_without_a_model(LTX2Pipeline, LTX, Path(first, "ltx"))
        if len(sys.argv) > 1:
            check_sd15(Path(sys.argv[1]), Path(second))
