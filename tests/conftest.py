import signal

import pytest

QUICK_FILES = {
    "test_bad_input.py",
    "test_causal_wan.py",
    "test_defaults.py",
    "test_dry_run.py",
    "test_generate.py",
    "test_guards.py",
    "test_identity.py",
    "test_lora_generate.py",
    "test_magi.py",
    "test_one_video.py",
    "test_package.py",
    "test_pipeline.py",
}


def pytest_configure():
    """Programs inherit an ignored signal, as under nohup, but not a handler. The tests need theirs to hear SIGHUP."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make check` runs every case on the CPU, and a few short files that cover each front."""
    for item in items:
        if item.path.name in QUICK_FILES or (item.originalname == "test_case" and "cpu" in item.callspec.id.split("-")):
            item.add_marker(pytest.mark.quick)
