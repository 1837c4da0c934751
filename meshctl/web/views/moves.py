"""The moves in flight, the candidates for the next ones, and the budget."""

from math import ceil

from meshctl.client.overview import Overview
from meshctl.client.values import CandidateStatus, MoveRequest, MoveStatus
from meshctl.model.programs import program_of
from meshctl.model.quantities import format_size
from meshctl.sched.tracker.waits import time_left
from meshctl.web.views.frame import View
from meshctl.wording.remarks import copied_share, phase_text, unit_name
from meshctl.wording.scheduling import NO_CANDIDATES, budget_text, candidate_name

_MOST = 10


def moves_view(view: Overview, program: str) -> View:
    """Of one program, or else of all."""
    moves = [_move(each) for each in view.status.moves if program in ("", *each.programs)]
    moves += [_request(each) for each in view.status.requests if program in ("", program_of(each.instance))]
    candidates = [_candidate(each) for each in view.sched.candidates if program in ("", each.program)]
    total = len(candidates) if program else view.sched.total_candidates
    return {
        "budget": budget_text(view.sched.budget),
        "moves": moves[:_MOST],
        "more_moves": len(moves[_MOST:]),
        "candidates": candidates[:_MOST],
        "more_candidates": total - len(candidates[:_MOST]),
        "no_candidates": "" if total or program else NO_CANDIDATES,
    }


def _move(move: MoveStatus) -> View:
    share = copied_share(move)
    size = "" if share is None else f" of {format_size(move.total_bytes)}"
    route = {"program": move.programs[0], "label": unit_name(move), "from": move.source, "to": move.target}
    return route | {"phase": phase_text(move) + size * (move.phase == "copying"), "share": share, "why": move.why}


def _request(request: MoveRequest) -> View:
    route = {"program": program_of(request.instance), "label": request.instance, "from": "", "to": request.target}
    return route | {"phase": "requested", "share": 0, "why": ""}


def _candidate(each: CandidateStatus) -> View:
    timers = {"hold": each.hold_left_s, "dwell": each.dwell_left_s}
    route = {"program": each.program, "label": candidate_name(each), "from": each.source, "to": each.target}
    return route | {
        "timers": [f"{name} {time_left(ceil(left))}" for name, left in timers.items() if left],
        "waits_for": each.waits_for,
        "why": each.why,
    }
