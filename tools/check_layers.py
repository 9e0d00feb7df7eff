"""Checks the shape of the code.

Each folder of src/ includes only itself and the folders before it. The headers of vendors and of POSIX stay in their
folders, and nothing outside src/families names a family.
"""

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
    "batch",
]
# Headers that only one place may include.
CONFINED = {"oneapi/": "src/backends/cpu/", "hwy/": "src/backends/cpu/", "omp.h": "src/backends/cpu/"}
CONFINED |= {"backends/cpu/": "src/backends/cpu/", "backends/reference/": "src/backends/"}
CONFINED |= dict.fromkeys(["cuda_", "cublas", "cudnn", "backends/cuda/"], "src/backends/cuda/")
CONFINED |= dict.fromkeys(["ggml", "backends/ggml/"], "src/backends/ggml/")
CONFINED |= dict.fromkeys(["mpi.h", "ranks/mpi/"], "src/ranks/mpi/") | {"nccl.h": "src/ranks/nccl/"}
CONFINED |= dict.fromkeys(["curl/", "openssl/"], "src/hub/curl/")
CONFINED |= {"libheif/": "src/formats/libheif/", "libexif/": "src/formats/exif.cpp"}
CONFINED |= {"httplib.h": "server/http.cpp", "sqlite3.h": "server/database.cpp", "../cli/": "cli/"}
POSIX = (
    "sys/ arpa/ net/ netinet/ linux/ boost/process csignal aio.h dirent.h dlfcn.h fcntl.h fnmatch.h glob.h grp.h"
    " malloc.h netdb.h poll.h pthread.h pwd.h sched.h semaphore.h signal.h spawn.h syslog.h termios.h unistd.h"
)
CONFINED |= dict.fromkeys(POSIX.split(), "src/platform/")
FOLDERS = ("include", "src", "cli", "server", "python")
SUFFIXES = (".h", ".cpp", ".cu", ".cuh", ".py", ".pyi", ".js", ".html")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
# It finds the words of prose and of identifiers alike. WanGP is another program, and so is one word, as is H3.
WORD = re.compile(r"WanGP|(?<![A-Za-z<\/])[A-Za-z]\d+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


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


def family_names(root: Path) -> set[str]:
    """Gives the first word of each family's folder, such as ltx for ltx2."""
    return {WORD.findall(folder.name)[0] for folder in root.glob("src/families/*/")}


def faults(root: Path) -> Iterator[str]:
    families = family_names(root)
    for file in sorted(file for top in FOLDERS for file in (root / top).rglob("*") if file.suffix in SUFFIXES):
        path = file.relative_to(root)
        if path.parts[0] == "src" and path.parts[1] not in LAYERS:
            yield f"{path}: is in no known layer"
            continue
        text = file.read_text(encoding="utf-8")
        for header in INCLUDE.findall(text):
            if not is_allowed(path, header):
                yield f"{path}: may not include {header}"
        if path.is_relative_to("src/families"):
            continue
        if path.is_relative_to("server/page"):
            text = text.replace('"h3"', "")  # There it is HTML's heading.
        for number, line in enumerate(text.splitlines(), 1):
            for name in families.intersection(word.lower() for word in WORD.findall(line)):
                yield f"{path}:{number}: names the family {name}, which only src/families may"


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent))
    print("\n".join(found) or "The layers are in order.")
    sys.exit(1 if found else 0)
