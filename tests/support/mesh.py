"""Real agents on a real store, driven as an operator would. Also used by the benchmarks."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path

import trio

from meshctl.agent.stopping import stop_member
from meshctl.sched import operators
from meshctl.store.connect import open_store
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings

# Members share this machine with other tests, so its real load must decide nothing.
QUIET_POLICY = {"tick": "250ms", "owner_cpu": 1, "owner_psi": 1, "min_gain": 1000, "cpu_overcommit": 100}
MESHCTL = [sys.executable, "-m", "meshctl"]


def wait_for(probe, timeout_s=40, every_s=0.03):
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still waiting after {timeout_s} s"
        time.sleep(every_s)
    return value


class Mesh:
    def __init__(self, url, directory, name=None, **tls):
        """`tls` is `ca`, `cert` and `key`."""
        self.url, self.directory, self.name = url, Path(directory), name or f"test-{secrets.token_hex(4)}"
        self.env = os.environ | {"MESHCTL_STORE": url, "MESHCTL_MESH": self.name}
        self.env |= {f"MESHCTL_{option.upper()}": str(path) for option, path in tls.items()}
        self.agents, self._tls = {}, tls

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for agent in self.agents.values():
            agent.kill()
            agent.wait()
        for hold in self.directory.glob("*.hold"):
            hold.unlink()
        for name in self.agents:
            if (self.data_dir(name) / "member.json").exists():
                stop_member(self.data_dir(name))

    def data_dir(self, name):
        return self.directory / name

    def state_dir(self, member, program, index=0):
        return self.data_dir(member) / "instances" / program / str(index) / "current" / "state"

    def spawn(self, name, *options, prefix=()):
        command = [*prefix, *MESHCTL, "agent", "--name", name, "--data-dir", self.data_dir(name), *options]
        with open(self.directory / f"{name}.log", "ab") as log:
            self.agents[name] = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)

    def start(self, *names, options=()):
        """Returns when each has joined anew and can take work."""
        before = self.doc().alive
        for name in names:
            self.spawn(name, *options)

        def joined(doc):
            assert all(self.agents[name].poll() is None for name in names), self.logs()
            return all(doc.alive.get(n) not in (None, before.get(n)) and n in doc.loads for n in names)

        self.until(lambda doc: joined(doc) and doc.leader)

    def signal(self, name, number):
        self.agents[name].send_signal(number)
        if number in (signal.SIGKILL, signal.SIGTERM):
            return self.agents[name].wait(20)
        return None

    def run(self, *arguments, status=0, stdin=None, timeout_s=90):
        done = subprocess.run(
            [*MESHCTL, *map(str, arguments)],
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout_s,
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr if status else done.stdout

    def apply(self, *options, on=None, policy=None, **programs):
        """With `on`, the others are cordoned until the programs have been placed."""
        others = [name for name in self.doc().members if on not in (None, name)]
        for name in others:
            self.edit(operators.cordon, name)
        file = {"policy": QUIET_POLICY | (policy or {}), "programs": programs}
        self.run("apply", "-", *options, stdin=json.dumps(file))
        if on:
            self.until(lambda doc: all(f"{name}:0" in doc.held_by(on) for name in programs))
        for name in others:
            self.edit(operators.uncordon, name)

    def ignore_real_load(self):
        """Before the agents start, or a loaded machine may be latched busy by the time of the first `apply`."""
        self.edit(operators.set_policy, {"owner_cpu": 1.0, "owner_psi": 1.0})

    def edit(self, command, *arguments):
        """An operator's command without the cost of a process."""

        async def commit(mesh):
            return await mesh.commit(command(await mesh.read(), *arguments))

        wait_for(lambda: self.call(commit))

    def status(self):
        return json.loads(self.run("status", "--json"))

    def call(self, use):
        """Runs `use(MeshStore)` on a connection of its own."""

        async def connected():
            async with open_store(StoreSettings(self.url, insecure=True, **self._tls)) as store:
                return await use(MeshStore(store, self.name))

        return trio.run(connected)

    def doc(self):
        return self.call(lambda mesh: mesh.read())

    def notes(self, *kinds):
        return [note for note in self.call(lambda mesh: mesh.notes()) if not kinds or note.kind in kinds]

    def until(self, condition, timeout_s=40):
        """Returns the first document that meets the condition."""
        return wait_for(lambda: doc if condition(doc := self.doc()) else None, timeout_s)

    def running(self, program, on=None, index=0):
        """Waits until the instance is ready and at rest, and returns its record."""
        id = f"{program}:{index}"

        def runs(doc):
            instance = doc.instances.get(id)
            process = instance and doc.process_of(instance)
            at_rest = process and process.state == "running" and not process.frozen and id not in doc.move_of
            return at_rest and on in (None, instance.holder) and doc.is_up(instance.holder)

        return self.until(runs).instances[id]

    def pid(self, program):
        instance = self.running(program)
        return self.doc().process_of(instance).pid

    def logs(self):
        return "\n".join(f"--- {log.name}\n{log.read_text()[-6000:]}" for log in sorted(self.directory.glob("*.log")))
