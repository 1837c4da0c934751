"""The scheduler's policy, budget and candidates, with their timers as of now."""

from meshctl.client.status import group_status, leader_of, mesh_now, pause_status
from meshctl.client.values import Budget, CandidateStatus, SchedStatus
from meshctl.model.document import Document
from meshctl.model.leading import Candidate
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.waits import describe_wait, wait_s


def sched_status_of(doc: Document, wall: float) -> SchedStatus:
    now = mesh_now(doc, wall)
    candidates = tuple(_candidate(doc, each, now) for each in doc.candidate_list.candidates)
    control, groups = doc.control, {name: group_status(each) for name, each in sorted(doc.groups.items())}
    listing = (_budget(doc, now), candidates, doc.candidate_list.total)
    pause = pause_status(doc, now)
    return SchedStatus(leader_of(doc), control.paused, control.policy, *listing, control.autoreform, groups, pause)


def _candidate(doc: Document, each: Candidate, now: float) -> CandidateStatus:
    return CandidateStatus(
        program=each.program,
        index=each.index,
        source=each.source,
        target=each.target,
        gain=each.gain,
        hold_left_s=round(max(each.hold_until - now, 0.0), 1),
        dwell_left_s=round(max(each.dwell_until - now, 0.0), 1),
        waits_for=each.waits_for,
        motive=each.motive,
        wait_s=wait_s(doc, each, now),
        why=f"{each.program} {describe_wait(doc, each, now)}",
    )


def _budget(doc: Document, now: float) -> Budget:
    policy, spent_s = doc.policy, timers.budget_wait_s(doc, now)
    used, next_in = len(timers.recent_starts(doc, now)), None if spent_s is None else round(spent_s, 1)
    return Budget(policy.moves_per_min, used, next_in, len(doc.moves), policy.max_in_flight)
