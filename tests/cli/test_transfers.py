"""How files come from Hugging Face and are cached. All but the last test talk only to mocks on 127.0.0.1."""

import hashlib
import json
import os
import re
import shutil
import ssl
import subprocess
import time
from pathlib import Path

import pytest
from downloads import TINY, TRANSFORMER, VAE, assert_cache_is_sound, cache, failure, weights_fetched
from mock_hub import COMMIT, entry_of
from outputs import interrupt
from support import BUILD, PROGRAM, WAN, report, run


def partial_of(hub, path):
    return cache() / "blobs" / (hub.entries["acme/wan"][path]["lfs"]["oid"] + ".incomplete")


def has_bytes(path):
    return path.exists() and path.stat().st_size > 0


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
    partial = partial_of(hub, VAE)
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


def test_an_expired_token_stops_only_what_needs_one(hub, monkeypatch):
    hub.expired.add("hf_made_up")
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    assert run(*TINY).stderr.count("does not accept the token (HTTP 401, 'User Access Token") == 1
    assert_cache_is_sound(hub)
    shutil.rmtree(cache())
    hub.token = "hf_newer"
    for model in ("acme/wan", "acme/private"):
        assert re.search(r"does not accept the token .* Put a new one", failure(*TINY, "-m", model))


def test_a_token_that_is_renewed_during_a_download_is_taken_up(hub):
    saved = Path(os.environ["HF_HOME"], "token")
    hub.token = "hf_made_up"
    saved.write_text(hub.token)
    hub.faults[VAE] = ["hang"]
    with subprocess.Popen([PROGRAM, *TINY], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not has_bytes(partial_of(hub, VAE)):
            time.sleep(0.01)
        hub.expired.add(hub.token)
        hub.token = "hf_newer"
        saved.write_text(hub.token)
        hub.released.set()
        assert "does not accept" not in process.communicate(timeout=60)[1]
    assert process.returncode == 0
    assert_cache_is_sound(hub)


def test_an_expired_signed_address_is_asked_for_again(hub, start_hub):
    hub.storage = start_hub()
    hub.storage.faults[VAE] = ["cut", (403,), "cut", (403,)]
    run(*TINY)
    assert len(hub.ranges_of(VAE)) == 5
    assert_cache_is_sound(hub)
    shutil.rmtree(cache())
    hub.storage.faults[VAE] = [(403,)] * 2
    assert "HTTP 403 from the server that it redirects to" in failure(*TINY, status=1)


def test_a_large_file_is_asked_for_in_ranges(hub):
    if shutil.disk_usage(os.environ["HF_HOME"]).free < 2e9:
        pytest.skip("the download would be refused for want of 2 GB of disk")
    hub.put("acme/ink", "ink.pt", bytes(3000))
    hub.entries["acme/ink"]["ink.pt"]["size"] = 10**9 + 2500
    hub.longest_range = 1000
    hub.faults["ink.pt"] = [None, None, None, (404,)]
    failure(*TINY, "--lora", "acme/ink", status=1)
    assert hub.ranges_of("ink.pt") == [f"bytes={at}-{at + 10**9 - 1}" for at in (0, 1000, 2000)] + ["bytes=3000-"]


def test_a_file_that_only_xet_serves_is_refused_with_the_command_that_gets_it(hub):
    hub.entries["acme/wan"][VAE]["size"] = 60 * 10**9
    hub.faults[VAE] = [(400,)]
    assert f"Get it with `hf download acme/wan {VAE} --revision main`" in failure(*TINY, "--dry-run")


def test_refusals_say_what_to_do(hub):
    assert "Check the name. If the repository is private, put a token" in failure(*TINY, "-m", "acme/other")
    assert "no branch, tag or commit 'v2'" in failure(*TINY, "-m", "acme/wan@v2")
    assert "has no 'ink.safetensors'" in failure(*TINY, "--lora", "acme/wan/ink.safetensors")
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
