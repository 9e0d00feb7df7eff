"""What pip calls: scikit-build-core, with the toolchain and the libraries that `make` would use."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import build_sdist, get_requires_for_build_sdist, prepare_metadata_for_build_wheel

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, list[str] | str]
ENVIRONMENT = Path(".deps/env").absolute()
# Programs that the user brings.
NOT_FOR_BUILDING = ("ffmpeg", "openmpi")
REMEDY = "Install micromamba (https://mamba.readthedocs.io), mamba or conda, then run pip again."


def find_conda() -> str | None:
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


def has_makes_environment() -> bool:
    """Says whether make has installed what environment.yml lists today."""
    stamp = ENVIRONMENT.with_suffix(".done")
    return stamp.exists() and stamp.stat().st_mtime >= Path("environment.yml").stat().st_mtime


def packages_for_building() -> list[str]:
    listing = Path("environment.yml").read_text().partition("dependencies:")[2]
    return [name for name in re.findall(r"^ +- (\S+)", listing, re.MULTILINE) if not name.startswith(NOT_FOR_BUILDING)]


def create_environment(conda: str) -> None:
    shutil.rmtree(ENVIRONMENT, ignore_errors=True)
    options = ["--yes", "--quiet", "--prefix", str(ENVIRONMENT), "--override-channels", "--channel", "conda-forge"]
    # conda is a Python program, and must not get the packages of pip's build.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if subprocess.run([conda, "create", *options, *packages_for_building()], env=variables).returncode != 0:
        sys.exit(f"{conda} could not install the compiler and the libraries from conda-forge.")


def use_environment() -> Settings:
    programs = ENVIRONMENT / "bin"
    os.environ["PATH"] = f"{programs}:{os.environ.get('PATH', '')}"
    os.environ["CMAKE_EXECUTABLE"] = str(programs / "cmake")
    os.environ["CCACHE_BASEDIR"] = str(Path.cwd())
    os.environ.setdefault("CCACHE_COMPILERCHECK", "content")
    return {
        "cmake.define.CMAKE_PREFIX_PATH": str(ENVIRONMENT),
        "cmake.define.CMAKE_CXX_COMPILER": str(programs / "g++"),
        "cmake.define.CMAKE_CXX_COMPILER_LAUNCHER": str(programs / "ccache"),
        "cmake.define.MUTOSCOPE_BUNDLE_FROM": str(ENVIRONMENT),
    }


def check_system(folder: Path) -> None:
    command = ["cmake", "-S", ".", "-B", str(folder), "-G", "Ninja", "-DMUTOSCOPE_TESTS=OFF"]
    if not shutil.which("cmake") or subprocess.run(command, capture_output=True).returncode != 0:
        sys.exit(f"This system lacks the compiler or some of the libraries in environment.yml. {REMEDY}")


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    return [] if has_makes_environment() or find_conda() else ["cmake>=3.25", "ninja"]


def build_wheel(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    # It lies as deep as make's build/, so that the compiler's commands are the same and ccache knows them.
    with tempfile.TemporaryDirectory(prefix="build-wheel-", dir=Path.cwd()) as folder:
        settings: Settings = {"build-dir": folder}
        if has_makes_environment():
            settings |= use_environment()
        elif conda := find_conda():
            create_environment(conda)
            settings |= use_environment()
        else:
            check_system(Path(folder) / "trial")
        return str(build.build_wheel(wheel_directory, settings | (config_settings or {}), metadata_directory))
