import os
import shutil
import subprocess
from typing import NamedTuple

import pytest
from mock_hub import MockHub
from support import BUILD, PROGRAM, WAN

VISIBLE_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES", "0")


class Backend(NamedTuple):
    name: str
    options: dict  # for `run`


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "config"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that `auto` is the CPU on every machine
    monkeypatch.setenv("GGML_DISABLE_VULKAN", "1")
    # No test gets to Hugging Face, or to the user's own cache and token, unless it asks to.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hf")))
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)

    # Open MPI as root, and on this machine's shared memory alone, which also starts it three times as fast.
    for name, value in {
        "ALLOW_RUN_AS_ROOT": "1",
        "ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "MCA_pml": "ob1",
        "MCA_btl": "self,sm",
    }.items():
        monkeypatch.setenv(f"OMPI_{name}", value)


@pytest.fixture
def model(tmp_path_factory):
    """A tiny model that the test may damage."""
    return shutil.copytree(WAN / "t2v", tmp_path_factory.mktemp("model") / "wan")


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """A copy of the program that finds a driver, and whose cuda module runs on the simulated GPU."""
    module = BUILD / "simulated/libmutoscope-cuda.so"
    if not module.exists():
        pytest.skip("the cuda back end is not built; `make test CUDA=1` builds it")
    root = tmp_path_factory.mktemp("simulated")
    shutil.copytree(BUILD / "lib", root / "lib")
    shutil.copytree(module.parent, root / "lib", dirs_exist_ok=True)
    (root / "lib/libcuda.so.1").symlink_to(module.name)
    (root / "bin").mkdir()
    return shutil.copy(PROGRAM, root / "bin")


@pytest.fixture(scope="session")
def gpu():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": VISIBLE_GPUS}
    command = [PROGRAM, "generate", "--dry-run", "--backend", "cuda"]
    if (done := subprocess.run(command, capture_output=True, text=True, env=environment)).returncode == 2:
        pytest.skip(f"no GPU: {done.stderr.strip()}")


@pytest.fixture
def on_ggmls_cpu(monkeypatch):
    """`--backend vulkan` then runs on ggml's CPU device. tests/vulkan has a real driver."""
    if not (BUILD / "lib/libmutoscope-ggml.so").exists():
        pytest.skip("the vulkan back end is not built; `make test VULKAN=1` builds it")
    monkeypatch.setenv("MUTOSCOPE_GGML_DEVICE", "CPU")


@pytest.fixture(params=["cpu", "reference", "simulated", "gpu", "ggml"])
def backend(request, monkeypatch):
    if request.param == "ggml":
        request.getfixturevalue("on_ggmls_cpu")
        return Backend("vulkan", {})
    if request.param in ("cpu", "reference"):
        return Backend(request.param, {})
    program = request.getfixturevalue(request.param)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", VISIBLE_GPUS)
    return Backend("cuda", {"program": program or PROGRAM})


@pytest.fixture
def start_hub(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    hubs = []

    def start(**options):
        hubs.append(MockHub(**options))
        hubs[-1].put_folder("acme/wan", WAN / "t2v")
        return hubs[-1]

    yield start
    for started in hubs:
        started.close()


@pytest.fixture
def hub(start_hub, monkeypatch):
    started = start_hub()
    monkeypatch.setenv("HF_ENDPOINT", started.url + "/")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    return started
