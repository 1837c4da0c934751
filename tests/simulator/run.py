"""One seed: build the mesh, let the faults strike, heal them, and demand rest."""

import logging
import traceback
from contextlib import ExitStack, contextmanager
from functools import partial
from random import Random
from typing import NamedTuple
from unittest.mock import patch

import msgspec
import trio

from meshctl.model.change import Change
from meshctl.model.leading import CandidateList, MeshTime
from meshctl.model.notes import Note
from meshctl.model.programs import ProgramHistory
from meshctl.sched.batches import MAX_KEYS, batches
from meshctl.sched.commands.applying import apply
from meshctl.sched.commands.operators import set_autoreform
from tests.fakes.timeline import Timeline
from tests.simulator.convergence import PATIENCE_S, converge
from tests.simulator.files import pick_file
from tests.simulator.ledger import BeyondThePromise, Violation
from tests.simulator.mesh import Mesh
from tests.simulator.plan import Plan
from tests.simulator.roles import give_roles
from tests.simulator.themes import GANG_THEMES, MEMORY_THEMES, THEMES

CRASH = "no crash"
GANGS_EVERY, MEMORY_EVERY, ROLES_EVERY = 4, 12, 7  # seeds


class Result(NamedTuple):
    seed: int
    violation: Violation | None
    time: Timeline

    @property
    def counts(self):
        return self.time.counts

    def story(self):
        for at, who, what in self.time.story:
            yield f"{at:8.3f} {who} {' | '.join(filter(None, map(_in_words, what)))}"


def run_seed(seed, theme=None, patience_s=PATIENCE_S):
    """Without a `theme`, the seed picks one."""
    rng, time, errors = Random(f"plan {seed}"), Timeline(seed), []
    gangs = theme.gangs if theme else seed % GANGS_EVERY == GANGS_EVERY - 1
    members, max_keys = "abcd"[: rng.choice((2, 3, 3)) + gangs], rng.choice((MAX_KEYS, MAX_KEYS, 1))
    themes = MEMORY_THEMES if seed % MEMORY_EVERY == MEMORY_EVERY - 2 else THEMES

    async def main():
        async with trio.open_nursery() as nursery:
            time.on_error = lambda error: (errors.append(error), nursery.cancel_scope.cancel())
            mesh = Mesh(time, nursery, members)
            if theme is None and seed % ROLES_EVERY == ROLES_EVERY - 1:
                give_roles(mesh)
                await time.sleep(0.2)
            await _strike(mesh, rng, theme or rng.choice(GANG_THEMES if gangs else themes))
            await converge(mesh, patience_s)
            time.on_error = lambda error: None  # what is still planned has no mesh to strike
            nursery.cancel_scope.cancel()

    with _seeded(seed, max_keys), _listening(time):
        try:
            trio.run(main, clock=time)
        except Exception as error:  # a crash of an agent needs its seed as much as a broken promise does
            errors.append(error)
    return Result(seed, _as_violation(errors[0], time) if errors else None, time)


async def _strike(mesh, rng, theme):
    file = pick_file(rng, theme.spec, theme.policy, theme.pairs, theme.gangs)
    mesh.operate(*apply(mesh.doc, file, "mesh.toml", mesh.token()))
    await mesh.time.sleep(0.2)
    mesh.operate(set_autoreform(mesh.doc, theme.gangs and rng.random() < 0.7))
    mesh.ledger.keep_copies_for = mesh.doc.policy.keep_copies_for
    plan = Plan(mesh, rng, theme)
    await mesh.time.sleep(plan.span_s + 2.0)
    plan.end()


@contextmanager
def _seeded(seed, max_keys):
    """trio shuffles the tasks that can run. There is no public way to seed that; pytest-trio uses these names too."""
    chance = Random(f"tokens {seed}")
    patches = {
        "trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING": True,
        "trio._core._run._r": Random(f"tasks {seed}"),
        "secrets.token_hex": lambda size: chance.randbytes(size).hex(),
        "time.thread_time": float,
        # Small transactions let a fault fall between any two of the leader's edits.
        "meshctl.sched.term.batches": partial(batches, max_keys=max_keys),
    }
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(patch(name, value))
        yield


@contextmanager
def _listening(time):
    """An agent survives an error in its own code, and logs it. Here that fails the seed."""

    class Listener(logging.Handler):
        def emit(self, record):
            time.tell("an agent", "logs", record.getMessage())
            if record.exc_info:
                time.on_error(record.exc_info[1])

    logger = logging.getLogger("meshctl")
    with patch.multiple(logger, handlers=[Listener(logging.WARNING)], propagate=False):
        yield


def _as_violation(error, time):
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, BeyondThePromise):
        time.counts["seeds ended at a stated limit"] += 1
        return None
    return error if isinstance(error, Violation) else Violation(CRASH, "".join(traceback.format_exception(error)))


def _in_words(thing):
    if isinstance(thing, Change):
        if isinstance(thing.record, MeshTime | CandidateList | ProgramHistory):
            return ""
        return _in_words(thing.record) if thing.record else f"no {thing.key}"
    if isinstance(thing, Note):
        return f"{thing.kind}: {thing.text}"
    if isinstance(thing, msgspec.Struct):
        return f"{type(thing).__name__} {msgspec.json.encode(thing).decode()}".replace('"', "")
    return str(thing)
