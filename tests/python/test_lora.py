import shutil
from pathlib import Path

import numpy as np
import pytest
from adapters import write_adapter
from forms import weights_of
from interpreter import GROW
from support import WAN, read_tensors, report, run

from mutoscope import InputError, Pipeline, lora


def assert_same_as(*command):
    run("lora", *command, "-o", "expected.safetensors")
    assert Path("made.safetensors").read_bytes() == Path("expected.safetensors").read_bytes()


def test_inspect_and_check_give_the_command_lines_objects():
    assert [lora.inspect(GROW)] == report("lora", "inspect", GROW)["adapters"]
    assert lora.check(GROW, model="demo") == report("lora", "check", GROW, "-m", "demo")


def test_merge():
    written = lora.merge([GROW, (GROW, -0.25)], output="made.safetensors", rank=4, save_dtype="fp32")
    assert_same_as("merge", GROW, f"{GROW}:-0.25", "--rank", 4, "--save_dtype", "fp32")
    assert written.tensors == len(read_tensors("made.safetensors"))
    assert 0 < written.relative_error < 1


def test_convert():
    lora.convert(GROW, output=Path("made.safetensors"), to="kohya", model="demo")
    assert_same_as("convert", GROW, "--to", "kohya", "-m", "demo")


def test_bake_and_extract():
    written = lora.bake([(GROW, 0.5)], model="demo", output="made.safetensors")
    assert_same_as("bake", "-m", "demo", "--lora", f"{GROW}:0.5")
    tuned = Path("made.safetensors").rename("tuned.safetensors")
    assert lora.extract(base="demo", tuned=tuned, rank=8, output="made.safetensors").layers == written.layers
    assert_same_as("extract", "--base", "demo", "--tuned", tuned, "--rank", 8)


def test_bake_into_one_expert():
    model = WAN / "two_experts"
    write_adapter("style", "lora", weights_of(model / "transformer"))
    for keyword, flag in [("high_noise", "--high-noise-lora"), ("low_noise", "--low-noise-lora")]:
        lora.bake(model=model, output="made.safetensors", **{keyword: [("style", 0.5)]})
        assert_same_as("bake", "-m", model, flag, "style:0.5")


def test_each_job_reads_its_prompt_with_the_adapters_then_bound():
    model = WAN / "t2v"
    layers = {name: w for name, w in weights_of(model / "text_encoder").items() if ".wo." in name}
    write_adapter("text", "lora", layers, prefix="text_encoders.umt5xxl.transformer.")
    pipeline = Pipeline(model)

    def frames():
        return pipeline.generate("a red fox", width=32, height=32, frames=5, steps=2).frames

    plain = frames()
    adapter = pipeline.add_adapter("text")
    assert set(adapter.weights) == set(layers)
    pipeline.bind(adapter)
    assert not np.array_equal(frames(), plain)
    pipeline.bind()
    assert np.array_equal(frames(), plain)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: lora.check(GROW, model=WAN / "t2v"), InputError, "grow"),
        (lambda: lora.check(GROW, model=""), InputError, "empty"),
        (lambda: lora.merge([], output="a.safetensors"), InputError, "no LoRA"),
        (lambda: lora.merge(GROW, output="a.safetensors"), TypeError, "list"),
        (lambda: lora.merge([(GROW, np.inf)], output="a.safetensors"), InputError, "finite"),
        (lambda: lora.merge([GROW], output="a.safetensors", rank=0), InputError, "at least 1"),
        (lambda: lora.merge(["own.safetensors"], output="own.safetensors"), InputError, "own.safetensors"),
        (lambda: lora.convert(GROW, output="a.safetensors", to="comfi"), InputError, "comfi"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(mistake, kind, message):
    own = Path(shutil.copy(GROW, "own.safetensors"))
    with pytest.raises(kind, match=message):
        mistake()
    assert list(Path().iterdir()) == [own]
    assert own.read_bytes() == GROW.read_bytes()
