"""Real agents on a real store, driven as an operator would. Also used by the benchmarks."""

import io
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path

import trio

from meshctl.agent.disk.data_dir import PASSABLE
from meshctl.agent.stopping import stop_member
from meshctl.cli.main import run as run_command
from meshctl.client import AsyncClient
from meshctl.peer.identity import load_identity
from meshctl.sched.commands import operators
from meshctl.store.connect import open_store
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings
from tests.support.connection import Connection
from tests.support.machines import Machine

# Members share this machine with other tests, so its real load must decide nothing.
QUIET_POLICY = {"tick": "250ms", "owner_cpu": 1, "owner_psi": 1, "min_gain": 1000, "cpu_overcommit": 100}
MESHCTL = [sys.executable, "-m", "meshctl"]


def wait_for(probe, timeout_s=40, every_s=0.03):
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still waiting after {timeout_s} s"
        time.sleep(every_s)
    return value


@cache
def _identity_of(name):
    """Making one takes a process, so members of one name share theirs from mesh to mesh."""
    with tempfile.TemporaryDirectory(prefix=f"meshctl-{name}-") as directory:
        load_identity(Path(directory))
        return Path(directory, "identity.pem").read_bytes()


def in_this_process(*arguments, status=0):
    """A command line. Returns its output, and its complaints if it is to fail."""
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with redirect_stdout(out), redirect_stderr(io.StringIO()) as err:
        ended = run_command(list(map(str, arguments)))
    return _said(ended, status, out.buffer.getvalue().decode(), err.getvalue())


def _said(status, wanted, out, err):
    assert status == wanted and "Traceback" not in err and "internal error" not in err, out + err
    return out + err if status else out


def _process(doc, id):
    return doc.process_of(doc.instances[id]) if id in doc.instances else None


class Mesh:
    def __init__(self, url, directory, name=None, **tls):
        """`tls` is `ca`, `cert` and `key`."""
        self.url, self.directory, self.name = url, Path(directory), name or f"test-{secrets.token_hex(4)}"
        self._options = {"store": url, "mesh": self.name} | tls
        self.env = os.environ | {f"MESHCTL_{option.upper()}": str(value) for option, value in self._options.items()}
        self.agents, self._settings, self._connection = {}, StoreSettings(url, insecure=True, **tls), None
        self.machines, self._mount_points = {}, None

    def __enter__(self):
        return self

    def stop_members(self):
        for agent in self.agents.values():
            agent.kill()
            agent.wait()
        for hold in self.directory.glob("*.hold"):
            hold.unlink()
        for name in self.agents:
            if (self.data_dir(name) / "member.json").exists():
                stop_member(self.data_dir(name))

    def __exit__(self, *_):
        self.stop_members()
        for machine in self.machines.values():
            machine.close()
        if self._mount_points:
            self._mount_points.rmdir()
        if self._connection:
            self._connection.close()
            self._connection = None

    def add_machine(self, name, *, member=None, accounts=None, paths_of=None):
        """From here on the agent `name` runs on a `Machine` of its own. For a clone, `member` is the name that it
        joins under, and `paths_of` the machine whose data path it has too."""
        if not self._mount_points:  # not in `directory`, which other users cannot reach
            self._mount_points = Path(tempfile.mkdtemp(prefix="meshctl-machines-"))
        directory, mount_point = self.directory / "machines" / name, self._mount_points / (paths_of or name)
        self.machines[name] = Machine(directory, mount_point, member or name, accounts or {})
        return self.machines[name]

    def data_dir(self, name):
        """As the test sees it."""
        return self.machines[name].data_dir if name in self.machines else self.directory / name

    def state_dir(self, member, program, index=0):
        return self.data_dir(member) / "instances" / program / str(index) / "current" / "state"

    def spawn(self, name, *options, prefix=()):
        if not self.data_dir(name).exists():  # one that the caller has made may be for another user
            self.data_dir(name).mkdir(PASSABLE)
            (identity := self.data_dir(name) / "identity.pem").touch(0o600)
            identity.write_bytes(_identity_of(name))
        member, data_dir = name, self.data_dir(name)
        if machine := self.machines.get(name):
            prefix, member, data_dir = (*machine.prefix, *prefix), machine.member, machine.own_data_dir
        command = [*prefix, *MESHCTL, "agent", "--name", member, "--data-dir", data_dir, *options]
        with open(self.directory / f"{name}.log", "ab") as log:
            self.agents[name] = subprocess.Popen(
                command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def start(self, *names, options=()):
        """Returns when each has joined anew and can take work."""
        before = self.doc().alive
        members = [self.machines[name].member if name in self.machines else name for name in names]
        for name in names:
            self.spawn(name, *options)

        def joined(doc):
            assert all(self.agents[name].poll() is None for name in names), self.logs()
            return all(doc.alive.get(n) not in (None, before.get(n)) and n in doc.loads for n in members)

        self.until(lambda doc: joined(doc) and doc.leader)

    def reboot(self, name):
        """Of a member on a machine of its own. Its agent is yet to be started again."""
        self.machines[name].reboot()
        self.agents[name].wait(20)

    def signal(self, name, number):
        self.agents[name].send_signal(number)
        if number in (signal.SIGKILL, signal.SIGTERM):
            return self.agents[name].wait(20)
        return None

    def run(self, *arguments, status=0, stdin=None, timeout_s=90):
        """A command line, in a process of its own. Returns its output, and its complaints if it is to fail."""
        done = subprocess.run(
            [*MESHCTL, *map(str, arguments)],
            env=self.env,
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=timeout_s,
        )
        return _said(done.returncode, status, done.stdout, done.stderr)

    def cli(self, *arguments, status=0):
        """The same without the cost of a process."""
        options = [f"--{option}={value}" for option, value in self._options.items()]
        return in_this_process(*options, *arguments, status=status)

    def apply(self, *, on=None, policy=None, stopped=False, **programs):
        """With `on`, the others are cordoned until the programs have been placed."""
        others = [name for name in self.doc().members if on not in (None, name)]
        for name in others:
            self.edit(operators.cordon, name)
        file = {"policy": QUIET_POLICY | (policy or {}), "programs": programs}
        self._ask(lambda mesh: AsyncClient(mesh).apply(json.dumps(file), stopped=stopped))
        if on:
            self.until(lambda doc: all(f"{name}:0" in doc.held_by(on) for name in programs))
        for name in others:
            self.edit(operators.uncordon, name)

    def ignore_real_load(self, **more_policy):
        """Before the agents start, or a loaded machine may be latched busy by the time of the first `apply`."""
        self.edit(operators.set_policy, {"owner_cpu": 1.0, "owner_psi": 1.0, **more_policy})

    def edit(self, command, *arguments):
        """Commits `command(doc, *arguments)`, as those in `operators`."""

        async def commit(mesh):
            return await mesh.commit(command(await mesh.read(), *arguments))

        wait_for(lambda: self._ask(commit))

    def status(self):
        return json.loads(self.cli("status", "--json"))

    def call(self, use):
        """Runs `use(MeshStore)` on a connection of its own."""

        async def connected():
            async with open_store(self._settings) as store:
                return await use(MeshStore(store, self.name, self._settings))

        return trio.run(connected)

    def doc(self):
        return self._ask(MeshStore.read)

    def notes(self, *kinds):
        return [note for note in self._ask(MeshStore.notes) if not kinds or note.kind in kinds]

    def until(self, condition, timeout_s=40):
        """Returns the first document that meets the condition."""
        return wait_for(lambda: doc if condition(doc := self.doc()) else None, timeout_s)

    def running(self, program, on=None, index=0):
        """Waits until the instance is ready and at rest, and returns its record."""
        return self._at_rest(f"{program}:{index}", on)[0]

    def pid(self, program):
        return self._at_rest(f"{program}:0", None)[1].pid

    def until_process(self, id, condition):
        """Returns the first document in which the instance has a process that meets the condition."""
        return self.until(lambda doc: (process := _process(doc, id)) and condition(process))

    def logs(self):
        return "\n".join(f"--- {log.name}\n{log.read_text()[-6000:]}" for log in sorted(self.directory.glob("*.log")))

    def _at_rest(self, id, on):
        def runs(doc):
            process = _process(doc, id)
            at_rest = process and process.state == "running" and not process.frozen and id not in doc.move_of
            return at_rest and on in (None, holder := doc.instances[id].holder) and doc.is_up(holder)

        doc = self.until(runs)
        return doc.instances[id], _process(doc, id)

    def _ask(self, use):
        self._connection = self._connection or Connection(self._settings, self.name)
        return self._connection.call(use)
