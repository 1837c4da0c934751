"""Keeping a second tree on the same disk equal to one that was received, by the same changes that a pass sends."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from meshctl.base.files import sync_directory
from meshctl.model.errors import MeshError
from meshctl.transfer import survey
from meshctl.transfer.builder import Builder
from meshctl.transfer.changes import Changes
from meshctl.transfer.line import run_locally
from meshctl.transfer.messages import Message
from meshctl.transfer.outbox import Destination
from meshctl.transfer.owners import Owners
from meshctl.transfer.proof import OwnProver
from meshctl.transfer.scan import Record, listed, scan_tree
from meshctl.transfer.tree import Tree, open_to_write, remove_tree


class Mirror:
    def __init__(self, root: Path, copy: Path) -> None:
        self._root, self.copy = root, copy
        self._known: dict[bytes, Record] = {}
        self._seal: int | None = None  # of the copy, when `_known` was true

    async def update(self) -> None:
        try:
            await run_locally(self._update)
        except OSError as error:
            raise MeshError(f"cannot write {self.copy}: {error.strerror or error}") from error

    def _update(self, step: Callable[[], None]) -> None:
        known, seal, self._seal = self._known, self._seal, None
        is_intact = seal is not None and seal == survey.seal(self.copy, step)
        with Tree(self._root) as tree, open_to_write(self.copy) as copy:
            if not is_intact:
                known.clear()
                survey.take_in(survey.list_staged(copy, lambda _: step()), known, {})
                sync_directory(self.copy.parent)
            if (scan := scan_tree(tree, known, step)).unreadable:
                raise MeshError(f"cannot read in {self._root}: {', '.join(listed(scan.unreadable))}")
            builder = Builder(copy, None, Owners(), True, step)
            try:
                Changes(tree, _Direct(builder, step), known, {}, True, goes_on=True, prover=OwnProver()).send(scan)
                builder.sync()
            finally:
                builder.close()
                if builder.syncer.failed:
                    with contextlib.suppress(OSError):
                        remove_tree(self.copy)  # a later pass would take its cached data for synced
        self._seal = survey.seal(self.copy, step)


class _Direct(Destination):
    def __init__(self, builder: Builder, step: Callable[[], None]) -> None:
        self._builder, self._step = builder, step

    def put(self, message: Message, size: int = 0) -> None:
        try:
            self._builder.apply(message)
        except OSError as error:  # or it would pass for a fault in reading
            raise MeshError(f"cannot write the second copy: {error.strerror or error}") from error

    def step(self) -> None:
        self._step()
