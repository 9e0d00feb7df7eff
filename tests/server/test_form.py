"""What a client is told of the served model: its settings, and the LoRAs that fit it."""

import shutil

import pytest
from serving import FOX, IMAGES, PATIENT, TINY
from support import H3, LTX, MAGI, QWEN, WAN

T5 = ["--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
STAGES = ["-m", LTX / "distilled", "--upsampler", LTX.with_name("ltx2_options") / "upsampler"]


@pytest.mark.parametrize(
    ("model", "present", "absent"),
    [
        (
            TINY,
            "negative_prompt sampling_method init_video extend window_frames cache_mode",
            "input_reference end_image high_noise_steps control_video vace_strength ref_images top_k stg_scale",
        ),
        (
            ["-m", IMAGES / "two_experts", "--vae", WAN / "t2v/vae", *T5, "--rewriter", QWEN / "moe"],
            "input_reference end_image high_noise_steps top_k window_overlap",
            "causal kv_window control_video",
        ),
        (["-m", "demo-causal"], "kv_window prompt_changes", "cfg_scale negative_prompt scheduler mask window_frames"),
        (STAGES, "stage_two_sigmas keyframes input_reference ref_videos fps", "upsampler inputs output moe_boundary"),
        (["-m", H3 / "model"], "audio_flow_shift end_image ref_images window_frames", "cfg_scale fps audio"),
        (["-m", MAGI / "distill", *T5], "chunk_frames prefix_video kv_budget", "sampling_method end_image"),
    ],
    ids=["t2v", "experts", "causal", "stages", "h3", "magi"],
)
def test_the_form_has_what_the_model_takes(serve, model, present, absent):
    server = serve(*model)
    form = server.get("/v1/settings").json()
    rows = {row["name"]: row for row in form["data"]}
    assert set(present.split()) - set(rows) == set()
    assert set(absent.split()) & set(rows) == set()
    assert (form["experts"], form["stages"]) == (1 + ("high_noise_steps" in rows), 1 + (model == STAGES))
    assert not [row for row in rows.values() if "--" in row["help"] or "_" in row["label"]]
    defaults = server.get("/v1/models").json()["data"][0]["defaults"]
    assert all(row.get("default") == defaults.get(name) for name, row in rows.items())
    assert (rows["seed"]["kind"], rows["extend"]["kind"], rows["fit"]["choices"][0]) == ("integer", "file", "crop")


@pytest.mark.parametrize(("task", "field"), [("fl2va", "input_reference"), ("ref2va", "ref_images")])
def test_a_transformer_for_one_task_offers_only_its_inputs(serve, task, field):
    transformer = shutil.copytree(H3 / "model/transformer", f"h3_{task}")
    rows = serve("-m", H3 / "model", "--diffusion-model", transformer).get("/v1/settings").json()["data"]
    assert {row["name"] for row in rows} & {"input_reference", "ref_images"} == {field}


def test_loras_say_whether_they_fit(serve, loras, tmp_path):
    (loras / "broken.safetensors").write_bytes(b"junk" * 10)
    shutil.copy(loras / "first.safetensors", loras / "ink_high_noise.safetensors")
    server = serve(*TINY, *PATIENT, "--lora-model-dir", loras)
    server.start()
    reply = server.get("/v1/loras")
    entries = {entry["name"]: entry for entry in reply.json()["data"]}
    assert {name for name, entry in entries.items() if not entry["fits"]} == {"broken", "stranger"}
    assert all(entry["fits"] == (entry["reason"] is None) for entry in entries.values())
    assert "Wan" in entries["first"]["for"]
    assert (entries["first"]["experts"], entries["ink_high_noise"]["experts"]) == (None, "high_noise")
    assert str(tmp_path) not in reply.text
    assert str(WAN) not in reply.text
    shutil.copy(loras / "first.safetensors", loras / "broken.safetensors")
    assert server.get("/v1/loras").json()["data"][0] == entries["first"] | {"name": "broken"}


def test_a_waiting_job_has_its_position(serve):
    server = serve(*TINY, *PATIENT)
    running = server.start()
    first, second = server.post(FOX).json(), server.post(FOX).json()
    assert (server.video(running)["position"], first["position"], second["position"]) == (None, 1, 2)
    server.delete(first["id"])
    assert server.video(second["id"])["position"] == 1
