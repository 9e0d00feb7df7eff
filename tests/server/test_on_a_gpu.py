"""The server on the simulated GPU."""

from pathlib import Path

from serving import FOX
from support import FOX as FOX_FLAGS

from tests.cli.test_gpu import deep_model, squeezed


def test_no_memory_stays_pinned_after_a_job(serve, simulated, monkeypatch, tmp_path):
    model = ["-m", deep_model(tmp_path), "--backend", "cuda"]
    budget = squeezed(["generate", *model, *FOX_FLAGS])
    monkeypatch.setenv("SIMULATED_GPU_LOG", "calls")
    serve(*model, *budget, program=simulated).make(FOX)
    calls = Path("calls").read_text().split()
    assert calls.count("unpin") == calls.count("pin") > 0
