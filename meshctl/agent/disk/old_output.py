"""Deleting the output of instances that this member has nothing else of."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import trio

from meshctl.agent.member.view import View
from meshctl.runtime.logs import delete_logs, logged_ids
from meshctl.sched.worker.actions import LocalState

SWEEP_EVERY_S = 30.0
SWEEP_S_A_COPY = 0.03  # with thousands of them, a round is due less often

log = logging.getLogger(__name__)


async def sweep_logs(
    data_dir: Path, view: View, has: Callable[[], LocalState], every_s: float = SWEEP_EVERY_S
) -> NoReturn:
    """Output goes one round after the last copy of its instance, so that a follower can finish it."""
    orphans = set[str]()
    while True:
        try:
            ids = await trio.to_thread.run_sync(logged_ids, data_dir)
            ids -= has().copies.keys() | has().processes.keys() | view.held.keys()
            await trio.to_thread.run_sync(delete_logs, data_dir, ids & orphans)
            orphans = ids
        except OSError as error:
            log.warning("cannot delete old output: %s", error)
        await trio.sleep(max(every_s, SWEEP_S_A_COPY * len(has().copies)))
