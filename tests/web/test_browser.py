"""The page in Chromium. Every wait is for a condition."""

import re
import sys
import time

import pytest
from playwright.sync_api import expect

from meshctl.model.capabilities import OF_AGENT
from meshctl.model.leading import Candidate, CandidateList, Leader, MeshTime
from meshctl.model.members import Load, Release, Standing, Use
from meshctl.model.moves import Move, Outcome
from meshctl.model.notes import Note
from meshctl.model.programs import ProgramHistory
from tests.support.browser import chromium, require_chromium, serving
from tests.support.mesh import Mesh
from tests.support.seeding import GIB, member, placed, report, write, write_all

PATIENCE_MS = 90_000
PHONE = {"width": 360, "height": 740}
HOSTILE = "<img src=x onerror=alert(1)></p><script>alert(2)</script>"
# It says where it starts, and stops only once the file that it is given has gone.
LINGERER = """
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("hello from", os.environ["MESH_MEMBER"], sys.argv[2], "\\x1b[31mred\\x1b[0m \\u202e", flush=True)
signal.sigwait([signal.SIGTERM])
while os.path.exists(sys.argv[1]):
    time.sleep(0.05)
"""

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    require_chromium()
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """No script may fail, open an alert, break the security policy, or ask another host."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: re.search("Security Policy|Trusted", said.text) and faults.append(said.text))
        page.on("request", lambda asked: asked.url.startswith("http://127.0.0.1:") or faults.append(asked.url))
        yield page
        assert not faults


def card(page, name):
    return page.get_by_role("article", name=name, exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def test_a_move_is_asked_for_and_followed_live_with_its_logs(page, mesh):
    mesh.ignore_real_load(lease=60.0, fence=50.0, replace_after=60.0)  # a starved agent must not count as down
    mesh.start("a", "b")
    hold = mesh.directory / "stop.hold"
    hold.touch()
    command = [sys.executable, "-X", "utf8", "-c", LINGERER, str(hold), HOSTILE]
    mesh.apply(on="a", policy={"move_timeout": "10m"}, db={"command": command, "stop_timeout": "10m"})
    mesh.running("db", on="a")
    with serving(mesh, "--allow-changes") as server:
        page.goto(server.url)
        card(page, "a").get_by_role("link", name="db").click()
        expect(page.locator("#logs")).to_contain_text(f"hello from a {HOSTILE} red \\u202e")
        expect(page.locator("#explain tr", has_text="it is here").locator("td").first).to_have_text("a")

        press(page, "Move: db")
        page.get_by_role("dialog").get_by_role("combobox").select_option("b")
        press(page, "Move")
        expect(page.locator("#moves .moving")).to_contain_text(re.compile("db.*a → b.*handoff"))
        expect(page.locator("#programs")).to_contain_text("moving to b")
        hold.unlink()
        expect(page.locator("#notes")).to_contain_text("db moved from a to b")
        expect(page.locator("#logs")).to_contain_text("hello from b")
        expect(page.locator("#explain tr", has_text="it is here").locator("td").first).to_have_text("b")
        expect(page.locator("main img, main script")).to_have_count(0)

        page.go_back()
        expect(card(page, "b").get_by_role("link")).to_have_text("db")
        expect(card(page, "a").locator(".move.left")).to_contain_text("db moved from a to b")
        expect(card(page, "b").locator(".move.arrived")).to_have_count(1)


def test_changes_by_keyboard_and_only_once_confirmed(page, mesh, seed):
    seed(*member("a"), Release("a", "0.2.0", capabilities=OF_AGENT))
    with serving(mesh, "--allow-changes") as server:
        page.goto(server.url)
        expect(card(page, "a")).to_be_visible()
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        page.keyboard.type("soon\n")
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("soon")
        page.get_by_label("For how long").fill("2h")
        page.get_by_label("Reason").press_sequentially("new switch\n")
        expect(page.locator("#banners")).to_contain_text(re.compile("paused by .* left: new switch"))
        assert mesh.status()["pause"]["reason"] == "new switch"
        expect(page.get_by_role("button", name="Resume")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#banners")).to_be_empty()
        assert not mesh.status()["paused"]

        press(page, "Drain: a")
        page.keyboard.press("Escape")
        press(page, "Owner busy: a")
        press(page, "Mark busy")
        expect(card(page, "a").locator(".state")).to_have_text(["busy"])
        press(page, "Drain: a")
        press(page, "Drain")
        expect(card(page, "a").locator(".state")).to_have_text(["busy", "draining"])
        press(page, "Owner auto: a")
        press(page, "Uncordon: a")
        expect(card(page, "a").locator(".state")).to_have_text(["up"])


def test_it_rides_out_an_outage_of_the_store(page, own_etcd, tmp_path):
    with Mesh(own_etcd.url, tmp_path) as mesh, serving(mesh) as server:
        page.goto(server.url)
        expect(page.locator("#members")).to_contain_text("no members: start one with meshctl agent")
        expect(page.locator("#programs")).to_contain_text("no programs: declare some with meshctl apply FILE")
        mesh.call(lambda store: write(store, *member("a")))
        expect(card(page, "a")).to_be_visible()
        own_etcd.kill()
        expect(page.locator("#away")).to_contain_text("The store is unreachable")
        expect(card(page, "a")).to_be_visible()
        own_etcd.start()
        mesh.call(lambda store: write(store, *member("b")))
        expect(card(page, "b")).to_be_visible()
        expect(page.locator("#away")).to_be_empty()


def test_it_rides_out_a_restart_of_its_server(page, mesh, seed, port):
    kept, listen = ("--token-file", mesh.directory / "token"), f"127.0.0.1:{port}"
    with serving(mesh, *kept, listen=listen) as server:
        page.goto(server.url)
        expect(page.locator("header")).to_contain_text("read-only")
    expect(page.locator("#away")).to_contain_text("The server is away")
    seed(*member("a"))
    with serving(mesh, *kept, listen=listen):
        expect(card(page, "a")).to_be_visible()
        expect(page.locator("#away")).to_be_empty()
        expect(page.locator("[data-action]")).to_have_count(0)
    with serving(mesh, listen=listen):
        expect(page.locator("#away")).to_contain_text("open the one that meshctl web printed")


def test_hostile_text_stays_text_and_fits_a_phone(page, mesh, seed):
    """Commands refuse such names, but whoever can write to the store is not bound by that."""
    name, long = "<img src=x onerror=alert(3)>\"'", "w" * 128
    move = Move("m1", (long,), 0, name, long, "copying", why=HOSTILE)
    seed(
        *(*member(name), *member(long), *placed(name, name), *placed(long, name), Leader(name)),
        *(Standing(name, up=True, sensed=HOSTILE), ProgramHistory(name, HOSTILE), move),
        Outcome("m1", long, "working", done_bytes=GIB, total_bytes=4 * GIB),
        notes=[Note(HOSTILE, f"{HOSTILE}\u202e", seq=1, time=time.time())],
    )
    mesh.cli("sched", "pause", "--reason", HOSTILE)
    with serving(mesh, "--allow-changes") as server:
        page.set_viewport_size(PHONE)
        page.goto(server.url)
        expect(card(page, name).get_by_role("heading")).to_have_text(name)
        for part in ("#banners", "#members", "#moves"):
            expect(page.locator(part)).to_contain_text(HOSTILE)
        expect(page.locator("#notes .note p")).to_have_text(f"{HOSTILE}\\u202e")
        expect(page.locator("#moves")).to_contain_text("copying 25% of 4 GiB")
        expect(page.locator("#moves progress")).to_have_attribute("value", "0.25")
        assert fits(page)
        page.locator("#programs").get_by_role("link", name=name).click()
        expect(page.locator("#title")).to_have_text(f"Mesh / {name}")
        expect(page.locator("#programs")).to_contain_text(HOSTILE)
        expect(page.locator("#explain .content")).not_to_be_empty()
        expect(page.locator("main img, main script")).to_have_count(0)
        assert fits(page)


def test_a_large_mesh_is_paged_and_filtered_while_its_timers_run(page, mesh, seed):
    records = []
    for n in range(200):
        name, program = f"m{n:03}", f"p{n:03}"
        records += [*member(name, up=n != 150), *placed(program, name), report(name, program)]
        records += [Load(name, n / 100, use={f"{program}:0": Use(1.0, GIB)})]
    mesh.call(lambda store: write_all(store, records))
    waiting = CandidateList((Candidate("p007", 0, "m007", "m008", 0.4, 590, 0, "hold"),), 1)
    notes = [Note("busy" if seq == 3 else "placed", f"number {seq}.", seq=seq) for seq in range(1, 201)]
    seed(Leader("m000"), MeshTime(wall=time.time()), waiting, notes=notes)
    with serving(mesh) as server:
        page.goto(server.url)
        expect(page.locator("#members .tally")).to_have_text("200 members: 199 up, 1 down")
        expect(page.locator("article h3").first).to_have_text("m150")
        timer = page.locator(".candidate .state")
        expect(timer).to_contain_text("hold")
        expect(timer).not_to_have_text(timer.inner_text())

        page.locator("#members").get_by_role("button", name="Next").click()
        expect(page.locator("#members .pager")).to_contain_text("13 to 24 of 200")
        page.get_by_label("Order of members").select_option("load")
        expect(page.locator("article").first).to_contain_text(re.compile("m19[89].*owner 50%mesh 25%"))
        page.get_by_label("Filter members").fill("M042")
        expect(page.locator("article h3")).to_have_text(["m042"])
        page.get_by_label("Filter programs").fill("lost")
        expect(page.locator("#programs tbody th")).to_have_text(["p150"])
        page.get_by_label("Filter notes").fill("number 77.")
        expect(page.locator(".note p")).to_have_text(["number 177.", "number 77."])
        page.get_by_label("Filter notes").fill("")
        page.get_by_label("Kind of note").select_option("busy")
        expect(page.locator(".note p")).to_have_text(["number 3."])
