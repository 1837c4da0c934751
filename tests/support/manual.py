"""Reading the manual's code blocks, and typing its sessions into a real shell."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.mesh import wait_for

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def exchanges(text):
    """Each command of a console block, with the lines that are shown under it."""
    parts = [part.splitlines() for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    return [(command, [line for line in shown if line != "..."]) for command, *shown in parts]


def shows(output, lines):
    """Whether these lines are there, in order. Figures and the width of columns may differ, and a remark may follow."""
    found = iter(map(_shape, output.splitlines()))
    return all(any(each.startswith(_shape(line)) for each in found) for line in lines)


def _shape(line):
    return " ".join(re.sub(r"-?(?<![a-z\d])\d[\d.]*( (B|[KMG]iB)|m?s\b)?", "N", line).split())


class Terminal:
    """A command that ends in `&` runs on, and one whose output ends in `^C` is interrupted once it has shown that."""

    def __init__(self, directory, env, replacements=()):
        self._directory, self._replacements, self._started = directory, dict(replacements), []
        self._env = env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def localized(self, text):
        for old, new in self._replacements.items():
            text = text.replace(old, new)
        return text

    def play(self, page, after=lambda command: None):
        for block in blocks(page, "console"):
            for command, shown in exchanges(self.localized(block)):
                self.type(command, shown)
                after(command)

    def type(self, command, shown=()):
        runs_on, is_interrupted = command.endswith("&"), "^C" in shown
        path, shown = self._directory / f"output-{len(self._started)}", [line for line in shown if line != "^C"]
        with path.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            line = f"exec {command.removesuffix('&')}" if runs_on or is_interrupted else f"set -e; {command}"
            process = subprocess.Popen(
                ["bash", "-c", line], cwd=self._directory, env=self._env, process_group=0, **streams
            )
        self._started.append(process)
        if runs_on or is_interrupted:
            with suppress(AssertionError):
                wait_for(lambda: process.poll() is not None or shows(path.read_text(), shown))
            assert process.poll() is None, f"$ {command}\n{path.read_text()}"
        else:
            assert process.wait(120) == 0, f"$ {command}\n{path.read_text()}"
        assert shows(path.read_text(), shown), f"$ {command}\n{path.read_text()}"
        if is_interrupted:
            process.terminate()
