"""One seed: build the mesh, let the faults strike, heal them, and demand rest."""

import traceback
from collections import Counter
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import msgspec

from meshctl.model.document import Change
from meshctl.model.leading import CandidateList, MeshTime
from meshctl.model.notes import Note
from meshctl.model.programs import ProgramHistory
from meshctl.sched.batches import MAX_KEYS
from meshctl.sched.commands.applying import apply
from meshctl.sched.commands.operators import set_autoreform
from meshctl.sched.worker.actions import Start
from tests.simulator.convergence import converge
from tests.simulator.files import pick_file
from tests.simulator.ledger import Violation
from tests.simulator.mesh import Mesh
from tests.simulator.plan import Plan
from tests.simulator.themes import GANG_THEMES, THEMES, Theme
from tests.simulator.timeline import Timeline

CRASH = "no crash"
GANGS_EVERY = 4  # seeds


class Result(NamedTuple):
    seed: int
    violation: Violation | None
    time: Timeline

    @property
    def counts(self) -> Counter[str]:
        return self.time.counts

    def story(self) -> Iterator[str]:
        for at, who, what in self.time.story:
            yield f"{at:8.3f} {who} {' | '.join(filter(None, map(_in_words, what)))}"


def run_seed(seed: int, theme: Theme | None = None) -> Result:
    """Without a `theme`, the seed picks one."""
    rng = Random(f"plan {seed}")
    gangs = theme.gangs if theme else seed % GANGS_EVERY == GANGS_EVERY - 1
    mesh = Mesh(seed, "abcd"[: rng.choice((2, 3, 3)) + gangs], max_keys=rng.choice((MAX_KEYS, MAX_KEYS, 1)))
    try:
        _run(mesh, rng, theme or rng.choice(GANG_THEMES if gangs else THEMES))
    except Violation as violation:
        return Result(seed, violation, mesh.time)
    except Exception:  # a crash of the decisions needs its seed as much as a broken promise does
        return Result(seed, Violation(CRASH, traceback.format_exc()), mesh.time)
    return Result(seed, None, mesh.time)


def _run(mesh: Mesh, rng: Random, theme: Theme) -> None:
    file = pick_file(rng, theme.spec, theme.policy, theme.pairs, theme.gangs)
    mesh.operate(*apply(mesh.doc, file, "mesh.toml", mesh.token()))
    mesh.time.run_for(0.2)
    mesh.operate(set_autoreform(mesh.doc, theme.gangs and rng.random() < 0.7))
    mesh.ledger.keep_copies_for = mesh.doc.policy.keep_copies_for
    plan = Plan(mesh, rng, theme)
    mesh.time.run_for(plan.span_s + 2.0)
    plan.end()
    converge(mesh)


def _in_words(thing: object) -> str:
    if isinstance(thing, Change):
        if isinstance(thing.record, MeshTime | CandidateList | ProgramHistory):
            return ""
        return _in_words(thing.record) if thing.record else f"no {thing.key}"
    if isinstance(thing, Note):
        return f"{thing.kind}: {thing.text}"
    if isinstance(thing, msgspec.Struct):
        return f"{type(thing).__name__} {msgspec.json.encode(thing).decode()}".replace('"', "")
    if isinstance(thing, Start):
        return f"Start {thing.id} in epoch {thing.launch.epoch}"
    return str(thing)
