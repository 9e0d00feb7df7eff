"""The page, in a real browser."""

import pytest
from browser import blank_site, firefox
from selenium.webdriver import ActionChains, Keys
from serving import IMAGES, until
from support import LTX, ROOT, WAN

CIRCLE = "a red circle moving left"
QUICK = {"frames": 5, "steps": 2}
SLOW = {"width": 128, "height": 128, "frames": 161, "steps": 100}
# Runs before each page's own script.
WATCH = """() => {
  window.problems = [];
  addEventListener("error", (event) => problems.push(event.message));
  addEventListener("unhandledrejection", (event) => problems.push(String(event.reason)));
  addEventListener("securitypolicyviolation", (event) => problems.push(`blocked ${event.blockedURI}`));
  performance.setResourceTimingBufferSize(1e5);
}"""


class Page:
    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    def open(self, url):
        self.driver.get(url)
        until(lambda: self.text("#model"))

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def text(self, selector):
        return self.find(selector).get_property("textContent")

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def has_focus(self, selector):
        return self.run("return document.activeElement.matches(arguments[0])", selector)

    def tab_to(self, selector):
        for _ in range(60):
            if self.has_focus(selector):
                return
            self.press(Keys.TAB)
        pytest.fail(f"Tab never gets to {selector}")

    def fill(self, **fields):
        for name, value in fields.items():
            self.find(f"#{name}").clear()
            self.find(f"#{name}").send_keys(str(value))

    def ids(self, status=""):
        return self.run(f"return [...document.querySelectorAll('.card{status}')].map((card) => card.dataset.id)")

    def generate(self, status=".completed", **fields):
        """Gives the new video's id."""
        before = set(self.ids())
        self.fill(**fields)
        self.find("#generate").click()
        return until(lambda: set(self.ids(status)) - before).pop()

    def resize(self, width, height):
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)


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
    page.resize(1200, 800)
    yield page
    problems = page.run("return problems")
    origins = page.run("return performance.getEntriesByType('resource').map(({name}) => new URL(name).origin)")
    own = page.run("return location.origin")
    driver.get("about:blank")
    assert problems == []
    assert set(origins) == {own}


def test_the_keyboard_alone_makes_plays_and_downloads_a_clip_with_a_lora(page, server, home):
    page.open(server.url)
    assert page.find("#empty").is_displayed()
    page.tab_to("#prompt")
    page.press(CIRCLE)
    page.tab_to("#seed")
    page.press("7")
    page.tab_to("[aria-label='Strength of grow']")
    page.press(Keys.LEFT * 4)
    page.tab_to("#generate")
    page.press(Keys.ENTER)
    (made,) = until(lambda: page.ids(".completed"))
    assert page.text("#status") == "A video is ready."
    assert page.has_focus("#generate")

    page.tab_to("video")
    page.press(Keys.SPACE)
    player = page.find("video")
    until(lambda: player.get_property("currentTime") > 0.3)
    assert player.get_property("videoWidth") == 64

    # A job from elsewhere appears, and disturbs neither the focus nor the playback.
    same = made_by(server, prompt=CIRCLE, seed=7, loras=[{"name": "grow", "strength": 0.8}])
    until(lambda: page.ids() == [same, made])
    assert page.driver.switch_to.active_element == player
    assert not player.get_property("paused")

    page.tab_to(f"[data-id={made}] .download")
    page.press(Keys.ENTER)
    saved = home / f"{made}.mp4"
    until(lambda: saved.exists() and saved.read_bytes() == server.content(same))

    controls = [each for each in page.all("input, textarea, button, a, video") if each.is_displayed()]
    assert [each.get_attribute("outerHTML") for each in controls if not each.accessible_name] == []


def test_a_running_job_shows_progress_and_a_preview_and_can_be_cancelled(page, server):
    page.open(server.url)
    page.generate(".in_progress", prompt=CIRCLE, **SLOW)
    preview = page.find(".card img")
    until(preview.is_displayed)
    assert preview.get_property("naturalWidth") == SLOW["width"]
    until(lambda: page.find("progress").get_property("value") > 5)

    page.tab_to(".delete")
    assert page.text(".delete") == "Cancel"
    page.press(Keys.ENTER)
    until(lambda: not page.ids())
    assert page.has_focus("#gallery-title")
    assert videos_of(server) == []


@pytest.mark.parametrize("strength", [0.33, [1, 0.5]], ids=["on a slider", "by step"])
def test_reused_settings_give_the_same_video(page, server, strength):
    loras = [{"name": "grow", "strength": strength}]
    first = made_by(server, prompt="a blue\nsquare", seed=2**63 - 1, size="48x32", cfg_scale=3, loras=loras, **QUICK)
    page.open(server.url)
    until(page.ids)
    page.find(".reuse").click()
    assert page.has_focus("#prompt")
    assert page.find(".adapter [type=checkbox]").is_selected() == (strength == 0.33)
    second = page.generate()
    again, original = videos_of(server)
    assert (again["settings"], again["loras"]) == (original["settings"], loras)
    assert server.content(second) == server.content(first)


def test_a_start_image_is_uploaded_and_a_refusal_is_shown_by_the_form(page, serve):
    parts = {"--vae": "vae", "--t5xxl": "text_encoder", "--tokenizer": "tokenizer"}
    server = serve("-m", IMAGES / "i2v", *(f"{flag}={WAN / 't2v' / name}" for flag, name in parts.items()))
    page.open(server.url)
    page.fill(prompt="a boat", width=32, height=32, **QUICK)
    page.find("#generate").click()
    assert "image" in until(lambda: page.text("#form-error"))

    page.find("#image").send_keys(str(IMAGES / "first.png"))
    until(lambda: page.find("#image-shown").get_property("naturalWidth"))
    first = page.generate()
    assert page.text("#form-error") == ""

    page.find("#image-remove").click()
    assert page.find("#image").get_property("value") == ""
    page.find(".reuse").click()
    assert server.content(page.generate()) == server.content(first)


def test_keyframes_are_uploaded_in_order_and_reused(page, serve):
    server = serve("-m", LTX / "distilled")
    page.open(server.url)
    for summary in page.all("summary"):
        summary.click()
    page.find("#keyframes").send_keys(f"{IMAGES / 'last.png'}\n{IMAGES / 'first.png'}")
    first = page.generate(
        prompt="a boat", width=32, height=32, frames=9, keyframe_frames="8, 0", others='{"sigmas": [1]}'
    )
    assert page.text("#uploads-count") == "(last.png, first.png)"
    assert server.video(first)["settings"]["keyframe_frames"] == [8, 0]

    page.find("#uploads-remove").click()
    assert page.find("#keyframes").get_property("value") == page.text("#uploads-count") == ""
    page.find(".reuse").click()
    assert server.content(page.generate()) == server.content(first)


def test_html_is_shown_as_text_and_a_phone_needs_no_sideways_scrolling(page, server):
    prompt = "<img src=x onerror=\"problems.push('ran')\"><script>problems.push('ran')</script>&amp; " + "w" * 200
    page.resize(320, 640)
    page.open(server.url)
    page.generate(prompt=prompt, **QUICK)
    assert page.text(".prompt") == prompt
    assert page.all(".prompt *") == []

    for summary in page.all("summary"):
        summary.click()
    page.fill(others='{"<b>bold</b>": 1}')
    page.find("#generate").click()
    assert "<b>bold</b>" in until(lambda: page.text("#form-error"))
    assert page.run("return document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def test_the_gallery_turns_pages_and_deletes(page, server):
    oldest, *others = (made_by(server, prompt=f"clip {i}", size="16x16", frames=1, steps=1) for i in range(13))
    page.open(server.url)
    until(lambda: page.ids() == others[::-1])
    page.find("#older").click()
    until(lambda: page.ids() == [oldest])
    page.find("#newer").click()
    until(lambda: len(page.ids()) == 12)
    page.find("#older").click()
    until(lambda: page.ids() == [oldest])

    page.find(".delete").click()
    page.driver.switch_to.alert.dismiss()
    assert len(videos_of(server)) == 13
    page.find(".delete").click()
    page.driver.switch_to.alert.accept()
    until(lambda: page.ids() == others[::-1])
    assert len(videos_of(server)) == 12
    assert not page.find("#pages").is_displayed()


def test_the_key_is_taken_as_a_password(page, serve):
    server = serve("--api-key", "sesame")
    page.open(server.url.replace("//", "//anyone:sesame@"))
    page.generate(prompt=CIRCLE, **QUICK)
    page.tab_to("video")
    page.press(Keys.SPACE)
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


def test_a_blank_negative_prompt_is_the_models_own_and_a_box_turns_it_off(page, serve):
    server = serve("-m", WAN / "two_experts")
    page.open(server.url)
    assert page.find("#steps").get_property("placeholder") == "40"
    own = page.find("#negative_prompt").get_property("placeholder")
    first = page.generate(prompt="a boat", width=32, height=32, **QUICK)
    assert server.video(first)["settings"]["negative_prompt"] == own != ""
    assert page.text(".summary").startswith("Wan 2.2 T2V-A14B, 2 steps")
    page.find("#no-negative").click()
    assert server.video(page.generate())["settings"]["negative_prompt"] == ""
    page.find("#no-negative").click()
    page.find(".reuse").click()
    assert page.find("#no-negative").is_selected()
