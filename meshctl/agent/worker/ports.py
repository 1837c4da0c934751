"""Picking ports for `"auto"`. Many are picked before the first is bound, so a free one is not enough."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from meshctl.agent.member.view import View
from meshctl.model.programs import Instance


@dataclass(frozen=True)
class _Taken:
    """Members that share a machine's ports cannot see each other's picks in time, so each keeps to every nth port."""

    ports: set[int | None]
    turn: int
    sharers: int

    def __contains__(self, port: object) -> bool:
        return port in self.ports or (isinstance(port, int) and port % self.sharers != self.turn)


class SparePorts:
    def __init__(self, view: View, network: str, pick: Callable[[Container[int]], int]) -> None:
        self._view, self._network, self._pick = view, network, pick
        self._picked: dict[tuple[str, int, str], int] = {}  # by instance, epoch and name, until the view has it

    def for_instance(self, instance: Instance, name: str) -> int:
        """The same each time, as an acknowledgement is decided anew until it has been written."""
        key = instance.ident, instance.epoch, name
        if key not in self._picked:
            self._picked = {each: port for each, port in self._picked.items() if self._is_pending(*each[:2], port)}
            self._picked[key] = self._pick(self._taken())
        return self._picked[key]

    def _is_pending(self, id: str, epoch: int, port: int) -> bool:
        instance = self._view.doc.instances.get(id)
        return instance is not None and instance.epoch <= epoch and port not in _ports_of(instance)

    def _taken(self) -> _Taken:
        doc, own = self._view.doc, self._view.member
        sharers = sorted({own, *(name for name, alive in doc.alive.items() if alive.network == self._network)})
        held = {port for name in sharers for each in doc.held_by(name).values() for port in _ports_of(each)}
        published = (ports.values() for ports in doc.publishers.values())
        return _Taken(held.union(self._picked.values(), *published), sharers.index(own), len(sharers))


def _ports_of(instance: Instance) -> tuple[int | None, ...]:
    return *instance.ports.values(), instance.master_port
