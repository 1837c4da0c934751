"""The real server over HTTP: whom it lets in, and what it never sends."""

import json
import signal
import socket
import stat
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from meshctl.web.access import Access, token_in
from tests.cli.spawning import finished, started
from tests.support.browser import serving
from tests.support.etcd import require_etcd
from tests.support.lab import Lab
from tests.support.mesh import wait_for
from tests.support.seeding import member

SECRET = "hunter2-in-env"


def ask(url, path="", body=None, **headers):
    """A path that starts with a slash has no token."""
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=120)) as connection:
        whole = path if path.startswith("/") else parts.path + path
        connection.request("GET" if body is None else "POST", whole, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


def test_every_request_needs_the_token_and_a_reader_changes_nothing(mesh):
    with serving(mesh, "--allow-host", "Mesh.example") as server:
        for path in ("", "main.js", "api/page", "api/logs?program=db", "api/explain?program=db", "api/change"):
            assert {ask(server.url, f"{start}{path}")[0] for start in ("/", "/wrong/", "/%C3%A9/")} == {403}
            assert ask(server.url, path, Host="other.example")[0] == 403
            assert ask(server.url, path, Origin="http://other.example")[0] == 403
        assert ask(server.url, Host="mesh.example", Origin="https://mesh.example")[0] == 200
        assert ask(server.url, "../app.py")[0] == ask(server.url, "..%2Fapp.py")[0] == 404
        for path in ("", "api/page", "/"):
            assert "default-src 'none'" in ask(server.url, path)[2]["Content-Security-Policy"]
        status, said, _ = ask(server.url, "api/change", '{"action": "pause"}')
        assert status == 403 and "--allow-changes" in said and not mesh.status()["paused"]


def test_bad_requests_are_told_why_and_env_is_never_sent(mesh, seed):
    seed(*member("a"))
    mesh.cli("run", "db", "--env", f"PASSWORD={SECRET}", "--", "true")
    mesh.apply(db={"command": ["true"], "env": {"PASSWORD": f"{SECRET}2"}})
    with serving(mesh, "--allow-changes") as server:
        for path in ("api/page", "api/page?program=db", "api/explain?program=db"):
            status, text, _ = ask(server.url, path)
            assert status == 200 and "db" in text and SECRET not in text
        for path, body, cause in [
            ("api/page?load=disk", None, "load"),
            ("api/explain?program=dv", None, "no program"),
            ("api/logs?program=a/b", None, "contains '/'"),
            ("api/change", "{", "not a change"),
            ("api/change", '{"action": "rm"}', "'rm'"),
            ("api/change", '{"action": "drain", "member": "b"}', "no member"),
            ("api/change", '{"action": "busy", "member": "a", "duration": "0s"}', "longer than 0s"),
            ("api/change", '{"action": "move", "instance": "db", "member": "a"}', "not placed yet"),
        ]:
            status, text, _ = ask(server.url, path, body)
            assert status in (400, 409) and cause in json.loads(text)["error"]
        last = json.loads(ask(server.url, "api/logs?program=dv")[1].splitlines()[-1])
        assert "no program" in last["ending"]["why"]
        assert ask(server.url, "api/change", '{"action": "pause"}', Origin="null")[0] == 403
        assert not mesh.status()["paused"]


def test_viewers_have_the_rights_of_whoever_started_it(tmp_path):
    require_etcd()
    with Lab(tmp_path) as lab:
        lab.init("hub")
        lab.apply(db={"command": ["true"]})
        with serving(lab.add_person("ana"), "--allow-changes") as server:
            assert [row["label"] for row in json.loads(ask(server.url, "api/page")[1])["programs"]["rows"]] == ["db"]
            status, said, _ = ask(server.url, "api/change", '{"action": "pause"}')
            assert status == 409 and "admin" in said and not lab.status()["paused"]
            ending = json.loads(ask(server.url, "api/logs?program=db")[1].splitlines()[-1])["ending"]
            assert ending["final"] and "reading the output of" in ending["why"]


def test_a_viewer_that_leaves_the_logs_gives_its_ticket_back(mesh):
    def tickets(doc):
        return [key for key in doc.entries if key.startswith("d/ticket/")]

    mesh.apply(db={"command": ["true"]})
    with serving(mesh) as server:
        parts = urlsplit(server.url)
        with closing(HTTPConnection(parts.netloc, timeout=120)) as connection:
            connection.request("GET", f"{parts.path}api/logs?program=db")
            with connection.getresponse() as response:
                assert json.loads(response.readline()) == {"pieces": []}
                mesh.until(tickets, 120)
        wait_for(lambda: not tickets(mesh.doc()), 120)


def test_by_default_it_listens_on_loopback_and_ends_at_ctrl_c(mesh):
    with started("web", "--store", mesh.url) as first, started("web", "--store", mesh.url) as second:
        urls = [urlsplit(server.stdout.readline().strip()) for server in (first, second)]
        assert [url.hostname for url in urls] == ["127.0.0.1"] * 2
        assert urls[0].port != urls[1].port and urls[0].path != urls[1].path
        first.send_signal(signal.SIGINT)
        assert finished(first)[::2] == (130, "")


def test_what_keeps_it_from_starting_is_named(mesh, tmp_path):
    (tmp_path / "short").write_text("abc")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, cause in [
            (["--listen", "8080"], "is not HOST:PORT"),
            (["--listen", f"127.0.0.1:{taken.getsockname()[1]}"], "already in use"),
            (["--allow-host", "https://mesh.example"], "no scheme"),
            (["--token-file", tmp_path / "short"], "must hold 22"),
            (["--token-file", tmp_path / "no" / "token"], "No such file"),
        ]:
            assert cause in mesh.cli("web", *options, status=2)


@pytest.mark.parametrize("words", ["web", "demo --web"])
def test_without_the_extra_it_says_how_to_get_it(words):
    code = "import sys; sys.modules['hypercorn'] = None; from meshctl.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *words.split()], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "`pip install '.[web]'` in a clone" in done.stderr


def test_a_token_file_is_private_and_lasts(tmp_path):
    assert token_in(tmp_path / "token") == token_in(tmp_path / "token")
    assert stat.S_IMODE((tmp_path / "token").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("host", "on_loopback", "elsewhere"),
    [
        *[(host, True, True) for host in ("localhost:9", "LOCALHOST", "127.0.0.1:80", "[::1]:80")],
        ("192.0.2.7:80", False, True),
        *[(host, False, False) for host in ("", "localhost.example", "127.0.0.1.example:80", "a@localhost", "[x]")],
    ],
)
def test_hosts(host, on_loopback, elsewhere):
    for only_loopback, wanted in ((True, on_loopback), (False, elsewhere)):
        assert (Access("t", frozenset({"localhost"}), only_loopback).refusal("/t/", host, None) is None) == wanted
