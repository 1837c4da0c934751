"""The typed API that the command line and users' scripts share."""

from meshctl.client.api import AsyncClient, connect
from meshctl.client.blocking import Client
from meshctl.model.errors import BadInput, MeshError, StoreUnreachable
from meshctl.store.settings import StoreSettings

__all__ = ["AsyncClient", "BadInput", "Client", "MeshError", "StoreSettings", "StoreUnreachable", "connect"]
