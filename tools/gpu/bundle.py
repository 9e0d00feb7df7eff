"""Packs the programs that tools/gpu/run needs into one archive, for a GPU machine with no network."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# The checkout and the archive are carried together.
MOST_BYTES = 60 * 2**20
PROGRAMS = ["mutoscope", "mutoscope-worker", "mutoscope-steps", "mutoscope-gpu-tests"]
# The other machine has its own C library, and NVIDIA's would not fit.
LEFT_OUT = re.compile(r"lib(c|m|dl|rt|pthread|cublas\w*|cudnn\w*)\.so")


def libraries_of(program: Path) -> list[Path]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    return [Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing) if not LEFT_OUT.match(name)]


def copy_programs(build: Path, folder: Path) -> None:
    for part in ("bin", "lib"):
        (folder / part).mkdir()
    for name in PROGRAMS:
        shutil.copy(build / "bin" / name, folder / "bin")
        for library in libraries_of(build / "bin" / name):
            shutil.copy(library, folder / "lib")
    subprocess.run(["strip", "--strip-unneeded", *folder.glob("*/*")], check=True)


def download_diffusers(folder: Path) -> None:
    """Machines that have PyTorch often lack these, which are pure Python."""
    wanted = re.findall(r"^diffusers.*", Path("tools/requirements.txt").read_text(), re.MULTILINE)[0]
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", str(folder)]
    if subprocess.run([*command, wanted, "importlib_metadata", "zipp"]).returncode != 0:
        print("diffusers could not be downloaded, so the block is raced only where it is installed.")


def checkout_bytes() -> int:
    names = subprocess.run(["git", "ls-files", "-z"], capture_output=True, text=True, check=True).stdout.split("\0")
    return sum(Path(name).lstat().st_size for name in names if Path(name).is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--without-diffusers", action="store_true")
    args = parser.parse_args()
    if not (args.build / "lib/libmutoscope-cuda.so").exists():
        sys.exit("The cuda back end is not built. Run `make gpu-bundle CUDA=1`.")

    with tempfile.TemporaryDirectory() as folder:
        copy_programs(args.build, Path(folder))
        if not args.without_diffusers:
            download_diffusers(Path(folder, "python"))
        shutil.make_archive(str(args.archive).removesuffix(".tar.xz"), "xztar", folder)

    size = args.archive.stat().st_size
    total = size + checkout_bytes()
    print(f"{args.archive} has {size / 2**20:.1f} MiB, and {total / 2**20:.1f} MiB with the checkout.")
    print("Copy both to a machine with a GPU, and run tools/gpu/run there.")
    if total >= MOST_BYTES:
        sys.exit(f"That is over the limit of {MOST_BYTES // 2**20} MiB.")


if __name__ == "__main__":
    main()
