"""The next step for an instance that this member holds. In order:

1. Put the epoch's state in place. If it is gone, say so; never start empty.
2. Sync what is not about to run again. Then record a job's result, or the end of a rank's run.
3. In a handoff, stop and seal. A sealed copy is unsealed only by a view in which that handoff is over and this
   member is still the holder. Should the disk not have taken the seal, the next agent's first view is as new.
4. Have the keeper enforce a fence before acknowledging it, and acknowledge before starting.
"""

from msgspec.structs import replace

from meshctl.model.copies import CURRENT, INCOMING, Copy
from meshctl.model.document import Document
from meshctl.model.moves import Move
from meshctl.model.process import OWNER, Process
from meshctl.model.programs import Instance, Program, instance_id
from meshctl.sched.view.units import anchor_of, unit_of
from meshctl.sched.worker.acknowledge import acknowledge, should_run, taken_on, wanted_fence
from meshctl.sched.worker.actions import (
    Action,
    Adopt,
    Create,
    Discard,
    Install,
    Kill,
    LocalState,
    Seal,
    SetFence,
    Start,
    Stop,
    TakeUpStandby,
    Unseal,
)
from meshctl.sched.worker.durability import sync_step
from meshctl.sched.worker.endings import end_step
from meshctl.sched.worker.hardware import awaits_gpus, equipped, needs_other_gpus
from meshctl.sched.worker.images import awaits_image, image_at_hand, obtaining
from meshctl.sched.worker.launch import launch_of
from meshctl.sched.worker.ranks import ended, is_of_another_round
from meshctl.sched.worker.supplies import awaits_supplies
from meshctl.sched.worker.yielding import reaction_here


def current_copy(has: LocalState, instance: Instance) -> Copy | None:
    """The state of the instance's present epoch, if this member has it in place."""
    copy = has.copies.get(instance.ident, {}).get(CURRENT)
    matches = copy and (copy.lineage, copy.epoch) == (instance.lineage, instance.epoch)
    return copy if copy and matches and copy.intact and not copy.superseded else None


def live_process(has: LocalState, id: str) -> Process | None:
    process = has.processes.get(id)
    return process if process and not process.over else None


def holder_step(doc: Document, has: LocalState, program: Program, instance: Instance) -> Action | None:
    id, copy = instance.ident, current_copy(has, instance)
    if copy is None:
        return _obtain_state(has, program, instance) or _report_missing(doc, has, instance)
    if copy.seal in doc.catch_up.in_doubt:
        return _report_missing(doc, has, instance)
    if sync := sync_step(doc, has, program, instance):
        return sync
    if ending := end_step(doc, has, program, instance):
        return ending
    if rank := ended(has, program, instance):
        return acknowledge(doc, rank)
    move = doc.move_of.get(id)
    if move and move.phase == "handoff" and _handoff_goes_ahead(doc, has, move, copy):
        return _hand_off(doc, has, move, instance, copy)
    if copy.seal:
        # A move that cannot be read here may be one that its target goes on with.
        return None if Move.key_of(copy.seal) in doc.unreadable else Unseal(id)
    return _run(doc, has, program, instance)


def waiting_copy(has: LocalState, instance: Instance) -> Copy | None:
    """The copy that the epoch is to start on, while it has yet to be put in place."""
    copies, origin = has.copies.get(instance.ident, {}), instance.origin
    if instance.arrived_by:
        staged = copies.get(INCOMING)
        return staged if staged and staged.verified and staged.move == instance.arrived_by else None
    if instance.has_state or origin is None:
        return None
    # The second is an adoption that was cut short after the copy got its new label.
    labels = ((origin.lineage, origin.epoch), (instance.lineage, instance.epoch))
    whole = (copy for slot, copy in sorted(copies.items()) if slot != INCOMING and copy.intact)
    return next((copy for copy in whole if (copy.lineage, copy.epoch) in labels), None)


def _obtain_state(has: LocalState, program: Program, instance: Instance) -> Action | None:
    id, standby, origin = instance.ident, has.standbys.get(instance.ident), instance.origin
    if standby and origin and origin.instant and (standby.lineage, standby.epoch) == (origin.lineage, origin.epoch):
        return TakeUpStandby(id)
    if copy := waiting_copy(has, instance):
        return Install(id) if instance.arrived_by else Adopt(id, copy.slot, instance.lineage, instance.epoch)
    if instance.has_state or instance.arrived_by or instance.origin:
        return None
    # Nothing has run on an earlier try. Set aside, it could later pass for this epoch's state.
    tried = has.copies.get(id, {}).get(CURRENT)
    if tried and not tried.intact and (tried.lineage, tried.epoch) == (instance.lineage, instance.epoch):
        return Discard(id, CURRENT)
    return Create(id, instance.lineage, instance.epoch, program.spec.user)


def _report_missing(doc: Document, has: LocalState, instance: Instance) -> Action | None:
    if process := live_process(has, instance.ident):
        return Kill(process.id) if process.stuck else _stop(process)
    # Two writes: were they one, it might land late, after the state was back and running again.
    if not instance.missing:
        return acknowledge(doc, replace(instance, missing=True))
    return acknowledge(doc, replace(instance, active=False)) if instance.active else None


def needs_hooks(doc: Document, has: LocalState, move: Move) -> bool:
    """Whether a running program of the unit has a hook that has yet to pass in this phase."""
    if (move.id, move.phase) in has.cleared:
        return False
    unit = zip(move.programs, move.instances, strict=True)
    running = [name for name, id in unit if is_running(has, id) or awaits_thaw(has, move, id)]
    return any(hooks_of(doc.programs[name], move) for name in running if name in doc.programs)


def awaits_thaw(has: LocalState, move: Move, id: str) -> bool:
    process = has.processes.get(id)
    return move.phase == "handoff" and process is not None and process.frozen == (OWNER,)


def is_running(has: LocalState, id: str) -> bool:
    process = has.processes.get(id)
    return process is not None and process.state in ("starting", "running") and not process.frozen


def hooks_of(program: Program, move: Move) -> dict[str, tuple[str, ...]]:
    hooks = {
        "can_move": () if move.forced else program.spec.can_move,
        "before_stop": program.spec.before_stop if move.phase == "handoff" and not move.returning else (),
    }
    return {name: command for name, command in hooks.items() if command}


def is_sealed(doc: Document, has: LocalState, move_id: str) -> bool:
    """Whether the source may serve the last pass."""
    move, held = doc.moves.get(move_id), doc.held_by(has.member)
    if move is None or move.phase != "handoff" or move.id in has.outcomes:
        return False
    return all(id in held and _is_still(has, move, held[id]) for id in move.instances)


def _is_still(has: LocalState, move: Move, instance: Instance) -> bool:
    if copy := current_copy(has, instance):
        return copy.seal == move.id
    # One that is not in place needs no seal: nothing has run on it, and nothing is started in a handoff.
    return waiting_copy(has, instance) is not None and not any(live_process(has, id) for id in move.instances)


def _handoff_goes_ahead(doc: Document, has: LocalState, move: Move, copy: Copy) -> bool:
    return copy.seal == move.id or not needs_hooks(doc, has, move)


def _hand_off(doc: Document, has: LocalState, move: Move, instance: Instance, copy: Copy) -> Action | None:
    if process := live_process(has, instance.ident):
        earlier = move.programs[: move.programs.index(instance.program)]
        feeders = [
            name for name in earlier if name in doc.programs and instance.program in doc.programs[name].spec.feeds
        ]
        waits = any(live_process(has, instance_id(name, move.index)) for name in feeders)
        return None if waits else _stop(process)
    # One program may write in another's directory, so none is sealed until all are gone.
    if copy.seal == move.id or any(live_process(has, id) for id in move.instances):
        return None
    return None if move.id in has.outcomes else Seal(instance.ident, move.id)  # a source says only why it gives up


def _run(doc: Document, has: LocalState, program: Program, instance: Instance) -> Action | None:
    id, process = instance.ident, live_process(has, instance.ident)
    # The leader counts on the acknowledged fence, so the keeper's is never the looser one.
    fences = [each for each in (wanted_fence(doc, program), instance.fence_s) if each is not None]
    if process and process.fence_s != min(fences, default=None):
        return SetFence(id, min(fences, default=None))
    runs = should_run(program, instance)
    if process and not (runs and _may_run_on(has, process, program, instance)):
        is_over = not program.declares(instance.index) or process.generation < program.generation
        if stop := _stop(process, for_good=is_over):
            return stop
    is_unsupplied = awaits_supplies(has, program)
    if runs and is_unsupplied and not instance.has_state:
        return None  # should this member be lost meanwhile, it is known never to have run
    if (taken := taken_on(doc, has, instance, live=process is not None)) != instance:
        return acknowledge(doc, taken)
    if is_unsupplied or reaction_here(has, program.spec.on_owner).yields or awaits_gpus(doc, has, instance):
        return None
    if doc.unreadable and doc.unreadable_ids(Move):
        return None  # an earlier agent may have sealed it for that move, on a disk that took no mark
    return _start(doc, has, program, instance) if runs and (not process or awaits_image(program, instance)) else None


def _may_run_on(has: LocalState, process: Process, program: Program, instance: Instance) -> bool:
    """It is not stopped for a new image, or new files, before the member has them."""
    must_wait = awaits_image(program, instance) or awaits_supplies(has, program)
    outdated = _is_of_another_spec(process, program, instance) and not must_wait
    welcome = has.allows_user(program.spec.user) and has.hiding in ("", process.hiding)
    misplaced = needs_other_gpus(process, program, instance) or is_of_another_round(process, program, instance)
    return welcome and not (outdated or misplaced)


def _start(doc: Document, has: LocalState, program: Program, instance: Instance) -> Action | None:
    id, image = instance.ident, image_at_hand(has, program, instance)
    if program.spec.image and image is None:
        is_leaving = id in doc.move_of and doc.move_of[id].source == has.member  # a pull would hold up its hooks
        return None if is_leaving or not has.allows_user(program.spec.user) else obtaining(program, instance)
    if _waits_for_fed(doc, has, program, instance):
        return None
    launch = launch_of(doc.with_env(program), instance, has.data_dir, image, has.supplied.get(program.supplies))
    return Start(id, equipped(launch, doc, instance), program.former_user, program.spec.files)


def _is_of_another_spec(process: Process, program: Program, instance: Instance) -> bool:
    """A store that was restored may not know the process's generation, or the ports that it was given."""
    if process.generation != program.generation:
        return not instance.generation <= process.generation < program.generation
    return any(port == "auto" and name not in instance.ports for name, port in program.spec.ports.items())


def _stop(process: Process, *, for_good: bool = False) -> Action | None:
    if process.state == "stopping" or (process.stuck and not for_good):
        return None
    return Stop(process.id, for_good and process.keeps_memory)


def _waits_for_fed(doc: Document, has: LocalState, program: Program, instance: Instance) -> bool:
    """A program starts after those of its unit that it feeds have become ready, or failed to."""
    if not program.spec.feeds:
        return False
    unit = unit_of(doc, anchor_of(doc, program.name))
    for name in set(unit[unit.index(program.name) + 1 :]).intersection(program.spec.feeds):
        fed = doc.held_by(has.member).get(instance_id(name, instance.index))
        if fed and should_run(doc.programs[name], fed) and not fed.missing:
            process = live_process(has, fed.ident)
            if not (process and process.epoch == fed.epoch and (process.was_ready or process.unready)):
                return True
    return False
