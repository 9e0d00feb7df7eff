"""Makes an installed copy independent of the conda environment that it was built in."""

import importlib.metadata
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

# The user's own: these must match the launcher, the driver and the C library. libheif links x265, which is GPL.
LEFT_OUT = re.compile(r"lib(mpi|cublas\w*|cudnn\w*|nccl|gcc_s|heif)\.so")
# Packages of headers, whose code is inside our binaries.
COMPILED_IN = {"cli11", "cpp-httplib", "eigen", "nlohmann_json"}
LICENCE = re.compile(r"share/(licenses/|.*/LICEN[CS]E)")
# NumPy and PyTorch bring other versions of these, whose symbols the loader would mix up with ours.
CLASHING = ("libstdc++.", "libgomp.", "libdnnl.")
# Our binaries also define templates of namespace std. ggml and GPU drivers would get those, which use our libstdc++.
STANDARD_LIBRARY = re.compile(r"_Z(T[VIS]|GV)?Z*N?K?St")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Bundle:
    def __init__(self, environment: Path, root: Path) -> None:
        self.environment = environment
        self.root = root
        self.own = [*root.glob("bin/*"), *root.glob("lib/*.so"), *root.glob("*.so")]
        self.libraries: list[Path] = []
        waiting = list(self.own)
        while waiting:
            for name in self.needs_of(waiting.pop()):
                source, copy = environment / "lib" / name, root / "lib" / name
                if source.exists() and not copy.exists() and not LEFT_OUT.match(name):
                    self.libraries.append(Path(shutil.copy(source, copy)))
                    waiting.append(copy)

    def run(self, program: str, *arguments: str | Path) -> str:
        return output_of(self.environment / "bin" / program, *arguments)

    def needs_of(self, binary: Path) -> list[str]:
        return self.run("patchelf", "--print-needed", binary).split()

    def symbols_of(self, binary: Path) -> list[str]:
        listing = self.run("x86_64-conda-linux-gnu-nm", "--dynamic", "--defined-only", binary)
        return re.findall(r"^\w+ [^A] ([^@\s]+)", listing, re.MULTILINE)

    def relocate(self) -> None:
        # OpenSSL and libcurl would look in the environment for settings and certificates. Nobody can make this path.
        old = bytes(self.environment)
        new = b"/dev/null".ljust(len(old), b"/")
        for binary in self.own + self.libraries:
            binary.chmod(0o755)
            self.run("x86_64-conda-linux-gnu-strip", "--strip-unneeded", binary)
            binary.write_bytes(binary.read_bytes().replace(old, new))
            path = {"bin": "$ORIGIN/../lib", "lib": "$ORIGIN"}.get(binary.parent.name, "$ORIGIN/lib")
            self.run("patchelf", "--force-rpath", "--set-rpath", path, binary)

    def isolate(self) -> None:
        """Renames the libraries, so that a Python process can hold others' versions beside them."""
        names = {library.name: library.name.replace(".so", "-mutoscope.so", 1) for library in self.libraries}
        symbols: set[str] = set()
        for library in self.libraries:
            if library.name.startswith(CLASHING):
                symbols.update(self.symbols_of(library))
        for binary in self.own:
            symbols.update(filter(STANDARD_LIBRARY.match, self.symbols_of(binary)))
        with tempfile.NamedTemporaryFile("w") as table:
            table.writelines(f"{symbol} mutoscope_{symbol}\n" for symbol in sorted(symbols))
            table.flush()
            for binary in self.own + self.libraries:
                self.run("patchelf", "--rename-dynamic-symbols", table.name, binary)
                for name in names.keys() & self.needs_of(binary):
                    self.run("patchelf", "--replace-needed", name, names[name], binary)
        for library in self.libraries:
            self.run("patchelf", "--set-soname", names[library.name], library)
            library.rename(library.with_name(names[library.name]))

    def add_licences(self, folder: Path) -> None:
        files = {f"lib/{(self.environment / 'lib' / library.name).resolve().name}" for library in self.libraries}
        lines = ["These are conda-forge's builds. https://github.com/conda-forge has their recipes and sources.\n"]
        for record in sorted(self.environment.glob("conda-meta/*.json")):
            package = json.loads(record.read_text())
            if package["name"] not in COMPILED_IN and files.isdisjoint(package["files"]):
                continue
            lines.append(f"{package['name']} {package['version']}: {package['license']}")
            texts = [self.environment / name for name in package["files"] if LICENCE.match(name)]
            texts += Path(package["extracted_package_dir"], "info/licenses").rglob("*")
            copy_into(folder / package["name"], texts)
        (folder / "README").write_text("\n".join(lines) + "\n")


def copy_into(folder: Path, paths: Iterable[Path]) -> None:
    for path in filter(Path.is_file, paths):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / path.name)


def add_nanobinds_licences(folder: Path) -> None:
    files = [Path(file.locate()) for file in importlib.metadata.files("nanobind") or []]
    # The second is a hash table inside it, whose licence heads its source.
    copy_into(folder / "nanobind", (file for file in files if file.name in ("LICENSE", "robin_map.h")))


def main() -> None:
    """For the wheel."""
    environment, root = map(Path, sys.argv[1:])
    bundle = Bundle(environment, root)
    bundle.relocate()
    bundle.add_licences(root / "licences")
    add_nanobinds_licences(root / "licences")
    bundle.isolate()


if __name__ == "__main__":
    main()
