"""LTX-2.5 predicts a job's length only when the job runs."""

import shutil
from pathlib import Path

from serving import generated
from support import LTX, read_tensors, write_tensors


def test_the_length_and_the_shift_that_follows_it_stay_open_until_the_job_runs(serve):
    folder = shutil.copytree(LTX.parent / "ltx25/small", Path("ltx25"))
    shutil.copytree(LTX / "dev/scheduler", folder / "scheduler", dirs_exist_ok=True)
    (head,) = folder.glob("duration_head/*.safetensors")
    write_tensors(head, read_tensors(head) | {"mlp_out.bias": [-9.0]})  # The video gets the shortest length.
    model = ["-m", folder, "--vae", LTX / "dev", "--audio-vae", LTX / "dev", "--type", "f32"]
    job = {"prompt": "rain", "size": "32x32", "steps": 2, "cfg_scale": 1, "fps": 8, "seed": 1}
    server = serve(*model, "--max-frames", 121)
    assert "frames" not in server.get("/v1/models").json()["data"][0]["defaults"]

    accepted = server.post(job).json()
    assert "frames" not in accepted["settings"]
    assert "assumes 121 frames" in accepted["notes"][0]
    flags = ["-p", "rain", "-W", 32, "-H", 32, "--steps", 2, "--cfg-scale", 1, "--fps", 8, "-s", 1]
    assert server.content(accepted["id"]) == generated(*model, *flags)
    video = server.video(accepted["id"])
    assert (video["settings"]["frames"], video["seconds"]) == (9, "1.13")
    assert video["summary"].endswith("32x32x9")

    too_long = server.wait(server.submit(job | {"fps": 200}))
    assert "this server takes at most 121" in too_long["error"]["message"]
