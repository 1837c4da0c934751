"""What a member tells the mesh, and what it asks before it lets a fenced program run."""

from collections.abc import Mapping

from meshctl.model.copies import INCOMING
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.members import Alive, Report
from meshctl.model.process import Process
from meshctl.model.programs import Instance
from meshctl.sched.worker.acknowledge import note_exit
from meshctl.sched.worker.actions import LocalState


def report_of(has: LocalState, problems: Mapping[str, str]) -> Report:
    copies = [
        copy for _, slots in sorted(has.copies.items()) for slot, copy in sorted(slots.items()) if slot != INCOMING
    ]
    return Report(has.member, dict(has.processes), tuple(copies), dict(problems), has.sensed)


_MAX_PENDING_NOTES = 100


def report_edit(doc: Document, old: Report, new: Report) -> Edit:
    """With a note for each fall that differs from the one before, so a crash loop is noted once."""
    edit = Edit(doc).overwrite(new)
    falls = [each for id, each in sorted(new.processes.items()) if _has_fallen(old.processes.get(id), each)]
    for process in falls[:_MAX_PENDING_NOTES]:
        note_exit(edit, new.name, process)
    return edit


def _has_fallen(old: Process | None, new: Process) -> bool:
    """The end of a job is noted with its result, and the leader speaks for a gang."""
    if new.round or new.state in ("done", "failed"):
        return False
    if old is None or (old.epoch, old.generation) != (new.epoch, new.generation):
        return new.state == "backoff" or (new.restarts > 0 and not new.over)
    fell = old.state != "backoff" and (new.state == "backoff" or new.restarts > old.restarts)
    return fell and (old.state == "running" or (old.exit_code, old.reason) != (new.exit_code, new.reason))


def keys_to_confirm(member: str, ids: list[str]) -> list[str]:
    return [Alive.key_of(member), *map(Instance.key_of, ids)]


def confirmed_epochs(read: Document, member: str, session: str) -> dict[str, int]:
    """`read` is one linearizable read of `keys_to_confirm`."""
    alive = read.alive.get(member)
    if alive is None or alive.session != session:
        return {}
    return {id: instance.epoch for id, instance in read.held_by(member).items()}
