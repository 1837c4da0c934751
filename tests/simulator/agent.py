"""One run of a member's agent: it joins, stands for election, reports, and has its fenced programs confirmed."""

from collections.abc import Callable

from meshctl.model.edit import Edit
from meshctl.model.leading import Leader
from meshctl.model.members import LOAD_HEARTBEAT_S, Alive, Load, Member, Report
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.reports import confirmed_epochs, keys_to_confirm, report_edit, report_of
from tests.simulator.leader import Term
from tests.simulator.machine import Machine
from tests.simulator.store import Txn
from tests.simulator.tasks import Source
from tests.simulator.timeline import Life, Steps
from tests.simulator.worker import Worker

CORES = 4.0


class Agent:
    def __init__(self, machine: Machine, life: Life, peer: Callable[[str], Source | None], max_keys: int) -> None:
        self.machine, self.life = machine, life
        self.worker: Worker | None = None  # once it has joined
        self.term: Term | None = None
        self.lease = 0
        self._name, self._time, self._link, self._store = machine.name, machine.time, machine.link, machine.link.store
        self._peer, self._max_keys = peer, max_keys
        self._joined_at = 0  # a revision
        self._running: set[str] = set()
        self._report: Report | None = None
        self._once("join", self._join)
        life.after(LOAD_HEARTBEAT_S, self._heartbeat)

    def crash(self) -> None:
        self.life.alive = False
        if self.worker:
            self.worker.watch.close()
        if self.term:
            self.term.end()
        self.lose_touch()

    def lose_touch(self) -> None:
        """Its lease ends unless it can be refreshed in time."""
        lease = self.lease

        def expire() -> None:
            if self._link.cut or not self.life.awake:
                self._store.revoke(lease)

        self._time.after(self._store.doc.policy.lease * (0.5 + 0.6 * self._time.random()), expire)

    def send_load(self) -> None:
        self._once("load", self._send_load)

    def _once(self, name: str, steps: Callable[[], Steps[None]]) -> None:
        if name not in self._running:
            self._running.add(name)
            self.life.spawn(name, self._run(name, steps()))

    def _run(self, name: str, steps: Steps[None]) -> Steps[None]:
        yield from steps
        self._running.remove(name)

    def _commit(self, edit: Edit, lease: int = 0) -> Steps[int]:
        return self._link.commit(Txn(edit, self._name, self._time.now, lease))

    def _look_around(self) -> None:
        assert self.worker
        doc = self.worker.doc
        alive = doc.alive.get(self._name)
        if self.worker.watch.revision >= self._joined_at and not (alive and alive.session == str(self.lease)):
            self._once("join", self._join)
        elif (leader := doc.leader) is None:
            self._once("elect", self._campaign)
        elif leader.session == str(self.lease):
            self._lead(doc.revision_of(leader.key))
        if self._fenced():
            self._once("confirm", self._confirm)
        self._once("report", self._send_reports)

    def _join(self) -> Steps[None]:
        while not (revision := (yield from self._try_to_join())):
            yield self._time.about(0.5)
        self._joined_at = revision
        self.worker = self.worker or Worker(self.machine, self.life, self._peer, self._look_around)
        self.worker.wake()
        self.send_load()

    def _try_to_join(self) -> Steps[int]:
        keys = (Member.key_of(self._name), Alive.key_of(self._name), Leader.key_of())
        if (read := (yield from self._link.read(keys))) is None:
            return 0
        earlier, self.lease = self.lease, self._store.grant()
        self._time.after(self._store.doc.policy.lease, lambda: self._store.revoke(earlier))
        if self._link.cut:
            self.lose_touch()
        self._report = self._present_report()
        member, alive = Member(self._name, self._name, CORES, 8 << 30), Alive(self._name, str(self.lease))
        edit = Edit(read).put(member, alive).overwrite(self._report)
        if read.leader and read.leader.name == self._name:
            edit.delete(read.leader.key)
        return (yield from self._commit(edit, self.lease))

    def _campaign(self) -> Steps[None]:
        assert self.worker
        yield self._time.about(0.2)
        while self.worker.doc.leader is None:
            yield from self._commit(Edit(self.worker.doc).put(Leader(self._name, str(self.lease))), self.lease)
            yield 0.5

    def _lead(self, revision: int) -> None:
        if self.term is None or self.term.revision != revision:
            if self.term:
                self.term.end()
            self.term = Term(self._name, self._link, self.life, revision, self._max_keys)

    def _fenced(self) -> list[str]:
        """Those about to start, too."""
        held = self.worker.doc.held_by(self._name) if self.worker else {}
        running = self.machine.keeper.processes.values()
        ids = [id for id, each in held.items() if each.active and each.fence_s is not None]
        return ids + [each.id for each in running if each.fence_s is not None and not each.over and each.id not in ids]

    def _confirm(self) -> Steps[None]:
        keeper = self.machine.keeper
        while ids := self._fenced():
            began, session = self._time.now, str(self.lease)
            read = yield from self._link.read(keys_to_confirm(self._name, ids))
            if read and self._time.now >= keeper.down_until:
                keeper.confirm(confirmed_epochs(read, self._name, session), began)
            yield max(began + 1.0 - self._time.now, 0.0)

    def _present_report(self) -> Report:
        machine = self.machine
        has = LocalState(self._name, "/data", machine.disk.copies, machine.keeper.processes, {}, (), int)
        return report_of(has, {})

    def _send_reports(self) -> Steps[None]:
        yield self._time.about(0.5)
        while (report := self._present_report()) != self._report:
            if (yield from self._commit(report_edit(self._store.doc, self._report, report))):
                self._report = report
            else:
                self._report = None
            yield self._time.about(0.5)

    def _send_load(self) -> Steps[None]:
        sent = None
        while (load := Load(self._name, person=self.machine.owner_present)) != sent:
            sent = load if (yield from self._commit(Edit(self._store.doc).overwrite(load))) else None

    def _heartbeat(self) -> None:
        """A write that landed late is put right by the next one."""
        if self.worker:
            self.send_load()
            self._report = None
            self._once("report", self._send_reports)
        self.life.after(LOAD_HEARTBEAT_S, self._heartbeat)
