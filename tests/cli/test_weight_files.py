"""Models and LoRAs in other files than plain safetensors."""

import json
import os
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from adapters import write_adapter
from support import CIRCLE, FOX, ROOT, read_header, read_tensors, refused, report, run, write_tensors

WEIGHTS = "diffusion_pytorch_model.safetensors"
GROW = ROOT / "models/loras/grow.safetensors"


def write_torch(path, contents, compression=zipfile.ZIP_STORED):
    """Nested dictionaries of arrays, as torch.save lays them out."""
    storages: list[bytes] = []

    def pickled(value):
        if isinstance(value, str):
            return b"X" + len(value).to_bytes(4, "little") + value.encode()
        if isinstance(value, int):
            return b"J" + value.to_bytes(4, "little")
        if isinstance(value, tuple):
            return b"(" + b"".join(map(pickled, value)) + b"t"
        if isinstance(value, dict):
            return b"}(" + b"".join(pickled(key) + pickled(item) for key, item in value.items()) + b"u"
        storages.append(value.tobytes())
        storage = pickled("storage") + b"ctorch\nFloatStorage\n" + pickled(str(len(storages))) + b"NNtQ"
        layout = pickled(0) + pickled(value.shape) + pickled(tuple(step // 4 for step in value.strides))
        return b"ctorch._utils\n_rebuild_tensor_v2\n((" + storage + layout + b"\x89NtR"

    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02" + pickled(contents) + b".")
        for key, data in enumerate(storages, 1):
            archive.writestr(f"archive/data/{key}", data)


def take_weights(folder):
    tensors = {}
    for path in list(folder.glob("*.safetensors*")):
        tensors |= read_tensors(path) if path.suffix == ".safetensors" else {}
        path.unlink()
    return tensors


def write_shards(folder, stem, ending, write):
    tensors = take_weights(folder)
    places = {name: f"{stem}-0000{i % 2 + 1}-of-00002{ending}" for i, name in enumerate(tensors)}
    for shard in set(places.values()):
        write(folder / shard, {name: tensors[name] for name in tensors if places[name] == shard})
    (folder / f"{stem}{ending}.index.json").write_text(json.dumps({"weight_map": places}))


def latents(*arguments):
    run(*arguments, "--no-decode", "-o", "latents.safetensors")
    return read_tensors("latents.safetensors")["latents"]


def test_a_model_in_pickles_runs_and_bakes_to_safetensors(model):
    generate = ["generate", *FOX, "-m"]
    base = read_tensors(model / "transformer" / WEIGHTS)
    write_tensors(model / "transformer" / WEIGHTS, base)  # in f32, as the pickles will be
    write_adapter("lora", "lora", base, 1)
    run("lora", "bake", "-m", model, "--lora", "lora", "-o", "expected")
    expected = latents(*generate, model)

    write_shards(model / "transformer", "diffusion_pytorch_model", ".bin", write_torch)
    write_shards(model / "text_encoder", "pytorch_model", ".bin", write_torch)
    (model / "text_encoder/model.safetensors.index.json").write_text("{}")  # of files that were not downloaded
    write_torch(model / "vae/diffusion_pytorch_model.bin", take_weights(model / "vae"))
    assert np.array_equal(latents(*generate, model), expected)

    run("lora", "bake", "-m", model, "--lora", "lora", "-o", "baked")
    assert sorted(path.name for path in Path("baked/transformer").iterdir()) == ["config.json", WEIGHTS]
    assert read_header(f"baked/transformer/{WEIGHTS}")[0]["__metadata__"] == {"format": "pt"}
    assert np.array_equal(latents(*generate, "baked"), latents(*generate, "expected"))
    assert ".safetensors" in refused("lora", "bake", "-m", model, "--lora", "lora", "-o", "baked.pt")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_pickled_adapter_is_the_same_adapter(compression):
    tensors = read_tensors(GROW)
    critic = {name: 2 * values for name, values in tensors.items()}
    write_torch("grow.pt", {"critic_lora": critic, "generator_lora": tensors, "step": 7}, compression)
    short = ["--steps", "2", "--type", "f32"]
    expected = latents(*CIRCLE, *short, "--lora", f"{GROW}:0.5")
    assert np.array_equal(latents(*CIRCLE, *short, "--lora", "grow.pt:0.5"), expected)
    assert np.array_equal(latents("generate", "-p", f"{CIRCLE[-1]}<lora:grow:0.5>", *short), expected)
    assert report("lora", "check", "grow.pt", "-m", "demo")


def test_a_folder_may_hold_its_adapter_as_a_pickle():
    def baked(lora):
        run("lora", "bake", "-m", "demo", "--lora", lora, "-o", "baked.safetensors")
        return Path("baked.safetensors").read_bytes()

    run("lora", "convert", GROW, "--to", "peft", "-o", "peft")
    unscaled = baked("peft")
    Path("peft/adapter_config.json").write_text('{"lora_alpha": 3}')
    scaled = baked("peft")
    write_torch("peft/adapter_model.bin", take_weights(Path("peft")))
    assert baked("peft") == scaled != unscaled
    Path("diffusers").mkdir()
    shutil.copy("peft/adapter_model.bin", "diffusers/pytorch_lora_weights.bin")
    assert baked("diffusers") == unscaled


def compressed(data):
    """Through a pipe, so that the archive does not state its size."""
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def write_compressed(path, tensors):
    write_tensors(path, tensors)
    data = path.read_bytes()
    path.unlink()
    # Two frames, the first of which ends within the header.
    Path(f"{path}.zst").write_bytes(compressed(data[:20]) + compressed(data[20:]))


@pytest.fixture
def unpacked(tmp_path_factory, monkeypatch):
    """Lists all that has been unpacked into a fresh cache."""
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    return lambda: sorted(path for path in cache.glob("mutoscope/unpacked/*/*") if path.name != "lock")


def test_compressed_shards_are_unpacked_once_and_only_when_needed(model, unpacked):
    generate = ["generate", *FOX, "-m", model]
    write_adapter("lora", "lora", read_tensors(model / "transformer" / WEIGHTS), 1)
    expected = latents(*generate)
    write_shards(model / "transformer", "diffusion_pytorch_model", ".safetensors", write_compressed)
    write_compressed(model / "text_encoder/model.safetensors", take_weights(model / "text_encoder"))

    run(*generate, "--dry-run", "--lora", "lora")
    run("lora", "check", "lora", "-m", model)
    assert unpacked() == []

    outputs = [f"{n}.safetensors" for n in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda output: run(*generate, "--no-decode", "-o", output), outputs))
    assert all(np.array_equal(read_tensors(output)["latents"], expected) for output in outputs)
    stamps = [path.stat().st_mtime_ns for path in unpacked()]
    assert len(stamps) == 3
    run("lora", "bake", "-m", model, "--lora", "lora:0", "-o", "baked")
    assert [path.stat().st_mtime_ns for path in unpacked()] == stamps
    assert sorted(path.name for path in Path("baked/transformer").iterdir()) == ["config.json", WEIGHTS]
    assert np.array_equal(latents("generate", *FOX, "-m", "baked"), expected)


BAKE = ["lora", "bake", "-m", "base.zst", "--lora", "lora:0", "-o", "baked.safetensors"]


@pytest.fixture
def base():
    tensors = {"a.weight": np.random.default_rng(0).normal(size=(300, 300)).astype(np.float32)}
    write_adapter("lora", "lora", tensors, 1)
    write_compressed(Path("base"), tensors)
    return tensors


def test_a_changed_archive_replaces_what_was_unpacked(base, unpacked):
    run(*BAKE)
    before = Path("base.zst").stat()
    (unpacked()[0].parent / ".mutoscope-partial-killed").mkdir()
    write_compressed(Path("base"), {"a.weight": base["a.weight"][::-1]})
    os.utime("base.zst", ns=(before.st_atime_ns, before.st_mtime_ns))
    run(*BAKE)
    assert np.array_equal(read_tensors("baked.safetensors")["a.weight"], base["a.weight"][::-1])
    assert len(unpacked()) == 1


def test_a_bad_archive_is_refused_and_leaves_nothing(base, unpacked, monkeypatch):
    whole = Path("base.zst").read_bytes()
    write_tensors("plain", base)
    huge = json.dumps({"a.weight": {"dtype": "F32", "shape": [300, 300], "data_offsets": [0, 360000]}}).encode()
    huge = huge[:-1] + b',"b":{"dtype":"U8","shape":[%d],"data_offsets":[360000,%d]}}' % (2**60, 2**60 + 360000)
    for data, words in [
        (whole[:10], "is truncated"),
        (whole[:-2], "is truncated"),
        (whole[:-9000] + bytes([whole[-9000] ^ 1]) + whole[-8999:], "is damaged"),
        (whole + compressed(b"more"), "trailing bytes"),
        (compressed(Path("plain").read_bytes()[:-1]), "is truncated"),
        (compressed(b"not tensors at all"), "not safetensors"),
    ]:
        Path("base.zst").write_bytes(data)
        assert words in refused(*BAKE)
        assert unpacked() == []

    Path("base.zst").write_bytes(compressed(len(huge).to_bytes(8, "little") + huge))
    assert "has room for" in refused("lora", "extract", "--base", "base.zst", "--tuned", "plain", "--rank=1", "-o", "x")
    Path("base.zst").write_bytes(whole)
    assert "zstd -d" in refused("lora", "inspect", "base.zst")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("plain").absolute()))
    assert "XDG_CACHE_HOME" in refused(*BAKE)
