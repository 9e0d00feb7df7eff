"""Models and adapters in other files than plain safetensors."""

import json
import shutil
import zipfile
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
