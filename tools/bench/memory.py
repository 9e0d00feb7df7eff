"""What it costs a forward to stream its blocks, or to keep them quantised."""

from pathlib import Path
from statistics import median

import gguf
from safetensors.numpy import load_file

from tools.bench.processes import Program


def forward_of(model: Path) -> str:
    """One step of one pass, on 4,680 tokens."""
    inputs = f"-m {model} --inputs {model}/inputs.safetensors -W 832 -H 480 --video-frames 9"
    return f"generate {inputs} --sigmas 1 --cfg-scale 1 --no-decode -o {model}/ours.safetensors"


def print_cost(program: Program, model: Path, title: str, flags: str, rounds: int) -> None:
    def seconds(more: str) -> float:
        return float(program(f"{forward_of(model)} {more}")["seconds"]["denoise"])

    costs = [seconds(flags) / seconds("") - 1 for _ in range(rounds + 1)][1:]
    print(f"{title}: adds {median(costs):.1%} to a forward ({min(costs):.1%} to {max(costs):.1%})", flush=True)


def time_streaming(program: Program, model: Path, rounds: int) -> None:
    plan = program(f"{forward_of(model)} --max-memory 1 --dry-run")["plan"]
    network = plan["networks"]["transformer"]
    title = f"streaming {network['streamed_bytes'] / network['weight_bytes']:.0%} of the weights"
    print_cost(program, model, title, f"--max-memory {plan['peak_bytes']}", rounds)


def time_quantised(program: Program, model: Path, rounds: int) -> None:
    kind = gguf.GGMLQuantizationType.Q5_1
    writer = gguf.GGUFWriter(model / "q5_1.gguf", "wan")
    for name, values in load_file(model / "transformer/diffusion_pytorch_model.safetensors").items():
        if name.startswith("blocks.") and values.ndim == 2:
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    print_cost(program, model, "Q5_1 weights", f"--diffusion-model {model}/q5_1.gguf", rounds)
