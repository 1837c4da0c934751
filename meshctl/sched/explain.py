"""Reasons on demand: every member's terms for a program, and what would move with no timers."""

import numpy as np
from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.frozen import Frozen
from meshctl.model.moves import Move
from meshctl.model.record import Record
from meshctl.sched.moves.residents import needed_replicas
from meshctl.sched.scheduler import Scheduler
from meshctl.sched.score.filter import Rejection, rejections, text_for
from meshctl.sched.score.terms import prefer_bonus, replica_terms
from meshctl.sched.tick import Tick
from meshctl.sched.tracker.motives import shown
from meshctl.sched.tracker.movables import why_fixed
from meshctl.sched.tracker.timers import copy_time_s, hold_s
from meshctl.sched.tracker.tracker import Tracker
from meshctl.sched.tracker.waits import describe_wait, wait_s
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.unit_replica import replica_of
from meshctl.sched.view.units import anchor_of

MAX_PLANNED_MOVES = 200
_NO_HOLD_S = -1e9  # cancels the time to copy any state, too


class MemberScore(Frozen, frozen=True, omit_defaults=False):
    member: str
    current: bool
    rejected: str | None  # never for the member that it is on
    cpu_use: float
    mem_use: float
    headroom: float
    crowding: float
    prefer: float
    busy: bool
    score: float | None
    gain: float | None


class Scores(Frozen, frozen=True, omit_defaults=False):
    program: str
    index: int
    unit: tuple[str, ...]
    demand_cpu: float
    demand_mem: int
    state_bytes: int
    copy_time_s: float  # estimated
    hold_s: float  # with the copy time
    fixed: str | None  # why the leader never moves it by itself
    why: str
    members: tuple[MemberScore, ...]  # best first, then the rejected
    wait_s: float | None = None  # until its unit moves, if that is a candidate and its gain stays as it is
    outlook: str | None = None  # what the unit waits for, or why no gain moves it


def explain(doc: Document, program: str, index: int | None) -> Scores:
    """Without an index: a replica that has no place, or else the worst placed."""
    view = LeaderView(doc.entries.values())
    replicas = doc.programs[program].spec.replicas
    indices = (sorted(doc.replicas_of(program)) or [0]) if replicas == "all" else range(max(replicas, 1))
    each = [_scores(view, program, i) for i in (indices if index is None else [index])]
    worst = min(each, key=lambda scores: next((m.score or 0 for m in scores.members if m.current), -1))
    return _with_outlook(view, worst)


def _with_outlook(view: LeaderView, scores: Scores) -> Scores:
    doc, anchor, now = view.doc, anchor_of(view.doc, scores.program), view.doc.mesh_time.now
    listed = doc.candidate_list
    found, remark = [each for each in listed.candidates if each.program == anchor], ""
    if not found and listed.total > len(listed.candidates):  # only the leader knows how long it has waited
        view.reshaped &= {anchor}
        found, remark = Tracker().look(Tick(view, now)), " (or less: more pressing candidates are listed before it)"
    if found:
        outlook = f"{anchor} {describe_wait(doc, found[0], now)}{remark}"
        return replace(scores, wait_s=wait_s(doc, found[0], now), outlook=outlook)
    if not scores.fixed and (needed := needed_replicas(doc, scores.unit).get(scores.index)):
        return replace(scores, outlook=f"it makes no move for gain, as {needed}")
    if not scores.fixed and not view.jobs.isdisjoint(scores.unit):
        return replace(scores, outlook="a job may lose work by a restart, so it leaves only a busy or crowded member")
    return scores


def _scores(view: LeaderView, program: str, index: int) -> Scores:
    doc, table = view.doc, view.table
    anchor = anchor_of(doc, program)
    replica = replica_of(doc, anchor, view.unit(anchor), index)
    instance = doc.replicas_of(program).get(index)
    home = table.slot.get(instance.holder or "") if instance else None
    rows = []
    if table.names:
        found, terms = rejections(view, replica, doc.mesh_time.now), replica_terms(view, replica)
        columns = (*terms.use.T, terms.headroom, terms.crowding, prefer_bonus(table, replica.rules))
        for slot, name in enumerate(table.names):
            rejected = text_for(table, name, Rejection(found[slot])) if found[slot] and slot != home else None
            score = None if rejected else float(terms.score[slot])
            gain = shown(score / float(terms.score[home]) - 1) if score and home not in (None, slot) else None
            cpu, mem, headroom, crowding, prefer = (float(column[slot]) for column in columns)
            busy = bool(table.busy[slot])
            rows.append(
                MemberScore(name, slot == home, rejected, cpu, mem, headroom, crowding, prefer, busy, score, gain)
            )
    rows.sort(key=lambda row: -(row.score or 0))
    cpu, mem = replica.demand
    size, leaves_busy = np.array(replica.amounts.disk, float), np.array(0.0 if home is None else table.busy[home])
    cost = (replica.amounts.disk, float(copy_time_s(doc.policy, size)), float(hold_s(doc.policy, size, leaves_busy)))
    reasons = (why_fixed(view, anchor), doc.why(program))
    return Scores(program, index, replica.programs, cpu, int(mem), *cost, *reasons, tuple(rows))


def plan(doc: Document) -> list[Move]:
    """The moves that the leader would make, one after another, with no hold, dwell, budget or pause."""
    policy = replace(doc.policy, hold=_NO_HOLD_S, dwell=0, moves_per_min=1 << 30, max_in_flight=1)
    scheduler, planned = Scheduler(""), list[Move]()
    scheduler.absorb(doc.entries.values())
    planning = scheduler.view.doc
    changes = [_written(replace(doc.control, policy=policy, paused=False))]
    changes += [change for move in doc.moves.values() for change in _as_if_done(planning, move)]
    while len(planned) < MAX_PLANNED_MOVES:
        writes = [write for edit in scheduler.step(changes, doc.mesh_time.now) for write in edit.writes.items()]
        if scheduler.faults:
            raise scheduler.faults[0]
        scheduler.absorb(Change(key, record, 0 if record is None else 1) for key, record in writes)
        if not planning.moves:
            break
        planned += planning.moves.values()
        changes = [change for move in planning.moves.values() for change in _as_if_done(planning, move)]
    return planned


def _as_if_done(doc: Document, move: Move) -> list[Change]:
    known = [id for id in move.instances if id in doc.instances]
    arrived = [replace(doc.instances[id], holder=move.target, allocation=move.on_target.get(id)) for id in known]
    return [Change(move.key, None, 0), *map(_written, arrived)]


def _written(record: Record) -> Change:
    return Change(record.key, record, 1)
