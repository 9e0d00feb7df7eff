import ast
import re
from pathlib import Path

import pytest
from interpreter import GROW, python
from support import ROOT, run

import mutoscope
from mutoscope import _native


def statements_of(path):
    return [
        ast.dump(node) for node in ast.parse(path.read_text()).body if not isinstance(node, ast.Import | ast.ImportFrom)
    ]


def test_the_stub_is_the_modules():
    python("-m", "nanobind.stubgen", "-m", "mutoscope._native", "-o", "made.pyi")
    assert statements_of(ROOT / "python/mutoscope/_native.pyi") == statements_of(Path("made.pyi"))


def test_the_types_of_the_keywords_are_those_of_the_table():
    python(ROOT / "tools/keyword_types.py", "made.py")
    assert statements_of(ROOT / "python/mutoscope/_types.py") == statements_of(Path("made.py")), "run make keywords"


@pytest.mark.parametrize(
    ("keywords", "struct", "header", "others"),
    [
        (mutoscope.Options, "Options", "pipeline.h", {"model"}),
        (mutoscope.Settings, "Request", "request.h", {"prompt"}),
    ],
)
def test_every_field_of_the_library_is_a_keyword_that_is_read(keywords, struct, header, others):
    body = (ROOT / "include/mutoscope" / header).read_text().split(f"struct {struct} {{")[1].split("\n};")[0]
    fields = set(re.findall(r"^  [^ /]+ (\w+)(?: = [^;]+)?;", body, re.MULTILINE))
    # Several keywords add to the one field of LoRAs.
    assert fields == {re.sub(".*loras.*", "loras", name) for name in keywords.__annotations__} | others
    for name in keywords.__annotations__:
        with pytest.raises(TypeError, match=name):
            getattr(_native, struct)({name: object()})


def test_the_command_and_the_version():
    assert python("-m", "mutoscope", "--version").stdout == run("--version").stdout
    assert run("--version").stdout.split()[-1] == mutoscope.__version__


def test_the_examples_run():
    python(ROOT / "examples/generate.py", GROW)
    assert Path("demo.mp4").read_bytes() != Path("grow.mp4").read_bytes()
    assert python(ROOT / "examples/stream.py").stdout.count("frame") == 21
