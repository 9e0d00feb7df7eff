"""Prints PyTorch's rate on one matmul in each type, as JSON. A whole run in emulated bf16 would take too long.

python -m tools.bench.probe THREADS
"""

import json
import sys
import timeit

import torch

ROWS, WIDTH = 256, 1536


def flops_a_second(dtype: torch.dtype) -> float:
    x, weight = torch.randn(ROWS, WIDTH, dtype=dtype), torch.randn(WIDTH, WIDTH, dtype=dtype)
    return 2 * ROWS * WIDTH**2 / min(timeit.repeat(lambda: torch.nn.functional.linear(x, weight), number=1, repeat=5))


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    print(json.dumps({"f32": flops_a_second(torch.float32), "bf16": flops_a_second(torch.bfloat16)}))
