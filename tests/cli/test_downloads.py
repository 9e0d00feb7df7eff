"""Names on Hugging Face. All but the last test talk only to mocks on 127.0.0.1."""

import hashlib
import json
import os
import shutil
import ssl
import subprocess
import time
from pathlib import Path

import forms
import numpy as np
import pytest
from mock_hub import COMMIT, MockHub, entry_of
from outputs import interrupt
from support import BUILD, FOX, LTX, MAGI, PROGRAM, ROOT, WAN, made, read_tensors, report, run, write_tensors
from test_single_files import LTX_JOB, assert_same, comfy_wan, kijai_ltx, ltx_parts, scale_of, write_json

TINY = ["generate", *FOX, "-m", "acme/wan"]
TRANSFORMER = "transformer/diffusion_pytorch_model.safetensors"
VAE = "vae/diffusion_pytorch_model.safetensors"
LORA = ROOT / "tests/cases/wan_lora/first.safetensors"
QWEN = ROOT / "tests/cases/qwen3_moe/dense"


@pytest.fixture
def start_hub(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    hubs = []

    def start(**options):
        hubs.append(MockHub(**options))
        hubs[-1].put_folder("acme/wan", WAN / "t2v")
        return hubs[-1]

    yield start
    for started in hubs:
        started.close()


@pytest.fixture
def hub(start_hub, monkeypatch):
    started = start_hub()
    monkeypatch.setenv("HF_ENDPOINT", started.url + "/")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    return started


def cache(name="acme--wan"):
    return Path(os.environ["HF_HOME"], "hub", f"models--{name}")


def weights_fetched(hub):
    return {path.split("/")[0] for path in hub.fetched() if not path.endswith(".json")}


def failure(*arguments, status=2):
    return run(*arguments, status=status).stderr.splitlines()[-1]


def assert_cache_is_sound(hub):
    for path, data in hub.files["acme/wan"].items():
        assert (cache() / "snapshots" / hub.commit / path).read_bytes() == data
    assert not list(cache().glob("blobs/*.incomplete"))


def test_a_name_gives_its_folders_video_from_a_cache_laid_out_as_pythons(hub):
    done = run(*TINY, "-o", "hub.safetensors")
    assert "100% of" in done.stderr
    assert np.array_equal(read_tensors("hub.safetensors")["video"], made(*TINY, "-m", WAN / "t2v")["video"])
    assert_cache_is_sound(hub)
    assert (cache() / "refs/main").read_text() == COMMIT
    blob = hub.entries["acme/wan"][VAE]["lfs"]["oid"]
    assert (cache() / "snapshots" / COMMIT / VAE).readlink() == Path("../../../blobs", blob)
    assert (cache().parent / ".locks" / cache().name / f"{blob}.lock").exists()
    assert sorted(path.name for path in cache().iterdir()) == ["blobs", "refs", "snapshots"]
    assert report("info", "hub.safetensors")["model"] == f"acme/wan@{COMMIT}"

    hub.seen.clear()
    assert "download" not in run(*TINY).stderr
    assert hub.fetched() == set()


def test_only_one_variant_of_the_weights_is_fetched(hub):
    hub.put_folder("acme/sharded", WAN / "t2v_odd_heads")
    needed = set(hub.files["acme/sharded"])
    for path in (
        "README.md",
        "all-in-one.safetensors",
        "assets/demo.mp4",
        "vae/diffusion_pytorch_model.bin",
        "vae/diffusion_pytorch_model.fp16.safetensors",
        "transformer/diffusion_pytorch_model-00001-of-00009.safetensors",
        "tokenizer/spiece.model",
    ):
        hub.put("acme/sharded", path, b"not needed")
    run(*TINY, "-m", "acme/sharded")
    assert hub.fetched() == needed


@pytest.mark.parametrize(
    ("flags", "embeddings", "parts"),
    [
        (["--no-decode"], [], {"transformer", "text_encoder"}),
        (["--vae", WAN / "t2v/vae"], [], {"transformer", "text_encoder"}),
        (["--t5xxl", WAN / "t2v/text_encoder/model.safetensors"], [], {"transformer", "vae"}),
        (["--diffusion-model", WAN / "t2v" / TRANSFORMER], [], {"text_encoder", "vae"}),
        ([], ["prompt_embeds", "negative_prompt_embeds"], {"transformer", "vae"}),
        (["--cfg-scale", 1], ["prompt_embeds"], {"transformer", "vae"}),
        ([], ["prompt_embeds"], {"transformer", "text_encoder", "vae"}),
    ],
)
def test_parts_that_the_job_does_not_read_stay_away(hub, flags, embeddings, parts):
    if embeddings:
        width = json.loads((WAN / "t2v/transformer/config.json").read_text())["text_dim"]
        write_tensors("given.safetensors", dict.fromkeys(embeddings, np.ones((1, 4, width))))
        flags = [*flags, "--inputs", "given.safetensors"]
    run(*TINY, *flags)
    assert weights_fetched(hub) == parts
    assert ("tokenizer/tokenizer.json" in hub.fetched()) == ("text_encoder" in parts or not embeddings)


def test_decode_fetches_only_what_decodes(hub):
    hub.put_folder("acme/ltx", LTX / "distilled")
    size = ["-W", 64, "-H", 64, "--video-frames", 9, "--sigmas", "1,0.5"]
    whole = made("generate", "-p", "rain", *size, "-m", LTX / "distilled")
    shutil.move("made.safetensors", "latents.safetensors")
    assert np.array_equal(made("decode", "latents.safetensors", "-m", "acme/ltx")["audio"], whole["audio"])
    assert weights_fetched(hub) == {"vae", "audio_vae", "vocoder"}
    assert np.array_equal(made("generate", "-p", "rain", *size, "-m", "acme/ltx")["video"], whole["video"])


def test_a_given_transformer_replaces_only_the_low_noise_expert(hub):
    hub.put_folder("acme/two", WAN / "two_experts")
    run(*TINY, "-m", "acme/two", "--diffusion-model", WAN / "two_experts/transformer_2")
    assert weights_fetched(hub) == {"transformer", "text_encoder", "vae"}


def test_one_of_magis_models_comes_with_the_shared_parts(hub):
    hub.put_folder("acme/magi", MAGI / "distill/vae", "ckpt/vae/")
    for part in ("text_encoder", "tokenizer"):
        hub.put_folder("acme/magi", WAN / "t2v" / part, "ckpt/t5/t5-v1_1-xxl/")
    weights = "ckpt/magi/tiny/inference_weight.distill/model.safetensors"
    for path in (weights, weights.replace("tiny", "other")):
        hub.put("acme/magi", path, (MAGI / "distill/model.safetensors").read_bytes())
    flags = ["-m", "acme/magi/ckpt/magi/tiny", "--config", MAGI / "distill/config.json"]
    job = ["generate", "-p", "a red fox", "-W", 32, "-H", 32, "--steps", 4, "--video-frames", 24]
    t5 = ["--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
    video = made(*job, "-m", MAGI / "distill", *t5)["video"]
    shutil.move("made.safetensors", "latents.safetensors")
    assert np.array_equal(made("decode", "latents.safetensors", *flags)["video"], video)
    assert None not in hub.ranges_of(weights)
    assert np.array_equal(made(*job, *flags)["video"], video)
    assert not any("other" in path for path in hub.fetched())
    assert "Name one, or one model's folder" in failure(*job, "-m", "acme/magi")


def test_the_files_of_wans_makers_are_known_by_their_names(hub):
    needed = {"Wan2.1_VAE.pth", "models_t5_umt5-xxl-enc-bf16.pth", "google/umt5-xxl/tokenizer.json"}
    for expert in ("high_noise_model", "low_noise_model"):
        needed |= {f"{expert}/config.json", f"{expert}/diffusion_pytorch_model.safetensors"}
    for path in needed | {"models_clip_open-clip-xlm-roberta-large-vit-huge-14.pth", "assets/logo.png"}:
        hub.put("acme/makers", path, json.dumps({"name": path}).encode())
    failure(*TINY, "-m", "acme/makers")  # they are no real weights
    assert hub.fetched() == needed


def test_parts_adapters_and_rewriters_have_names_too(hub):
    hub.put("acme/styles", "ink wash/ä#1.safetensors", LORA.read_bytes())
    hub.put_folder("acme/odd", WAN / "t2v_odd_heads")
    hub.put_folder("acme/qwen", QWEN)
    local = [*TINY, "-m", WAN / "t2v_odd_heads"]
    expected = made(*local, "--lora", f"{LORA}:0.5")["video"]
    for lora in ("acme/styles/ink wash/ä#1.safetensors:0.5", f"acme/styles@{COMMIT}:0.5"):
        parts = ["--vae", f"acme/odd/{VAE}", "--t5xxl", "acme/odd", "--tokenizer", "acme/odd/tokenizer"]
        assert np.array_equal(made(*local, *parts, "--lora", lora)["video"], expected)
    assert "transformer" not in weights_fetched(hub)
    hub.put("acme/other", "first.safetensors", LORA.read_bytes())
    assert "accounted for" in run(*local, "--dry-run", "--lora", "acme/other").stdout
    rewrite = ["rewrite", "-p", "a cat", "--raw", "--max-tokens", 4, "-m"]
    assert "accounted for" in run(*rewrite, "acme/qwen", "--dry-run").stdout
    assert run(*rewrite, "acme/qwen").stdout == run(*rewrite, QWEN).stdout


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_dry_run_takes_only_headers_and_keeps_none(hub, has_ranges, monkeypatch, tmp_path):
    hub.has_ranges = has_ranges
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    plan = report(*TINY, "--dry-run")["plan"]["networks"]
    assert plan == report(*TINY, "--dry-run", "-m", WAN / "t2v")["plan"]["networks"]
    assert hub.ranges_of(VAE) == ["bytes=0-65535"]
    assert not list(cache().rglob("*.safetensors"))
    assert not list(tmp_path.iterdir())


def test_a_dry_run_reads_the_start_of_an_archive_and_refuses_a_large_pickle(hub):
    archive = subprocess.check_output(["zstd", "-c", WAN / "t2v" / VAE]) + bytes(20 << 20)
    hub.put("acme/parts", "vae.safetensors.zst", archive)
    run(*TINY, "--dry-run", "--vae", "acme/parts/vae.safetensors.zst")
    assert hub.ranges_of("vae.safetensors.zst") == [f"bytes=0-{(16 << 20) - 1}"]
    hub.entries["acme/parts"]["t5.pth"] = entry_of("t5.pth", b"") | {"size": 11 * 10**9}
    assert "without all 11 GB of it" in failure(*TINY, "--dry-run", "--t5xxl", "acme/parts/t5.pth")


def make_large(hub, name, model):
    spare = {"encoder.spare.weight": np.zeros(63_000_000, np.float32)}
    write_tensors("vae.safetensors", read_tensors(model / VAE) | spare)
    hub.put(name, VAE, Path("vae.safetensors").read_bytes())
    Path("vae.safetensors").unlink()


def test_a_large_download_waits_until_the_job_is_checked(hub):
    make_large(hub, "acme/wan", WAN / "t2v")
    for flags, words in [
        (["--sampling-method", "dpm"], "unipc or euler"),
        (["--max-memory", "1M"], "Raise --max-memory"),
        (["--lora", "typo.safetensors"], "no such file"),
        (["--lora", LTX / "comfy.safetensors"], "comfy.safetensors"),
        (["-o", "nowhere/fox.safetensors"], "nowhere"),
    ]:
        assert words in failure(*TINY, *flags)
    assert None not in hub.ranges_of(VAE)
    job = [*TINY, "--lora", LORA.with_name("kohya.safetensors")]
    assert_same(made(*job), made(*job, "-m", WAN / "t2v"))
    shutil.rmtree(cache())


def test_ranks_check_a_large_download_together(hub):
    if not shutil.which("mpirun") or not (BUILD / "lib/libmutoscope-mpi.so").exists():
        pytest.skip("there is no Open MPI")
    hub.put_folder("acme/ltx", LTX / "distilled")
    make_large(hub, "acme/ltx", LTX / "distilled")
    job = [
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        2,
        PROGRAM,
        *LTX_JOB,
        "-m",
        "acme/ltx",
        "-o",
        "a.safetensors",
    ]
    assert "Raise --max-memory" in run(*job, "--max-memory", "1M", program="mpirun", status=2).stderr
    assert None not in hub.ranges_of(VAE)
    run(*job, program="mpirun")
    assert hub.ranges_of(VAE).count(None) == 1
    shutil.rmtree(cache("acme--ltx"))


def test_what_describes_an_idle_part_does_not_need_its_weights(hub):
    run(*TINY, "--config", write_json("scale.json", {"vae": scale_of(WAN / "t2v")}), "--no-decode")
    assert "vae" not in weights_fetched(hub)
    model = LTX / "distilled"
    hub.put_folder("acme/ltx", model)
    expected = made(*LTX_JOB, "-m", model)
    shutil.move("made.safetensors", "latents.safetensors")
    decoded = made("decode", "latents.safetensors", "--type", "f32", "-m", "acme/ltx", *kijai_ltx(model)[:2])
    assert np.array_equal(decoded["video"], expected["video"])
    assert "connectors" not in weights_fetched(hub)


def test_a_given_vocoder_leaves_the_models_audio_vae(hub):
    model = LTX / "distilled"
    hub.put_folder("acme/ltx", model)
    vocoder = forms.save("vocoder.safetensors", forms.ltx_vocoder(model / "vocoder"))
    assert_same(made(*LTX_JOB, "-m", "acme/ltx", "--audio-vae", vocoder), made(*LTX_JOB, "-m", model))


def test_a_named_file_comes_whole_only_if_a_part_in_it_runs(hub):
    for name in comfy_wan(WAN / "t2v")[1::2]:
        hub.put("acme/parts", name, Path(name).read_bytes())
    run(*TINY, "--no-decode", "--vae", "acme/parts/vae.safetensors", "-o", "latents.safetensors")
    decode = ["decode", "latents.safetensors", "--type", "f32"]
    for flag in ("-m", "--diffusion-model"):
        run(*decode, flag, "acme/parts/transformer.safetensors", "--vae", "vae.safetensors")
    assert None not in hub.ranges_of("vae.safetensors") + hub.ranges_of("transformer.safetensors")

    model = LTX / "distilled"
    transformer, _, vae, audio = ltx_parts(model)
    whole = forms.save("all.safetensors", transformer | forms.under("vae.", vae) | audio, forms.ltx_config(model))
    hub.put("acme/all", whole, Path(whole).read_bytes())
    expected = made(*LTX_JOB, "-m", model)
    shutil.move("made.safetensors", "latents.safetensors")
    assert np.array_equal(made(*decode, "--diffusion-model", "acme/all")["video"], expected["video"])


@pytest.mark.parametrize("is_local", [False, True])
def test_a_part_flag_takes_its_part_of_a_diffusers_model(hub, is_local):
    hub.put_folder("acme/ltx", LTX / "distilled")
    wan, ltx = (WAN / "t2v", LTX / "distilled") if is_local else ("acme/wan", "acme/ltx")
    job = ["generate", *FOX]
    assert_same(made(*job, *comfy_wan(WAN / "t2v")[:2], "--vae", wan, "--t5xxl", wan), made(*job, "-m", WAN / "t2v"))
    flags = [*kijai_ltx(LTX / "distilled")[:4], "--audio-vae", ltx, "--llm", ltx, "--embeddings-connectors", ltx]
    assert_same(made(*LTX_JOB, *flags), made(*LTX_JOB, "-m", LTX / "distilled"))
    assert "transformer" not in weights_fetched(hub)
    if is_local:
        assert "with no 'audio_vae'" in failure(*LTX_JOB, *flags, "--audio-vae", wan)


def test_free_space_is_checked_first(hub):
    hub.entries["acme/wan"][VAE]["size"] = 10**15
    assert "needs 1 PB of space" in failure(*TINY)
    assert weights_fetched(hub) == set()


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_cut_connection_is_resumed(hub, has_ranges):
    hub.has_ranges = has_ranges
    hub.faults[VAE] = ["cut", "cut"]
    run(*TINY)
    assert hub.ranges_of(VAE)[:2] == [None, f"bytes={len(hub.files['acme/wan'][VAE]) // 2}-"]
    assert_cache_is_sound(hub)


def test_a_silent_connection_times_out(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    hub.faults[VAE] = ["hang"]
    run(*TINY)
    assert len(hub.ranges_of(VAE)) == 2


def test_it_waits_as_long_as_a_429_asks(hub):
    hub.faults["api"] = [(429, {"RateLimit": '"api";r=0;t=1'})]
    hub.faults[VAE] = [(429, {"Retry-After": 2}), (503,)]
    start = time.monotonic()
    assert "too many requests; trying again in 2 s" in run(*TINY).stderr
    assert time.monotonic() - start > 3
    assert_cache_is_sound(hub)
    shutil.rmtree(cache())
    hub.faults[VAE] = [(429, {"Retry-After": 3600})]
    assert "HTTP 429" in failure(*TINY, status=1)


@pytest.mark.parametrize("path", [VAE, "vae/config.json"])
def test_a_file_with_the_wrong_checksum_is_never_kept(hub, path):
    hub.faults[path] = ["damage"] * 3
    assert f"{path}: came with the wrong checksum twice" in failure(*TINY, status=1)
    assert not (cache() / "snapshots" / COMMIT / path).exists()
    assert not list(cache().glob("blobs/*.incomplete"))
    assert "downloaded again" in run(*TINY).stderr
    assert_cache_is_sound(hub)


def test_a_truncated_file_in_the_cache_is_replaced(hub):
    run(*TINY)
    os.truncate(cache() / "snapshots" / COMMIT / VAE, 100)
    run(*TINY)
    assert_cache_is_sound(hub)


def test_ctrl_c_keeps_what_has_come(hub):
    hub.faults[VAE] = ["hang"]
    half = len(hub.files["acme/wan"][VAE]) // 2
    partial = cache() / "blobs" / (hub.entries["acme/wan"][VAE]["lfs"]["oid"] + ".incomplete")
    interrupt(TINY, lambda _: partial.exists() and partial.stat().st_size == half)
    assert not (cache() / "refs").exists()
    run(*TINY)
    assert hub.ranges_of(VAE) == [None, f"bytes={half}-"]
    assert_cache_is_sound(hub)


def test_processes_share_one_download(hub):
    hub.faults[TRANSFORMER] = [(429, {"Retry-After": 1})]  # so that they meet
    processes = [subprocess.Popen([PROGRAM, *TINY, "-o", f"{i}.safetensors"]) for i in range(3)]
    assert [process.wait(60) for process in processes] == [0, 0, 0]
    assert (len(hub.ranges_of(TRANSFORMER)), len(hub.ranges_of(VAE))) == (2, 1)
    assert_cache_is_sound(hub)


def test_ranks_share_one_download(hub):
    if not shutil.which("mpirun") or not (BUILD / "lib/libmutoscope-mpi.so").exists():
        pytest.skip("there is no Open MPI")
    launcher = ["--allow-run-as-root", "--oversubscribe", "-n", 2, PROGRAM]
    assert run(*launcher, *TINY, "-o", "a.safetensors", program="mpirun").stderr.count("100% of") <= 1
    assert (len(hub.ranges_of(TRANSFORMER)), len(hub.ranges_of(VAE))) == (1, 1)
    assert report("info", "a.safetensors")["prompt"] == "a red fox"


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_opens_a_gate_and_goes_to_no_other_server(hub, start_hub, source, monkeypatch):
    hub.token, hub.storage = "hf_made_up", start_hub()
    assert f"is gated. Accept its terms at {hub.url}/acme/wan, and put a token" in failure(*TINY)
    if source == "variable":
        monkeypatch.setenv("HF_TOKEN", hub.token)
    else:
        Path(os.environ["HF_HOME"], "token").write_text(hub.token + "\n")
    hub.storage.faults[VAE] = ["cut"]
    assert hub.token not in run(*TINY).stderr
    assert {seen.token for seen in hub.storage.seen} == {None}
    assert hub.storage.ranges_of(VAE)[1] is not None
    assert_cache_is_sound(hub)


def test_a_renamed_repository_keeps_the_token(hub, monkeypatch):
    hub.token = "hf_made_up"
    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.faults[VAE] = [(307, {"Location": f"/acme/wan/resolve/{COMMIT}/{VAE}"})]
    run(*TINY)
    assert_cache_is_sound(hub)


def test_refusals_say_what_to_do(hub):
    assert "Check the name. If the repository is private, put a token" in failure(*TINY, "-m", "acme/other")
    assert "no branch, tag or commit 'v2'" in failure(*TINY, "-m", "acme/wan@v2")
    assert "has no 'ink.safetensors'" in failure(*TINY, "--lora", "acme/wan/ink.safetensors")
    hub.faults["api"] = [(401, {"X-Error-Message": "Invalid credentials in Authorization header"})]
    assert "does not accept the token" in failure(*TINY)
    hub.faults["api"] = [(200, {}, b"<html>Log in to this network</html>")]
    assert "does not answer as Hugging Face does" in failure(*TINY)
    hub.faults[VAE] = [(302, {"Location": f"/acme/wan/resolve/{COMMIT}/{VAE}"})] * 11
    assert "redirects in a circle" in failure(*TINY, status=1)
    hub.entries["acme/wan"][VAE]["lfs"]["oid"] = "*" * 64
    assert "is gated" in failure(*TINY)


def test_a_listing_cannot_lead_out_of_the_cache(hub, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "a/b/c/d"))
    for path in ("../../../../out.safetensors", str(tmp_path / "out.safetensors"), "x/../../out.safetensors"):
        hub.put("acme/evil", path, b"out")
    assert "has no" in failure(*TINY, "-m", "acme/evil")
    shard = "../../../../../out.safetensors"
    hub.put("acme/wan", f"vae/{shard}", b"out")
    hub.put("acme/wan", f"{VAE}.index.json", json.dumps({"weight_map": {"weight": shard}}).encode())
    hub.entries["acme/wan"].pop(VAE)
    assert "has no" in failure(*TINY)
    hub.entries["acme/blob"]["a.safetensors"] = entry_of("a.safetensors", b"out") | {"lfs": {"oid": "../../../out"}}
    hub.files["acme/blob"]["a.safetensors"] = b"out"
    failure(*TINY, "-m", "acme/blob")
    hub.commit = "../../../out"
    assert "is not a commit" in failure(*TINY)
    assert not list(tmp_path.rglob("out*"))


def test_a_local_path_wins_and_a_mistyped_file_is_not_looked_up(hub):
    shutil.copytree(WAN / "t2v", "acme/wan")
    run(*TINY)
    for lora in ("loras/ink.safetensors", "acme/wan/ink.safetensors", "./acme/ink"):
        assert "no such file" in failure(*TINY, "--lora", lora)
    assert hub.seen == []


def test_the_cache_serves_offline_and_when_the_hub_is_down(hub, monkeypatch):
    run(*TINY, "--no-decode")
    hub.seen.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "true")
    run(*TINY, "--no-decode")
    assert "its 'vae' is not in the cache, and HF_HUB_OFFLINE is set" in failure(*TINY)
    assert hub.seen == []
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    hub.faults["api"] = [(503,)] * 2
    assert "the cached files are used" in run(*TINY, "--no-decode").stderr


def test_a_new_commit_reuses_blobs_and_counts_only_once_it_is_whole(hub):
    run(*TINY)
    hub.seen.clear()
    hub.commit = "b" * 40
    hub.put("acme/wan", VAE, (WAN / "two_experts" / VAE).read_bytes())
    hub.faults[VAE] = [(404,)]
    failure(*TINY, status=1)
    assert (cache() / "refs/main").read_text() == COMMIT
    run(*TINY)
    assert (cache() / "refs/main").read_text() == hub.commit
    assert hub.fetched() == {VAE}


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_used_unless_it_is_not_to_be(hub, start_hub, variable, monkeypatch):
    proxy = start_hub()
    monkeypatch.setenv(variable, proxy.url)
    run(*TINY)
    assert (hub.seen, VAE in proxy.fetched()) == ([], True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    run(*TINY)
    assert hub.seen


def test_a_certificate_must_be_trusted(hub, start_hub, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("there is no openssl program to make a certificate with")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock -keyout key.pem -out ca.pem -addext"
    subprocess.run([*command.split(), "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("ca.pem", "key.pem")
    monkeypatch.setenv("HF_ENDPOINT", start_hub(tls=tls).url)
    assert "name your CA bundle in SSL_CERT_FILE" in failure(*TINY)
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.setenv(variable, "ca.pem")
        assert "the cached files are used" not in run(*TINY).stderr
        monkeypatch.delenv(variable)


def test_a_real_repository(monkeypatch):
    """It is no Qwen3, so it is refused once its 91 MB are there."""
    monkeypatch.delenv("HF_HUB_OFFLINE")
    command = [PROGRAM, "rewrite", "-p", "a cat", "-m", "sentence-transformers/all-MiniLM-L6-v2"]
    message = subprocess.run(command, capture_output=True, text=True, timeout=900).stderr
    if any(words in message for words in ("no such folder", "can't be downloaded", "access is refused")):
        pytest.skip(f"Hugging Face is out of reach: {message.splitlines()[-1]}")
    folder = cache("sentence-transformers--all-MiniLM-L6-v2")
    snapshot = folder / "snapshots" / (folder / "refs/main").read_text()
    names = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    assert sorted(path.name for path in snapshot.iterdir()) == names
    weights = snapshot / "model.safetensors"
    assert weights.readlink().name == hashlib.sha256(weights.read_bytes()).hexdigest()
    shutil.rmtree(folder)
