"""Taking a copy of an instance's state out of the mesh, and bringing existing data in."""

import os
import secrets
from collections.abc import Callable
from pathlib import Path

from meshctl.base.files import sync_directory
from meshctl.client.calling import call_holder
from meshctl.model.errors import BadInput
from meshctl.peer.calls import GET_PRECOPY_PASSES, Done, GetState, PutState
from meshctl.store.mesh import MeshStore
from meshctl.transfer.receiver import TreeReceiver
from meshctl.transfer.sender import TreeSender
from meshctl.transfer.tree import remove_tree

# The holder bounds each wait, and a dead holder falls silent.
_HOLDER_DECIDES_S = 86400.0


async def get_state(mesh: MeshStore, reference: str, directory: Path, warn: Callable[[str], object]) -> int:
    """The directory appears whole or not at all."""
    directory = directory.resolve()
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise BadInput(f"{directory} exists and is not an empty directory")
    if directory.is_mount():  # the rename would fail, after the whole copy had gone to another disk
        raise BadInput(f"{directory} is a mount point; name a new directory in it")
    draft = directory.with_name(f".{directory.name[:100]}.{secrets.token_hex(4)}")
    receiver = TreeReceiver(draft, owner=(os.geteuid(), os.getegid()) if os.geteuid() else None)
    try:
        async with call_holder(mesh, reference, or_standby=warn) as holder:
            await holder.channel.send(GetState(holder.secret, holder.id, holder.is_standby))
            for _ in range(GET_PRECOPY_PASSES):
                await receiver.receive_pass(holder.channel, False)
            result = await receiver.receive_pass(holder.channel, True)
            await holder.channel.receive(Done)
        draft.rename(directory)
        sync_directory(directory.parent)
    finally:
        remove_tree(draft)
    return result.total_bytes


async def put_state(mesh: MeshStore, reference: str, directory: Path, replace: bool, by: str) -> None:
    if not directory.is_dir():
        raise BadInput(f"{directory} is not a directory")
    async with call_holder(mesh, reference) as holder:
        await holder.channel.send(PutState(holder.secret, holder.id, replace, by))
        await holder.channel.receive(Done, _HOLDER_DECIDES_S)
        await TreeSender(directory.resolve()).send_pass(holder.channel, True)
        await holder.channel.receive(Done, _HOLDER_DECIDES_S)
