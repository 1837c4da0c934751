"""The holder's side of `state get` and `state put`."""

import os
import pwd
import secrets
from functools import partial

import trio

from meshctl.agent.local import Local
from meshctl.agent.member.view import CATCH_UP_S
from meshctl.model.copies import CURRENT
from meshctl.model.errors import MeshError
from meshctl.model.programs import Instance
from meshctl.peer.calls import GET_PRECOPY_PASSES, Done, PutState
from meshctl.peer.channel import Channel
from meshctl.sched.commands.recovery import put_state, why_not_put
from meshctl.sched.worker.holder import current_copy
from meshctl.transfer.receiver import TreeReceiver
from meshctl.transfer.sender import TreeSender

_COMMIT_TRIES = 5


async def give_state(local: Local, channel: Channel, id: str) -> None:
    """The program runs through the pre-copy, and is frozen for the last pass."""
    epoch = (await _in_place(local, id)).epoch
    sender = TreeSender(local.shelf.state(id))
    for _ in range(GET_PRECOPY_PASSES):
        await sender.send_pass(channel, False, local.doc.policy.copy_rate)
    with trio.move_on_after(local.doc.policy.move_timeout) as patience:
        async with local.holding(id):
            instance = _held(local, id)
            if instance.epoch != epoch or current_copy(local.holdings, instance) is None:
                raise MeshError(f"the state of {id} was replaced meanwhile; try again")
            async with local.keeper.frozen_for_copy(id):
                await sender.send_pass(channel, True)
    if patience.cancelled_caught:
        raise MeshError(f"the last pass would keep {id} frozen for longer than move_timeout; stop it first")
    await channel.send(Done())


async def take_state(local: Local, channel: Channel, call: PutState) -> None:
    """The files arrive beside the state, and one write to the store makes them the state."""
    id, shelf = call.id, local.shelf
    async with local.holding(f"{id} upload"):
        await _await_stop(local, id)
        if not call.replace and local.copy(id, CURRENT) and shelf.state(id).is_dir() and any(shelf.state(id).iterdir()):
            raise MeshError(f"{id} has state already; --replace sets it aside")
        lineage, owner = f"put{secrets.token_hex(8)}", _owner(local, id)
        try:
            root = await trio.to_thread.run_sync(shelf.begin_upload, id)
            await channel.send(Done())
            await TreeReceiver(root, owner=owner).receive_pass(channel, True)
            async with local.holding(id):
                await local.on_shelf(id, partial(shelf.keep_upload, id, lineage))
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(shelf.drop_upload, id)
        await _commit(local, id, lineage)
    await _in_place(local, id)
    await channel.send(Done())


async def _commit(local: Local, id: str, lineage: str) -> None:
    for _ in range(_COMMIT_TRIES):
        seen, instance = local.view.revision, local.doc.held_by(local.name).get(id)
        if why := why_not_put(local.doc, instance) if instance else f"{id} has left {local.name}":
            break
        if revision := await local.mesh.commit(put_state(local.doc, _held(local, id), lineage)):
            await local.view.reach(revision)
            return
        await local.view.reach(seen + 1, 1)
    for slot, copy in local.copies[id].items():
        if copy.lineage == lineage:
            await local.on_shelf(id, partial(local.shelf.discard, id, slot))
    await local.empty_trash()
    raise MeshError(why or f"{id} kept changing; try again")


async def _await_stop(local: Local, id: str) -> None:
    """`stop` returns before the program has exited, and a script goes straight on to `state put`."""
    program = local.doc.programs.get(_held(local, id).program)
    with trio.move_on_after(program.spec.stop_timeout + CATCH_UP_S if program and program.stopped else 0):
        await local.bell.until(lambda: not (held := _held(local, id)).active and (held.has_state or held.missing))
    if why := why_not_put(local.doc, _held(local, id)):
        raise MeshError(why)


def _held(local: Local, id: str) -> Instance:
    if (instance := local.doc.held_by(local.name).get(id)) is None:
        raise MeshError(f"{local.name} no longer holds {id}; try again")
    return instance


async def _in_place(local: Local, id: str) -> Instance:
    with trio.move_on_after(CATCH_UP_S):
        await local.bell.until(lambda: _held(local, id).missing or current_copy(local.holdings, _held(local, id)))
    if current_copy(local.holdings, _held(local, id)) is None:
        raise MeshError(f"the state of {id} is missing on {local.name}")
    return _held(local, id)


def _owner(local: Local, id: str) -> tuple[int, int]:
    """The operator's numeric ids mean nothing here, so the files go to whoever the program runs as."""
    user = local.doc.programs[_held(local, id).program].spec.user
    try:
        return pwd.getpwnam(user)[2:4] if user else (os.geteuid(), os.getegid())
    except KeyError:
        raise MeshError(f"there is no user {user!r} on {local.name}") from None
