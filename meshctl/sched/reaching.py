"""Which replicas of a program may be given connections."""

from collections.abc import Iterable

from meshctl.model.addresses import host_of
from meshctl.model.document import Document
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program
from meshctl.model.routes import Routes, Target
from meshctl.sched.worker.launch import ports_of


def is_serving(doc: Document, program: Program, instance: Instance, process: Process | None) -> bool:
    """Whether it was ready when its holder last reported, and nothing has told it to stop."""
    move = doc.move_of.get(instance.ident)
    if process is None or process.state != "running" or process.frozen or instance.holder not in doc.members:
        return False
    leaving = move is not None and move.phase != "copying" and move.source == instance.holder
    restarting = process.generation < instance.generation
    return instance.wanted(program) and instance.booked and not (leaving or restarting or instance.missing)


class RouteFinder:
    """For one of a program's ports."""

    def __init__(self, port: str) -> None:
        self._port = port
        self._known: dict[str, Target] = {}  # by instance

    def find(self, doc: Document, reports: Document, program: Program, instances: Iterable[Instance]) -> Routes:
        """`reports` has those of the holders. It may be `doc` itself."""
        vouched, unvouched, leaving = [], [], []
        for instance in instances:
            if target := self._target(doc, program, instance, reports.process_of(instance)):
                self._known[instance.ident] = target
                if move := _copied_by(doc, instance):
                    leaving.append((target, move))
                if doc.is_up(instance.holder):
                    vouched.append(target)
                elif instance.fence_s is None:  # with a fence, it is about to be frozen
                    unvouched.append(target)
        return Routes(tuple(vouched), tuple(unvouched), tuple(leaving))

    def _target(self, doc: Document, program: Program, instance: Instance, process: Process | None) -> Target | None:
        if process is None or not is_serving(doc, program, instance, process):
            return None
        run = instance.ident, instance.epoch, process.generation, process.restarts
        known = self._known.get(instance.ident)
        # A process that has yet to restart for a change still listens where it did.
        unchanged = known and known.run[:3] == run[:3] and process.generation != program.generation
        port = known.port if known and unchanged else ports_of(program.spec, instance).get(self._port)
        return Target(run, host_of(doc.members[instance.holder or ""].address), port) if port else None


def _copied_by(doc: Document, instance: Instance) -> str | None:
    move = doc.move_of.get(instance.ident)
    outcome = doc.outcome_of(move, move.target) if move and move.phase == "copying" else None
    return outcome.move if outcome and outcome.stage == "copied" else None
