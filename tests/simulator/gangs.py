"""Judges groups: what their ranks really do, and what the leader writes of them."""

from collections import defaultdict
from collections.abc import Mapping

from meshctl.model.groups import Group
from meshctl.model.leading import Leader
from meshctl.model.moves import Move
from meshctl.model.process import Launch
from meshctl.model.programs import Instance, Program, program_of
from meshctl.model.record import Record
from tests.fakes.timeline import Timeline
from tests.simulator.ledger import DATA_PATH, NO_LOST_STATE, ONE_WRITER, TAKEOVER, require
from tests.simulator.records import OPERATOR, Records, Txn

TOGETHER = "ranks start and stop together"


class GangAudit:
    def __init__(self, time: Timeline, records: Records) -> None:
        self._time, self._doc = time, records.doc
        self._running: defaultdict[str, dict[tuple[str, str], tuple[int, str]]] = defaultdict(dict)  # round, epoch
        self._started: set[tuple[str, str, int, int]] = set()
        self._members: dict[tuple[str, str], str] = {}  # by rank and MESH_EPOCH
        self._finished: defaultdict[str, defaultdict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._done: dict[str, tuple[str, int]] = {}  # by program: its lineage and generation

    def starts(self, member: str, launch: Launch) -> None:
        id, name, epoch = launch.id, program_of(launch.id), launch.env["MESH_EPOCH"]
        run = (id, launch.lineage, launch.epoch, launch.round)
        require(run not in self._started, TOGETHER, f"{id} is started alone, a second time in round {launch.round}")
        self._started.add(run)
        before = self._members.setdefault((id, epoch), member)
        require(before == member, ONE_WRITER, f"{id} has MESH_EPOCH {epoch} on {before} and on {member}")
        again = self._done.get(name) == (launch.lineage, launch.generation)
        require(not again, NO_LOST_STATE, f"{id} runs again on {member}, though its group was done")

    def runs(self, member: str, launch: Launch) -> None:
        running, own = self._running[program_of(launch.id)], (launch.round, launch.env["MESH_EPOCH"])
        for (id, where), other in running.items():
            require(
                other == own, TOGETHER, f"{launch.id} runs in round and epoch {own}, and {id} on {where} in {other}"
            )
        running[launch.id, member] = own

    def halts(self, member: str, launch: Launch) -> None:
        del self._running[program_of(launch.id)][launch.id, member]

    def finishes(self, launch: Launch) -> None:
        finished = self._finished[name := program_of(launch.id)][launch.round]
        finished.add(launch.id)
        if len(finished) == int(launch.env["WORLD_SIZE"]):
            self._time.counts["gangs done"] += 1
            self._done[name] = (launch.lineage, launch.generation)

    def __call__(self, txn: Txn, replaced: Mapping[str, Record | None]) -> None:
        for key, old in replaced.items():
            new = txn.writes[key]
            if isinstance(new, Group) and txn.author != OPERATOR:
                self._check_group(old if isinstance(old, Group) else Group(new.name), new, replaced)
            elif isinstance(new, Move) and old is None:
                self._check_move(new)
            elif isinstance(new, Leader):
                self._time.counts["takeovers in a re-form"] += any(each.target for each in self._doc.groups.values())
            elif isinstance(new, Instance):
                self._check_holder(old if isinstance(old, Instance) else None, new)

    def _lockstep(self, name: str) -> Program | None:
        program = self._doc.programs.get(name)
        return program if program and program.spec.lockstep else None

    def _check_holder(self, old: Instance | None, new: Instance) -> None:
        if old and (old.holder, old.epoch) != (new.holder, new.epoch) and not new.arrived_by:
            # Word of its exit may have been lost with its member.
            self._finished.pop(new.program, None)
            self._done.pop(new.program, None)
        if old is None and (program := self._lockstep(new.program)):
            replicas = self._doc.replicas_of(new.program)
            whole = all(index in replicas for index in range(program.spec.group_size))
            require(whole or not new.holder or new.origin, TOGETHER, f"{new.ident} is placed without the other ranks")

    def _check_move(self, move: Move) -> None:
        for name in filter(self._lockstep, move.programs):
            group = self._doc.groups.get(name)
            require(
                move.returning or (group and move.target in group.target), TOGETHER, f"a rank of {name} moves singly"
            )

    def _check_group(self, old: Group, new: Group, replaced: Mapping[str, Record | None]) -> None:
        doc, counts = self._doc, self._time.counts
        counts["rounds"] += new.round > old.round
        counts["gang restarts"] += new.restarts > old.restarts
        counts["re-forms"] += bool(old.members) and old.members != new.members
        keys = [Instance.key_of(f"{new.name}:{index}") for index in range(len(old.members))]
        ranks = [replaced[key] if key in replaced else doc.instances.get(key.rpartition("/")[2]) for key in keys]
        if old.phase != "running" or not self._is_undisturbed(old, ranks):
            return
        require(new.phase == "running", DATA_PATH, f"{new.name} is halted, though nothing called for that")
        if new.target and not old.target:
            allowed = doc.control.autoreform and not doc.control.paused
            require(allowed, TAKEOVER, f"the leader re-forms {new.name} while it runs, and may not")

    def _is_undisturbed(self, group: Group, ranks: list[Record | None]) -> bool:
        program = self._lockstep(group.name)
        if program is None or program.stopped or program.removed or program.generation != group.generation:
            return False
        if program.spec.group_size != len(ranks) or group.moved:
            return False
        return all(
            isinstance(rank, Instance)
            and rank.call
            and rank.ident not in self._doc.move_of
            and not (rank.missing or (rank.part and rank.part.round == group.round and rank.part.ending))
            for rank in ranks
        )
