"""Which replica gets a proxy's next connection."""

from typing import NamedTuple

from meshctl.client.places import is_serving, place_of
from meshctl.model.document import Document
from meshctl.model.programs import Instance, Program

# After a failed connect, a target that has rivals is left alone for as long as the attempt took.
MIN_REST_S = 0.05
# The source hears of a handoff as soon as a proxy does, and would drop the last connections. So these are held from
# the end of the pre-copy, but no longer than this: with no leader, the handoff may not come.
FOREWARNED_S = 1.0


class Target(NamedTuple):
    run: tuple[str, int, int, int]  # instance, epoch, generation and restarts
    host: str
    port: int


class Router:
    def __init__(self, port: str) -> None:
        self._port = port
        self._known: dict[str, Target] = {}  # by instance
        self._vouched: list[Target] = []
        # Their agent is down. That stops no program, but nobody would say if one ended and a stranger took its port.
        self._unvouched: list[Target] = []
        self._gone: set[Target] = set()
        self._rests_until: dict[Target, float] = {}
        self._forewarned: dict[str, str] = {}  # the move, by instance
        self._turn = 0

    @property
    def targets(self) -> list[Target]:
        return self._vouched or [each for each in self._unvouched if each not in self._gone]

    def update(self, doc: Document, program: Program | None, instances: list[Instance], now: float) -> None:
        self._vouched, self._unvouched = [], []
        for instance in instances:
            if program and (target := self._target(doc, program, instance)):
                self._known[instance.ident] = target
                self._heed_move(doc, instance.ident, target, now)
                if doc.is_up(instance.holder):
                    self._vouched.append(target)
                elif instance.fence_s is None:  # with a fence, it is about to be frozen
                    self._unvouched.append(target)
        self._gone.intersection_update(self._unvouched)
        self._rests_until = {each: at for each, at in self._rests_until.items() if at > now}

    def choose(self, now: float) -> Target | None:
        rested = [each for each in self.targets if self._rests_until.get(each, now) <= now]
        self._turn += 1
        return rested[self._turn % len(rested)] if rested else None

    def failed(self, target: Target, now: float, took_s: float, *, refused: bool) -> None:
        self._rests_until[target] = now + max(took_s if self.targets[1:] else 0, MIN_REST_S)
        if refused and target in self._unvouched:
            self._gone.add(target)

    def _heed_move(self, doc: Document, id: str, target: Target, now: float) -> None:
        move = doc.move_of.get(id)
        outcome = doc.outcome_of(move, move.target) if move and move.phase == "copying" else None
        if outcome and outcome.stage == "copied" and self._forewarned.get(id) != outcome.move:
            self._forewarned[id], self._rests_until[target] = outcome.move, now + FOREWARNED_S

    def _target(self, doc: Document, program: Program, instance: Instance) -> Target | None:
        process = doc.process_of(instance)
        if process is None or not is_serving(doc, program, instance):
            return None
        run, place = (
            (instance.ident, instance.epoch, process.generation, process.restarts),
            place_of(doc, program, instance),
        )
        known = self._known.get(instance.ident)
        # A process that has yet to restart for a change still listens where it did.
        unchanged = known and known.run[:3] == run[:3] and process.generation != program.generation
        port = known.port if known and unchanged else place.ports.get(self._port)
        return Target(run, place.host, port) if port else None
