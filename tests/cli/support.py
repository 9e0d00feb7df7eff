import json
import os
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("MUTOSCOPE", ROOT / "build/bin/mutoscope"))
BUILD = PROGRAM.parents[1]
WAN = ROOT / "tests/cases/wan"
LTX = ROOT / "tests/cases/ltx2"
MAGI = ROOT / "tests/cases/magi"
H3 = ROOT / "tests/cases/h3"
QWEN = ROOT / "tests/cases/qwen3_moe"
FOX = ["-p", "a red fox", "-W", "32", "-H", "32", "--video-frames", "5", "--steps", "2"]
CIRCLE = ["generate", "-p", "a red circle moving left"]
SECONDS = 120  # for one run
TENSOR_SPLIT = ["--sequence-ranks", 1]


def launcher(ranks):
    return ["mpirun", "--oversubscribe", "-n", str(ranks)] if ranks > 1 else []


def run(*arguments, status=0, program=PROGRAM, ranks=1, **options):
    done = subprocess.run(
        [*launcher(ranks), program, *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=SECONDS,
        **options,
    )
    assert done.returncode == status, done.stderr
    return done


def made(*arguments, **options):
    """The tensors of a run."""
    run(*arguments, "-o", "made.safetensors", **options)
    return read_tensors("made.safetensors")


def report(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def refused(*arguments, **options):
    """The one message of a command that exits 2 before any work and leaves the working folder as it was."""
    before = sorted(Path.cwd().rglob("*"))
    done = run(*arguments, status=2, **options)
    assert sorted(Path.cwd().rglob("*")) == before
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1
    return done.stderr


def read_header(path):
    raw = Path(path).read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    return json.loads(raw[8:start]), raw[start:]


def read_tensors(path):
    header, data = read_header(path)
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        raw = data[slice(*entry["data_offsets"])]
        if entry["dtype"] == "BF16":
            values = (np.frombuffer(raw, "<u2").astype("<u4") << 16).view("<f4")
        else:
            values = np.frombuffer(raw, {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8"}[entry["dtype"]])
        tensors[name] = values.reshape(entry["shape"]).astype(np.float32)
    return tensors


def write_sparse(path, shapes, metadata=None):
    """A file of f32 zeros that takes no room on disk. Returns where its data starts."""
    header, end = {"__metadata__": metadata}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * int(np.prod(shape))
        header[name] = {"dtype": "F32", "shape": list(shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with Path(path).open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    return 8 + len(text)


def write_tensors(path, tensors, metadata=None):
    start = write_sparse(path, {name: np.shape(values) for name, values in tensors.items()}, metadata)
    with Path(path).open("r+b") as file:
        file.seek(start)
        for values in tensors.values():
            file.write(np.asarray(values, "<f4").tobytes())


def write_raw(path, tensors, metadata=None):
    """`tensors` has each one's stored type and an array of its bits."""
    header, data = {"__metadata__": metadata}, b""
    for name, (dtype, values) in tensors.items():
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data) + values.nbytes]}
        data += values.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def relative_error(actual, expected, base=0.0):
    assert actual.shape == expected.shape
    error, size = np.linalg.norm(actual.astype(float) - expected), np.linalg.norm(expected.astype(float) - base)
    return error / size if size else np.inf if error else 0.0
