"""How soon the page can be used, and how soon it shows a change."""

import random
import statistics
import time
from collections.abc import Iterator
from functools import partial

import psutil
from bench.findings import Finding, at_most
from bench.scale.records import MEMBERS, PROGRAMS
from bench.web.large import cpu_percent, large_mesh, load_average
from playwright.sync_api import Browser, Page

from meshctl.model.members import Marks
from tests.support.browser import chromium, serving
from tests.support.mesh import Mesh
from tests.support.seeding import write_all

LOADS, CHANGES, WATCHED_S = 5, 20, 20


def page() -> Iterator[Finding]:
    with large_mesh() as mesh, chromium() as browser:
        began = time.monotonic()
        with serving(mesh) as server:
            yield Finding(f"the server prints its URL after {time.monotonic() - began:.1f} s ({load_average()})")
            yield _worst("usable", [_usable_s(browser, server.url) for _ in range(LOADS)], 3)
            tab = browser.new_page()
            tab.goto(server.url)
            yield _worst("a change is shown", [_shown_s(tab, mesh, n) for n in range(CHANGES)], 2)
            cpu, memory = cpu_percent(server.pid, WATCHED_S), psutil.Process(server.pid).memory_info().rss >> 20
            yield Finding(f"with one viewer the server uses {cpu:.0f} % of a core and {memory} MiB ({load_average()})")
            began = time.monotonic()
            tab.locator("#programs tbody a").first.click()
            _until_shown(tab, "#explain table", "it is here")
            yield Finding(f"a program's scores are shown after {time.monotonic() - began:.1f} s ({load_average()})")


def _worst(what: str, times: list[float], target_s: float) -> Finding:
    what = f"{what}, worst of {len(times)} (median {statistics.median(times):.2f} s; {load_average()})"
    return at_most(what, max(times), target_s, " s")


def _until_shown(tab: Page, selector: str, text: str) -> None:
    """Playwright's own waits look less and less often, which would add to the time."""
    look = """([selector, text]) => new Promise((resolve, reject) => {
        const holds = () => document.querySelector(selector)?.textContent.includes(text);
        const look = () => requestAnimationFrame(holds() ? resolve : look);
        setTimeout(() => reject(new Error(`no ${text} in ${selector}`)), 60_000);
        look();
    })"""
    tab.evaluate(look, [selector, text])


def _usable_s(browser: Browser, url: str) -> float:
    """With an empty cache, until the mesh is drawn and a search has found the last program."""
    with browser.new_context() as context:
        tab, last = context.new_page(), f"service-{PROGRAMS - 1:05}"
        began = time.monotonic()
        tab.goto(url)
        _until_shown(tab, "#members .tally", f"{MEMBERS:,} members")
        tab.get_by_label("Filter programs").fill(last)
        _until_shown(tab, "#programs tbody th", last)
        return time.monotonic() - began


def _shown_s(tab: Page, mesh: Mesh, number: int) -> float:
    """From before the write. The pause keeps the writes out of step with the server's updates."""
    _until_shown(tab, "#members .tally", "members")
    time.sleep(random.random())
    began = time.monotonic()
    mesh.call(partial(write_all, records=[Marks(f"node-{number:04}", cordoned=True)]))
    _until_shown(tab, "#members .tally", f" {number + 1} cordoned")
    return time.monotonic() - began
