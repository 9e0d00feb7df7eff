"""The peer's side of the benchmark: one process, which runs a workload once for each line on stdin.

python -m tools.bench.peer WORKLOAD FOLDER TYPE THREADS
"""

import itertools
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanTransformer3DModel
from safetensors.torch import load_file, save_file

from tools.bench import h3_peer, ltx_peer, qwen_peer

Work = Callable[[], torch.Tensor]
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def write_adapter(model: torch.nn.Module, path: Path) -> None:
    """Rank 32 on every linear layer of the blocks."""
    factors = {}
    for name, layer in model.blocks.named_modules(prefix="transformer.blocks"):
        if isinstance(layer, torch.nn.Linear):
            factors[f"{name}.lora_A.weight"] = 0.02 * torch.randn(32, layer.in_features, dtype=torch.bfloat16)
            factors[f"{name}.lora_B.weight"] = 0.02 * torch.randn(layer.out_features, 32, dtype=torch.bfloat16)
    save_file(factors, path)


def write_model(folder: Path) -> None:
    """Two layers at Wan 1.3B's width and the whole Wan 2.1 VAE, with random weights, and inputs for them."""
    torch.manual_seed(0)
    transformer = WanTransformer3DModel(num_attention_heads=12, ffn_dim=8960, num_layers=2)
    transformer.save_pretrained(folder / "transformer")
    AutoencoderKLWan().save_pretrained(folder / "vae")
    UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True).save_pretrained(
        folder / "scheduler"
    )
    text = torch.randn(1, 512, 4096)
    text[:, 64:] = 0  # a prompt of 64 tokens
    save_file({"noise": torch.randn(1, 16, 3, 60, 104), "prompt_embeds": text}, folder / "inputs.safetensors")
    save_file({"latents": torch.randn(1, 16, 3, 32, 32)}, folder / "latents.safetensors")
    save_file({"prompt_embeds": text}, folder / "text.safetensors")
    for name in ("a", "b"):
        write_adapter(transformer, folder / f"{name}.safetensors")
    (folder / "model_index.json").write_text(json.dumps({"_class_name": "WanPipeline"}))


def forward(folder: Path, dtype: torch.dtype) -> Work:
    model = WanTransformer3DModel.from_pretrained(folder / "transformer", dtype=dtype)
    inputs = load_file(folder / "inputs.safetensors")
    noise, text = inputs["noise"].to(dtype), inputs["prompt_embeds"].to(dtype)
    return lambda: model(noise, torch.tensor([1000]), text).sample


def compiled_forward(folder: Path, dtype: torch.dtype) -> Work:
    """Freezing lets the compiler pack the weights once."""
    work: Work = torch.compile(forward(folder, dtype), options={"freezing": True})
    return work


def put_channels_last(model: torch.nn.Module) -> None:
    """It is PyTorch's faster layout on a CPU."""
    for weight in model.parameters():
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(weight.dim(), torch.contiguous_format)
        weight.data = weight.data.contiguous(memory_format=layout)


def vae(folder: Path, dtype: torch.dtype) -> Work:
    model = AutoencoderKLWan.from_pretrained(folder / "vae", torch_dtype=dtype)
    put_channels_last(model)
    mean, deviation = (torch.tensor(model.config[key]).view(1, -1, 1, 1, 1) for key in ("latents_mean", "latents_std"))
    latents = (load_file(folder / "latents.safetensors")["latents"] * deviation + mean).to(dtype)
    return lambda: model.decode(latents).sample[0].permute(1, 2, 3, 0) / 2 + 0.5


def swap(folder: Path, dtype: torch.dtype) -> Work:
    model = WanTransformer3DModel.from_pretrained(folder / "transformer", torch_dtype=dtype)
    names = itertools.cycle("ab")

    def load_and_fuse() -> torch.Tensor:
        model.load_lora_adapter(load_file(folder / f"{next(names)}.safetensors"))
        model.fuse_lora()
        return torch.zeros(1)

    def unfuse_load_and_fuse() -> torch.Tensor:
        model.unfuse_lora()
        model.unload_lora()
        return load_and_fuse()

    load_and_fuse()
    return unfuse_load_and_fuse


def peak_bytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def main() -> None:
    workload, folder = sys.argv[1], Path(sys.argv[2])
    if workload.endswith("model"):
        writers = {"model": write_model, "ltx-model": ltx_peer.write_model, "h3-model": h3_peer.write_model}
        (writers | {"qwen-model": qwen_peer.write_model})[workload](folder)
        return
    torch.set_num_threads(int(sys.argv[4]))
    dtype = TYPES[sys.argv[3]]
    makers: dict[str, Callable[[Path, torch.dtype], Work]] = {"forward": forward}
    makers |= {"compiled-forward": compiled_forward, "vae": vae, "swap": swap}
    makers |= {"ltx-block": ltx_peer.block, "ltx-text": ltx_peer.text, "ltx-vae": ltx_peer.vae}
    makers |= {"h3-block": h3_peer.block, "h3-vae": h3_peer.vae, "h3-audio-vae": h3_peer.audio_vae}
    makers |= {"h3-encoders": h3_peer.encoders}
    makers |= {"qwen": qwen_peer.decode, "memory": qwen_peer.read_memory}
    work = makers[workload](folder, dtype)
    for _ in sys.stdin:
        start = time.perf_counter()
        with torch.no_grad() if workload == "swap" else torch.inference_mode():
            result = work()
        report = {"seconds": time.perf_counter() - start, "peak_bytes": peak_bytes()}
        save_file({"result": result.float().contiguous()}, folder / "peer.safetensors")
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
