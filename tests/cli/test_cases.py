"""Whole runs against the reference implementations' results."""

import pytest
from cases import BF16_ERRORS, CASES, check_bf16, check_case, name_of


@pytest.mark.parametrize("path", CASES, ids=name_of)
def test_case(path, backend, tmp_path):
    check_case(path, tmp_path, "--backend", backend.name, **backend.options)


@pytest.mark.parametrize("path", BF16_ERRORS, ids=name_of)
def test_bf16_is_at_most_twice_as_far_off_as_diffusers_own(path, backend, tmp_path):
    check_bf16(path, tmp_path, "--backend", backend.name, **backend.options)
