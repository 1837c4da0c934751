"""Opens the back end that the settings name, and imports only that one."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from meshctl.store.interface import Store
from meshctl.store.settings import StoreSettings


@asynccontextmanager
async def open_store(settings: StoreSettings, *, alone: bool = False) -> AsyncIterator[Store]:
    """Connections are made by the first call, so a store that is down can be opened.

    `alone` keeps to the addresses in the URL, whatever other servers are known.
    """
    if settings.scheme == "sqlite":
        from meshctl.store.sqlite.backend import SqliteStore

        async with aclosing(SqliteStore(settings)) as embedded:
            yield embedded
    else:
        from meshctl.store.etcd.backend import EtcdStore

        async with aclosing(EtcdStore(settings, alone=alone)) as remote:
            yield remote
