"""A headless Firefox that can reach nothing but this machine."""

import contextlib
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from selenium import webdriver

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
