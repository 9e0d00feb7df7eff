"""Whole runs against the reference implementations' results. tests/cases/README.md describes a case."""

import json
import re

import pytest
from support import ROOT, WAN, read_tensors, relative_error, run

CASES = sorted((ROOT / "tests/cases").rglob("*.case.json"))
BF16_ERRORS = json.loads((ROOT / "tests/data/diffusers_bf16_errors.json").read_text())


def run_steps(path, out, *extra):
    case = json.loads(path.read_text())
    for step in case["steps"]:
        status = 2 if "fails_with" in case and step is case["steps"][-1] else 0
        done = run(*(word.replace("{out}", str(out)) for word in step), *extra, status=status, cwd=path.parent)
    return case, done


def errors_of(compare, folder, out):
    got, expected = read_tensors(out / compare["file"]), read_tensors(folder / compare["with"])
    base = read_tensors(folder / compare["minus"]) if "minus" in compare else {}
    return {name: relative_error(got[name], expected[name], base.get(name, 0.0)) for name in expected}


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.name}/{path.name.split('.')[0]}")
def test_case(path, backend, tmp_path):
    case, done = run_steps(path, tmp_path, "--backend", backend)
    if "fails_with" in case:
        assert [words for words in case["fails_with"] if not re.search(words, done.stderr, re.IGNORECASE)] == []
        assert list(tmp_path.iterdir()) == []
        return
    tolerance = case["compare"]["tolerance"]
    for name, error in errors_of(case["compare"], path.parent, tmp_path).items():
        assert error <= (tolerance[name] if isinstance(tolerance, dict) else tolerance), name


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("name", BF16_ERRORS)
def test_bf16_is_at_most_twice_as_far_off_as_diffusers_own(name, backend, tmp_path):
    case, _ = run_steps(WAN / name, tmp_path, "--backend", backend, "--type", "bf16")
    for tensor, error in errors_of(case["compare"], WAN, tmp_path).items():
        print(f"{name} {backend} {tensor}: {error / BF16_ERRORS[name][tensor]:.2f} of diffusers' error")
        assert 1e-4 < error <= 2 * BF16_ERRORS[name][tensor], tensor
