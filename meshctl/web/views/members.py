"""Each member's card: its state, its load with the moves on it, and its programs."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from meshctl.client.overview import Overview
from meshctl.model.programs import instance_id
from meshctl.model.quantities import format_duration, format_size
from meshctl.web.history import Sample, Window
from meshctl.web.views.frame import Frame, Query, View, matching, paged
from meshctl.wording.remarks import COLOURS, gravity, load_shares, member_remark, member_states, tally

PER_PAGE = 12
_MOST_GUESTS = 7
_MOST_MOVES = 60


def samples_of(view: Overview) -> dict[str, Sample | None]:
    return {name: _sample(view, name) for name in view.status.members}


def _sample(view: Overview, name: str) -> Sample | None:
    member, use = view.status.members[name], view.member_use.get(name)
    if use is None:
        return None
    cpu, mem = load_shares(member, use)
    return Sample(*map(_percent, (*cpu, *mem, bool(member.busy))))


def _percent(share: float) -> int:
    return round(100 * min(share, 1)) if share > 0 else 0


def members_view(frame: Frame, query: Query) -> View:
    members = frame.view.status.members
    states = {name: member_states(member) for name, member in members.items()}
    names = list(members)
    if query.members:
        labels = {name: map("=".join, member.labels.items()) for name, member in members.items()}
        names = matching(query.members, ((name, " ".join((name, *states[name], *labels[name]))) for name in names))
    if query.order == "load":
        names.sort(key=lambda name: -sum(_load(frame.view, name, query) or (-1,)))
    elif len(names) > PER_PAGE:  # on one page the cards keep their places
        names.sort(key=lambda name: gravity(states[name][0]))
    shown, paging = paged(names, query.members_page, PER_PAGE)
    window, guests = frame.history.window(), _guests(frame.view, set(shown))
    return {
        "total": len(members),
        "tally": tally("member", (each[0] for each in states.values())),
        "paging": paging,
        "span": format_duration(window.span_s),
        "cards": [_card(frame, name, query, window, guests[name]) for name in shown],
    }


def _load(view: Overview, name: str, query: Query) -> tuple[int, int] | None:
    now = _sample(view, name)
    return now and ((now.owner_cpu, now.mesh_cpu) if query.load == "cpu" else (now.owner_mem, now.mesh_mem))


def _card(frame: Frame, name: str, query: Query, window: Window, guests: list[View]) -> View:
    member = frame.view.status.members[name]
    figures = {"owner": f"owner_{query.load}", "mesh": f"mesh_{query.load}", "busy": "busy"}
    return {
        "name": name,
        "states": [{"text": state, "colour": COLOURS[state]} for state in member_states(member)],
        "size": f"{member.capacity.cpu:g} cpu, {format_size(member.capacity.mem)}",
        "remark": member_remark(member),
        "busy": bool(member.busy),
        "cordoned": member.cordoned or member.draining,
        "load": _load(frame.view, name, query),
        "chart": {key: frame.history.series(name, figure, window) for key, figure in figures.items()},
        "moves": list(_moves(frame, name, window))[:_MOST_MOVES],
        "guests": guests[:_MOST_GUESTS],
        "more": len(guests[_MOST_GUESTS:]),
    }


def _moves(frame: Frame, member: str, window: Window) -> Iterator[View]:
    """`at` is a share of the chart's width."""
    for note in reversed(frame.notes):
        if note.time < window.start:
            return
        if note.kind == "move_done" and note.source and member in (note.source, note.member):
            at = round(min((note.time - window.start) / window.span_s, 1), 4)
            yield {"seq": note.seq, "at": at, "arrived": member == note.member, "text": note.text, "time": note.time}


def _guests(view: Overview, members: Collection[str]) -> defaultdict[str, list[View]]:
    """The gravest first. Jobs that are done are left out, as they pile up."""
    guests = defaultdict[str, list[View]](list)
    for name, program in view.status.programs.items():
        for each in program.instances:
            if each.member in members and each.state != "done":
                label = instance_id(name, each.index) if len(program.instances) > 1 else name
                guest = {"program": name, "label": label, "state": each.state, "colour": COLOURS[each.state]}
                guests[each.member or ""].append(guest)
    for found in guests.values():
        found.sort(key=lambda guest: gravity(guest["state"]))
    return guests
