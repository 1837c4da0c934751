"""A unit's replica: its instances that share an index, and are placed or moved together."""

from collections.abc import Sequence
from typing import NamedTuple

from meshctl.model.document import Document
from meshctl.model.programs import Instance, Reservation, instance_id
from meshctl.model.spec import Spec
from meshctl.sched.hardware.allotting import Ask, asks_of
from meshctl.sched.members.owner_busy import minds_owner
from meshctl.sched.view.books import NOTHING, Amounts, booking, to_reserve, use_of


class Rules(NamedTuple):
    """What a replica asks of a member's labels, terms and hardware."""

    require: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    prefer: tuple[str, ...] = ()
    watts_by_class: tuple[tuple[tuple[str, float], ...], ...] = ()
    users: tuple[str, ...] = ("",)  # whom it runs as; "" is the agent's own user
    asks: tuple[Ask, ...] = ()  # for bound cores and GPUs
    homing: bool = False  # it goes back to, and stays on, a member that it prefers
    keys: tuple[str, ...] = ()  # that the member must be able to honour


NO_RULES = Rules()


class Shape(NamedTuple):
    """All that placing a replica depends on, unless it may conflict with others: equal shapes fit the same members."""

    amounts: Amounts
    ports: tuple[int, ...]
    rules: Rules
    pin: tuple[str, ...]
    minds_owner: bool


class UnitReplica(NamedTuple):
    anchor: str
    programs: tuple[str, ...]  # in stop order
    index: int  # type: ignore[assignment]
    amounts: Amounts  # without the watts that depend on the member
    ports: tuple[int, ...]
    rules: Rules
    pin: tuple[str, ...]
    minds_owner: bool
    standbys: tuple[str, ...] = ()  # those that have all of its state, but for the latest writes

    @property
    def shape(self) -> Shape:
        return Shape(self.amounts, self.ports, self.rules, self.pin, self.minds_owner)

    @property
    def ids(self) -> list[str]:
        return [instance_id(program, self.index) for program in self.programs]

    @property
    def demand(self) -> tuple[float, float]:
        # A stopped replica demands nothing; the floor keeps its mix defined.
        return max(self.amounts.demand_millicores, 1) / 1000, max(self.amounts.demand_mem, 1)


def replica_of(
    doc: Document, anchor: str, programs: Sequence[str], index: int, *, resized: bool = False
) -> UnitReplica:
    """With `resized`, at the reservations that its programs declare rather than those it has."""
    specs = [doc.programs[name].spec for name in programs]
    amounts, tables, particular = NOTHING, [], []
    ports: tuple[int, ...] = ()
    minds, has_standbys = False, False
    for name in programs:
        program, instance = doc.programs[name], doc.instances.get(instance_id(name, index))
        placed = instance if instance and instance.holder else None
        if placed and not (resized and placed.wanted(program)):
            reservation = to_reserve(doc, placed)
        else:
            reservation = Reservation.of(program.spec)
        if reservation and reservation.needs_allocation:
            particular.append(reservation)
        if reservation and isinstance(reservation.watts, dict):
            tables.append(tuple(sorted(reservation.watts.items())))
            reservation = Reservation(reservation.cpu, reservation.mem, 0.0, reservation.ports)
        use = use_of(doc, placed) if placed else None
        part = booking(doc, "", reservation, use, use.disk if use and program.spec.moves_state else 0)
        amounts = part.amounts if amounts is NOTHING else amounts.plus(part.amounts)
        ports += part.ports
        has_standbys = has_standbys or bool(placed and placed.standbys)
        minds = minds or minds_owner(doc, program.spec, placed.holder if placed else None)
    pin = doc.programs[anchor].spec.pin
    rules = _rules(specs, tables)._replace(asks=asks_of(particular)) if particular else _rules(specs, tables)
    if rules.prefer and _is_homing(doc, specs, rules, doc.instances.get(instance_id(programs[0], index))):
        rules = rules._replace(homing=True)
    standbys = _standbys_with_state(doc, programs, index) if has_standbys else ()
    return UnitReplica(anchor, tuple(programs), index, amounts, ports, rules, pin, minds, standbys)


def _standbys_with_state(doc: Document, programs: Sequence[str], index: int) -> tuple[str, ...]:
    parts = [part for name in programs if (part := doc.instances.get(instance_id(name, index))) and part.standbys]
    return tuple(name for name in parts[0].standbys if all(doc.has_standby_copy(part, name) for part in parts))


def _is_homing(doc: Document, specs: list[Spec], rules: Rules, instance: Instance | None) -> bool:
    """One that was first placed on another member, as that scored better, has nowhere to go back to."""
    if instance is None or instance.holder not in doc.members or any(spec.kind == "job" for spec in specs):
        return False
    member = doc.members[instance.holder]
    has_moved = instance.moves > 0 or instance.arrived_by is not None  # 0.1.0 does not count
    return has_moved or any(map(member.matches, rules.prefer))


def _rules(specs: list[Spec], tables: list[tuple[tuple[str, float], ...]]) -> Rules:
    if not tables and not any(s.require or s.forbid or s.prefer or s.user or s.keys_to_honour for s in specs):
        return NO_RULES
    return Rules(
        tuple(sorted({term for spec in specs for term in spec.require})),
        tuple(sorted({term for spec in specs for term in spec.forbid})),
        tuple(sorted({term for spec in specs for term in spec.prefer})),
        tuple(sorted(tables)),
        tuple(sorted({spec.user or "" for spec in specs})),
        keys=tuple(sorted({key for spec in specs for key in spec.keys_to_honour})),
    )
