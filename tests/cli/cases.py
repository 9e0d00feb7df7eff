"""Runs whole cases, which tests/cases/README.md describes. It needs only NumPy, so that a GPU bundle can carry it.

python cases.py [ARGUMENTS FOR EVERY STEP]
"""

import json
import os
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import BUILD, ROOT, read_tensors, relative_error, run

# The videos come first, since they matter most if time runs out.
CASES = sorted((ROOT / "tests/cases").rglob("*.case.json"), key=lambda path: (path.parent.name == "lora", path))
BF16_ERRORS = {
    ROOT / "tests/cases" / name: errors
    for name, errors in json.loads((ROOT / "tests/data/diffusers_bf16_errors.json").read_text()).items()
}


def name_of(path):
    return f"{path.parent.name}/{path.name.split('.')[0]}"


def run_steps(path, out, *extra, **options):
    case = json.loads(path.read_text())
    for step in case["steps"]:
        status = 2 if "fails_with" in case and step is case["steps"][-1] else 0
        words = (word.replace("{out}", str(out)) for word in step)
        done = run(*words, *extra, status=status, cwd=path.parent, **options)
    return case, done


def errors_of(compare, folder, out):
    got, expected = read_tensors(out / compare["file"]), read_tensors(folder / compare["with"])
    base = read_tensors(folder / compare["minus"]) if "minus" in compare else {}
    return {name: relative_error(got[name], expected[name], base.get(name, 0.0)) for name in expected}


def check_case(path, out, *extra, **options):
    case, done = run_steps(path, out, *extra, **options)
    if "fails_with" in case:
        assert all(re.search(words, done.stderr, re.IGNORECASE) for words in case["fails_with"]), done.stderr
        assert not any(out.iterdir()), "a refused command left files behind"
        return
    tolerance = case["compare"]["tolerance"]
    for name, error in errors_of(case["compare"], path.parent, out).items():
        assert error <= (tolerance[name] if isinstance(tolerance, dict) else tolerance), f"{name} is off by {error:.1e}"


def bf16_errors(path, out, *extra, **options):
    case, _ = run_steps(path, out, *extra, "--type", "bf16", **options)
    return errors_of(case["compare"], path.parent, out)


def check_bf16(path, out, *extra, **options):
    for tensor, error in bf16_errors(path, out, *extra, **options).items():
        theirs = BF16_ERRORS[path][tensor]
        assert 1e-4 < error <= 2 * theirs, f"in bf16, {tensor} has {error / theirs:.2f} of diffusers' error"


def can_run(path):
    text = path.read_text()
    if ".heic" in text and not (BUILD / "lib/libmutoscope-heif.so").exists():
        missing = "libheif"
    elif re.search('"(-i|--end-img|--prefix-video|--keyframe|--audio|--ref-\\w+)"', text) and not shutil.which(
        "ffmpeg"
    ):
        missing = "ffmpeg"
    else:
        return True
    print(f"SKIPPED {name_of(path)}: it needs {missing}")
    return False


def passes(check, path):
    """The result is None if the case is skipped. A case with no -m looks at the demo, which a bundle lacks."""
    with tempfile.TemporaryDirectory() as out:
        try:
            check(path, Path(out), *sys.argv[1:])
        except Exception as fault:
            if "the demos module can't be loaded" in str(fault):
                print(f"SKIPPED {name_of(path)}: it needs the demos", flush=True)
                return None
            print(f"FAIL {name_of(path)}: {str(fault).strip()[-400:]}", flush=True)
            return False
    return True


if __name__ == "__main__":
    with ThreadPoolExecutor(min(8, os.cpu_count())) as pool:
        runnable = list(filter(can_run, CASES))
        checks = [(check_bf16, path) for path in runnable if path in BF16_ERRORS]
        checks += [(check_case, path) for path in runnable]
        results = list(pool.map(lambda both: passes(*both), checks))
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    sys.exit(0 if True in results and False not in results else 1)
