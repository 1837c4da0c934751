"""A rank's holder: it starts the rank once for each call, and says how that run ended. Only the leader restarts."""

from collections.abc import Mapping

from msgspec.structs import replace

from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program
from meshctl.model.ranks import Ending, Part
from meshctl.model.variables import RANK_VARIABLES
from meshctl.sched.worker.actions import LocalState

_ENDINGS: dict[str, Ending] = {"done": "done", "failed": "failed"}


def is_called(instance: Instance) -> bool:
    return instance.call is not None and instance.ending is None


def is_of_another_round(process: Process, program: Program, instance: Instance) -> bool:
    return program.spec.lockstep and process.round != (instance.call and instance.call.round)


def answered(has: LocalState, instance: Instance, *, runs: bool) -> Instance:
    """A rank as its holder acknowledges it."""
    if instance.index == 0 and instance.master_port is None:
        instance = replace(instance, master_port=has.spare_port(instance, ""))
    if runs and instance.call and not (instance.part and instance.part.round == instance.call.round):
        return replace(instance, part=Part(instance.call.round, has.agent))
    return instance


def ended(has: LocalState, program: Program, instance: Instance) -> Instance | None:
    """The instance with the end of its part, if that has come and is not yet recorded."""
    part, process = instance.part, has.processes.get(instance.ident)
    if part is None or part.ending or (process and not process.over):
        return None
    if process and process.round == part.round:
        ending = _ENDINGS.get(process.state, "stopped")
        part = replace(part, ending=ending, exit_code=process.exit_code, reason=process.why)
    elif not instance.active:
        return None
    elif part.agent != has.agent:
        part = replace(part, ending="stopped", reason=f"{has.member} was restarted")
    elif instance.generation != program.generation:  # the other ranks have begun on the old command
        part = replace(part, ending="stopped")
    else:
        return None
    return replace(instance, part=part, active=False)


def rank_variables(instance: Instance) -> Mapping[str, str]:
    if (call := instance.call) is None:
        return {}
    values = map(str, (instance.index, call.size, call.master_addr, call.master_port))
    usual = dict(zip(RANK_VARIABLES, values, strict=True))
    return usual | {f"MESH_{name}": value for name, value in usual.items()}
