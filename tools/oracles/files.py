"""Writes small files with torch and NumPy themselves, and the values that a reader should find in them.

python -m tools.oracles.files
"""

import argparse
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

FOLDER = Path("tests/data/files")


def varied_tensors() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    shared = torch.randn(6, 4)
    types = ["float16", "bfloat16", "float64", "float8_e4m3fn", "int64", "int8", "uint16", "bool"]
    return {name: (9 * torch.rand(2, 3)).to(getattr(torch, name)) for name in types} | {
        "shared": shared,
        "tied": shared,
        "rows": shared[2:5],
        "columns": shared[1:, 1::2],
        "transposed": shared.T,
        "expanded": shared[1].expand(3, 4),
        "channels_last": torch.randn(2, 3, 2, 2).half().contiguous(memory_format=torch.channels_last),
        "parameter": torch.nn.Parameter(torch.randn(3)),
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 3),
    }


def write_torch_files() -> None:
    tensors = varied_tensors()
    save_file({name: t.detach().contiguous().clone() for name, t in tensors.items()}, FOLDER / "varied.safetensors")
    state = OrderedDict(tensors)
    vars(state)["_metadata"] = OrderedDict({"": {"version": 1}})  # as Module.state_dict leaves it
    torch.save(state, FOLDER / "varied.pt")

    wrapped = {f"model._fsdp_wrapped_module.{name}": tensor for name, tensor in tensors.items()}
    plain = [None, True, -70000, 2**40, 2**90, 0.5, "é", b"\xff", {1}, (), (1, 2, 3, 4), torch.Size([2]), torch.half]
    training = {"generator": {"stale": torch.ones(1)}, "generator_ema": wrapped, "plain": plain}
    torch.save(training, FOLDER / "training.pt")
    torch.save(training, FOLDER / "protocol4.pt", pickle_protocol=4)

    one = {"a": torch.ones(1)}
    torch.save({"model": one, "args": argparse.Namespace(rate=1)}, FOLDER / "object.pt")
    torch.save(one, FOLDER / "old.pt", _use_new_zipfile_serialization=False)


def write_numpy_files() -> None:
    values = np.arange(24).reshape(2, 3, 4) / 4
    arrays = {name: values.astype(name) for name in ("f2", "f4", "f8", "i4")}
    arrays |= {"fortran": np.asfortranarray(values), "big": values.astype(">f4"), "scalar": np.array(1.5)}
    np.savez(FOLDER / "stored.npz", allow_pickle=False, **arrays)
    np.savez_compressed(FOLDER / "deflated.npz", allow_pickle=False, **arrays)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    write_torch_files()
    write_numpy_files()


if __name__ == "__main__":
    main()
