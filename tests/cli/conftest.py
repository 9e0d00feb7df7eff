import shutil

import pytest
from support import WAN


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def model(tmp_path_factory):
    """A tiny model that the test may damage."""
    return shutil.copytree(WAN / "t2v", tmp_path_factory.mktemp("model") / "wan")
