"""The training loop that all of the demo's stages share."""

import time
from collections.abc import Callable, Iterable

import torch


def orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """Pushes every singular value toward 1 with five Newton-Schulz steps."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x.T if tall else x


def minimise(
    loss_at: Callable[[int], torch.Tensor], parameters: Iterable[torch.nn.Parameter], steps: int, rate: float
) -> None:
    """Muon for matrices and Adam for the rest. torch's own Muon works in bf16, which is slow on most CPUs."""
    weights = list(parameters)
    momenta = {w: torch.zeros_like(w) for w in weights if w.dim() > 1 and min(w.flatten(1).shape) >= 8}
    adam = torch.optim.Adam([{"params": [w for w in weights if w not in momenta]}], betas=(0.9, 0.99))
    started, recent = time.monotonic(), []
    for step in range(steps):
        rate_now = rate * min((step + 1) / 50, 1.0, 1.5 * (1 - step / steps))
        loss = loss_at(step)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        adam.param_groups[0]["lr"] = rate_now
        adam.step()
        with torch.no_grad():
            for weight, momentum in momenta.items():
                if weight.grad is not None:
                    momentum.lerp_(weight.grad, 0.05)
                    update = orthogonalise(weight.grad.lerp(momentum, 0.95).flatten(1))
                    # This factor gives the update the size of an Adam step, so that one rate serves both.
                    weight.sub_(update.reshape(weight.shape), alpha=rate_now * 0.2 * max(update.shape) ** 0.5)
        for weight in weights:
            weight.grad = None
        recent.append(loss.item())
        if len(recent) == 50:
            print(
                f"step {step + 1}/{steps}  loss {sum(recent) / 50:.5f}  {time.monotonic() - started:.0f} s", flush=True
            )
            recent.clear()
