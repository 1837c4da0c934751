"""Reading each second that the member still holds its fenced instances, and telling the keeper so."""

import trio

from meshctl.agent.machine import Clock
from meshctl.agent.member.session import Session
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.runtime.interface import Keeper
from meshctl.sched.worker.reports import confirmed_epochs, keys_to_confirm
from meshctl.store.interface import MAX_TXN_OPS

CONFIRM_EVERY_S = 1.0


async def confirm_fenced(view: View, keeper: Keeper, clock: Clock, session: Session) -> None:
    retry = Retry("confirm the fenced programs")
    while True:
        await view.bell.until(lambda: _fenced(view, keeper))
        fenced, began = _fenced(view, keeper), trio.current_time()
        async with retry:
            ids = sorted(fenced.keys() - _kept_frozen(view, keeper))
            for start in range(0, len(ids), MAX_TXN_OPS - 1):
                await _confirm(view, keeper, clock, session, ids[start : start + MAX_TXN_OPS - 1])
            with trio.move_on_at(began + min(CONFIRM_EVERY_S, view.doc.policy.fence / 3)):
                await view.bell.until(lambda known=fenced: _fenced(view, keeper) != known)  # type: ignore[misc]


async def _confirm(view: View, keeper: Keeper, clock: Clock, session: Session, ids: list[str]) -> None:
    read_began = clock.boottime()
    read = await view.mesh.read_keys(keys_to_confirm(view.member, ids))
    await keeper.confirm(confirmed_epochs(read, view.member, session.id), read_began)


def _kept_frozen(view: View, keeper: Keeper) -> set[str]:
    """A store that is behind may name this member as the holder of what has since been replaced."""
    is_behind = view.store_is_behind or view.doc.is_catching_up
    return {id for id, process in keeper.running.items() if "fence" in process.frozen} if is_behind else set()


def _fenced(view: View, keeper: Keeper) -> dict[str, tuple[int, int]]:
    """With the epoch and the keeper, as a change of either calls for a confirmation at once."""
    ids = [id for id, instance in view.in_use.items() if instance.fence_s is not None and instance.active]
    ids += [id for id, process in keeper.running.items() if process.fence_s is not None]
    return {id: (view.held[id].epoch, keeper.pid) for id in ids if id in view.held}
