"""`HOST:PORT` and `[IPV6]:PORT`."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address

from meshctl.model.errors import BadInput
from meshctl.model.names import shown

_HOST_NAME = re.compile(r"(?=.{1,253}$)([A-Za-z0-9][A-Za-z0-9-]*\.)*[A-Za-z][A-Za-z0-9-]*")


def split_address(text: str, option: str, *, needs_port: bool = True) -> tuple[str, int | None]:
    """`option` names it in the error."""
    host, colon, port = text.rpartition(":")
    if not needs_port and text and (not colon or text.endswith("]")):
        return text.strip("[]"), None
    if not (host and port.isascii() and port.isdigit() and int(port) < 65536) or (":" in host and host[0] != "["):
        raise BadInput(f"{option}: {text!r} is not HOST:PORT")
    return host_of(text), int(port)


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def ip_of(host: str) -> IPv4Address | IPv6Address | None:
    """None for a name."""
    try:
        return ip_address(host)
    except ValueError:
        return None


def check_host(text: str) -> str:
    """An address or a name at which other machines can reach one."""
    host = text.strip().strip("[]")
    address = ip_of(host)
    if address.is_unspecified if address else not _HOST_NAME.fullmatch(host):
        raise BadInput(f"expected a machine's address or name, without a port, not {shown(text)}")
    return str(address or host.lower())


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
