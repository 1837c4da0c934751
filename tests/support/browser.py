"""A real Chromium, and the real server for it to look at. Also used by the benchmark."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.support.mesh import MESHCTL

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-proxy-server"]
_START_MS = 180_000


def find_chromium():
    return shutil.which("chromium-headless-shell") or shutil.which("chromium")


def require_chromium():
    if find_chromium():
        return
    import pytest

    if os.environ.get("CI"):
        pytest.fail("CI must test the page in a browser, but there is no `chromium` on PATH")
    pytest.skip("NOT TESTED IN A BROWSER: there is no `chromium` on PATH (Debian: apt install chromium)")


@contextmanager
def chromium():
    """Playwright keeps an asyncio loop in this thread meanwhile."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET, timeout=_START_MS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def serving(mesh, *options, listen="127.0.0.1:0"):
    """`meshctl web`, with its `url`. It must end cleanly, having complained of nothing."""
    command = [*MESHCTL, "web", "--listen", listen, *map(str, options)]
    complaints = mesh.directory / "web.log"
    with (
        complaints.open("w") as log,
        subprocess.Popen(command, env=mesh.env, stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            server.url = server.stdout.readline().strip()
            assert server.url, complaints.read_text()
            yield server
            server.terminate()
            assert (server.wait(60), complaints.read_text()) == (0, "")
        finally:
            server.kill()
