"""What a member tells the mesh, and what it asks before it lets a fenced program run."""

from collections.abc import Mapping

from meshctl.model.copies import INCOMING
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.members import Alive, Report
from meshctl.model.process import Process
from meshctl.model.programs import Instance, program_of
from meshctl.sched.worker.actions import LocalState


def report_of(has: LocalState, problems: Mapping[str, str]) -> Report:
    copies = [
        copy for _, slots in sorted(has.copies.items()) for slot, copy in sorted(slots.items()) if slot != INCOMING
    ]
    return Report(has.member, dict(has.processes), tuple(copies), dict(problems), has.sensed)


def report_edit(doc: Document, old: Report | None, new: Report) -> Edit:
    """With a notice for each exit that differs from the one before, so a crash loop is noted once."""
    edit = Edit(doc).overwrite(new)
    exits = [p for id, p in sorted(new.processes.items()) if old and _exited(old.processes.get(id), p)]
    exits = [process for process in exits if not process.round]  # the leader speaks for a gang
    for process in exits[:_MAX_PENDING_NOTES]:
        id = f"{new.name}-{process.id}-{process.epoch}-{process.restarts}"
        then = {"done": "it is done", "failed": "it has failed"}.get(process.state, "it is started again")
        text = f"{process.id} on {new.name}: {process.reason or 'exited with status 0'}; {then}"
        edit.leave_note(id, "exited", text, program_of(process.id), new.name)
    return edit


_MAX_PENDING_NOTES = 100


def _exited(old: Process | None, new: Process) -> bool:
    if old is None or (old.epoch, old.generation) != (new.epoch, new.generation):
        return new.state in ("backoff", "done", "failed") or new.restarts > 0
    if new.state in ("done", "failed"):
        return old.state != new.state
    fell = (new.state == "backoff" and old.state != "backoff") or (
        new.restarts > old.restarts and old.state != "backoff"
    )
    return fell and (old.state == "running" or (old.exit_code, old.reason) != (new.exit_code, new.reason))


def keys_to_confirm(member: str, ids: list[str]) -> list[str]:
    return [Alive.key_of(member), *map(Instance.key_of, ids)]


def confirmed_epochs(read: Document, member: str, session: str) -> dict[str, int]:
    """`read` is one linearizable read of `keys_to_confirm`."""
    alive = read.alive.get(member)
    if alive is None or alive.session != session:
        return {}
    return {id: instance.epoch for id, instance in read.held_by(member).items()}
