"""Helpers for tests of the key-value layer."""

import trio

from meshctl.store.interface import Put


async def put(store, key, value=b"value"):
    return (await store.txn([], [Put(key, value)])).revision


async def next_update(updates):
    with trio.fail_after(30):
        return await anext(updates)


class Mirror:
    """What a follower believes."""

    def __init__(self, updates):
        self._updates = updates
        self.values = None
        self.changes = []
        self.listings = 0
        self.revision = 0

    async def step(self):
        update = await next_update(self._updates)
        if update.complete:
            self.listings += 1
            self.values = {}
        else:
            assert all(self.revision < entry.revision <= update.revision for entry in update.entries)
            self.changes += update.entries
        self.revision = update.revision
        self.values |= {entry.key: entry.value for entry in update.entries}
        self.values = {key: value for key, value in self.values.items() if value is not None}

    async def until(self, values):
        while self.values != values:
            await self.step()
