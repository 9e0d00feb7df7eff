"""Each way to install, used outside the checkout. `make test-install` runs these; they need PyPI and conda-forge."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from support import BUILD, CIRCLE, PROGRAM, ROOT

ENVIRONMENT = (ROOT / ".deps/env").resolve()
GROW = ROOT / "models/loras/grow.safetensors"
# pip's builds get their objects from the cache that `make` has filled.
QUICKLY = ["--quiet", "--config-settings=cmake.define.MUTOSCOPE_CUDA=OFF"]
OUTSIDE = os.pathsep.join(folder for folder in os.get_exec_path() if ".deps" not in Path(folder).parts)


def call(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """The environment of someone who has ffmpeg and nothing else."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/ffmpeg").write_text(f'#!/bin/sh\nunset LD_DEBUG\nexec "{shutil.which("ffmpeg")}" "$@"\n')
    (tmp_path / "tools/ffmpeg").chmod(0o755)
    return {"PATH": str(tmp_path / "tools"), "HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def venv(tmp_path):
    """Of the system's Python if it can build the package, which then meets the system's older C++ library."""
    can_build = "import sys, sysconfig, ensurepip; assert sys.version_info >= (3, 11)\n"
    can_build += "open(sysconfig.get_path('include') + '/Python.h')"
    python = shutil.which("python3", path=OUTSIDE)
    if not python or subprocess.run([python, "-c", can_build], capture_output=True).returncode != 0:
        python = sys.executable
    call(python, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv"


def assert_makes_the_demo(*command, user):
    loaded = call(*command, env=user | {"LD_DEBUG": "files"}).stderr
    libraries = [Path(path).resolve() for path in re.findall(r"calling init: (/.*)", loaded)]
    assert any("libmutoscope-cpu" in path.name for path in libraries)
    # Where the venv is of the environment's Python, that brings its own.
    ours = [path for path in libraries if re.search("mutoscope|dnnl|hwy|gomp|pcre2|utf8proc|deflate", path.name)]
    is_conda = (Path(command[0]).parent / "python").resolve().is_relative_to(ENVIRONMENT)
    assert all(path.is_relative_to(Path.cwd()) for path in ours)
    assert is_conda or not any(path.is_relative_to(ROOT) or path.is_relative_to(ENVIRONMENT) for path in libraries)
    call(PROGRAM, *CIRCLE, "-o", "expected.mp4", env=user)
    assert pixels_of("demo.mp4") == pixels_of("expected.mp4")
    Path("demo.mp4").unlink()


def pixels_of(path):
    return call("ffmpeg", "-i", path, "-f", "md5", "-").stdout


def assert_stands_alone(folder, licences):
    for path in filter(Path.is_file, folder.rglob("*")):
        if (contents := path.read_bytes()).startswith(b"\x7fELF"):
            # The messages of assertions may name a header.
            assert not re.search(rb"/\.deps/(?!env/include/)", contents), path
            assert re.fullmatch(r"\$ORIGIN[/.lib]*\n", call("patchelf", "--print-rpath", path).stdout)
    for name in ("onednn", "libhwy", "libstdcxx", "libgomp", "pcre2", "libcurl", "openssl", "eigen", "libexif"):
        assert any((folder / licences / name).iterdir())
    assert not list(folder.glob("lib/libx26*")), "these are under the GPL"
    # Each module finds all that it needs, except what is the user's.
    for module in folder.glob("lib/libmutoscope*.so"):
        missing = re.findall(r"(\S+) => not found", call("ldd", module, env={"PATH": OUTSIDE}).stdout)
        assert all(name.startswith(("libmpi", "libcu", "libggml", "libnccl", "libheif")) for name in missing)


def assert_package_works(venv, user):
    (package,) = venv.glob("lib/*/site-packages/mutoscope")
    assert_stands_alone(package, "licences")
    left_out = {module.name for module in BUILD.glob("lib/libmutoscope*")} - {
        path.name for path in package.glob("lib/*")
    }
    assert left_out <= {f"libmutoscope-{name}.so" for name in ("cuda", "ggml", "nccl", "mpi")}
    exported = call("x86_64-conda-linux-gnu-nm", "--dynamic", "--defined-only", package / "lib/libmutoscope.so").stdout
    assert not re.search(r" _Z+NSt", exported), "another libstdc++'s users, such as ggml, would get these and crash"
    assert {"py.typed", "_native.pyi"} < {path.name for path in package.iterdir()}
    assert_makes_the_demo(venv / "bin/python", shutil.copy(ROOT / "examples/generate.py", "."), GROW, user=user)
    assert_makes_the_demo(venv / "bin/mutoscope", *CIRCLE, "-o", "demo.mp4", user=user)


def build_example(prefix, compiler):
    source = prefix / "share/doc/mutoscope/examples"
    call("cmake", "-S", source, "-B", "example", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={compiler}")
    call("cmake", "--build", "example")
    return Path("example/generate").absolute()


def test_cmake_install(user):
    call("cmake", "--install", BUILD, "--prefix", Path("prefix").absolute())
    call(build_example(Path("prefix").absolute(), ENVIRONMENT / "bin/g++"), GROW, env=user)
    call("prefix/bin/mutoscope", *CIRCLE, "--lora", f"{GROW}:0.8", "-o", "expected.mp4", env=user)
    assert pixels_of("demo.mp4") == pixels_of("expected.mp4")


def test_the_archive(user):
    archive = max(BUILD.glob("dist/*.tar.gz"), key=lambda path: path.stat().st_mtime)
    with tarfile.open(archive) as file:
        file.extractall("with space", filter="data")
    (root,) = Path("with space").absolute().iterdir()
    assert_stands_alone(root, "share/doc/mutoscope/licences")
    assert {path.name for path in BUILD.glob("lib/libmutoscope*")} < {path.name for path in root.glob("lib/*")}
    assert_makes_the_demo(root / "bin/mutoscope", *CIRCLE, "-o", "demo.mp4", user=user)
    assert (
        "ffmpeg is not on PATH" in call(root / "bin/mutoscope", *CIRCLE, status=2, env=user | {"PATH": "/none"}).stderr
    )
    if (root / "lib/libmutoscope-ggml.so").exists():
        with_ggml = user | {"LD_LIBRARY_PATH": str(ROOT / ".deps/vulkan/lib"), "MUTOSCOPE_GGML_DEVICE": "CPU"}
        call(root / "bin/mutoscope", "selftest", "--backend", "vulkan", env=with_ggml)
    compiler = shutil.which("g++", path=OUTSIDE)
    if not compiler:
        pytest.skip("the archive's program works, but there is no g++ outside .deps to build the example with")
    assert_makes_the_demo(build_example(root, compiler), user=user)


def test_a_wheel(venv, user):
    call(venv / "bin/pip", "wheel", *QUICKLY, "--no-deps", "--wheel-dir", "wheels", ROOT)
    call(venv / "bin/pip", "install", "--quiet", *Path("wheels").iterdir())
    assert_package_works(venv, user)


def test_pip_builds_the_last_commit_with_nothing_of_ours(venv, user):
    call(venv / "bin/pip", "install", *QUICKLY, f"git+file://{ROOT}", env=os.environ | {"PATH": OUTSIDE})
    assert_package_works(venv, user)


def test_without_conda_or_a_compiler_pip_says_what_to_install(venv):
    Path("tools/git").symlink_to(shutil.which("git"))
    environment = os.environ | {"PATH": str(Path("tools").absolute())}
    assert (
        "Install micromamba"
        in call(venv / "bin/pip", "install", f"git+file://{ROOT}", status=1, env=environment).stderr
    )
