"""Headless Chromium, driven through the W3C WebDriver protocol. It can reach only loopback."""

import base64
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request

import pytest

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,1200",
]


class Browser:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/session"
        options = {"goog:chromeOptions": {"args": FLAGS}, "goog:loggingPrefs": {"browser": "ALL"}}
        self.url += "/" + self.call("", {"capabilities": {"alwaysMatch": options}})["sessionId"]

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        with DIRECT.open(
            urllib.request.Request(self.url + path, data, method=method), timeout=120
        ) as reply:
            return json.load(reply)["value"]

    def open(self, url):
        self.call("/url", {"url": url})

    def evaluate(self, expression):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": []})

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)"
        )

    def click(self, selector):
        (element,) = self.call("/element", {"using": "css selector", "value": selector}).values()
        self.call(f"/element/{element}/click", {})

    def errors(self):
        """Exceptions, failed requests and blocked assets since the last call."""
        return [entry["message"] for entry in self.call("/se/log", {"type": "browser"})]

    def screenshot(self):
        return base64.b64decode(self.call("/screenshot"))


@contextlib.contextmanager
def chromium():
    if not shutil.which("chromedriver"):
        pytest.skip("chromium-driver is not installed")
    line = ["chromedriver", "--port=0"]
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as driver:
        try:
            ports = (re.search(r"successfully on port (\d+)", text) for text in driver.stdout)
            browser = Browser(next(filter(None, ports))[1])
            yield browser
            browser.call("", method="DELETE")
        finally:
            os.killpg(driver.pid, signal.SIGKILL)
