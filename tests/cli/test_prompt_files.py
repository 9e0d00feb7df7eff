"""A prompt file gives the same video however its editor saved it."""

from pathlib import Path

import numpy as np
from support import LTX, made, report


def test_line_ends_and_a_byte_order_mark_change_nothing():
    """LTX's tokenizer is one that keeps a carriage return."""
    job = ["generate", "-m", LTX / "distilled", "-W", 32, "-H", 32, "--video-frames", 9, "--sigmas", 1, "--no-decode"]
    results = []
    for start, end in ((b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n"), (b"", b"\r")):
        Path("prompt.txt").write_bytes(start + b"rain" + end * 2 + b"on a roof" + end)
        results.append(made(*job, "--prompt-file", "prompt.txt")["latents"])
        assert report("info", "made.safetensors")["prompt"] == "rain\n\non a roof\n"
    assert all(np.array_equal(result, results[0]) for result in results)
