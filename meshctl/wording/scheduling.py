"""What is said of the budget, the candidates and a program's scores."""

from typing import TYPE_CHECKING

from meshctl.client.values import Budget, CandidateStatus
from meshctl.model.programs import instance_id
from meshctl.model.quantities import format_duration, format_size

if TYPE_CHECKING:
    from meshctl.sched.explain import MemberScore, Scores

NO_CANDIDATES = "no candidates: no program would gain enough from a move"
SCORE_HEADINGS = ("MEMBER", "SCORE", "GAIN", "CPU", "MEM", "HEADROOM", "CROWDING", "PREFER", "")


def budget_text(budget: Budget) -> str:
    text = f"budget: {budget.used} of {budget.moves_per_min} moves in the last minute"
    if budget.next_in_s:
        text += f" (next in {format_duration(budget.next_in_s)})"
    return f"{text}; {budget.in_flight} of {budget.max_in_flight} in flight"


def candidate_name(each: CandidateStatus) -> str:
    return instance_id(each.program, each.index) if each.index else each.program


def explanation(scores: "Scores") -> list[str]:
    unit = f" (with its unit: {', '.join(scores.unit)})" if len(scores.unit) > 1 else ""
    needs = f"{scores.demand_cpu:g} cores, {format_size(scores.demand_mem)}"
    lines = [f"{scores.program}:{scores.index}{unit} needs {needs}"]
    if scores.state_bytes:
        size = format_size(scores.state_bytes)
        copy, hold = format_duration(scores.copy_time_s), format_duration(scores.hold_s)
        lines.append(f"its {size} of state take about {copy} to copy; a gain must hold for {hold}")
    fixed = scores.fixed and f"it never moves by itself: {scores.fixed}"
    return [*lines, scores.why, *filter(None, (scores.outlook, fixed))]


def score_cells(row: "MemberScore") -> list[str]:
    if row.score is None:
        return [row.member, *["-"] * 7, row.rejected or ""]
    gain = "-" if row.gain is None else f"{row.gain:+.0%}"
    terms = [f"{term:.2f}" for term in (row.headroom, row.crowding, row.prefer)]
    remark = ", ".join(["it is here"] * row.current + ["busy"] * row.busy)
    return [row.member, f"{row.score:.3f}", gain, f"{row.cpu_use:.0%}", f"{row.mem_use:.0%}", *terms, remark]
