import subprocess

import pytest
from support import ROOT

from tests.cli.conftest import in_a_scratch_folder  # noqa: F401

PREFIX = ROOT / ".deps/vulkan"


@pytest.fixture(autouse=True)
def layers_said(in_a_scratch_folder, monkeypatch):  # noqa: F811
    """Runs on lavapipe. The validation layers watch each call and its barriers, and must have nothing to say."""
    (driver,) = PREFIX.glob("share/vulkan/icd.d/lvp_*.json")
    monkeypatch.delenv("GGML_DISABLE_VULKAN")
    monkeypatch.setattr("support.SECONDS", 900)  # A shader can take minutes to compile.
    for name, value in {
        "VK_DRIVER_FILES": driver,
        "VK_LAYER_PATH": PREFIX / "share/vulkan/explicit_layer.d",
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
        "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn",
        "MESA_SHADER_CACHE_DIR": PREFIX / "shader-cache",
        "GGML_VK_VISIBLE_DEVICES": 0,
        "GGML_VK_DISABLE_COOPMAT": 1,
        "GGML_VK_DISABLE_COOPMAT2": 1,
    }.items():
        monkeypatch.setenv(name, str(value))

    messages, plain_run = [], subprocess.run

    def listening_run(*arguments, **options):
        done = plain_run(*arguments, **options)
        messages.extend(text for text in (done.stdout, done.stderr) if "Validation" in text)
        return done

    monkeypatch.setattr("subprocess.run", listening_run)
    yield messages
    assert not messages
