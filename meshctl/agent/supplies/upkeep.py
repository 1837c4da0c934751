"""Keeping every bundle that is in use on two members, and deleting the bundles and setups that nothing uses."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import trio

from meshctl.agent.member.view import View
from meshctl.agent.supplies.supplier import Supplier
from meshctl.model.bundles import Supplies, setup_name
from meshctl.model.errors import MeshError
from meshctl.sched.keeping_bundles import COPIES, in_keeping_order
from meshctl.sched.worker.actions import LocalState

EVERY_S = 30.0
# What is no longer used stays for `keep_copies_for`, within these, since the next submission is likely to want it.
LEAST_GRACE_S, MOST_GRACE_S = 5.0, 86400.0
_ASK_AGAIN_S = 300.0

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, view: View, has: Callable[[], LocalState], supplier: Supplier) -> None:
        self._view, self._has, self._supplier, self._bundles = view, has, supplier, supplier.bundles
        self._has_setups = True  # as far as is known
        self._setup_dirs: dict[Supplies, str] = {}
        self._due: dict[str, float] = {}  # by bundle: when to see to its copy here; never, once that is there

    async def run(self) -> NoReturn:
        view = self._view
        while True:
            await view.bell.until(lambda: view.doc.supplies or self._bundles.has_any or self._has_setups)
            try:
                await self._sweep()
            except (MeshError, OSError) as error:
                log.warning("cannot delete old bundles and setups: %s", error)
            await self._make_copies()
            await self._pause()

    async def _pause(self) -> None:
        view, kept_for = self._view, self._view.doc.policy.keep_copies_for
        with trio.move_on_after(min(EVERY_S, max(kept_for / 4, 1))):
            await view.bell.until(lambda: view.doc.policy.keep_copies_for != kept_for)

    async def _sweep(self) -> None:
        view, doc = self._view, self._view.doc
        self._supplier.forget_what_is_past()
        if view.store_is_behind or doc.is_catching_up or doc.unreadable:
            return
        grace_s = min(max(doc.policy.keep_copies_for, LEAST_GRACE_S), MOST_GRACE_S)
        self._setup_dirs = await trio.to_thread.run_sync(partial(self._find_setup_dirs, list(doc.supplies)))
        running = (process.setup_dir for process in self._has().running.values())
        used = set(filter(None, (*self._setup_dirs.values(), *self._supplier.at_hand.values(), *running)))
        self._has_setups = await self._supplier.setups.sweep(used, grace_s)
        await self._bundles.sweep({each.bundle for each in doc.supplies if each.bundle}, grace_s)

    def _find_setup_dirs(self, used: list[Supplies]) -> dict[Supplies, str]:
        found = {each: self._setup_dirs[each] for each in used if each in self._setup_dirs}
        for each in used if self._has_setups else ():
            if each.setup and each not in found:
                manifest = self._bundles.dir.manifest(each.bundle) if each.bundle else ()
                if manifest is not None:
                    found[each] = self._supplier.setups.dir_of(setup_name(each, manifest))
        return found

    async def _make_copies(self) -> None:
        view, has = self._view, self._has()
        self._due = {each.bundle: self._due.get(each.bundle, 0.0) for each in view.doc.supplies if each.bundle}
        if has.claimed or has.sensed or view.member not in in_keeping_order(view.doc)[:COPIES]:
            return
        for bundle in [bundle for bundle, at in self._due.items() if at <= trio.current_time()]:
            self._due[bundle] = trio.current_time() + _ASK_AGAIN_S
            with suppress(MeshError):  # a program that needs it says so
                await self._bundles.obtain(bundle)
                self._due[bundle] = math.inf
