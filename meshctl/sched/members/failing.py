"""A member on which jobs keep failing that then succeed on others is shunned: it gets no job for a while."""

from msgspec.structs import replace

from meshctl.model.edit import Edit
from meshctl.model.members import Failing
from meshctl.model.names import some_of
from meshctl.model.programs import Instance, Program
from meshctl.model.quantities import format_duration
from meshctl.sched.tick import Tick

FAILURES_TO_SHUN = 3
SHUNNED_S = 600.0


def count_success(tick: Tick, edit: Edit, program: Program, done: Instance) -> None:
    """It speaks for its own member, and against the one on which it failed before."""
    doc, failure = tick.doc, done.failure_of(program)
    if (own := doc.failing.get(done.holder or "")) and own.shunned_until is None:
        edit.drop(own.key)
    if failure is None or failure.member == done.holder or failure.member not in doc.members:
        return
    name, old = failure.member, doc.failing.get(failure.member) or Failing(failure.member)
    if old.shunned_until is not None or program.name in old.jobs:
        return
    new = replace(old, jobs=(*old.jobs, program.name)[-FAILURES_TO_SHUN:])
    # Jobs that fail at random must not close the mesh.
    if len(new.jobs) == FAILURES_TO_SHUN and 2 * (len(tick.view.shunned()) + 1) <= len(doc.alive):
        new = replace(new, shunned_until=tick.now + SHUNNED_S)
        text = f"{name} gets no job for {format_duration(SHUNNED_S)}: {some_of(list(new.jobs))} failed there, and then "
        text += f"succeeded elsewhere ({program.name}: {failure.why}); `meshctl uncordon {name}` ends that sooner"
        edit.note("warning", text, member=name)
    edit.overwrite(new)


def end_shunning(tick: Tick) -> None:
    for name, failing in sorted(tick.doc.failing.items()):
        if name not in tick.doc.members:
            tick.stage(tick.edit().delete(failing.key))
        elif failing.shunned_until is not None and tick.now >= failing.shunned_until:
            tick.stage(tick.edit().delete(failing.key).note("free", f"{name} gets jobs again", member=name))
