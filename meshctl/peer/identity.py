"""What a member shows its peers: a certificate when it serves, a secret when it calls."""

import contextlib
import hashlib
import os
import secrets
import ssl
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from meshctl.base.files import make_directories, sync_directory
from meshctl.model.errors import MeshError
from meshctl.model.members import Member

_SECRET_BYTES = 32


@dataclass(frozen=True)
class Identity:
    fingerprint: str
    secret: bytes = field(repr=False)
    server_context: ssl.SSLContext = field(repr=False, compare=False)


def digest(secret: bytes) -> str:
    """The public name of a secret, or of a certificate."""
    return hashlib.sha256(secret).hexdigest()


def is_secret_of(member: Member, secret: bytes) -> bool:
    return secrets.compare_digest(member.secret_digest.encode(), digest(secret).encode())


def load_identity(directory: Path) -> Identity:
    """The identity kept in `directory`, made on first use. Blocks."""
    path = directory / "identity.pem"
    try:
        if not path.exists():
            _create(path)
        return _read(path)
    except (ValueError, ssl.SSLError) as error:
        raise MeshError(f"{path} is damaged; remove it, and a new one is made") from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MeshError(f"cannot load or make {path}: {error}") from error


def _read(path: Path) -> Identity:
    text = path.read_text("ascii")
    secret = bytes.fromhex(text.partition("\n")[0])
    if len(secret) != _SECRET_BYTES:
        raise ValueError("no secret")
    certificate = ssl.PEM_cert_to_DER_cert(text[text.index("-----BEGIN CERTIFICATE") :])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.num_tickets = 0
    context.load_cert_chain(path)
    return Identity(digest(certificate), secret, context)


def _create(path: Path) -> None:
    script = Path(__file__).with_name("certificate.py")
    made = subprocess.run([sys.executable, "-P", script], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    if made.returncode:
        cause = made.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MeshError(f"cannot make a certificate: {cause}")
    make_directories(path.parent)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".identity-") as draft:
        draft.write(secrets.token_hex(_SECRET_BYTES).encode() + b"\n" + made.stdout)
        draft.flush()
        os.fsync(draft.fileno())
        # A link appears whole or not at all, and of two racing makers the first wins.
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
    sync_directory(path.parent)
