import numpy as np
import pytest
from support import ROOT, read_tensors, write_tensors

from mutoscope import Binding, InputError, Pipeline, lora

GROW = ROOT / "models/loras/grow.safetensors"


@pytest.fixture
def part(tmp_path):
    write_tensors(tmp_path / "part", {key: t for key, t in read_tensors(GROW).items() if "blocks.0.attn" in key})
    return tmp_path / "part"


@pytest.mark.parametrize("mode", ["immediately", "at_runtime"])
def test_bindings_and_keywords_take_limits(part, mode):
    pipeline = Pipeline(threads=1, adapter_mode=mode)

    def frames(**settings):
        return pipeline.generate("a red circle", steps=1, frames=1, **settings).frames

    plain, whole, expected = frames(), frames(loras=[(GROW, 0.5)]), frames(loras=[(part, 0.5)])
    assert np.array_equal(frames(loras=[{"path": GROW, "strength": 0.5, "blocks": [0], "layers": ["attn"]}]), expected)
    grow = pipeline.add_adapter(GROW)
    pipeline.bind(Binding(grow, 0.5, blocks=range(1), layers=["attn"]))
    assert np.array_equal(frames(), expected)
    for limit, words in (
        ({"blocks": [99]}, "blocks are 0-"),
        ({"layers": ["nothing"]}, "no layers"),
        ({"blocks": []}, "empty"),
    ):
        with pytest.raises(InputError, match=words):
            pipeline.bind(Binding(grow, **limit))
    assert np.array_equal(frames(), expected)
    pipeline.bind(Binding(grow, 0.5))
    assert np.array_equal(frames(), whole)
    pipeline.bind()
    assert np.array_equal(frames(), plain)
    with pytest.raises(TypeError, match="may have a strength, blocks and layers"):
        frames(loras=[{"path": GROW, "block": [0]}])


def test_the_tools_take_limits(part, tmp_path):
    limited = {"path": GROW, "blocks": [0], "layers": ["attn"]}
    for tool in (lora.merge, lora.bake):
        tool([limited], model="demo", output=tmp_path / "a.safetensors")
        tool([part], model="demo", output=tmp_path / "b.safetensors")
        got, expected = (read_tensors(tmp_path / f"{name}.safetensors") for name in "ab")
        assert got.keys() == expected.keys()
        assert all(np.array_equal(got[key], expected[key]) for key in expected)
