"""Follows docs/extending.md in a copy of the sources, builds that, and uses it from every front."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from downloads import weights_fetched
from support import BUILD, ROOT, made, read_tensors, refused, run, write_tensors

from tests.cli.conftest import hub, in_a_scratch_folder, start_hub  # noqa: F401
from tests.server.serving import Server, error_in

COPY = BUILD / "extending"
PROGRAM = COPY / "build/bin/mutoscope"
SOURCES = [
    "CMakeLists.txt",
    "cli",
    "cmake",
    "examples",
    "include",
    "models",
    "presets",
    "python",
    "server",
    "src",
    "tools",
]
# These are all the lines that change, each after the one that is its key.
EDITS = {
    "src/families/registry.cpp": ("      FAMILY(magi),\n", "      FAMILY(toy),\n"),
    "include/mutoscope/request.h": ("  std::string inputs;\n", "  std::string depth_map;\n"),
    "src/settings/table.cpp": (
        "  constexpr double kHuge = 1e30;\n  return {\n",
        'Make(input_file, &R::depth_map, "depth_map", "--depth-map", video, "a new file").for_every_model(),\n',
    ),
}
JOB = {"prompt": "a", "seed": 7, "size": "16x16", "frames": 3}
TOY = ["-m", "toy", "--backend", "reference"]
FLAGS = ["generate", *TOY, "-p", "a", "-s", 7]


@pytest.fixture(scope="module", autouse=True)
def extended():
    shutil.rmtree(COPY, ignore_errors=True)
    COPY.mkdir()
    subprocess.run(["cp", "-r", *SOURCES, COPY], cwd=ROOT, check=True)
    shutil.copytree(ROOT / "tests/extending/toy", COPY / "src/families/toy")
    for path, (old, new) in EDITS.items():
        before, after = (COPY / path).read_text().split(old)
        (COPY / path).write_text(before + old + new + after)

    cache = (BUILD / "CMakeCache.txt").read_text().splitlines()
    tools = [f"-D{line}" for line in cache if line.startswith(("CMAKE_PREFIX_PATH:", "CMAKE_CXX_COMPILER:"))]
    tools += [f"-D{line}" for line in cache if line.startswith("CMAKE_CXX_COMPILER_LAUNCHER:")]
    # The build is unoptimised and has only the reference back end, since that compiles soonest.
    least = ["-DCMAKE_BUILD_TYPE=None", "-DMUTOSCOPE_CPU=OFF", "-DMUTOSCOPE_CUDA=OFF", "-DMUTOSCOPE_TESTS=OFF"]
    subprocess.run(["cmake", "-G", "Ninja", "-B", "build", *tools, *least], cwd=COPY, check=True)
    subprocess.run(["cmake", "--build", "build", "-j", str(len(os.sched_getaffinity(0)))], cwd=COPY, check=True)


@pytest.fixture(autouse=True)
def toy(in_a_scratch_folder):  # noqa: F811
    """Its velocity is the sample itself, and its pixels are the first three channels."""
    for part, outputs in {"transformer": 4, "pixel_head": 3}.items():
        Path("toy", part).mkdir(parents=True)
        Path("toy", part, "config.json").write_text("{}")
        weights = {"mix.weight": np.eye(outputs, 4), "mix.bias": np.zeros(outputs)}
        write_tensors(f"toy/{part}/diffusion_pytorch_model.safetensors", weights)
    Path("toy/model_index.json").write_text(json.dumps({"_class_name": "ToyPipeline"}))


def video_from_the_command_line(*arguments):
    run(*FLAGS, *arguments, "-o", "toy.mp4", program=PROGRAM)
    return Path("toy.mp4").read_bytes()


def test_a_new_family_runs_from_the_command_line():
    one_step = made(*FLAGS, "--sigmas", "1,0.5", program=PROGRAM)
    two_steps = made(*FLAGS, "--sigmas", "1,0.75,0.5", program=PROGRAM)
    # Each of Euler's steps scales the sample by one less the step's length.
    np.testing.assert_allclose(two_steps["latents"], one_step["latents"] * 0.75 * 0.75 / 0.5, rtol=1e-5)
    pixels = two_steps["latents"][0, :3].transpose(1, 2, 3, 0).clip(-1, 1)
    np.testing.assert_allclose(two_steps["video"], (pixels + 1) / 2, atol=1e-6)
    assert "Toy" in run("info", "toy", program=PROGRAM).stdout


def test_a_new_family_has_the_samplers_that_it_lists_and_no_other_setting():
    plain, other = (made(*FLAGS, "--sampling-method", name, program=PROGRAM) for name in ("euler", "res_multistep"))
    assert not np.allclose(plain["latents"], other["latents"])
    assert "--cfg-scale" in refused(*FLAGS, "--cfg-scale", 3, program=PROGRAM)


def test_a_new_familys_own_part_is_downloaded_fingerprinted_and_safe_from_the_output(hub):  # noqa: F811
    hub.put_folder("acme/toy", Path("toy"))
    made(*FLAGS, "-m", "acme/toy", "--no-decode", program=PROGRAM)
    assert weights_fetched(hub) == {"transformer"}
    assert b'"pixel_head"' in video_from_the_command_line("-m", "acme/toy")
    refused(*FLAGS, "-o", "toy/pixel_head/diffusion_pytorch_model.safetensors", program=PROGRAM)


def test_a_new_family_runs_from_the_server():
    with Server(*TOY, program=PROGRAM) as server:
        assert server.make(JOB) == video_from_the_command_line()


def test_a_new_family_and_a_new_setting_work_from_python():
    Path("depth.bin").write_text("depth")
    keywords = {"model": "toy", "backend": "reference", "seed": 7, "depth_map": "depth.bin", "output": "p.safetensors"}
    code = f"import mutoscope; mutoscope.generate('a', **{keywords})"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(COPY / "build/python")}, check=True
    )
    np.testing.assert_array_equal(read_tensors("p.safetensors")["video"], made(*FLAGS, program=PROGRAM)["video"])


def test_a_new_file_setting_is_refused_as_a_path_over_http_and_taken_as_an_upload():
    secret = Path("secret.bin").resolve()
    secret.write_text("the operator's")
    with Server(*TOY, program=PROGRAM) as server:
        for response in (
            server.post(JOB | {"depth_map": str(secret)}),
            server.post(JOB | {"depth_map": {"image_url": secret.as_uri()}}),
            server.http.post("/v1/videos", data=JOB, files={"depth_map": (None, str(secret))}),
        ):
            assert error_in(response, 400)["param"] == "depth_map"
        upload = server.http.post("/v1/videos", data=JOB, files={"depth_map": b"depth"}).raise_for_status()
        assert b"depth_map" in server.content(upload.json()["id"])


def test_a_new_file_setting_is_safe_from_the_output_and_its_path_stays_out_of_the_record():
    Path("private").mkdir()
    Path("private/depth.mp4").write_text("depth")
    video = video_from_the_command_line("--depth-map", "private/depth.mp4")
    assert b"depth.mp4" in video
    assert b"private" not in video
    refused(*FLAGS, "--depth-map", "private/depth.mp4", "-o", "private/depth.mp4", program=PROGRAM)
    assert Path("private/depth.mp4").read_text() == "depth"
