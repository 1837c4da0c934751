"""What a member tells the mesh, and what it asks before it lets a fenced program run.

Its report has the live instances. Those at rest are written once, each by itself; see resting.py.
"""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TypeVar

from meshctl.model.copies import INCOMING, Copy
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.members import Alive, Leftover, Report
from meshctl.model.process import UNHEALTHY, Process
from meshctl.model.programs import Instance, program_of
from meshctl.model.standbys import UNSYNCED, Standby
from meshctl.sched.worker.acknowledge import note_exit
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.inventory import Inventory
from meshctl.sched.worker.resting import whole_copies

# Release 0.1.0 knows no leftover and no last run, so a report repeats them for it: for its commands while they are
# few, and as many as a record can well hold while one of its agents may lead.
FEW = 32
MANY = 2000
LEFTOVERS_A_WRITE = 100
_MAX_PENDING_NOTES = 100
_MAX_WARNINGS = 10

T = TypeVar("T")


def report_of(doc: Document, has: LocalState, inventory: Inventory, problems: Mapping[str, str]) -> Report:
    """For when the inventory is not behind, and the store has all its leftovers."""
    live = {id: has.processes[id] for id in sorted(inventory.live) if id in has.processes}
    may_be_led_by_old = bool(inventory.leftovers or inventory.last_runs) and doc.has_an_old_member

    def repeated(past: Mapping[str, T]) -> dict[str, T]:
        return dict(islice(past.items(), MANY)) if may_be_led_by_old or len(past) <= FEW else {}

    copies = _copies(has, inventory.live | repeated(inventory.leftovers).keys(), staged_too=doc.catch_up.open)
    told = dict(islice(problems.items(), FEW)) | {id: problems[id] for id in inventory.live if id in problems}
    return Report(has.member, repeated(inventory.last_runs) | live, copies, told, has.sensed)


def joining_report(has: LocalState, stored: Report | None) -> Report:
    """Made without the document, which may be of a store that has since been lost.

    It lists all copies if it can. If not, it says so, and keeps those of the stored report: they may be in no leftover.
    """
    processes = {id: each for id, each in has.processes.items() if not each.over or len(has.processes) <= FEW}
    if is_whole := len(has.copies) <= (FEW if stored else MANY):
        ids = set(has.copies)
    else:
        ids = processes.keys() | {copy.id for copy in (stored.copies if stored else ())}
    return Report(has.member, processes, _copies(has, ids, staged_too=True), {}, has.sensed, partial=not is_whole)


def _copies(has: LocalState, ids: Iterable[str], *, staged_too: bool) -> tuple[Copy, ...]:
    """A store that is behind may have lost the claim of a copy that is staged and verified."""
    incoming = (slots.get(INCOMING) for slots in has.copies.values()) if staged_too else ()
    staged = [copy for copy in incoming if copy and copy.verified]
    return (*(copy for id in sorted({*ids, *(each.id for each in staged)}) for copy in whole_copies(has, id)), *staged)


def leftovers_edit(doc: Document, member: str, inventory: Inventory) -> tuple[Edit, dict[str, Leftover | None]]:
    """The next write that brings the store in line with the inventory, and what it lists, by instance."""
    batch = {id: inventory.leftovers.get(id) for id in islice(inventory.unlisted, LEFTOVERS_A_WRITE)}
    edit = Edit(doc)
    for id, leftover in batch.items():
        if leftover:
            edit.overwrite(leftover)
        else:
            edit.drop(Leftover(member, id).key)
    return edit, batch


def standbys_edit(doc: Document, member: str, batch: Mapping[str, Standby | None]) -> Edit:
    edit = Edit(doc).drop(*(Standby(member, id).key for id in batch))
    for record in filter(None, batch.values()):
        edit.overwrite(record)
    return edit


def report_edit(doc: Document, old: Report, new: Report) -> Edit:
    """With a note for each fall that differs from the one before, so a crash loop is noted once."""
    edit = Edit(doc).overwrite(new)
    falls = [each for id, each in sorted(new.processes.items()) if _has_fallen(old.processes.get(id), each)]
    for process in falls[:_MAX_PENDING_NOTES]:
        note_exit(edit, new.name, process)
    ailing = [each for id, each in sorted(new.processes.items()) if _was_unhealthy(old.processes.get(id), each)]
    for process in ailing[: max(_MAX_PENDING_NOTES - len(falls), 0)]:
        _note_unhealthy(edit, new.name, process)
    for key, problem in sorted(new.unpublished.items() - old.unpublished.items())[:_MAX_WARNINGS]:
        edit.leave_note(f"{new.name}-{key}", "warning", f"on {new.name}, {problem}", key.split()[1], new.name)
    for key in sorted(key for key in new.problems.keys() - old.problems.keys() if key.startswith(UNSYNCED))[
        :_MAX_WARNINGS
    ]:
        _, id, standby = key.split()
        text = f"{id} cannot be synced from {new.name} to {standby}: {new.problems[key]}"
        edit.leave_note(f"{new.name}-{key}", "warning", text, program_of(id), standby)
    return edit


def _was_unhealthy(old: Process | None, new: Process) -> bool:
    if not new.times_unhealthy or new.over:
        return False
    is_same_launch = old and (old.epoch, old.started_at) == (new.epoch, new.started_at)
    return new.times_unhealthy > (old.times_unhealthy if old and is_same_launch else 0)


def _note_unhealthy(edit: Edit, member: str, process: Process) -> None:
    why = process.why if _is_ended_as_unhealthy(process) else "unhealthy"
    id = f"{member}-{process.id}-{process.epoch}-{process.generation}-unhealthy-{process.times_unhealthy}"
    edit.leave_note(
        id, "unhealthy", f"{process.id} on {member} is restarted, as it was {why}", program_of(process.id), member
    )


def _is_ended_as_unhealthy(process: Process) -> bool:
    return (process.reason or "").startswith(UNHEALTHY)


def _has_fallen(old: Process | None, new: Process) -> bool:
    """The end of a job is noted with its result, and the leader speaks for a gang."""
    if new.round or new.state in ("done", "failed") or _is_ended_as_unhealthy(new):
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
