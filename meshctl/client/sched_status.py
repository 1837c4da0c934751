"""The scheduler's policy, budget and candidates, with their timers as of now."""

from meshctl.client.status import group_status, leader_of
from meshctl.client.values import Budget, CandidateStatus, SchedStatus
from meshctl.model.document import Document
from meshctl.sched.tracker import timers


def sched_status_of(doc: Document, wall: float) -> SchedStatus:
    clock = doc.mesh_time
    now = clock.now + (max(wall - clock.wall, 0) if doc.leader else 0)  # mesh time stands still with no leader

    def left(until: float) -> float:
        return round(max(until - now, 0.0), 1)

    candidates = tuple(
        CandidateStatus(
            c.program, c.index, c.source, c.target, c.gain, left(c.hold_until), left(c.dwell_until), c.waits_for
        )
        for c in doc.candidate_list.candidates
    )
    control, groups = doc.control, {name: group_status(each) for name, each in sorted(doc.groups.items())}
    listing = (_budget(doc, now), candidates, doc.candidate_list.total)
    return SchedStatus(leader_of(doc), control.paused, control.policy, *listing, control.autoreform, groups)


def _budget(doc: Document, now: float) -> Budget:
    policy, wait_s = doc.policy, timers.budget_wait_s(doc, now)
    used, next_in = len(timers.recent_starts(doc, now)), None if wait_s is None else round(wait_s, 1)
    return Budget(policy.moves_per_min, used, next_in, len(doc.moves), policy.max_in_flight)
