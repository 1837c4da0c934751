"""Checking that the state directories of all that the member holds are still there.

Those in use are checked each second, and the others in turn.
"""

import trio

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.locks import Locks
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.model.copies import CURRENT

CHECK_EVERY_S = 1.0
OTHERS_A_CHECK = 32


async def watch_state(view: View, copies: Copies, locks: Locks) -> None:
    retry = Retry("read the data directory")
    waiting: list[str] = []
    while True:
        await view.bell.until(lambda: view.held)
        await trio.sleep(CHECK_EVERY_S)
        waiting = waiting or list(view.held)
        ids = sorted({*view.in_use, *waiting[-OTHERS_A_CHECK:]})
        del waiting[-OTHERS_A_CHECK:]
        for id, instance in [(id, view.held[id]) for id in ids if id in view.held]:
            copy = copies.find(id, CURRENT)
            changed = instance.missing or (copy is not None and copy.intact != copies.dirs.is_intact(id))
            if changed and id not in locks.taken:
                async with retry, locks.locked(id):
                    await copies.read_again(id)
