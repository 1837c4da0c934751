"""One connection to a mesh's store, for plain code that would otherwise open a new one at every poll."""

import threading
from concurrent.futures import Future

import trio

from meshctl.store.connect import open_store
from meshctl.store.mesh import MeshStore


class Connection:
    """It lives in a thread of its own, and any other thread may call it."""

    def __init__(self, settings, mesh):
        opened, self._closing = Future(), trio.Event()
        self._thread = threading.Thread(target=trio.run, args=(self._hold, settings, mesh, opened), daemon=True)
        self._thread.start()
        self._mesh, self._token = opened.result()

    def call(self, use):
        """Returns the result of `await use(MeshStore)`."""
        return trio.from_thread.run(lambda: use(self._mesh), trio_token=self._token)

    def close(self):
        self._token.run_sync_soon(self._closing.set)
        self._thread.join()

    async def _hold(self, settings, mesh, opened):
        try:
            async with open_store(settings) as store:
                opened.set_result((MeshStore(store, mesh, settings), trio.lowlevel.current_trio_token()))
                await self._closing.wait()
        except Exception as error:
            opened.set_exception(error)
