"""`HOST:PORT` and `[IPV6]:PORT`."""

from meshctl.model.errors import BadInput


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


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
