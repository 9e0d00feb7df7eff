import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.parametrize(
    ("path", "line", "status"),
    [
        ("src/layers/a.cpp", '#include "core/tensor.h"', 0),
        ("src/core/a.cpp", '#include "families/registry.h"', 1),
        ("src/layers/a.cpp", "#include <hwy/highway.h>", 1),
        ("include/mutoscope/a.h", '#include "core/tensor.h"', 1),
        ("src/platform/a.cpp", "#include <unistd.h>", 0),
        ("src/core/a.cpp", "#include <unistd.h>", 1),
        ("server/a.cpp", "#include <sys/socket.h>", 1),
        ("python/native/a.cpp", "#include <csignal>", 1),
        ("src/families/registry.cpp", "FAMILY(wan),", 0),
        ("src/engine/a.cpp", "// The magic that we want.", 0),
        ("src/engine/a.cpp", "if (is_ltx) return;", 1),
        ("src/text/a.h", "// MAGI-1 pads its prompts.", 1),
        ("cli/a.cpp", "makeWanJob();", 1),
        ("python/mutoscope/a.py", 'model = "Wan2.2"', 1),
    ],
)
def test_the_check_catches_a_line_out_of_place(path, line, status, tmp_path):
    for family in ("wan", "ltx2", "magi"):
        (tmp_path / "src/families" / family).mkdir(parents=True)
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(line + "\n")
    assert subprocess.run([sys.executable, ROOT / "tools/check_layers.py", tmp_path]).returncode == status
