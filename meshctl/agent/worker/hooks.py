"""Asking a unit's programs, on the source, whether they can move and to get ready for it."""

from meshctl.agent.local import Local
from meshctl.model.moves import Move, Outcome
from meshctl.model.process import Launch
from meshctl.model.quantities import format_duration
from meshctl.sched.worker.hardware import equipped
from meshctl.sched.worker.holder import hooks_of, is_running
from meshctl.sched.worker.launch import expand_all, launch_of


async def run_hooks(local: Local, move: Move) -> None:
    running = [local.doc.instances[id] for id in move.instances if is_running(local.holdings, id)]
    programs = [(local.doc.programs[instance.program], instance) for instance in running]
    # No program is told to get ready until all have agreed.
    for hook in ("can_move", "before_stop"):
        for program, instance in programs:
            command = hooks_of(program, move).get(hook)
            launch = equipped(launch_of(program, instance, str(local.settings.data_dir)), local.doc, instance)
            if command and (failure := await _run(local, launch, command)):
                detail = f"{hook} of {program.name} {failure}"
                local.find(Outcome(move.id, local.name, "postponed" if hook == "can_move" else "failed", detail=detail))
                return
    local.cleared.add((move.id, move.phase))


async def _run(local: Local, launch: Launch, command: tuple[str, ...]) -> str | None:
    status, output = await local.keeper.run_hook(launch, expand_all(command, launch.env), launch.stop_timeout)
    if status == 0:
        return None
    ending = f"took longer than {format_duration(launch.stop_timeout)}" if status is None else f"exited with {status}"
    last_line = output.strip().rpartition("\n")[2][-200:]
    return f"{ending} ({last_line})" if last_line else ending
