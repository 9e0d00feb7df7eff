"""Clips, keyframes and sound as uploads."""

import base64
import subprocess
from pathlib import Path

import pytest
import vace
from serving import IMAGES, PATIENT, TINY, error_in, generated
from support import BUILD, LTX, run

JOB = {"prompt": "a red fox", "steps": 2}
FLAGS = ["-p", "a red fox", "--steps", 2, "--no-record"]
DISTILLED = ["-m", LTX / "distilled", "-t", 1]
LTX_JOB = {"prompt": "a red fox", "size": "32x32", "frames": 17, "sigmas": "1,0.5"}
LTX_FLAGS = ["-p", "a red fox", "-W", 32, "-H", 32, "--video-frames", 17, "--sigmas", "1,0.5", "--no-record"]


def recorded(name, source, *options):
    subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, *map(str, options), name], check=True)
    return name


def clip(name="clip.mp4", frames=9, size="48x32"):
    return recorded(name, f"testsrc2=s={size}:r=10", "-frames:v", frames, "-movflags", "+faststart")


def post(server, job, **files):
    parts = [(field, path) for field, paths in files.items() for path in (paths if type(paths) is list else [paths])]
    uploads = [(field, ("secret.mp4", Path(path).read_bytes())) for field, path in parts]
    return server.http.post("/v1/videos", data=job, files=uploads)


def accepted(response):
    assert response.status_code == 200, response.text
    return response.json()


def test_keyframes_a_sound_and_a_reference_outlast_a_restart(serve):
    image, sound, short = IMAGES / "first.png", recorded("a.wav", "sine=d=1"), clip(frames=22)
    files = {"keyframes": [image, short], "audio": sound, "ref_videos": short}
    places = {"keyframe_frames": "16,0", "keyframe_strengths[]": [0.5, 1], "ref_video_strengths": "0.8"}
    server = serve(*DISTILLED, *PATIENT)
    running = server.submit(LTX_JOB | {"size": "128x128", "frames": 33, "sigmas": [1 - i / 1000 for i in range(1000)]})
    video = accepted(post(server, LTX_JOB | places, **files))
    assert (video["settings"]["keyframe_frames"], video["settings"]["keyframe_strengths"]) == ([16, 0], [0.5, 1])
    assert server.video(video["id"])["status"] == "queued"
    server.kill()

    server = serve(*DISTILLED, *PATIENT)
    server.delete(running)
    flags = [
        "--keyframe",
        f"16:{image}:0.5",
        "--keyframe",
        f"0:{short}",
        "--audio",
        sound,
        "--ref-video",
        f"{short}:0.8",
    ]
    content = server.content(video["id"])
    assert b'"path":"keyframes.2"' in content
    assert b"data/videos" not in content

    def url(path):
        return "data:;base64," + base64.b64encode(Path(path).read_bytes()).decode()

    again = video["settings"] | {"keyframes": [url(image), url(short)], "audio": url(sound), "ref_videos": [url(short)]}
    assert server.make(again | {"no_record": True}) == generated(*DISTILLED, *LTX_FLAGS, *flags)


def test_mistakes_name_their_field_and_no_path(serve):
    server, image = serve(*DISTILLED), IMAGES / "first.png"
    Path("text").write_text("no media")
    for job, files, field in [
        ({}, {"keyframes": image}, "keyframe_frames"),
        ({"keyframe_frames": "0,8"}, {"keyframes": image}, "keyframe_frames"),
        ({"keyframe_frames": "0.5"}, {"keyframes": image}, "keyframe_frames"),
        ({"keyframe_frames": "-1"}, {"keyframes": image}, "keyframes"),
        ({"keyframe_frames": "0", "keyframe_strengths": "1,1"}, {"keyframes": image}, "keyframe_strengths"),
        ({"keyframe_frames": "0,8"}, {"keyframes": [image, "text"]}, "keyframes"),
        ({"keyframes[][path]": str(image), "keyframes[][frame]": 0}, {"audio": "text"}, "keyframes"),
        ({}, {"audio": "text"}, "audio"),
        ({}, {"audio": recorded("nan.wav", "sine=d=1", "-af", "aeval=0/0", "-c:a", "pcm_f32le")}, "audio"),
        ({}, {"ref_videos": "text"}, "ref_videos"),
    ]:
        error = error_in(post(server, LTX_JOB | job, **files), 400)
        assert error["param"] == field, error
        assert not any(word in error["message"] for word in ("secret", "data/videos", "/ffmpeg", "/ffprobe"))
    for field in ("init_video", "mask", "control_video", "keyframes", "audio", "extend", "ref_videos", "ref_images"):
        for value in (str(image), [str(image)], [{"frame": 0, "path": str(image), "strength": 1}]):
            assert "opens no path" in error_in(server.post(LTX_JOB | {field: value}), 400)["message"]
    assert not list(Path("data/videos").iterdir())


@pytest.mark.skipif(not (BUILD / "lib/libmutoscope-mpi.so").exists(), reason="built without Open MPI")
def test_vace_takes_its_uploads_on_ranks(serve, tmp_path):
    model = ["-m", vace.write_all(tmp_path) / "model", "-t", 1, "--guidance-ranks", 1, "--sequence-ranks", 2]
    server = serve(*model, "--no-record", ranks=2)
    video = accepted(post(server, JOB, control_video=clip(), mask="mask/0.png", ref_images=["wide.png", "tall.png"]))
    flags = ["--control-video", "clip.mp4", "--mask", "mask/0.png", "-r", "wide.png", "-r", "tall.png"]
    assert server.content(video["id"]) == generated(*model, *FLAGS, *flags, ranks=2)


def test_a_clip_sets_the_size_length_and_rate_within_the_limits(serve):
    server = serve(*TINY, "--no-record", "--max-frames", 20, "--max-pixels", 48 * 32)
    # Its rate varies, and the stored job must still take it frame for frame.
    uneven = recorded("uneven.mkv", "testsrc2=s=48x32:r=10:d=1.3,select=not(between(n\\,2\\,5))", "-c:v", "ffv1")
    video = accepted(post(server, JOB, init_video=uneven))
    assert (video["size"], video["seconds"], video["settings"]["frames"]) == ("48x32", "1.3", 9)
    assert server.content(video["id"]) == generated(*TINY, *FLAGS, "--init-video", uneven)

    long = clip("long.mp4", frames=25)
    assert accepted(post(server, JOB | {"seconds": 0.9}, init_video=long))["settings"]["frames"] == 9
    for job, files, field in [
        ({}, {"init_video": long}, "frames"),
        ({}, {"init_video": clip("large.mp4", size="64x64")}, "size"),
        ({"frames": 12}, {"extend": clip()}, "frames"),
        ({"frames": 4, "window_frames": 17, "window_overlap": 13}, {"extend": "clip.mp4"}, "window_overlap"),
        ({"frames": 5, "size": "32x32", "fps": 0.1}, {"audio": recorded("a.wav", "sine=d=1")}, "fps"),
    ]:
        error = error_in(post(server, JOB | job, **files), 400)
        assert (error["code"], error["param"]) == ("limit_exceeded", field)

    whole = Path(long).read_bytes()
    Path("damaged").write_bytes(whole[:-1500] + b"\xff" * 1000 + whole[-500:])
    assert (
        "extend: is damaged" in error_in(post(server, JOB | {"frames": 4, "fps": 4}, extend="damaged"), 400)["message"]
    )


def test_a_clip_or_its_latents_are_extended_in_windows(serve):
    server = serve(*TINY, "--no-record")
    run("generate", *TINY, *FLAGS, "-W", 32, "-H", 32, "--video-frames", 9, "--no-decode", "-o", "a.safetensors")
    job = JOB | {"frames": 8, "window_frames": 9, "prompt_changes": '[{"frame": 13, "prompt": "snow"}]'}
    flags = [*TINY, *FLAGS, "--video-frames", 8, "--window-frames", 9, "--prompt-at", "13:snow"]
    for past in (clip(), "a.safetensors"):
        video = accepted(post(server, job, extend=past))
        assert float(video["seconds"]) == round(17 / video["settings"]["fps"], 2)
        assert server.content(video["id"]) == generated(*flags, "--extend", past)
    Path("cut").write_bytes(Path("a.safetensors").read_bytes()[:-9])
    assert error_in(post(server, job, extend="cut"), 400)["param"] == "extend"
