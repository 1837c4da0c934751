"""What is said of a mesh as a whole."""

from meshctl.client.checks.standbys import standby_warnings
from meshctl.client.values import Status
from meshctl.model.programs import instance_id

NO_MEMBERS = "no members: start one with `meshctl agent`"
NO_PROGRAMS = "no programs: declare some with `meshctl apply FILE`"


def leader_text(mesh: Status) -> str:
    return f"leader {mesh.leader}" if mesh.leader else "no leader: nothing is placed or moved until an agent leads"


def warnings_of(mesh: Status) -> list[str]:
    warnings = list(filter(None, (mesh.scheduler_fault, *mesh.unreadable.values())))
    warnings += [
        f"{name} cannot lead, as {each.cannot_lead}" for name, each in mesh.members.items() if each.cannot_lead
    ]
    for name, program in mesh.programs.items():
        for each in program.instances:
            if each.standbys or each.standby_shortfall:
                warnings += standby_warnings(instance_id(name, each.index), each)
    for copy in mesh.unknown_copies:
        adopt = f"`meshctl recover {copy.instance} --from {copy.member}` adopts it"
        warnings.append(f"{copy.member} has state that the mesh does not know, in {copy.state_dir}; {adopt}")
    return warnings
