"""Checking each second that the state directories of all that the member holds are still there."""

import trio

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.locks import Locks
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.model.copies import CURRENT

CHECK_EVERY_S = 1.0


async def watch_state(view: View, copies: Copies, locks: Locks) -> None:
    retry = Retry("read the data directory")
    while True:
        await view.bell.until(lambda: view.held)
        await trio.sleep(CHECK_EVERY_S)
        for id, instance in list(view.held.items()):
            copy = copies.find(id, CURRENT)
            changed = instance.missing or (copy is not None and copy.intact != copies.dirs.is_intact(id))
            if changed and id not in locks.taken:
                async with retry.logged(), locks.locked(id):
                    await copies.read_again(id)
