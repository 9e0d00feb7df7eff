import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.parametrize(
    ("path", "header", "status"),
    [
        ("src/layers/a.cpp", '"core/tensor.h"', 0),
        ("src/core/a.cpp", '"families/wan/networks/vae.h"', 1),
        ("src/layers/a.cpp", "<hwy/highway.h>", 1),
        ("include/mutoscope/a.h", '"core/tensor.h"', 1),
    ],
)
def test_the_check_catches_a_wrong_include(path, header, status, tmp_path):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(f"#include {header}\n")
    assert subprocess.run([sys.executable, ROOT / "tools/check_layers.py", tmp_path]).returncode == status
