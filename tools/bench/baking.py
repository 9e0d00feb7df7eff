"""Times `lora bake` against cp and sync, and watches its private memory."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

import numpy as np
from safetensors.numpy import save_file

SIDE, RANK = 4096, 32
TENSOR_BYTES = 2 * SIDE * SIDE
TENSORS_IN_2_GIB = 64


def write_inputs(folder: Path, count: int, sparse: bool) -> None:
    """A bf16 checkpoint of square matrices, and a LoRA for all of them."""
    rng = np.random.default_rng(0)
    spans = {f"layer{i}.weight": [i * TENSOR_BYTES, (i + 1) * TENSOR_BYTES] for i in range(count)}
    header = json.dumps({n: {"dtype": "BF16", "shape": [SIDE, SIDE], "data_offsets": s} for n, s in spans.items()})
    header += " " * (-len(header) % 8)
    values = (rng.standard_normal(SIDE * SIDE, np.float32).view("<u4") >> 16).astype("<u2").tobytes()
    with (folder / "base").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        for _ in range(0 if sparse else count):
            file.write(values)
        file.truncate(8 + len(header) + count * TENSOR_BYTES)
    shapes = {
        f"layer{i}.lora_{x}.weight": s for i in range(count) for x, s in [("A", (RANK, SIDE)), ("B", (SIDE, RANK))]
    }
    factors = {name: (0.02 * rng.standard_normal(shape, np.float32)).astype("<f2") for name, shape in shapes.items()}
    save_file(factors, folder / "adapter")


def watch(command: list[str], output: Path) -> tuple[float, int]:
    """Returns the seconds and the most private memory. Each run starts with nothing left to be written to disk."""
    output.unlink(missing_ok=True)
    subprocess.run(["sync"], check=True)
    start, private = time.perf_counter(), 0
    with subprocess.Popen([*command, str(output)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            private = max(private, int(found[1]) * 1024 if found else 0)
            time.sleep(0.005)
    assert process.returncode == 0
    return time.perf_counter() - start, private


def race_cp(program: str, folder: Path, rounds: int) -> None:
    folder.mkdir(exist_ok=True)
    bake = [program, "lora", "bake", "-m", str(folder / "base"), "--lora", str(folder / "adapter"), "-o"]
    # A bake waits for the disk, so its peer does too.
    copy = ["sh", "-c", 'cp --reflink=never "$0" "$1" && sync "$1"', str(folder / "base")]
    try:
        write_inputs(folder, TENSORS_IN_2_GIB, sparse=False)
        runs = [(watch(copy, folder / "out")[0], *watch(bake, folder / "out")) for _ in range(rounds)]
        copies, bakes, privates = zip(*runs, strict=True)
        ratio = median(b / c for c, b, _ in runs)
        line = f"bake, rank 32 into 2 GiB: {ratio:.2f}x the time of cp and sync; {median(bakes):.2f} s"
        print(f"{line} against {median(copies):.2f} s; {max(privates) / 2**20:.0f} MiB private", flush=True)
        if shutil.disk_usage(folder).free < 25 * 2**30:
            print("bake into 20 GiB: skipped for want of disk")
            return
        write_inputs(folder, 10 * TENSORS_IN_2_GIB, sparse=True)
        print(f"bake into 20 GiB (of zeros): {watch(bake, folder / 'out')[1] / 2**20:.0f} MiB private", flush=True)
    finally:
        shutil.rmtree(folder)
