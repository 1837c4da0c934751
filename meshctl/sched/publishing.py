"""Which ports every member forwards, and where to."""

from collections.abc import Container, Iterator

from meshctl.model.addresses import split_address
from meshctl.model.document import Document
from meshctl.model.errors import BadInput


def published_ports(doc: Document) -> dict[int, tuple[str, str]]:
    """The program and its port's name. If two commands at once have published one number, the first by name has it."""
    by_name = sorted(doc.publishers.items(), reverse=True)
    return {port: (program, name) for program, publish in by_name for name, port in publish.items()}


def check_published(doc: Document, merged: Document, applied: Container[str]) -> None:
    """Refuses a clash in which an applied program has a part. `merged` has the programs as they would be."""
    publisher_of: dict[int, str] = {}
    for name in sorted(merged.publishers, key=lambda name: (name in applied, name)):
        for port in merged.publishers[name].values():
            if (first := publisher_of.setdefault(port, name)) != name and name in applied:
                raise BadInput(f"programs.{name}.publish: {first} publishes port {port} already")
    for port, user, program in _ports_in_use(doc, merged) if publisher_of else ():
        if (publisher := publisher_of.get(port)) is None:
            continue
        if publisher in applied:
            raise BadInput(f"programs.{publisher}.publish: every member must listen on port {port}, but {user} has it")
        if program in applied:
            raise BadInput(f"programs.{program}.ports: {publisher} publishes port {port} on every member")


def _ports_in_use(doc: Document, merged: Document) -> Iterator[tuple[int, str, str]]:
    """Each with who has it, in words, and the program whose key that is."""
    for name, member in doc.members.items():
        if member.address:
            yield split_address(member.address, name)[1] or 0, f"the agent of {name}", ""
    for name, program in merged.programs.items():
        for port_name, port in () if program.removed else program.spec.ports.items():
            if port != "auto":
                yield port, name, name
                continue
            for each in doc.replicas_of(name).values():
                yield each.ports.get(port_name, 0), f"{each.ident} on {each.holder}", ""
