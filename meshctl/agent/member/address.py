"""Where a member listens for its peers, and the address that it gives them."""

import ipaddress
import socket
from contextlib import suppress

from meshctl.agent.settings import AgentSettings
from meshctl.model.addresses import join_address, split_address
from meshctl.store.settings import StoreSettings

LOOPBACK = "127.0.0.1"
_EVERY_ADDRESS = ("0.0.0.0", "::")


def listen_address(settings: AgentSettings, store: StoreSettings) -> tuple[str, int]:
    if settings.listen is not None:
        host, port = split_address(settings.listen, "--listen")
        return host, port or 0
    if settings.advertise is not None:
        host, port = split_address(settings.advertise, "--advertise", needs_port=False)
        return host if host == LOOPBACK else "::" if ":" in host else "0.0.0.0", port or 0
    return _address_toward(store) or LOOPBACK, 0


def advertised_address(settings: AgentSettings, store: StoreSettings, host: str, port: int) -> str:
    if settings.advertise is not None:
        host, given_port = split_address(settings.advertise, "--advertise", needs_port=False)
        port = given_port or port
    elif host in _EVERY_ADDRESS:
        host = _address_toward(store) or (LOOPBACK if store.scheme == "sqlite" else socket.gethostname())
    return join_address(host, port)


def _address_toward(store: StoreSettings) -> str | None:
    """This machine's address on the route to the store. Connecting a UDP socket sends nothing."""
    for endpoint in () if store.scheme == "sqlite" else store.endpoints:
        with suppress(OSError):
            family, kind, _, _, address = socket.getaddrinfo(
                *split_address(endpoint, "--store"), type=socket.SOCK_DGRAM
            )[0]
            with socket.socket(family, kind) as probe:
                probe.connect(address)
                own: str = probe.getsockname()[0]
            if not ipaddress.ip_address(own).is_loopback:
                return own
    return None
