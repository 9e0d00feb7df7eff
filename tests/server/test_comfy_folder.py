from pathlib import Path

from support import ROOT


def test_the_loras_of_a_models_folder_are_offered(serve):
    Path("ComfyUI/models/loras").mkdir(parents=True)
    Path("ComfyUI/models/loras/grow.safetensors").write_bytes((ROOT / "models/loras/grow.safetensors").read_bytes())
    server = serve("--preset", "demo", "--models-dir", "ComfyUI")
    assert [lora["name"] for lora in server.get("/v1/loras").json()["data"]] == ["grow"]
