"""Standing for leader. Whoever creates the leader's key leads for as long as that key lives."""

import importlib
import logging
from collections.abc import Callable

import trio

from meshctl.agent.member.session import Session
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.base.bell import Bell
from meshctl.model.edit import Edit
from meshctl.model.leading import Leader
from meshctl.store.mesh import MeshStore

OnTick = Callable[[float], None]

log = logging.getLogger(__name__)


async def campaign(mesh: MeshStore, view: View, bell: Bell, name: str, session: Session, on_tick: OnTick) -> None:
    doc, key, retry = view.doc, Leader.key_of(), Retry("campaign for leader")

    def elected() -> bool:
        return doc.leader is not None and doc.leader.session == session.id

    while True:
        await bell.until(lambda: elected() or key not in doc.entries)
        if elected():
            await _lead_while(mesh, bell, name, lambda: doc.revision_of(key), on_tick)
            continue
        async with retry.logged():
            seen = view.revision
            won = await mesh.commit(Edit(doc).put(Leader(name, session.id)), lease=session.lease)
            await view.reach(won or seen + 1, timeout_s=1)


async def _lead_while(mesh: MeshStore, bell: Bell, name: str, present_term: Callable[[], int], on_tick: OnTick) -> None:
    """The key is written once, so its revision is its create revision."""
    term = present_term()
    # Only a leader needs NumPy, and loading it must not hold up the lease.
    await trio.to_thread.run_sync(importlib.import_module, "meshctl.agent.leader.loop")
    from meshctl.agent.leader.loop import lead

    log.info("%s leads the mesh", name)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lead, mesh, name, term, on_tick)
        await bell.until(lambda: present_term() != term)
        nursery.cancel_scope.cancel()
    log.info("%s no longer leads", name)
