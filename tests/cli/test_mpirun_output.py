"""mpirun mixes stdout and stderr if both have output waiting. The first two tests play an mpirun that reads late."""

import json
import select
import subprocess

import pytest
from support import BUILD, PROGRAM, run

PLAN_WITH_A_NOTE = ["generate", "--dry-run", "--json", "-p"]
LONG_PROMPT = "a red circle " * 900  # more than mpirun reads at once


def start():
    command = [PROGRAM, *PLAN_WITH_A_NOTE, LONG_PROMPT]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def has_output(pipe, seconds):
    return bool(select.select([pipe], [], [], seconds)[0])


def test_stdout_waits_until_stderr_is_read(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "1")
    with start() as program:
        assert has_output(program.stderr, 60)
        assert not has_output(program.stdout, 0.5)
        stdout, stderr = program.communicate(timeout=60)
    assert json.loads(stdout)["settings"]["prompt"] == LONG_PROMPT
    assert stderr.startswith("note: ")


def test_it_does_not_wait_for_ever(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "1")
    with start() as program:
        came_with_stderr_unread = has_output(program.stdout, 60)
        stdout = program.communicate(timeout=60)[0]
    assert came_with_stderr_unread
    assert json.loads(stdout)["settings"]["prompt"] == LONG_PROMPT


@pytest.mark.skipif(not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="built without Open MPI")
def test_a_long_report_and_its_notes_come_whole_through_mpirun():
    done = run(*PLAN_WITH_A_NOTE, LONG_PROMPT, ranks=2)
    assert json.loads(done.stdout)["settings"]["prompt"] == LONG_PROMPT
    assert "note: the prompt is cut" in done.stderr
    assert "a red circle a red circle" not in done.stderr
