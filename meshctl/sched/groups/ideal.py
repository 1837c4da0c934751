"""The set that a group should be on, if that is not the present one."""

from collections.abc import Mapping

from meshctl.model.groups import Proposal
from meshctl.model.policy import Policy
from meshctl.sched.groups.field import Field
from meshctl.sched.groups.gang import Gang, seating
from meshctl.sched.groups.leaving import Cause, Urgency
from meshctl.sched.score.terms import CLEARLY
from meshctl.sched.tick import Tick
from meshctl.sched.tracker.motives import percent
from meshctl.sched.tracker.movables import why_fixed

DEFAULT_MIN_GAIN = 0.25


def ideal_set(
    tick: Tick, gang: Gang, field: Field, leaving: Mapping[int, Cause], last: Proposal | None
) -> Proposal | None:
    """The field has a spare for each of `leaving`. As few ranks as need to change member do, unless a set chosen
    afresh is better by `min_gain`; and by the same margin `last` stands, so that noise does not restart its hold."""
    staying = {rank.holder or "" for index, rank in gang.ranks.items() if index not in leaving}
    barred, margin = set(gang.holders) - staying, 1 + _min_gain(tick.policy)
    causes = list(dict.fromkeys(cause.text for cause in leaving.values()))
    size, group_size = gang.size, gang.program.spec.group_size
    at_once = any(cause.urgency == Urgency.AT_ONCE for cause in leaving.values())
    if gang.is_wanted and not at_once and size < group_size <= len(staying) + len(field.spares):
        size, causes = group_size, [*causes, f"its group_size is {group_size} now"]
    members = field.best(size, staying, barred) if causes else sorted(staying)
    to_beat = field.worth(members) * margin + CLEARLY
    floor = 0.0 if causes else to_beat
    if not at_once and field.spares and _may_move_freely(tick, gang) and field.most_worth(size) > to_beat:
        fresh = field.best(size, (), barred)
        members = fresh if field.worth(fresh) > to_beat else members
    if not causes and set(members) == staying:
        return None
    alike = last and (len(last.members), last.leaving) == (size, tuple(leaving)) and field.has(last.members)
    if last and alike and field.worth(last.members) > max(floor, field.worth(members) / margin):
        members = list(last.members) if barred.isdisjoint(last.members) else members
    why = "; ".join(causes) or f"it scores {percent(field.worth(members) / field.worth(staying) - 1)} better there"
    return Proposal(seating(tick.doc, gang, members), why, tuple(leaving))


def _min_gain(policy: Policy) -> float:
    """A re-form stops every rank, and waits only for `hold`, so the small default is not for groups."""
    return policy.min_gain if policy.sets_min_gain else DEFAULT_MIN_GAIN


def _may_move_freely(tick: Tick, gang: Gang) -> bool:
    """A job whose ranks have begun to finish is left to finish."""
    finishing = any(rank.ending for rank in gang.ranks.values())
    return gang.is_wanted and not finishing and why_fixed(tick.view, gang.name, as_a_group=True) is None
