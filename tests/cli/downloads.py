"""What the tests of downloads share."""

import os
from pathlib import Path

from support import FOX, run

TINY = ["generate", *FOX, "-m", "acme/wan"]
TRANSFORMER = "transformer/diffusion_pytorch_model.safetensors"
VAE = "vae/diffusion_pytorch_model.safetensors"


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
