import json
import os
from typing import NamedTuple

import pytest

from meshctl.cli.main import run


class Ran(NamedTuple):
    status: int
    out: str
    err: str


class Commands:
    """Runs command lines in this process."""

    def __init__(self, capsys, directory):
        self._capsys, self._directory = capsys, directory

    def __call__(self, *arguments):
        return Ran(run(list(map(str, arguments))), *self._capsys.readouterr())

    def ok(self, *arguments):
        ran = self(*arguments)
        assert ran.status == 0, ran
        return ran.out

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json"))

    def file(self, text):
        path = self._directory / "mesh.toml"
        path.write_text(text)
        return path

    def apply(self, text, *options):
        return self.ok("apply", self.file(text), *options)


@pytest.fixture
def store(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("MESHCTL_")]:
        monkeypatch.delenv(name)
    url = f"sqlite://{tmp_path}/store.db"
    monkeypatch.setenv("MESHCTL_CONFIG", "")
    monkeypatch.setenv("MESHCTL_STORE", url)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return url


@pytest.fixture
def cli(store, capsys, tmp_path):
    return Commands(capsys, tmp_path)
