"""Batches: each take is the same job alone, and one that fails or is stopped costs no other."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from adapters import write_adapter
from downloads import TINY, VAE, cache, failure, weights_fetched
from footage import IMAGES, MODELS, each, start_of
from forms import weights_of
from outputs import files, running
from quantized import write_gguf
from support import BUILD, QWEN, WAN, read_tensors, refused, report, run, write_tensors

T2V = MODELS["t2v"].sized(1)
MANY_TOKENS = MODELS["t2v"].sized(3, "-W", 304, "-H", 240, "--cfg-scale", 1, "--no-decode")
TAKES = ["-o", "{n}.safetensors"]
needs_mpi = pytest.mark.skipif(
    not shutil.which("mpirun") or not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="there is no Open MPI"
)


def assert_as_alone(job, batch, alone, **options):
    """`alone` has each take's own flags. Whole files are compared, so the records are too."""
    takes = report(*job, *batch, *TAKES, **options)["takes"]
    assert len(takes) == len(alone)
    for take, flags in zip(takes, alone, strict=True):
        run(*job, *flags, "-o", "alone.safetensors", **options)
        assert Path(take["output"]).read_bytes() == Path("alone.safetensors").read_bytes(), take["label"]
    assert len({read_tensors(take["output"])["latents"].tobytes() for take in takes}) > 1
    return takes


def write_lora(name="ink.safetensors", seed=0):
    weights = {key: w for key, w in weights_of(WAN / "t2v/transformer").items() if key.startswith("blocks.")}
    write_adapter(name, "lora", weights, seed)


def labels(*flags):
    return [take["label"] for take in report(*T2V, *flags, "--dry-run")["takes"]]


@each("two_experts", "ltx_stages", "h3", "causal", "magi")
def test_takes_of_every_family_are_as_alone(model):
    job = model.sized(1, *start_of(model), "-s", 7)
    sweep = ["-b", 2, "--sweep", "prompt=a fox,a red hen"]
    takes = report(*job, *sweep, *TAKES)["takes"]
    assert [take["seed"] for take in takes] == [7, 8, 7, 8]
    # The third take encodes a new prompt beside kept weights, and the fourth takes over its embeddings.
    run(*job, "-p", "a red hen", "-s", 8, "-o", "alone.safetensors")
    assert Path("4.safetensors").read_bytes() == Path("alone.safetensors").read_bytes()


@pytest.mark.parametrize("flags", [["--lora-apply-mode", "immediately"], ["--lora-apply-mode", "at_runtime"], "gguf"])
def test_lora_strengths_leave_nothing_behind(flags):
    write_lora()
    if flags == "gguf":
        write_gguf("model.gguf", weights_of(WAN / "t2v/transformer"))
        flags = ["--diffusion-model", "model.gguf", "--config", WAN / "t2v/transformer/config.json"]
    strengths = ["1", "0", "0.5/1", "-0.5"]
    batch = ["--lora", "ink.safetensors", "--sweep", "lora=" + ",".join(strengths)]
    assert_as_alone([*T2V, *flags], batch, [["--lora", f"ink.safetensors:{strength}"] for strength in strengths])


def test_a_text_encoders_lora_changes_the_embeddings():
    weights = {key: w for key, w in weights_of(WAN / "t2v/text_encoder").items() if "SelfAttention.v" in key}
    write_adapter("text.safetensors", "lora", weights, prefix="text_encoders.umt5xxl.transformer.")
    uses = ["text.safetensors", "text.safetensors:0.5", "none"]
    assert_as_alone(T2V, ["--sweep", "lora=" + ",".join(uses)], [["--lora", uses[0]], ["--lora", uses[1]], []])


@pytest.mark.parametrize(
    ("job", "name", "values"),
    [
        (MANY_TOKENS, "attention-density", ["0.3", "1"]),
        (MODELS["magi"].sized(1, "--cache-mode", "flowcache", "--cache-warmup", 1), "cache-threshold", ["100", "0"]),
        (MODELS["t2v"].sized(1, "--rewriter", QWEN / "moe", "--max-tokens", 4), "seed", ["1", "2"]),
        (MODELS["ti2v"].sized(1), "init-img", [IMAGES / "first.png", IMAGES / "last.png"]),
        (MODELS["ltx"].sized(1, "--no-decode"), "sigmas", ["[1,0.5]", "1 0.7 0.2"]),
        (
            MODELS["ltx"].sized(1, "--image-crf", 0, "--no-decode"),
            "keyframe",
            [f"0:{IMAGES}/first.png", f"8:{IMAGES}/first.png:0.5"],
        ),
        (T2V, "type", ["int8", "bf16"]),
        (T2V, "video-frames", ["9", "1"]),
        (T2V, "model", [WAN / "ti2v", WAN / "t2v"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sweep_of_any_setting_is_as_alone(job, name, values):
    sweep = ["--sweep", f"{name}={','.join(map(str, values))}"]
    assert_as_alone(job, sweep, [[f"--{name}", value] for value in values])


def test_takes_that_are_tiled_are_as_alone():
    job = [*T2V, "-H", 256, "--video-frames", 1, "--steps", 1, "--max-memory", "102MB"]
    takes = assert_as_alone(job, ["--sweep", "W=32,256,32"], [["-W", width] for width in (32, 256, 32)])
    assert [take["plan"]["networks"]["vae"]["tiles"] > 1 for take in takes] == [False, True, False]


@needs_mpi
def test_ranks_split_each_take_as_alone_and_go_past_failures():
    write_lora()
    job = [*T2V, "--lora", "ink.safetensors"]
    sweep = ["--sweep", "cfg-scale=5,-1,1", "--sweep", "lora=1e30,1", "--sweep", "type=f32,none"]
    done = run(*job, *sweep, *TAKES, "--grid", "grid.png", "--json", ranks=2, status=1)
    takes = json.loads(done.stdout)["takes"]
    assert [take["n"] for take in takes if "error" not in take] == [2, 6]
    assert "NaN" in takes[0]["error"]
    assert Path("grid.png").exists()
    assert [takes[i]["settings"]["guidance_ranks"] for i in (1, 5)] == [2, 1]
    run(*job, "--cfg-scale", 1, "-o", "alone.safetensors", ranks=2)
    assert Path("6.safetensors").read_bytes() == Path("alone.safetensors").read_bytes()


@needs_mpi
def test_ranks_share_random_seeds_and_piped_prompts():
    flags = ["generate", "-t", 1, "--steps", 1, "--no-decode", "--prompts", "/dev/stdin", "--sweep", "seed=-1", "-b", 2]
    takes = report(*flags, input="a cat\na dog\n", ranks=2)["takes"]
    assert [take["settings"]["prompt"] for take in takes] == ["a cat", "a cat", "a dog", "a dog"]
    assert [take["seed"] - takes[0]["seed"] for take in takes] == [0, 1, 0, 1]


def test_a_tag_adds_to_a_typed_lora_as_it_does_alone():
    write_lora()
    Path("p.txt").write_text("a fox<lora:ink:0.5>\na hen\n")
    job = ["generate", *T2V[3:], "--lora", "ink.safetensors"]
    assert_as_alone(job, ["--prompts", "p.txt"], [["-p", "a fox<lora:ink:0.5>"], ["-p", "a hen"]])


def test_prompts_are_read_however_the_file_was_saved():
    write_lora()
    Path("p.txt").write_bytes("\ufeffa fox \r\n\r\n  \r\ncafé <lora:ink:0.5>\ra hen".encode())
    job = [word for word in T2V if word not in ("-p", "a fox")]
    assert_as_alone(job, ["--prompts", "p.txt"], [["-p", text] for text in ("a fox", "café <lora:ink:0.5>", "a hen")])
    for content, words in [("a fox".encode("utf-16"), "UTF-16"), (b" \n", "empty"), (b"a\n" * 1001, "more than 1000")]:
        Path("p.txt").write_bytes(content)
        assert words in refused(*job, "--prompts", "p.txt")


def test_a_lora_is_swept_by_any_of_its_names():
    write_lora()
    write_lora("oil.safetensors", 1)
    job = [*T2V, "--lora", "ink.safetensors:0.3", "-p", "a <lora:oil:0.7>fox", "--dry-run"]
    for name, expected in [
        ("ink", [2, 0.7]),
        ("lora:oil", [0.3, 2]),
        ("ink.safetensors", [2, 0.7]),
        ("lora:all", [2, 2]),
    ]:
        (take,) = report(*job, "--sweep", f"{name}=2")["takes"]
        assert [lora["strengths"][0] for lora in take["settings"]["loras"]] == expected
    assert "lora:ink" in refused(*job, "--sweep", "lora=0,1")


def test_the_order_reopens_the_model_seldom():
    assert labels("--sweep", "--cfg_scale=.5, +2,", "--sweep", "type=f32,bf16", "-b", 2, "-s", 1) == [
        f"type={kind}, cfg_scale={scale}, seed={seed}"
        for kind in ("f32", "bf16")
        for scale in (".5", "+2")
        for seed in (1, 2)
    ]


def test_labels_show_no_folders_and_no_private_prompts():
    assert labels("--sweep", f"vae={WAN}/t2v/vae/") == ["vae=vae"]
    sweep = ["--sweep", "n='blurry, dark',\"\""]
    assert labels(*sweep) == ["negative_prompt=blurry, dark", "negative_prompt="]
    assert labels(*sweep, "--no-record") == ["negative_prompt 1", "negative_prompt 2"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-b", 0], "from 1 to 1000"),
        (["-b", 600, "--sweep", "steps=1,2"], "1200 takes"),
        (["--sweep", "steps"], "needs a name and values"),
        (["--sweep", "steps="], "no values"),
        (["--sweep", "stesp=1,2"], "'stesp' can't be swept"),
        (["--sweep", "steps=1,two"], "'two'"),
        (["--sweep", "steps=1", "--sweep", "--steps=2"], "twice"),
        (["--sweep", "output=a.mp4,b.mp4"], "changes no video"),
        (["--sweep", "lora=0,1"], "no such LoRA"),
        (["--sweep", "sigmas=[1,0.5"], "no closing ]"),
        (["--sweep", "steps=-1,-2"], "no take can be made"),
        (["-b", 3, "--lora", "typo.safetensors"], "typo.safetensors"),
        (["-b", 3, "--max-memory", "1M"], "Raise --max-memory"),
        (["-b", 3, "-m", "/no/model"], "/no/model"),
        (["-b", 3, "-o", "nowhere/a.mp4"], "folder does not exist"),
    ],
)
def test_a_mistake_in_all_takes_is_refused_before_any_work(flags, words):
    assert words in refused(*T2V, *flags)


def test_failed_takes_are_named_and_the_rest_are_made():
    write_lora()
    flags = ["--sweep", "lora=missing.safetensors,ink.safetensors:1e30,none", "--sweep", "max-memory=1M,1G"]
    done = run(*T2V, *flags, *TAKES, status=1)
    assert files() == ["6.safetensors", "ink.safetensors"]
    assert "lora=none) failed: this job needs" in done.stderr
    assert "lora=missing.safetensors) failed: missing.safetensors" in done.stderr
    assert "NaN" in done.stderr.partition("take 5 of 6")[2]
    assert done.stderr.endswith("5 of 6 takes failed: takes 1, 2, 3, 4, 5\n")
    run(*T2V, "-o", "alone.safetensors")
    assert Path("6.safetensors").read_bytes() == Path("alone.safetensors").read_bytes()


def test_takes_never_share_a_name():
    job = [*T2V, "--no-decode", "-s", 5]
    run(*job, "-o", "one{seed}-{n}.safetensors")
    run(*job, "--sweep", "steps=1,2", "-o", "s{seed}.safetensors")
    Path("output_1.safetensors").write_text("earlier")
    run(*job, "-b", 2)
    stems = ["one5-1", "output_1-2", "output_1", "output_2", "s5_1", "s5_2"]
    assert files() == [f"{stem}.safetensors" for stem in stems]
    assert Path("output_1.safetensors").read_text() == "earlier"


def test_no_take_replaces_what_another_reads_or_wrote():
    for name in ("0.png", "1.png"):
        shutil.copy(IMAGES / "first.png", name)
    job = MODELS["ti2v"].sized(0, "--sweep", "i=0.png,1.png")
    assert "one of the inputs" in run(*job, "-o", "{n}.png", status=1).stderr
    assert Path("1.png").read_bytes() == Path("0.png").read_bytes()

    Path("2.safetensors").symlink_to("1.safetensors")
    run(*T2V, "-b", 2, *TAKES, status=1)
    assert report("info", "1.safetensors")["seed"] == 42

    Path("p_1.safetensors").write_text("a\nb\n")
    run("generate", "--steps", 1, "--no-decode", "--prompts", "p_1.safetensors", "-o", "p.safetensors", status=1)
    assert Path("p_1.safetensors").read_text() == "a\nb\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_batch_goes_on_with_the_rest(number):
    write_lora()
    job = [*T2V, "--no-decode", "--lora", "ink.safetensors", "--sweep", "steps=1,2,3,5000"]

    def stopped():
        with running(job) as process:
            said = ""
            while "5000 steps" not in said:
                said += process.stderr.readline()
                assert process.poll() is None, said
            process.send_signal(number)
            said += process.communicate(timeout=60)[1]
        return [n for n in (1, 2, 3) if f"take {n} of 4" in said], said

    made, said = stopped()
    assert made == [1, 2, 3]
    assert ("3 finished takes" in said and "same command" in said) == (number == signal.SIGINT)
    Path("output_2.safetensors").unlink()
    assert stopped()[0] == [2]
    write_lora(seed=1)
    assert stopped()[0] == [1, 2, 3]

    job[-1] = "steps=1,2,3,4"
    takes = report(*job)["takes"]
    assert [take.get("made_before") for take in takes] == [True, True, True, None]
    assert takes[0]["output"] == "output_1-2.safetensors"
    assert not list(Path.cwd().glob("*.batch"))
    assert not any("made_before" in take for take in report(*job)["takes"])


def test_a_file_with_the_lists_name_is_left_alone():
    Path("1.safetensors.batch").write_text("mine")
    run(*T2V, "--no-decode", "-b", 2, *TAKES)
    assert Path("1.safetensors.batch").read_text() == "mine"


def test_a_dry_run_lists_the_takes_and_writes_nothing():
    listing = run(*T2V, "--sweep", "steps=2,-1", "-b", 2, "--grid", "g.mp4", "--dry-run", status=1).stdout
    assert "take 2 (steps=2, seed=43): output_2.mp4" in listing
    assert "take 3 (steps=-1, seed=42): would fail: --steps is -1" in listing
    assert "The batch has 4 takes" in listing
    assert files() == []


def test_only_what_the_takes_need_is_downloaded(hub):
    write_lora()
    hub.put("acme/loras", "ink.safetensors", Path("ink.safetensors").read_bytes())
    sweep = ["--sweep", "lora=acme/loras/ink.safetensors,acme/loras/typo.safetensors"]
    plan = report(*TINY, "--no-decode", *sweep, "--dry-run", status=1)
    assert plan["takes"][0]["download_bytes"] > Path("ink.safetensors").stat().st_size
    assert plan["estimate"]["total"] == plan["takes"][0]["estimate"]["total"]
    run(*TINY, "--no-decode", *sweep, "-b", 2, *TAKES, status=1)
    assert files() == ["1.safetensors", "2.safetensors", "ink.safetensors"]
    fetched = weights_fetched(hub)
    assert any("transformer" in path for path in fetched)
    assert not any("vae" in path for path in fetched)


def test_a_large_download_waits_for_a_take_that_can_be_made(hub):
    write_tensors("vae", read_tensors(WAN / "t2v" / VAE) | {"encoder.spare.weight": np.zeros(63_000_000, "f4")})
    hub.put("acme/wan", VAE, Path("vae").read_bytes())
    Path("vae").unlink()
    assert "--steps is -1" in failure(*TINY, "--sweep", "steps=-1,-2")
    assert None not in hub.ranges_of(VAE)
    run(*TINY, "--sweep", "steps=-1,1", *TAKES, status=1)
    assert files() == ["2.safetensors"]
    shutil.rmtree(cache())


def test_swept_names_are_found_in_the_models_folder():
    Path("models/loras").mkdir(parents=True)
    write_lora("models/loras/ink.safetensors")
    job = [*T2V, "--models-dir", "models"]
    assert_as_alone(job, ["--sweep", "lora=ink.safetensors,none"], [["--lora", "ink.safetensors"], []])


def test_a_batch_of_remakes_keeps_the_original():
    run(*T2V, "-o", "2.safetensors")
    original = Path("2.safetensors").read_bytes()
    job = ["generate", "--from", "2.safetensors", *T2V[1:]]
    assert "one of the inputs" in run(*job, "--sweep", "seed=42,43", *TAKES, status=1).stderr
    assert Path("1.safetensors").read_bytes() == Path("2.safetensors").read_bytes() == original


def test_a_sweep_gives_a_preset_the_image_that_it_needs():
    preset = {"settings": {"model": str(WAN / "ti2v"), "width": 64, "height": 64, "frames": 1, "steps": 1}}
    Path("mine.json").write_text(json.dumps(preset["settings"] | {"needs": ["init_image"]}))
    images = [IMAGES / "first.png", IMAGES / "last.png"]
    sweep = ["--sweep", f"i={images[0]},{images[1]}"]
    assert_as_alone(["generate", "--preset", "mine.json", "-p", "a fox"], sweep, [["-i", path] for path in images])
    run("generate", "--preset", "mine.json", "-p", "a fox", "--sweep", f"i=typo.png,{images[0]}", status=1)
    assert Path("output_2.mp4").exists()
