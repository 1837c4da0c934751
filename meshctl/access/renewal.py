"""Taking renewed certificates from the store. Their keys never travel again."""

from pathlib import Path

from meshctl.access.certificates import is_renewal_of
from meshctl.access.files import PEER_CERT, SERVER_CERT
from meshctl.base.files import write_durably
from meshctl.model.errors import MeshError
from meshctl.model.roles import Certificates
from meshctl.store.mesh import MeshStore


async def take_renewed(mesh: MeshStore, name: str, cert: Path) -> list[Path]:
    """Returns the files that it has replaced. etcd reads its own at each handshake."""
    issued = (await mesh.read_keys([Certificates.key_of(name)])).table(Certificates).get(name, Certificates(name))
    replaced = []
    try:
        for path in filter(Path.exists, (cert, cert.with_name(SERVER_CERT), cert.with_name(PEER_CERT))):
            old = path.read_text("ascii")
            if new := next((pem for pem in issued.pems if is_renewal_of(pem, old)), None):
                write_durably(path, new.encode())
                replaced.append(path)
    except (OSError, ValueError) as error:
        raise MeshError(f"cannot renew the certificates in {cert.parent}: {error}") from None
    return replaced
