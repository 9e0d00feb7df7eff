"""Checks that each folder of src/ includes only itself and the folders before it, and that vendors stay in theirs."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "platform",
    "core",
    "formats",
    "hub",
    "backends",
    "ranks",
    "weights",
    "adapters",
    "layers",
    "text",
    "sampling",
    "settings",
    "model_files",
    "engine",
    "output",
    "families",
    "rewriter",
    "api",
]
# Headers that only one place may include.
CONFINED = {"oneapi/": "src/backends/cpu/", "hwy/": "src/backends/cpu/", "omp.h": "src/backends/cpu/"}
CONFINED |= {"backends/cpu/": "src/backends/cpu/", "backends/reference/": "src/backends/"}
CONFINED |= dict.fromkeys(["cuda_", "cublas", "cudnn", "backends/cuda/"], "src/backends/cuda/")
CONFINED |= dict.fromkeys(["mpi.h", "ranks/mpi/"], "src/ranks/mpi/") | {"nccl.h": "src/ranks/nccl/"}
CONFINED |= dict.fromkeys(["curl/", "openssl/"], "src/hub/curl/")
CONFINED |= {"libheif/": "src/formats/libheif/", "libexif/": "src/formats/exif.cpp"}
CONFINED |= {"httplib.h": "server/http.cpp", "sqlite3.h": "server/database.cpp", "../cli/": "cli/"}
FOLDERS = ("include", "src", "cli", "server")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)


def is_allowed(path: Path, header: str) -> bool:
    if any(header.startswith(name) and not path.as_posix().startswith(home) for name, home in CONFINED.items()):
        return False
    top, layer, used = path.parts[0], path.parts[1], header.split("/")[0]
    if top == "include":
        return used not in LAYERS
    if top != "src":
        return True
    if used == "mutoscope":
        return header in ("mutoscope/error.h", "mutoscope/message.h") or LAYERS.index(layer) >= LAYERS.index("settings")
    return not header.startswith("..") and (used not in LAYERS or LAYERS.index(used) <= LAYERS.index(layer))


def faults(root: Path) -> Iterator[str]:
    for file in sorted(file for top in FOLDERS for file in (root / top).rglob("*.*")):
        path = file.relative_to(root)
        if path.parts[0] == "src" and path.parts[1] not in LAYERS:
            yield f"{path}: is in no known layer"
            continue
        for header in INCLUDE.findall(file.read_text(encoding="utf-8")):
            if not is_allowed(path, header):
                yield f"{path}: may not include {header}"


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent))
    print("\n".join(found) or "The layers are in order.")
    sys.exit(1 if found else 0)
