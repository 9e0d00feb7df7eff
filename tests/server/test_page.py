"""The page, in a real browser."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from browser import Page, blank_site, firefox
from selenium.webdriver import Keys
from serving import IMAGES, LORAS, TINY, until
from support import LTX, ROOT, WAN, write_tensors

CIRCLE = "a red circle moving left"
QUICK = {"frames": 5, "steps": 2}
SMALL = {"prompt": "a boat", "width": 32, "height": 32}
SLOW = {"width": 128, "height": 128, "frames": 161, "steps": 100}
DESKTOP, PHONE = (1440, 900), (390, 844)
# Runs before each page's own script.
WATCH = """() => {
  window.problems = [];
  addEventListener("error", (event) => problems.push(event.message));
  addEventListener("unhandledrejection", (event) => problems.push(String(event.reason)));
  addEventListener("securitypolicyviolation", (event) => problems.push(`blocked ${event.blockedURI}`));
  performance.setResourceTimingBufferSize(1e5);
}"""


def made_by(server, **job):
    return server.wait(server.submit(job))["id"]


def videos_of(server):
    return server.get("/v1/videos").json()["data"]


@pytest.fixture
def server(serve):
    return serve("--lora-model-dir", ROOT / "models/loras")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("firefox")


@pytest.fixture(scope="module")
def driver(home):
    with firefox(home) as driver:
        driver.script.add_preload_script(WATCH)
        yield driver


@pytest.fixture
def page(driver):
    """After each test, the page must have thrown nothing and asked no other origin for anything."""
    page = Page(driver)
    page.resize(*DESKTOP)
    yield page
    problems = page.run("return problems")
    origins = page.run("return performance.getEntriesByType('resource').map(({name}) => new URL(name).origin)")
    own = page.run("return location.origin")
    page.run("sessionStorage.clear()")  # A later server may get the same port.
    driver.get("about:blank")
    assert problems == []
    assert set(origins) == {own}


def test_the_keyboard_alone_makes_plays_and_downloads_a_clip_with_a_lora(page, server, home):
    page.open(server.url)
    assert page.find("#empty").is_displayed()
    page.tab_to("#prompt")
    page.press(CIRCLE)
    page.tab_to("#steps")
    page.press("2")
    page.tab_to("#seed")
    page.press("7")
    page.tab_to("#lora-search")
    page.press(Keys.DOWN, Keys.ENTER, ".8")
    page.tab_to("#generate")
    page.press(Keys.ENTER)
    (made,) = until(lambda: page.ids(".completed"))
    assert page.text("#status") == "A video is ready."
    assert page.has_focus("#generate")

    page.tab_to(".play")
    page.press(Keys.SPACE)
    player = page.find("video")
    until(lambda: player.get_property("currentTime") > 0.1)
    assert player.get_property("videoWidth") == 64

    # A job from elsewhere appears, and disturbs neither the focus nor the playback.
    same = made_by(server, prompt=CIRCLE, seed=7, steps=2, loras=[{"name": "grow", "strength": 0.8}])
    page.run("document.dispatchEvent(new Event('visibilitychange'))")  # An idle page would ask only in five seconds.
    until(lambda: page.ids() == [same, made])
    assert page.driver.switch_to.active_element == player
    assert not player.get_property("paused")

    page.tab_to(f"[data-id={made}] .download")
    page.press(Keys.ENTER)
    saved = home / f"{made}.mp4"
    until(lambda: saved.exists() and saved.read_bytes() == server.content(same))

    page.reach("#sweep-add").click()
    controls = page.run("""for (const group of document.querySelectorAll("details")) group.open = true;
      const controls = document.querySelectorAll("input, textarea, select, button, a, video");
      return [...controls].filter((control) => control.checkVisibility())""")
    assert [each.get_attribute("outerHTML") for each in controls if not each.accessible_name] == []


def test_a_sweep_with_a_lora_is_compared_and_one_take_is_extended(page, server):
    page.open(server.url)
    page.add_lora("grow")
    page.add_sweep("Strength of grow", "0, 0.5 1")
    assert page.text("#generate") == "Generate 3 takes"
    takes = page.generate_takes(3, prompt=CIRCLE, steps=2, seed=7)
    assert [server.video(take)["loras"][0]["strength"] for take in takes] == [0, 0.5, 1]
    assert len({server.content(take) for take in takes}) == 3
    labels = [server.video(take)["batch"]["label"] for take in takes]
    assert page.each(".batch .label", "textContent") == labels

    page.click(".batch .compare")
    assert page.each("#compared .label", "textContent") == labels
    until(lambda: min(times := page.each("#compared video", "currentTime")) > 0.3 and max(times) - min(times) < 0.06)
    until(lambda: max(page.each("#compared video", "currentTime")) < 0.3)  # They start again together.
    assert page.each("#compared video", "videoWidth") == [64] * 3
    boxes = [player.rect for player in page.all("#compared video")]
    assert len({box["y"] for box in boxes}) == 1
    assert boxes[0]["x"] + boxes[0]["width"] <= boxes[1]["x"] < boxes[2]["x"]

    # The slider stops them all on one frame, which shows each take's own picture.
    page.find("#compare-frame").send_keys(Keys.END, Keys.LEFT)
    until(lambda: page.text("#compare-position") == "frame 15" and not any(page.each("#compared video", "seeking")))
    fps = server.video(takes[0])["settings"]["fps"]
    assert [int(time * fps) for time in page.each("#compared video", "currentTime")] == [15] * 3
    assert all(page.each("#compared video", "paused"))
    pictures = """return [...document.querySelectorAll("#compared video")].map((player) => {
      const canvas = document.createElement("canvas");
      canvas.getContext("2d").drawImage(player, 0, 0);
      return canvas.toDataURL();
    })"""
    assert len(set(page.run(pictures))) == 3

    page.click("#compared li:nth-child(2) .extend")
    assert page.has_focus("#prompt")
    assert page.text("#generate") == "Generate"
    longer = page.generate(frames=8, seed=3)
    job = {"prompt": CIRCLE, "steps": 2, "frames": 8, "seed": 3, "loras": [{"name": "grow", "strength": 0.5}]}
    uploaded = server.http.post(
        "/v1/videos",
        data=job | {"loras": json.dumps(job["loras"])},
        files={"extend": server.content(takes[1])},
    )
    assert server.content(longer) == server.content(uploaded.json()["id"])
    assert float(server.video(longer)["seconds"]) > float(server.video(takes[1])["seconds"])

    # Videos that are not of one batch are labelled with what sets them apart.
    for name in (takes[1], longer):
        page.click(f"[data-id={name}] .select")
    page.click("#selection-compare")
    first, second = page.each("#compared .label", "textContent")
    assert "seed 7" in first
    assert "seed 3" in second
    assert "steps" not in first + second
    until(lambda: min(page.each("#compared video", "currentTime")) > 0)


def test_a_running_job_shows_the_time_left_and_a_preview_and_can_be_cancelled(page, server):
    page.open(server.url)
    page.generate(".in_progress", prompt=CIRCLE, batch_count=2, **SLOW)
    assert page.text(".queued .state") == "Queued, next"
    preview = page.find(".card img")
    until(preview.is_displayed)
    assert preview.get_property("naturalWidth") == SLOW["width"]
    until(lambda: re.fullmatch(r"\d+% · about \d+ (s|min) left", page.text(".state")))

    assert page.text(".delete") == "Cancel"
    page.click(".queued .delete")
    until(lambda: len(page.ids()) == 1)
    assert page.has_focus("#gallery-title")
    page.click(".delete-all")
    until(lambda: not page.ids())
    assert videos_of(server) == []


def test_reused_settings_give_the_same_video_and_undo_brings_back_the_form(page, server):
    loras = [{"name": "grow", "strength": 0.33}, {"name": "grow", "strength": [1, 0.5], "blocks": [0, 1]}]
    job = {"prompt": "a blue\nsquare", "seed": 2**63 - 1, "size": "48x32", "cfg_scale": 3, "sampling_method": "euler_a"}
    first = made_by(server, loras=loras, **job, **QUICK)
    page.open(server.url)
    page.fill(prompt="half a thought")
    page.click(".reuse")
    page.click("#undo")
    assert (page.value("#prompt"), page.all(".lora")) == ("half a thought", [])

    page.click(".reuse")
    assert page.has_focus("#prompt")
    page.find("#prompt").send_keys(Keys.CONTROL, Keys.ENTER)
    until(lambda: len(page.ids(".completed")) == 2)
    again, original = videos_of(server)
    assert (again["settings"], again["loras"]) == (original["settings"], loras)
    assert server.content(again["id"]) == server.content(first)


def test_an_error_marks_unfolds_and_focuses_its_field(page, server):
    page.open(server.url)
    assert page.refusal() == "Write a prompt first."
    page.fill(prompt=CIRCLE, flow_shift=0)
    page.click("details:has(#flow_shift) summary")
    assert "flow_shift" in page.refusal()
    assert page.has_focus("#flow_shift[aria-invalid=true]")
    assert page.is_in_view("#flow_shift")
    page.fill(flow_shift="")
    assert (page.text("#form-error"), page.all("[aria-invalid]")) == ("", [])

    # The server would take this for two strengths, 0 and 8.
    page.add_lora("grow")
    page.press("0,8")
    assert "not a number" in page.refusal()
    assert page.has_focus("[aria-label='Strength of grow'][aria-invalid=true]")
    page.type(":focus", 1)
    page.add_sweep("Steps", "2, 9999")
    assert "steps" in page.refusal()
    assert page.has_focus(".sweep textarea[aria-invalid=true]")
    assert videos_of(server) == []


def test_a_preset_is_saved_picked_and_deleted(page, server):
    page.open(server.url)
    page.fill(prompt=CIRCLE, seed=5, cfg_scale=2.5, **QUICK)
    page.choose("#sampling_method", "euler_a")
    page.add_lora("grow")
    page.click("#preset-save")
    page.press("rough", Keys.ENTER)
    until(lambda: page.value("#preset") == "rough")
    first = page.generate()

    page.click("#clear")
    page.reload()
    page.fill(prompt=CIRCLE, seed=5, width=48)
    page.choose("#preset", "rough")
    assert server.content(page.generate()) == server.content(first)
    (saved,) = [preset for preset in server.get("/v1/presets").json()["data"] if preset["own"]]
    assert not {"prompt", "seed"} & set(saved["settings"])

    page.click("#preset-delete")
    page.driver.switch_to.alert.accept()
    until(lambda: "rough" not in page.each("#preset option", "value"))
    assert saved not in server.get("/v1/presets").json()["data"]


def test_a_provided_preset_gives_the_defaults_and_a_job_has_only_the_loras_in_the_form(page, serve, loras):
    folder = Path("config/mutoscope/presets")
    folder.mkdir(parents=True)
    lora = {"name": str(loras / "first.safetensors"), "strength": 0.5}
    small = {"model": str(TINY[1]), "width": 32, "height": 32, "frames": 5}
    (folder / "fast.json").write_text(json.dumps(small | {"steps": 2, "loras": [lora]}))
    (folder / "slow.json").write_text(json.dumps(small | {"steps": 3}))
    server = serve("--preset", "fast", "--lora-model-dir", loras)
    page.open(server.url)
    assert (page.each("#steps", "placeholder"), page.value(".lora .strength [title]")) == (["2"], "0.5")
    page.click("[aria-label='Remove first']")
    without = page.generate(prompt="a boat", seed=1, steps=3)

    page.reach("#no_record").click()
    page.choose("#preset", "slow")
    page.reload()
    assert page.each("#no_record", "checked") == [True]
    page.reach("#no_record").click()
    assert (page.each("#steps", "placeholder"), page.value("#steps"), page.all(".lora")) == (["3"], "", [])
    assert not page.find("#preset-delete").is_displayed()
    slow = page.generate()
    assert (server.video(slow)["settings"], server.video(slow)["loras"]) == (server.video(without)["settings"], [])
    assert [lora["strength"] for lora in server.video(without)["loras"]] == [0]


def test_among_200_loras_one_is_found_and_generate_and_errors_stay_in_view(page, serve, tmp_path):
    folder = tmp_path / "many"
    folder.mkdir()
    shutil.copy(LORAS / "stranger.safetensors", folder / "alien.safetensors")
    for number in range(199):
        shutil.copy(LORAS / "first.safetensors", folder / f"style {number:03}.safetensors")
    server = serve(*TINY, "--lora-model-dir", folder)
    page.open(server.url)
    page.click("#lora-search")
    assert len(page.all("#lora-list > *")) == 200
    reason = server.get("/v1/loras").json()["data"][0]["reason"].removeprefix("alien.safetensors: ")
    assert page.each("#lora-list > :last-child .misfit", "textContent") == [f"Doesn't fit: {reason}"]
    assert len(page.all(".misfit")) == 1
    page.type("#lora-search", "19 STY")
    assert len(page.all("#lora-list > *")) == 11

    for words in ("alien", "001", "002", "003", "004", "005", "006"):
        page.add_lora(words)
    assert page.all(".lora select") == []
    for size in (DESKTOP, PHONE):
        page.resize(*size)
        assert "alien" in page.refusal(**SMALL, **QUICK)
        assert page.has_focus("[aria-label='Strength of alien']")
        assert page.is_in_view(":focus")
        for selector in ("#prompt", "#lora-search"):
            page.click(selector)
            assert page.is_in_view("#generate")
            assert page.is_in_view("#form-error")
        page.press(Keys.UP)
        assert page.is_in_view("[aria-selected=true]")
    page.press(Keys.ESCAPE)
    page.click("[aria-label='Remove alien']")
    assert len(server.video(page.generate())["loras"]) == 6


def test_a_start_image_is_asked_for_uploaded_and_reused(page, serve):
    parts = {"--vae": "vae", "--t5xxl": "text_encoder", "--tokenizer": "tokenizer"}
    server = serve("-m", IMAGES / "i2v", *(f"{flag}={WAN / 't2v' / name}" for flag, name in parts.items()))
    page.open(server.url)
    assert "image" in page.refusal(**SMALL, **QUICK)
    huge = Path("huge.raw").resolve()
    with huge.open("wb") as file:
        file.truncate(server.get("/v1/settings").json()["limits"]["upload_bytes"] + 1)
    page.upload("input_reference", huge)
    assert "over the server's limit" in page.refusal()
    assert page.has_focus("#input_reference")

    page.upload("input_reference", IMAGES / "first.png")
    until(lambda: page.find("li.attachment img").get_property("naturalWidth"))
    first = page.generate()
    page.click("[aria-label='Remove first.png']")
    assert page.all("li.attachment") == []
    page.click(".reuse")
    assert server.content(page.generate()) == server.content(first)


def test_a_reload_keeps_the_form_with_its_keyframes(page, serve):
    server = serve("-m", LTX / "distilled")
    page.open(server.url)
    assert page.all("#stg_scale")
    assert not page.all("#moe_boundary, #control_video, #stage_two_sigmas")
    page.upload("keyframes", IMAGES / "last.png", IMAGES / "first.png")
    assert "Frame of last.png" in page.refusal(**SMALL, frames=9, sigmas="1", seed=1)
    page.press("8", Keys.TAB, "0.5")
    page.type("[aria-label='Frame of first.png']", 0)
    first = page.generate()
    settings = server.video(first)["settings"]
    assert (settings["keyframe_frames"], settings["keyframe_strengths"]) == ([8, 0], [0.5, 1])

    page.fill(prompts="a kite")
    page.reload()
    assert page.each("li.attachment p", "textContent") == ["last.png", "first.png"]
    boat, kite = page.generate_takes(2)
    assert server.content(boat) == server.content(first)
    assert server.video(kite)["prompt"] == "a kite"


def test_a_model_with_two_experts_has_their_settings_and_its_own_negative_prompt(page, serve):
    Path("loras").mkdir()
    layer = "diffusion_model.blocks.0.self_attn.q"
    shapes = {f"{layer}.lora_A.weight": (2, 40), f"{layer}.lora_B.weight": (40, 2)}
    write_tensors(
        "loras/ink_low_noise.safetensors", {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    )
    server = serve("-m", WAN / "two_experts", "--lora-model-dir", "loras")
    page.open(server.url)
    rows = server.get("/v1/settings").json()["data"]
    assert sorted(page.each("#common .field > label[for], details:not(#batch) label[for]", "htmlFor")) == sorted(
        row["name"] for row in rows
    )
    assert page.all("#moe_boundary")
    assert not page.all("#stg_scale, #input_reference")
    assert page.find("#steps").get_property("placeholder") == "40"
    own = page.find("#negative_prompt").get_property("placeholder")
    first = page.generate(**SMALL, **QUICK)
    assert server.video(first)["settings"]["negative_prompt"] == own != ""
    assert page.text(".summary").startswith("Wan 2.2 T2V-A14B, 2 steps")

    page.click("#no-negative")
    page.add_lora("ink")
    assert page.each(".lora select", "value") == ["low_noise"]
    page.click("[aria-label='Limit ink_low_noise']")
    page.type("[aria-label='Blocks of ink_low_noise']", "0-0")
    second = server.video(page.generate())
    assert second["settings"]["negative_prompt"] == ""
    assert second["loras"] == [{"name": "ink_low_noise", "strength": 1, "experts": "low_noise", "blocks": [0]}]
    page.click("#clear")
    page.click(".reuse")
    assert page.find("#no-negative").is_selected()
    assert page.value(".lora select") == "low_noise"


def test_a_causal_model_takes_changes_of_prompt(page, serve):
    server = serve("-m", "demo-causal")
    page.open(server.url)
    page.reach("#prompt_changes").click()
    page.press("9", Keys.TAB, "a blue square")
    made = page.generate(prompt=CIRCLE, frames=21)
    assert server.video(made)["settings"]["prompt_changes"] == [{"frame": 9, "prompt": "a blue square"}]
    page.click(".extend")
    assert (page.value("#prompt"), page.all(".prompt-change")) == ("a blue square", [])
    assert float(server.video(page.generate(frames=12))["seconds"]) > float(server.video(made)["seconds"])


def test_html_is_shown_as_text_and_a_phone_needs_no_sideways_scrolling(page, serve, tmp_path):
    tag = "<img src=x onerror=problems.push(1)>&amp;"
    hostile = f"{tag}<script>problems.push(2)</script> " + "w" * 100
    (tmp_path / "odd").mkdir()
    shutil.copy(LORAS / "first.safetensors", tmp_path / f"odd/{tag}.safetensors")
    server = serve(*TINY, "--lora-model-dir", tmp_path / "odd")
    page.resize(320, 640)
    page.open(server.url)
    page.click("#lora-search")
    assert page.text("#lora-list") == tag
    page.click("#lora-list > *")
    page.click("#preset-save")
    page.press(tag, Keys.ENTER)
    until(lambda: page.each("#preset :checked", "text") == [tag])

    page.add_sweep(f"Strength of {tag}", "0 1")
    page.generate_takes(2, **SMALL | {"prompt": hostile}, **QUICK)
    assert page.text(".prompt") == page.text(".batch h3") == hostile
    assert tag in page.text(".facts")
    assert "<img" in page.text(".label")
    page.click(".compare")
    assert page.text("#compare-prompt") == hostile
    page.click("#compared .extend")
    assert page.text("#extending span") == hostile
    assert tag in page.refusal(steps=tag)
    assert page.all("img[src=x], body script") == []
    page.run("for (const group of document.querySelectorAll('details')) group.open = true")
    assert page.run("return document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def test_the_gallery_turns_pages_keeps_a_batch_whole_and_deletes(page, server):
    job = {"prompt": CIRCLE, "size": "16x16", "frames": 1, "steps": 1}
    oldest = server.submit(job)
    takes = [take["id"] for take in server.post(job | {"batch_count": 4}).json()["takes"]]
    singles = [server.submit(job) for _ in range(10)]
    server.wait(singles[-1])
    first_page = singles[::-1] + takes
    page.open(server.url)
    assert page.ids() == first_page
    page.click("#older")
    until(lambda: page.ids() == [oldest])
    page.click("#newer")
    until(lambda: page.ids() == first_page)
    page.click("#older")
    until(lambda: page.ids() == [oldest])

    page.click(".delete")
    page.driver.switch_to.alert.dismiss()
    assert len(videos_of(server)) == 15
    page.click(".delete")
    page.driver.switch_to.alert.accept()
    until(lambda: page.ids() == first_page)
    assert not page.find("#pages").is_displayed()
    page.click(".delete-all")
    page.driver.switch_to.alert.accept()
    until(lambda: page.ids() == singles[::-1])
    assert len(videos_of(server)) == 10


def test_the_key_is_taken_as_a_password(page, serve):
    server = serve("--api-key", "sesame")
    page.open(server.url.replace("//", "//anyone:sesame@"))
    page.generate(prompt=CIRCLE, **QUICK)
    page.click(".play")
    until(lambda: page.find("video").get_property("currentTime") > 0)


def test_another_sites_page_cannot_submit_a_job(page, server):
    attempts = """
      const [url, done] = arguments;
      const body = new FormData();
      body.set("prompt", "a red circle");
      const json = JSON.stringify({ prompt: "a red circle" });
      document.body.innerHTML = `<iframe name="answer"></iframe>
        <form method="post" enctype="multipart/form-data" target="answer"><input name="prompt" value="a red circle">`;
      Promise.allSettled([
        fetch(url, { method: "POST", mode: "no-cors", body }),
        fetch(url, { method: "POST", mode: "no-cors", body: json }),
        fetch(url, { method: "POST", headers: { "Content-Type": "application/json" }, body: json }),
      ]).then(() => Object.assign(document.forms[0], { action: url }).submit()).then(done);
    """
    with blank_site() as port:
        for count, host in enumerate(["127.0.0.1", "localhost"], 1):  # another origin, and then another site too
            page.driver.get(f"http://{host}:{port}/")
            page.driver.execute_async_script(attempts, f"{server.url}/v1/videos")
            until(lambda count=count: server.metrics().get('mutoscope_http_responses_total{code="403"}') == 4 * count)
    assert videos_of(server) == []
    page.open(server.url)
