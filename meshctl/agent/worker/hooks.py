"""Asking a unit's programs, on the source, whether they can move and to get ready for it."""

from meshctl.model.document import Document
from meshctl.model.moves import Move, Outcome
from meshctl.model.process import Launch
from meshctl.model.quantities import format_duration
from meshctl.runtime.interface import Keeper
from meshctl.runtime.keeper.output import last_line
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.hardware import equipped
from meshctl.sched.worker.holder import hooks_of, is_running
from meshctl.sched.worker.images import image_at_hand
from meshctl.sched.worker.launch import expand_all, launch_of


async def run_hooks(doc: Document, has: LocalState, keeper: Keeper, move: Move) -> Outcome | None:
    """Returns why the move cannot go on, if a hook says so."""
    running = [(program, instance) for program, instance in doc.unit_in(move) if is_running(has, instance.ident)]
    setup_dirs = {instance.ident: has.processes[instance.ident].setup_dir for _, instance in running}
    # No program is told to get ready until all have agreed.
    for hook in ("can_move", "before_stop"):
        for program, instance in running:
            command, setup_dir = hooks_of(program, move).get(hook), setup_dirs[instance.ident]
            image = image_at_hand(has, program, instance)
            launch = equipped(launch_of(doc.with_env(program), instance, has.data_dir, image, setup_dir), doc, instance)
            if command and (failure := await _run(keeper, launch, command)):
                detail = f"{hook} of {program.name} {failure}"
                return Outcome(move.id, has.member, "postponed" if hook == "can_move" else "failed", detail=detail)
    return None


async def _run(keeper: Keeper, launch: Launch, command: tuple[str, ...]) -> str | None:
    status, output = await keeper.run_hook(launch, expand_all(command, launch.env), launch.stop_timeout)
    if status == 0:
        return None
    ending = f"took longer than {format_duration(launch.stop_timeout)}" if status is None else f"exited with {status}"
    return f"{ending} ({said})" if (said := last_line(output)) else ending
