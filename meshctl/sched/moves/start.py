"""Beginning a move."""

from msgspec.structs import replace

from meshctl.model.edit import Edit
from meshctl.model.leading import Control
from meshctl.model.moves import Move
from meshctl.model.programs import Program
from meshctl.sched.tick import Tick, member_keys
from meshctl.sched.tracker import timers
from meshctl.sched.view.books import to_reserve, use_of
from meshctl.sched.view.unit_replica import UnitReplica


def has_free_slot(tick: Tick) -> bool:
    return len(tick.doc.moves) < tick.policy.max_in_flight


def begin_move(
    tick: Tick, replica: UnitReplica, source: str, target: str, why: str, *, forced: bool, id: str | None = None
) -> Edit:
    budget = timers.budget_after_start(tick.doc, tick.now)
    move = Move(id or f"m{budget.moves}", replica.programs, replica.index, source, target, forced=forced, why=why)
    move = _with_hardware(tick, move)
    edit = tick.edit().overwrite(budget).expect(Control.key_of())
    add_move(tick, edit, move)
    return edit


def _with_hardware(tick: Tick, move: Move) -> Move:
    """The record keeps both ends' cores and GPUs, as the instance can name only its holder's."""
    instances = {id: tick.doc.instances[id] for id in move.instances}
    wanted = {id: reservation for id, each in instances.items() if (reservation := to_reserve(tick.doc, each))}
    held = {id: each.allocated for id, each in instances.items() if each.allocated}
    return replace(move, on_source=held, on_target=tick.view.allot_after_filter(move.target, wanted))


def add_move(tick: Tick, edit: Edit, move: Move) -> None:
    doc = tick.doc
    edit.put(move).expect(*member_keys(move.source), *member_keys(move.target))
    text = f"{describe(tick, move.programs, move.index)} moves from {move.source} to {move.target}: {move.why}"
    tick.happened(edit, "move_started", text, move.programs, move.target, move.id)
    for id in move.instances:
        instance = doc.instances[id]
        edit.put(replace(instance, last_use=use_of(doc, instance))).expect(Program.key_of(instance.program))
        tick.remember(edit, instance.program, moved_at=tick.now)
        tick.explanations.pop(instance.program, None)  # what it waited for is past


def describe(tick: Tick, programs: tuple[str, ...], index: int) -> str:
    """`web`, `web:2`, or `db (with cache, web)`."""
    lead = tick.view.lead_of(programs)
    program = tick.doc.programs.get(lead)
    name = lead if program and program.spec.replicas == 1 and index == 0 else f"{lead}:{index}"
    others = sorted(set(programs) - {lead})
    return f"{name} (with {', '.join(others)})" if others else name
