"""The two checks that a member repeats each second: that it still holds its fenced instances, and that the state
directories of all it holds are still there."""

import trio

from meshctl.agent.local import Local
from meshctl.agent.member.session import Session
from meshctl.agent.retry import Retry
from meshctl.base.clock import boottime
from meshctl.model.copies import CURRENT
from meshctl.sched.worker.reports import confirmed_epochs, keys_to_confirm
from meshctl.store.interface import MAX_TXN_OPS

CHECK_EVERY_S = 1.0


async def confirm_fenced(local: Local, session: Session) -> None:
    retry = Retry("confirm the fenced programs")
    while True:
        await local.bell.until(lambda: _fenced(local))
        fenced, began = _fenced(local), trio.current_time()
        async with retry.logged():
            ids = sorted(fenced)
            for start in range(0, len(ids), MAX_TXN_OPS - 1):
                await _confirm(local, session, ids[start : start + MAX_TXN_OPS - 1])
            with trio.move_on_at(began + min(CHECK_EVERY_S, local.doc.policy.fence / 3)):
                await local.bell.until(lambda known=fenced: _fenced(local) != known)  # type: ignore[misc]


async def _confirm(local: Local, session: Session, ids: list[str]) -> None:
    read_began = boottime()
    read = await local.mesh.read_keys(keys_to_confirm(local.name, ids))
    await local.keeper.confirm(confirmed_epochs(read, local.name, session.id), read_began)


def _fenced(local: Local) -> dict[str, tuple[int, int]]:
    """With the epoch and the keeper, as a change of either calls for a confirmation at once."""
    processes = local.keeper.processes
    return {
        id: (instance.epoch, local.keeper.pid)
        for id, instance in local.doc.held_by(local.name).items()
        if (instance.fence_s is not None and instance.active)
        or (id in processes and processes[id].fence_s is not None and not processes[id].over)
    }


async def watch_state(local: Local) -> None:
    retry = Retry("read the data directory")
    while True:
        await local.bell.until(lambda: local.doc.held_by(local.name))
        await trio.sleep(CHECK_EVERY_S)
        for id, instance in list(local.doc.held_by(local.name).items()):
            copy = local.copy(id, CURRENT)
            changed = instance.missing or (copy is not None and copy.intact != local.shelf.state(id).is_dir())
            if changed and id not in local.busy:
                async with retry.logged(), local.holding(id):
                    await local.on_shelf(id)
