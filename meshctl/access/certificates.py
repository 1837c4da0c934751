"""Making and renewing certificates. All come and go as PEM."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from meshctl.access.files import CA, CERT, KEY, PEER_CA, PEER_CERT, SERVER_CERT, SERVER_KEY
from meshctl.model.addresses import ip_of
from meshctl.model.roles import Authority, Grant

LIFE = timedelta(days=5 * 365)
_LIFE_OF_A_CA = 10 * LIFE  # no command replaces one
_CLOCKS_DIFFER_BY = timedelta(days=1)
_PEM = serialization.Encoding.PEM

_Key = ec.EllipticCurvePrivateKey
_Extensions = Iterable[tuple[x509.ExtensionType, bool]]  # each with whether it is critical


def new_authority() -> Authority:
    return Authority(*_new_ca("meshctl clients"), *_new_ca("meshctl servers"))


def issue(authority: Authority, grant: Grant) -> dict[str, str]:
    """New keys, and their certificates, by the names of their files."""
    key, login = _new_key(), str(grant.logins[0])
    files = {CA: authority.ca, KEY: _key_pem(key), CERT: _issue(authority.ca, authority.ca_key, login, key)}
    if grant.server:
        key, login = _new_key(), str(grant.logins[1])
        files |= {PEER_CA: authority.peer_ca, SERVER_KEY: _key_pem(key)}
        files[SERVER_CERT] = _issue(authority.ca, authority.ca_key, login, key, grant.server)
        files[PEER_CERT] = _issue(authority.peer_ca, authority.peer_ca_key, login, key, grant.server)
    return files


def renewed(authority: Authority, pem: str) -> str:
    """For the same key, so it can be handed out openly."""
    old = _read(pem)
    is_a_peers = old.issuer == _read(authority.peer_ca).subject
    signer = _read_key(authority.peer_ca_key if is_a_peers else authority.ca_key)
    extensions = [(each.value, each.critical) for each in old.extensions]
    return _signed(x509.CertificateBuilder(old.issuer, old.subject, old.public_key()), extensions, LIFE, signer)


def is_renewal_of(new_pem: str, old_pem: str) -> bool:
    new, old = _read(new_pem), _read(old_pem)
    is_alike = (new.issuer, new.subject, new.public_key()) == (old.issuer, old.subject, old.public_key())
    return is_alike and new != old and new.not_valid_after_utc >= old.not_valid_after_utc


def valid_until(pem: str) -> datetime:
    return _read(pem).not_valid_after_utc


def check_pem(name: str, pem: str) -> None:
    """Raises ValueError if it is damaged."""
    (_read_key if name in (KEY, SERVER_KEY) else _read)(pem)


def _new_ca(name: str) -> tuple[str, str]:
    key = _new_key()
    extensions = [
        (x509.BasicConstraints(ca=True, path_length=0), True),
        (_usage(signs_certificates=True), True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
    ]
    builder = x509.CertificateBuilder(_name(name), _name(name), key.public_key())
    return _signed(builder, extensions, _LIFE_OF_A_CA, key), _key_pem(key)


def _issue(ca: str, ca_key: str, name: str, key: _Key, host: str | None = None) -> str:
    """Only one with a `host` can be shown by a server."""
    signer, uses = _read_key(ca_key), [ExtendedKeyUsageOID.CLIENT_AUTH, *[ExtendedKeyUsageOID.SERVER_AUTH] * bool(host)]
    extensions: list[tuple[x509.ExtensionType, bool]] = [
        (x509.BasicConstraints(ca=False, path_length=None), True),
        (_usage(signs_certificates=False), True),
        (x509.ExtendedKeyUsage(uses), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
        *([(x509.SubjectAlternativeName(_names_of(host)), False)] if host else []),
    ]
    return _signed(x509.CertificateBuilder(_read(ca).subject, _name(name), key.public_key()), extensions, LIFE, signer)


def _names_of(host: str) -> list[x509.GeneralName]:
    """etcd holds a peer's certificate against the address that it calls from. On loopback that is always the first."""
    if (address := ip_of(host)) is None:
        return [x509.DNSName(host)]
    return list(map(x509.IPAddress, {address, *[ip_address("127.0.0.1")] * address.is_loopback}))


def _signed(builder: x509.CertificateBuilder, extensions: _Extensions, life: timedelta, signer: _Key) -> str:
    now = datetime.now(UTC)
    builder = builder.serial_number(x509.random_serial_number())
    builder = builder.not_valid_before(now - _CLOCKS_DIFFER_BY).not_valid_after(now + life)
    for extension, is_critical in extensions:
        builder = builder.add_extension(extension, is_critical)
    return builder.sign(signer, hashes.SHA256()).public_bytes(_PEM).decode()


def _usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(True, False, False, False, False, signs_certificates, signs_certificates, False, False)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _new_key() -> _Key:
    return ec.generate_private_key(ec.SECP256R1())


def _key_pem(key: _Key) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def _read(pem: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem.encode())


def _read_key(pem: str) -> _Key:
    if not isinstance(key := serialization.load_pem_private_key(pem.encode(), None), _Key):
        raise ValueError("it is another kind of key")
    return key
