"""The files that `init` and `join` keep in a machine's or a person's config directory."""

from collections.abc import Mapping
from pathlib import Path

from meshctl.base.files import write_durably
from meshctl.store.settings import StoreSettings

CONFIG, ETCD_CONFIG, ADMIN = "config.toml", "etcd.yml", "admin"
CA, CERT, KEY = OF_EVERYONE = "ca.pem", "cert.pem", "key.pem"
PEER_CA, PEER_CERT, SERVER_CERT, SERVER_KEY = OF_A_SERVER = (
    *("peer-ca.pem", "peer-cert.pem"),
    *("server-cert.pem", "server-key.pem"),
)
CERTS = (CERT, SERVER_CERT, PEER_CERT)


def write_pems(directory: Path, pems: Mapping[str, str]) -> None:
    for name, pem in pems.items():
        write_durably(directory / name, pem.encode(), secret=name in (KEY, SERVER_KEY))


def settings_in(directory: Path, url: str, *, as_server: bool = False) -> StoreSettings:
    cert, key = (SERVER_CERT, SERVER_KEY) if as_server else (CERT, KEY)
    return StoreSettings(url, directory / CA, directory / cert, directory / key)
