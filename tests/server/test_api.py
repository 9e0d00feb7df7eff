"""The routes, through OpenAI's own client where it has them."""

import base64
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import openai
import pytest
from serving import ENDLESS, FOX, IMAGES, PATIENT, TINY, error_in, generated, until
from support import FOX as FOX_FLAGS
from support import LTX, MAGI, QWEN, WAN, edit_json, write_tensors

WAN_PARTS = ["--vae", WAN / "t2v/vae", "--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]


def pixels_of(data, *filters):
    Path("shown").write_bytes(data)
    command = ["ffmpeg", "-v", "error", "-i", "shown", *filters, "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    return np.frombuffer(subprocess.check_output(command), np.uint8).astype(float)


def test_the_official_client_creates_polls_downloads_and_deletes(serve):
    client = serve().client()
    prompt = "a red circle moving left"
    video = client.videos.create_and_poll(prompt=prompt, model="sora-2", seconds="1", size="64x64", poll_interval_ms=20)
    assert (video.status, video.progress, video.model, video.size, video.seconds) == (
        "completed",
        100,
        "demo",
        "64x64",
        "1.06",
    )
    assert video.created_at <= video.completed_at
    assert video.expires_at is None
    assert video.notes[0].startswith("frames 16 is adjusted to 17")
    ours = {"summary", "settings", "loras", "notes", "seconds_left", "position", "batch"}
    assert set(video.to_dict()) - ours == set(openai.types.Video.model_fields)

    content = client.videos.download_content(video.id).read()
    assert content == generated("-p", prompt)
    thumbnail = client.videos.download_content(video.id, variant="thumbnail").read()
    assert np.abs(pixels_of(thumbnail) - pixels_of(content).reshape(17, -1)[8]).mean() < 4

    assert [model.id for model in client.models.list()] == ["demo"]
    assert client.models.retrieve("demo").defaults == video.settings | {"prompt": ""}
    assert client.videos.delete(video.id).deleted
    with pytest.raises(openai.NotFoundError):
        client.videos.retrieve(video.id)
    assert not list(Path("data/videos").iterdir())


def test_a_form_and_json_carry_the_command_lines_settings(serve, loras):
    server = serve(*TINY, "--lora-model-dir", loras)
    adapters = [{"name": "first", "strength": 0.8}, {"name": "second", "strength": -0.5}]
    extra = {"frames": 5, "sigmas": [1, 0.6, 0.2], "seed": 2**63 + 1, "negative_prompt": "7", "cfg_scale": 2.5}
    flags = ["-p", "a red fox", "-W", 32, "-H", 48, "--video-frames", 5, "--sigmas", "1,0.6,0.2", "-s", 2**63 + 1]
    flags += ["-n", "7", "--cfg-scale", 2.5, "--lora", "loras/first.safetensors:0.8"]
    expected = generated(*TINY, *flags, "--lora", "loras/second.safetensors:-0.5")
    for form in (adapters, json.dumps(adapters)):
        video = server.client().videos.create(prompt="a red fox", size="32x48", extra_body=extra | {"loras": form})
        assert video.loras == adapters
        assert server.content(video.id) == expected
    assert server.make(video.settings | {"loras": video.loras}) == expected

    with pytest.raises(openai.BadRequestError, match="as JSON text"):
        server.client().videos.create(prompt="a", extra_body={"loras": [{"name": "first"}, adapters[1]]})
    by_step = [{"name": "first", "strength": [1, 0.5]}]
    assert server.client().videos.create(prompt="a", extra_body=FOX | {"loras": by_step}).loras == by_step


def test_experts_steps_and_tags(serve, loras):
    model = ["-m", shutil.copytree(TINY[1], "pair"), "--lora-model-dir", loras]
    shutil.copytree("pair/transformer", "pair/transformer_2")
    edit_json(Path("pair/model_index.json"), transformer_2=["diffusers", "WanTransformer3DModel"])
    server = serve(*model)
    prompt = "a red fox<lora:second:0.5>"
    first = {"name": "first", "strength": [1, 0.25], "experts": "high_noise"}
    name = server.submit(FOX | {"prompt": prompt, "high_noise_steps": 2, "loras": [first]})
    flags = [*FOX_FLAGS, "-p", prompt, "--high-noise-steps", 2, "--high-noise-lora", "loras/first.safetensors:1/0.25"]
    assert server.content(name) == generated(*model, *flags)
    assert server.video(name)["loras"] == [first, {"name": "second", "strength": 0.5, "experts": "low_noise"}]


@pytest.mark.parametrize(
    ("model", "job", "flags"),
    [
        (
            ["-m", LTX / "dev"],
            {"size": "64x64", "frames": 9, "stg_blocks": [1]},
            ["-W", 64, "-H", 64, "--video-frames", 9, "--stg-blocks", 1],
        ),
        (
            ["-m", LTX / "distilled", "--upsampler", LTX.with_name("ltx2_options") / "upsampler"],
            {"size": "128x64", "frames": 1, "steps": None},
            ["-W", 128, "-H", 64, "--video-frames", 1, "--steps", 8],
        ),
        (
            ["-m", "demo-causal"],
            {"frames": 21, "prompt_changes": [{"frame": 4, "prompt": "a blue square"}]},
            ["--video-frames", 21, "--prompt-at", "4:a blue square"],
        ),
        (
            ["-m", MAGI / "base", "--vae", MAGI / "distill/vae", *WAN_PARTS[2:]],
            {"frames": 16, "chunk_frames": 2, "steps": 8},
            ["--video-frames", 16, "--chunk-frames", 2, "--steps", 8],
        ),
    ],
    ids=["ltx", "two_stages", "causal", "magi"],
)
def test_other_families(serve, model, job, flags):
    assert serve(*model).make(FOX | job) == generated(*model, *FOX_FLAGS, *flags)


def test_seconds_are_those_of_the_video(serve):
    server = serve("-m", MAGI / "distill", *WAN_PARTS[2:])
    video = server.wait(server.submit(FOX | {"frames": 4, "steps": 4}))
    frames = pixels_of(server.content(video["id"])).reshape(-1, 32 * 32 * 3)
    assert (len(frames), video["settings"]["fps"], video["seconds"]) == (24, 24, "1")


def test_a_jobs_notes_are_about_that_job(serve):
    server = serve("-m", WAN / "two_experts", "--backend", "auto", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert "note: running on the CPU" in server.log()
    video = server.wait(server.submit(FOX | {"steps": None, "sigmas": [1, 0.9, 0.3]}))
    assert (video["status"], video["notes"]) == ("completed", [])


def test_images_are_uploaded(serve):
    model = ["-m", IMAGES / "flf2v", *WAN_PARTS]
    server = serve(*model)
    first, last = ((IMAGES / name).read_bytes() for name in ("first.png", "last.png"))
    expected = pixels_of(generated(*model, *FOX_FLAGS, "-i", IMAGES / "first.png", "--end-img", IMAGES / "last.png"))
    urls = [f"data:image/png;base64,{base64.b64encode(image).decode()}" for image in (first, last)]
    video = server.client().videos.create(prompt="a", input_reference=first, extra_body=FOX | {"end_image": urls[1]})
    assert np.array_equal(pixels_of(server.content(video.id)), expected)
    as_json = server.make(FOX | {"input_reference": {"image_url": urls[0]}, "end_image": urls[1]})
    assert np.array_equal(pixels_of(as_json), expected)
    assert "Give both input_reference and end_image" in error_in(server.post(FOX), 400)["message"]
    assert "width" not in server.get("/v1/models").json()["data"][0]["defaults"]


def test_an_uploaded_video_is_continued(serve):
    model = ["-m", MAGI / "distill", *WAN_PARTS[2:]]
    pattern = ["-f", "lavfi", "-i", "testsrc=size=64x64:rate=24", "-frames:v", "40", "-pix_fmt", "yuv420p"]
    subprocess.run(["ffmpeg", "-v", "error", *pattern, "start.mp4"], check=True)
    expected = generated(*model, *FOX_FLAGS, "--steps", 4, "--prefix-video", "start.mp4")
    server = serve(*model)
    upload = {"prefix_video": Path("start.mp4").read_bytes()}
    name = server.http.post("/v1/videos", data=FOX | {"steps": 4}, files=upload).raise_for_status().json()["id"]
    pixels = pixels_of(server.content(name))
    assert np.array_equal(pixels, pixels_of(expected))
    assert float(server.video(name)["seconds"]) == round(pixels.size / (32 * 32 * 3) / 24, 2)


def test_lists_page_and_survive_deletions(serve):
    server = serve(*TINY, *PATIENT)
    names = [server.submit(ENDLESS) for _ in range(5)]
    videos = server.client().videos
    assert [video.id for video in videos.list(limit=2)] == names[::-1]
    assert [video.id for video in videos.list(limit=2, order="asc", after=names[0])] == names[1:]
    assert [videos.delete(video.id).id for video in videos.list(limit=2)] == names[::-1]
    assert videos.list().data == []


def test_content_comes_in_ranges(serve):
    server = serve(*TINY)
    name = server.submit(FOX)
    whole, path = server.content(name), f"/v1/videos/{name}/content"
    part = server.get(path, headers={"Range": "bytes=10-99"})
    assert (part.status_code, part.content) == (206, whole[10:100])
    assert part.headers["Content-Range"] == f"bytes 10-99/{len(whole)}"
    error_in(server.http.get(path, headers={"Range": f"bytes={len(whole)}-"}), 416)
    assert error_in(server.http.get(path, params={"variant": "spritesheet"}), 400)["param"] == "variant"


def test_the_queue_is_bounded_and_jobs_are_cancelled(serve):
    server = serve(*TINY, *PATIENT, "--max-queue", 2)
    expected = server.make(FOX)
    running = server.start()
    waiting = [server.submit(ENDLESS), server.submit(FOX)]
    assert [server.video(name)["status"] for name in (running, *waiting)] == ["in_progress", "queued", "queued"]
    with pytest.raises(openai.RateLimitError):
        server.client().videos.create(prompt="a", extra_body=FOX)
    assert error_in(server.http.get(f"/v1/videos/{running}/content"), 404)["code"] == "video_not_ready"
    preview = f"/v1/videos/{running}/content?variant=thumbnail"
    assert pixels_of(until(lambda: (reply := server.http.get(preview)).is_success and reply.content)).std() > 0

    server.delete(waiting[0])
    assert error_in(server.post(FOX | {"steps": 0}), 400)["param"] == "steps"  # with no wait for the running one
    server.delete(running)
    assert server.content(waiting[1]) == expected
    assert len(list(Path("data/videos").iterdir())) == 2
    assert server.metrics()['mutoscope_jobs_ended_total{outcome="cancelled"}'] == 1


def test_a_failed_job_does_not_stop_the_next(serve, loras):
    server = serve(*TINY, *PATIENT, "--lora-model-dir", loras)
    expected = server.make(FOX)
    running = server.start()
    diverging = server.submit(FOX | {"loras": [{"name": "first", "strength": 1e30}]})
    bereft = server.submit(FOX | {"loras": [{"name": "second"}]})
    plain = server.submit(FOX)
    (loras / "second.safetensors").unlink()
    server.delete(running)
    assert server.content(plain) == expected
    assert "NaN" in server.client().videos.poll(diverging).error.message
    assert "'second' is not among" in server.client().videos.poll(bereft).error.message
    assert server.metrics()['mutoscope_jobs{status="failed"}'] == 2


def test_the_adapter_folder_may_change(serve, loras):
    server = serve(*TINY, "--lora-model-dir", loras)
    first, second = (pixels_of(server.make(FOX | {"loras": [{"name": name}]})) for name in ("first", "second"))
    assert not np.array_equal(first, second)
    shutil.copyfile(loras / "second.safetensors", loras / "first.safetensors")
    (loras / "ink").mkdir()
    shutil.copyfile(loras / "second.safetensors", loras / "ink/v1.2.safetensors")
    write_tensors(loras / ".hidden.safetensors", {"x": [1]})
    names = [entry["name"] for entry in server.get("/v1/loras").json()["data"]]
    assert names == ["first", "ink/v1.2", "kohya", "second", "stranger"]
    for name in ("first", "ink/v1.2", "ink/v1.2.safetensors"):
        assert np.array_equal(pixels_of(server.make(FOX | {"loras": [{"name": name}]})), second)


def test_checking_a_job_leaves_no_large_adapter_in_memory(serve, loras):
    layer, rank = "diffusion_model.blocks.0.cross_attn.k", 2**18
    factors = {f"{layer}.lora_down.weight": np.ones((rank, 48)), f"{layer}.lora_up.weight": np.ones((48, rank))}
    write_tensors(loras / "large.safetensors", factors)
    server = serve(*TINY, "--lora-model-dir", loras)
    before = server.metrics()["process_resident_memory_bytes"]
    assert error_in(server.post(FOX | {"steps": 0, "loras": [{"name": "large"}]}), 400)["param"] == "steps"
    growth = server.metrics()["process_resident_memory_bytes"] - before
    assert growth < (loras / "large.safetensors").stat().st_size / 2


def test_whole_numbers_may_have_a_point(serve):
    server = serve(*TINY)
    assert server.make(FOX | {"frames": 5.0, "steps": "2.0", "seed": 42.0}) == server.make(FOX)
    assert error_in(server.post(FOX | {"seed": 2.0**53}), 400)["param"] == "seed"


def test_a_negative_seed_is_drawn_and_reported(serve):
    server = serve(*TINY)
    one, other = (server.video(server.submit(FOX | {"seed": -1})) for _ in range(2))
    assert one["settings"]["seed"] != other["settings"]["seed"]
    assert server.make(one["settings"]) == server.content(one["id"]) != server.content(other["id"])


def test_metrics_are_in_prometheuss_text_format(serve):
    server = serve(*TINY)
    server.make(FOX)
    response = server.get("/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    family = r'# HELP ([a-z_]+) .+\n# TYPE \1 (?:counter|gauge)\n(?:\1(?:\{[a-z]+="\w+"\})? [0-9.e+-]+\n)+'
    assert re.fullmatch(f"(?:{family})+", response.text)
    assert server.metrics()['mutoscope_stage_seconds_total{stage="denoise"}'] > 0


def test_the_defaults_and_each_job_say_what_runs(serve):
    server = serve("-m", WAN / "two_experts", "--vae", WAN.parent / "reports/doubling_vae.safetensors")
    model = server.get("/v1/models").json()["data"][0]
    assert model["defaults"]["steps"] == 40
    assert model["summary"].startswith("Wan 2.2 T2V-A14B, 40 steps")
    usual, none = (server.wait(server.submit(FOX | job)) for job in ({}, {"negative_prompt": ""}))
    assert usual["settings"]["negative_prompt"] == model["defaults"]["negative_prompt"] != ""
    assert none["settings"]["negative_prompt"] == ""
    assert server.content(none["id"]) != server.content(usual["id"])
    assert usual["summary"].startswith("Wan 2.2 T2V-A14B, 2 steps")
    assert usual["summary"] in server.log()
    assert (usual["size"], usual["settings"]["width"]) == ("64x64", 32)


def test_the_dev_models_jobs_bring_their_distilled_lora(serve):
    options = LTX.with_name("ltx2_options")
    server = serve("-m", options / "other", "--upsampler", options / "upsampler", "--lora-model-dir", options)
    job = {"prompt": "rain", "size": "64x64", "frames": 1, "steps": 1}
    assert "stage 2 in loras" in error_in(server.post(job), 400)["message"]
    assert server.wait(server.submit(job | {"loras": [{"name": "distilled", "stage": 2}]}))["status"] == "completed"


def test_the_operators_rewriter_expands_each_prompt_unless_a_job_declines(serve):
    model = [*TINY, "--rewriter", QWEN / "moe"]
    server = serve(*model)
    assert server.make(FOX | {"max_tokens": 8}) == generated(*model, *FOX_FLAGS, "--max-tokens", 8)
    plain = server.make(FOX | {"no_rewrite": True})
    assert np.array_equal(pixels_of(plain), pixels_of(generated(*TINY, *FOX_FLAGS)))
    assert error_in(server.post(FOX | {"rewriter": str(QWEN / "moe")}), 400)["param"] == "rewriter"
    assert error_in(server.post(FOX | {"prompt": ""}), 400)["param"] == "prompt"
    assert error_in(server.post(FOX | {"max_tokens": 10**6}), 400)["code"] == "limit_exceeded"


def test_messages_call_settings_by_their_fields_and_leave_a_clients_text_alone(serve, loras):
    server = serve(*TINY, "--lora-model-dir", loras)
    aimed = [{"name": "first", "experts": "high_noise"}]
    assert error_in(server.post(FOX | {"loras": aimed}), 400)["message"].endswith("Use loras")
    error = error_in(server.post(FOX | {"sampling_method": "--steps {frames}"}), 400)
    assert error["param"] == "sampling_method"
    assert error["message"].startswith("sampling_method '--steps {frames}' is unknown")
    assert "eta is ignored, since the sampler is unipc" in server.post(FOX | {"eta": 0.5}).json()["notes"]


def test_a_tag_that_appears_once_another_is_removed_reads_no_file(serve, loras):
    server = serve(*TINY, "--lora-model-dir", loras)
    outside = shutil.copy(loras / "second.safetensors", loras.parent / "outside.safetensors")
    error_in(server.post(FOX | {"prompt": f"a <lo<lora:first:1>ra:{outside}:1>"}), 400)
