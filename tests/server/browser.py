"""A headless Firefox that can reach nothing but this machine, and the ways in which tests use the page in it."""

import contextlib
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from serving import until

PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disablePrefetch": True,
    "network.trr.mode": 5,  # no DNS over HTTPS
    "toolkit.telemetry.enabled": False,
    # Whatever is left goes to a proxy that refuses it. Loopback never goes through a proxy.
    "network.proxy.type": 1,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
}


class BlankSite(BaseHTTPRequestHandler):
    """Answers each GET with an empty page, and forwards nothing."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>Another site</title><body>")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def blank_site():
    """Gives its port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), BlankSite) as site:
        threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield site.server_port
        finally:
            site.shutdown()


@contextlib.contextmanager
def firefox(home):
    """conda-forge's, from the environment that runs the tests. It keeps its files and downloads in `home`."""
    prefix = Path(sys.prefix)
    options = webdriver.FirefoxOptions()
    options.binary_location = str(prefix / "bin/FirefoxApp/firefox")
    options.add_argument("-headless")
    options.enable_bidi = True
    options.unhandled_prompt_behavior = "ignore"
    # Firefox finds GTK there, and plays H.264 through that ffmpeg.
    environment = os.environ | {"LD_LIBRARY_PATH": str(prefix / "lib"), "HOME": str(home)}
    # Given a driver, Selenium downloads nothing and sends no statistics.
    service = webdriver.FirefoxService(str(prefix / "bin/geckodriver"), env=environment)
    with blank_site() as proxy:
        own = {
            "network.proxy.http_port": proxy,
            "network.proxy.ssl_port": proxy,
            "browser.download.folderList": 2,
            "browser.download.dir": str(home),
            "browser.download.alwaysOpenPanel": False,
        }
        for name, value in (PREFERENCES | own).items():
            options.set_preference(name, value)
        with webdriver.Firefox(options, service) as driver:
            yield driver


class Page:
    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    def open(self, url):
        self.driver.get(url)
        self.wait_until_loaded()

    def reload(self):
        self.driver.refresh()
        self.wait_until_loaded()

    def wait_until_loaded(self):
        until(lambda: self.all("main:not([aria-busy])"))
        assert self.text("#form-error") == ""

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def each(self, selector, name):
        """Gives a property of every match, all read at the same moment."""
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element[arguments[1]])"
        return self.run(script, selector, name)

    def text(self, selector):
        return self.each(selector, "textContent")[0]

    def value(self, selector):
        return self.each(selector, "value")[0]

    def reach(self, selector):
        """Unfolds the group that a control is in, and scrolls it clear of the sticky bars."""
        script = """const control = document.querySelector(arguments[0]);
          control.closest("#groups details:not([open])")?.querySelector("summary").click();
          control.scrollIntoView({ block: "center" });
          return control;"""
        return self.run(script, selector)

    def click(self, selector):
        self.run("document.querySelector(arguments[0]).scrollIntoView({ block: 'center' })", selector)
        self.find(selector).click()

    def type(self, selector, text):
        """Replaces what the control holds."""
        control = self.reach(selector)
        self.run("arguments[0].focus(); arguments[0].select()", control)
        control.send_keys(str(text) or Keys.DELETE)

    def fill(self, **fields):
        for name, value in fields.items():
            self.type(f"#{name}", value)

    def choose(self, selector, text):
        script = "return [...arguments[0].options].find((option) => option.text === arguments[1])"
        self.run(script, self.reach(selector), text).click()

    def upload(self, name, *paths):
        self.reach(f"#{name}").send_keys("\n".join(map(str, paths)))

    def add_lora(self, words):
        self.type("#lora-search", words + Keys.ENTER)

    def add_sweep(self, target, values):
        self.reach("#sweep-add").click()
        self.choose(".sweep:last-child select", target)
        self.type(".sweep:last-child textarea", values)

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

    def is_in_view(self, selector):
        """Says whether an element is within the window, with nothing over its top or its bottom."""
        script = """const element = document.querySelector(arguments[0]);
          const { left, width, top, bottom } = element.getBoundingClientRect();
          const isOnTop = (y) => element.contains(document.elementFromPoint(left + width / 2, y));
          return isOnTop(top + 2) && isOnTop(bottom - 2);"""
        return self.run(script, selector)

    def ids(self, status=""):
        return self.run(f"return [...document.querySelectorAll('.card{status}')].map((card) => card.dataset.id)")

    def generate_takes(self, count, status=".completed", **fields):
        """Gives the new videos' ids, as the page orders them."""
        before = self.ids()
        self.fill(**fields)
        self.find("#generate").click()

        def new_ids():
            if error := self.text("#form-error"):
                pytest.fail(error)
            ids = [name for name in self.ids(status) if name not in before]
            return len(ids) == count and ids

        return until(new_ids)

    def generate(self, status=".completed", **fields):
        return self.generate_takes(1, status, **fields)[0]

    def refusal(self, **fields):
        self.fill(**fields)
        self.find("#generate").click()
        return until(lambda: self.text("#form-error"))

    def resize(self, width, height):
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)
