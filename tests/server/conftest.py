import contextlib
import shutil

import pytest
from serving import LORAS, Server
from support import BUILD

from tests.cli.conftest import in_a_scratch_folder, simulated  # noqa: F401


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a server on ./data, with these arguments. It is stopped after the test."""
    if not (BUILD / "lib/libmutoscope-server.so").exists():
        pytest.skip("built without cpp-httplib and SQLite")
    monkeypatch.delenv("MUTOSCOPE_API_KEY", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with contextlib.ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(Server(*arguments, **options))


@pytest.fixture
def loras(tmp_path):
    """A folder with three LoRAs for the tiny Wan, and `stranger`, which is for another model."""
    return shutil.copytree(LORAS, tmp_path / "loras", ignore=shutil.ignore_patterns("lora_*", "*.md"))
