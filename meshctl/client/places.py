"""Where a program can be reached."""

from meshctl.client.program_watch import ProgramWatch, watching
from meshctl.client.status import program_status
from meshctl.model.addresses import host_of, join_address
from meshctl.model.document import Document
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.frozen import Frozen
from meshctl.model.names import shown, suggestion
from meshctl.model.programs import Instance, Program
from meshctl.sched.commands import operators
from meshctl.sched.reaching import is_serving
from meshctl.sched.worker.launch import ports_of
from meshctl.store.mesh import MeshStore


class Place(Frozen, frozen=True):
    """A replica that is ready."""

    index: int
    member: str
    host: str
    ports: dict[str, int]
    addresses: dict[str, str]  # HOST:PORT, by the port's name


async def where(mesh: MeshStore, reference: str, port: str | None) -> list[Place]:
    async with watching(mesh, reference) as watch:
        doc, program = watch.doc, operators.find_replicas(watch.doc, reference)[0]
        if port is not None:
            choose_port(program, port)
        up = [each for each in watch.instances if doc.is_up(each.holder)]
        ready = [each for each in up if is_serving(doc, program, each, doc.process_of(each))]
        if not ready:
            raise MeshError(f"{reference} is not running anywhere: {_why_not(watch, program)}")
        return [place_of(doc, program, each, port) for each in ready]


def choose_port(program: Program, name: str | None) -> str:
    names = list(program.spec.ports)
    if not names:
        raise BadInput(f"{program.name} has no ports; declare one, as in ports = {{ main = 8000 }}")
    if name is None and len(names) > 1:
        raise BadInput(f"{program.name} has several ports; choose one of {', '.join(names)} with --port")
    if name is not None and name not in names:
        raise BadInput(f"{program.name} has no port {shown(name)}{suggestion(name, names)}; it has {', '.join(names)}")
    return name or names[0]


def place_of(doc: Document, program: Program, instance: Instance, only_port: str | None = None) -> Place:
    member = doc.members[instance.holder or ""]
    host = host_of(member.address)
    ports = {name: port for name, port in ports_of(program.spec, instance).items() if only_port in (None, name)}
    return Place(
        instance.index, member.name, host, ports, {name: join_address(host, port) for name, port in ports.items()}
    )


def _why_not(watch: ProgramWatch, program: Program) -> str:
    doc = watch.doc
    if move := next((doc.move_of[each.ident] for each in watch.instances if each.ident in doc.move_of), None):
        return f"it is moving from {move.source} to {move.target}"
    replicas = [each for each in program_status(doc, program).instances if watch.index in (None, each.index)]
    states = ", ".join(sorted({each.state for each in replicas})) or "pending"
    reason = next((each.reason for each in replicas if each.reason), None) if watch.instances else doc.why(program.name)
    return f"it is {states}" + (f" ({reason})" if reason else "")
