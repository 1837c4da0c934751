"""A member's view of the shared records. It changes by whole revisions, so it is always one that the store had."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import trio

from meshctl.base.accounts import Ids, ids_of
from meshctl.base.bell import Bell
from meshctl.base.tasks import alongside
from meshctl.model.document import Document
from meshctl.model.errors import MeshError
from meshctl.model.members import Member
from meshctl.model.programs import Instance, program_of
from meshctl.model.record import SHARED
from meshctl.sched.standbys.listing import Listing
from meshctl.sched.worker.inventory import Inventory
from meshctl.store.mesh import MeshStore

CATCH_UP_S = 10.0
# How long a caller is given whose view of the store is ahead of ours.
VIEW_LAG_S = 3.0


class View:
    # Set by whoever finds that the store has lost writes, until the view includes a join that has said so.
    store_is_behind = False

    def __init__(self, member: str, mesh: MeshStore, bell: Bell) -> None:
        self.doc = Document()
        self.revision = 0
        self.listings = 0  # rises whenever the watch has begun anew
        self.inventory = Inventory(bell.ring)
        self.listing = Listing(member)
        self.member, self.mesh = member, mesh
        self.bell = bell  # rings when this changes, or anything that the member has
        self.after_update: Callable[[], None] | None = None  # for what is not worth a task that waits

    @property
    def held(self) -> dict[str, Instance]:
        return self.doc.held_by(self.member)

    @property
    def in_use(self) -> dict[str, Instance]:
        """Those held that may be running, or are booked to."""
        return self.doc.in_use_on(self.member)

    async def follow(self) -> None:
        async with self.mesh.follow(SHARED) as updates:
            async for update in updates:
                if update.complete and (
                    update.revision < self.revision or self.doc.has_gone_back(update.changes, self.revision)
                ):
                    self.find_store_behind()
                for change in self.doc.changes_to(update.changes) if update.complete else update.changes:
                    undo = self.doc.apply(change)
                    self.inventory.follow(self.doc, change, undo)
                    self.listing.follow(self.doc, change, undo)
                self.revision, self.listings = update.revision, self.listings + update.complete
                if self.after_update:
                    self.after_update()
                self.bell.ring()

    def find_store_behind(self) -> None:
        self.store_is_behind = True
        self.bell.ring()

    def peer(self, name: str) -> Member:
        if (member := self.doc.members.get(name)) is None:
            raise MeshError(f"the record of {name} is gone, or cannot be read")
        return member

    def account_of(self, id: str) -> Ids | None:
        """That of the instance's user on this machine, if both are known."""
        program = self.doc.programs.get(program_of(id))
        return ids_of(program.spec.user) if program else None

    def only_while(self, condition: Callable[[], object], otherwise: str) -> AbstractAsyncContextManager[None]:
        """Ends the block with that error once the condition fails."""

        async def watch() -> None:
            await self.bell.until(lambda: not condition())
            raise MeshError(otherwise)

        return alongside(watch)

    async def reach(self, revision: int, timeout_s: float = CATCH_UP_S) -> bool:
        with trio.move_on_after(timeout_s):
            await self.bell.until(lambda: self.revision >= revision)
        return self.revision >= revision
