"""Whole runs against the reference implementations' results."""

import json

import pytest
from cases import CASES, check_case, errors_of, name_of, run_steps
from support import ROOT, WAN

BF16_ERRORS = json.loads((ROOT / "tests/data/diffusers_bf16_errors.json").read_text())


@pytest.mark.parametrize("path", CASES, ids=name_of)
def test_case(path, backend, tmp_path):
    check_case(path, tmp_path, "--backend", backend.name, **backend.options)


@pytest.mark.parametrize("name", BF16_ERRORS)
def test_bf16_is_at_most_twice_as_far_off_as_diffusers_own(name, backend, tmp_path):
    case, _ = run_steps(WAN / name, tmp_path, "--backend", backend.name, "--type", "bf16", **backend.options)
    for tensor, error in errors_of(case["compare"], WAN, tmp_path).items():
        print(f"{name} {backend.name} {tensor}: {error / BF16_ERRORS[name][tensor]:.2f} of diffusers' error")
        assert 1e-4 < error <= 2 * BF16_ERRORS[name][tensor], tensor
