"""The manual's examples run as they are written, and all that it names exists."""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from support import BUILD, PROGRAM, ROOT, run

PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCK = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)
FLAG = re.compile(r"(?<![\w-])(--[a-z][\w-]*|-[a-zA-Z]\b)")
DEFAULT_URL = "http://127.0.0.1:1234"


def blocks_of(page, *kinds):
    return [(kind, code.replace("\\\n", "")) for kind, code in BLOCK.findall(PAGES[page]) if kind in kinds]


def examples_of(page):
    """Every `sh` and `python` block that doesn't call make. One that needs real models is fenced as `sh real`."""
    return [block for block in blocks_of(page, "sh", "python") if not re.search("^make ", block[1], re.MULTILINE)]


def prose_of(page):
    return BLOCK.sub("", PAGES[page])


def quoted_in(page):
    return re.findall("`([^`]+)`", prose_of(page))


@functools.cache
def help_of(*command):
    return run(*command, "--help").stdout


def subcommands_of(*command):
    return re.findall(r"^  (\w+)", help_of(*command).partition("SUBCOMMANDS:")[2], re.MULTILINE)


def flags_of(*command):
    return set(FLAG.findall(" ".join(re.findall(r"^ {2,10}((?:-\S+, +)*--\S+)", help_of(*command), re.MULTILINE))))


def all_flags(*command):
    return flags_of(*command).union(*(all_flags(*command, name) for name in subcommands_of(*command)))


@contextlib.contextmanager
def serving(command):
    """Gives the URL of a server on a free port, all of whose jobs must complete."""
    words = [*shlex.split(command, comments=True), "--listen-port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = server.stdout.readline()
            assert line.startswith("listening on ")
            url = line.split()[-1]
            yield url
            deadline = time.monotonic() + 90
            while statuses := {job["status"] for job in httpx.get(f"{url}/v1/videos").json()["data"]} - {"completed"}:
                assert "failed" not in statuses
                assert time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            server.terminate()


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The scratch folder, as the README's quick start leaves the top of a checkout."""
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "models").symlink_to(ROOT / "models")
    (tmp_path / ".curlrc").write_text("fail\n")  # so that an HTTP error is one of curl's too
    monkeypatch.setenv("PATH", str(PROGRAM.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"))
    monkeypatch.setenv("CURL_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("MUTOSCOPE_API_KEY", raising=False)


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)])
def test_the_examples_run(page):
    def check(*command):
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"

    if any(code.startswith("curl ") for _, code in examples_of(page)) and not shutil.which("curl"):
        pytest.skip("curl is not installed")
    url, script = None, ""
    with contextlib.ExitStack() as servers:
        for kind, written in examples_of(page):
            if written.startswith("mutoscope serve"):
                url = servers.enter_context(serving(written))
                continue
            assert url or DEFAULT_URL not in written, "no earlier block starts the server"
            code = written.replace(DEFAULT_URL, url or "")
            if kind == "sh":
                check("bash", "-euo", "pipefail", "-c", code)
            else:
                script += code  # a page's Python is one program
        if script:
            check(sys.executable, "-c", script)
    for _, code in examples_of(page):
        for output in re.findall(r'(?: -o |output="|write_to_file\(")([\w.-]+)', code):
            assert Path(output).stat().st_size > 0


def test_enough_is_found():
    kinds = [kind for page in PAGES for kind, _ in examples_of(page)]
    assert kinds.count("sh") >= 12
    assert kinds.count("python") >= 5
    assert len(all_flags()) >= 100
    # A block of another kind would go unchecked.
    fences = {kind for text in PAGES.values() for kind, _ in BLOCK.findall(text)}
    assert fences <= {"sh", "sh real", "python", "cpp", "cmake", "json", "text"}


def test_each_command_takes_the_flags_that_it_is_shown_with():
    lines = [line for page in PAGES for _, code in blocks_of(page, "sh", "sh real") for line in code.splitlines()]
    calls = [call for line in lines for call in re.findall(r"\bmutoscope (.*)", line.partition("#")[0])]
    assert len(calls) >= 40
    for call in calls:
        words = shlex.split(call)
        command = words[: 2 if words[0] == "lora" else 1]
        assert command[-1] in subcommands_of(*command[:-1]), call
        assert set(filter(FLAG.fullmatch, words)) <= flags_of(*command), call


def test_the_flags_in_the_text_exist():
    # Those that --help hides, the tools', and those of mpirun, Slurm, CMake and pip.
    sources = [ROOT / "cli/parse.cpp", *ROOT.glob("tools/**/*.py")]
    known = all_flags().union(*(FLAG.findall(path.read_text()) for path in sources))
    known |= {"--allow-run-as-root", "--oversubscribe", "--bind-to", "--config-settings"}
    for page in PAGES:
        ours = [words for words in quoted_in(page) if re.match(r"-|mutoscope ", words)]
        assert {flag for words in ours for flag in FLAG.findall(words)} - known == set(), page


def test_every_flag_is_documented():
    assert all_flags() - set(FLAG.findall("\n".join(PAGES.values()))) == set()


def anchors_of(path):
    titles = re.findall("^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_paths_and_targets_exist(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link
    for words in quoted_in(page):
        if re.fullmatch(r"(cli|cmake|examples|include|models|python|server|src|tests|tools)/[\w./-]*", words):
            assert (ROOT / words).exists(), words
        for module in re.findall(r"\btools(?:\.\w+)+", words):
            assert (ROOT / f"{module.replace('.', '/')}.py").exists(), module
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    commands = quoted_in(page) + [line for _, code in blocks_of(page, "sh") for line in code.splitlines()]
    assert {found[1] for line in commands if (found := re.match(r"make ([a-z][\w-]*)", line))} <= set(targets)


def test_the_readme_links_every_page():
    assert {page for page in PAGES if f"]({page})" not in PAGES["README.md"]} == {"README.md"}


def test_the_cpp_is_that_of_the_examples():
    """`make test-install` builds and runs those."""
    blocks = [block for page in PAGES for block in blocks_of(page, "cpp", "cmake")]
    assert blocks
    for kind, code in blocks:
        assert code in (ROOT / "examples" / {"cpp": "generate.cpp", "cmake": "CMakeLists.txt"}[kind]).read_text()
