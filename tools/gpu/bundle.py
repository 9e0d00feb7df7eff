"""Gathers what checks and times the cuda back end into one folder, for a GPU machine with no network."""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

MOST_BYTES = 64 * 2**20
PROGRAMS = ["mutoscope", "mutoscope-worker", "mutoscope-gpu-tests"]
SOURCES = [
    "tests/cli/cases.py",
    "tests/cli/support.py",
    "tests/data/diffusers_bf16_errors.json",
    "tools/bench/block.py",
    "tools/bench/processes.py",
]
# The other machine has its own C library, and NVIDIA's would not fit.
LEFT_OUT = re.compile(r"lib(c|m|dl|rt|pthread|cublas\w*|cudnn\w*)\.so")


def libraries_of(program: Path) -> list[Path]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    return [Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing) if not LEFT_OUT.match(name)]


def download_diffusers(folder: Path) -> None:
    """Machines that have PyTorch often lack these, which are pure Python."""
    wanted = [re.findall(r"^diffusers.*", Path("tools/requirements.txt").read_text(), re.MULTILINE)[0]]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", str(folder)]
    if subprocess.run([*command, *wanted, "importlib_metadata", "zipp"]).returncode != 0:
        print("diffusers could not be downloaded, so the block is raced only where it is installed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--without-diffusers", action="store_true")
    args = parser.parse_args()
    bundle: Path = args.bundle
    if not (args.build / "lib/libmutoscope-cuda.so").exists():
        sys.exit("The cuda back end is not built. Run `make gpu-bundle CUDA=1`.")
    if (bundle / "run").exists():
        shutil.rmtree(bundle)

    copies = {Path("tools/gpu/run"): bundle / "run"} | {Path(name): bundle / name for name in SOURCES}
    for name in PROGRAMS:
        copies[args.build / "bin" / name] = bundle / "bin" / name
        copies |= {library: bundle / "lib" / library.name for library in libraries_of(args.build / "bin" / name)}
    for source, target in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
    subprocess.run(["strip", "--strip-unneeded", *(bundle / "lib").iterdir(), *(bundle / "bin").iterdir()], check=True)
    shutil.copytree("tests/cases", bundle / "tests/cases")
    if not args.without_diffusers:
        download_diffusers(bundle / "wheels")

    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    print(f"{bundle} holds {size / 2**20:.0f} MiB. Copy it to a machine with a GPU, and run its `run`.")
    if size >= MOST_BYTES:
        sys.exit(f"That is over the limit of {MOST_BYTES // 2**20} MiB.")


if __name__ == "__main__":
    main()
