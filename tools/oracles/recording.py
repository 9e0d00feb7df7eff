"""What the scripts that record cases share."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

CASES = Path("tests/cases")
BF16_ERRORS = Path("tests/data/diffusers_bf16_errors.json")


def randomised(model: torch.nn.Module) -> torch.nn.Module:
    """Gains of one and biases of zero would hide mistakes. In bf16 the files are half the size."""
    for name, values in [*model.named_parameters(), *model.named_buffers()]:
        if "mel_basis" in name or "latents_std" in name:
            values.data = 0.5 + torch.rand_like(values)
        elif "forward_basis" in name or "latents_mean" in name or values.requires_grad and values.dim() == 1:
            values.data += 0.2 * torch.randn_like(values)
    return model.bfloat16()


def record_case(
    stem: Path, about: str, words: list[str], expected: dict[str, torch.Tensor], tolerance: float = 1e-4
) -> None:
    stem.parent.mkdir(exist_ok=True)
    save_file(expected, f"{stem}.expected.safetensors")
    step = ["generate", *words, "--type", "f32", "-o", "{out}/result.safetensors"]
    compare = {"file": "result.safetensors", "with": f"{stem.name}.expected.safetensors", "tolerance": tolerance}
    Path(f"{stem}.case.json").write_text(json.dumps({"about": about, "steps": [step], "compare": compare}) + "\n")


def record_bf16_errors(case: Path, got: dict[str, torch.Tensor]) -> None:
    exact = load_file(case.parent / json.loads(case.read_text())["compare"]["with"])
    own = {name: ((got[name] - exact[name]).norm() / exact[name].norm()).item() for name in exact}
    errors = json.loads(BF16_ERRORS.read_text()) | {str(case.relative_to(CASES)): own}
    BF16_ERRORS.write_text(json.dumps(errors, indent=2) + "\n")
