"""Packs a build, with the libraries that it needs, into an archive that runs wherever it is unpacked."""

import argparse
import platform
import tempfile
from pathlib import Path

from tools.packaging.bundle import Bundle, output_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("environment", type=Path)
    parser.add_argument("destination", type=Path)
    args = parser.parse_args()
    version = output_of(args.build / "bin/mutoscope", "--version").split()[-1]
    name = f"mutoscope-{version}-linux-{platform.machine()}"
    archive = args.destination / f"{name}.tar.gz"
    args.destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.destination) as staging:
        root = Path(staging, name)
        output_of("cmake", "--install", args.build, "--prefix", root)
        bundle = Bundle(args.environment, root)
        bundle.relocate()
        bundle.add_licences(root / "share/doc/mutoscope/licences")
        packed = Path(staging, archive.name)
        output_of("tar", "--create", "--gzip", "--owner=0", "--group=0", "--file", packed, "--directory", staging, name)
        packed.replace(archive)
    print(f"wrote {archive} ({archive.stat().st_size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
