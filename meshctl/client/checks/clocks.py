"""Wall clocks, and the certificates that they judge."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509

from meshctl.client.checks.endpoints import Seen
from meshctl.client.checks.findings import Finding
from meshctl.model.addresses import host_of
from meshctl.model.document import Document
from meshctl.store.settings import StoreSettings

_TOLERATED_S = 3.0  # well above the error of a reading
_RENEW_WITHIN_DAYS = 30
_UNUSED = "decisions do not use wall clocks"
_SET_IT = f"run `timedatectl set-ntp true` on both; {_UNUSED}, but certificates and the times of notes do"


def judge_clocks(doc: Document, endpoints: Sequence[Seen], now: float, boot: str) -> Iterator[Finding]:
    """`boot` names this machine, as members name theirs."""
    ahead = {seen.address: seen.ahead_s for seen in endpoints if seen.ahead_s is not None}
    if doc.leader and (leader := doc.members.get(doc.leader.name)):
        beside = [s for address, s in ahead.items() if host_of(address) == host_of(leader.address)]
        alive = doc.alive.get(leader.name)
        if alive and alive.boot == boot:
            yield Finding("clocks", "ok", f"the leader runs here, on the same clock; {_UNUSED}")
        elif beside:
            yield _offset("the leader's clock", beside[0])
        elif doc.mesh_time.wall:
            yield _by_last_write(doc.mesh_time.wall - now)
    if ahead:
        worst = max(ahead, key=lambda address: abs(ahead[address]))
        near = abs(ahead[worst]) <= _TOLERATED_S
        yield _offset("each etcd host's clock" if near else f"the clock of etcd at {worst}", ahead[worst])


def judge_certificates(settings: StoreSettings, endpoints: Sequence[Seen], now: float) -> Iterator[Finding]:
    found = {f"of {s.address}": x509.load_der_x509_certificate(s.certificate) for s in endpoints if s.certificate}
    for path in filter(None, (settings.ca, settings.cert)):
        # A CA's file may hold an old one beside its successor.
        listed = x509.load_pem_x509_certificates(Path(path).read_bytes())
        found[str(path)] = listed[0] if path == settings.cert else max(listed, key=lambda c: c.not_valid_after_utc)
    today = datetime.fromtimestamp(now, UTC)
    faults = [fault for name, each in found.items() if (fault := _certificate_fault(name, each, today))]
    yield from faults
    if found and not faults:
        first = min(each.not_valid_after_utc for each in found.values())
        yield Finding("clocks", "ok", f"every certificate is valid until {first:%Y-%m-%d} or later")


def _offset(whose: str, ahead_s: float) -> Finding:
    if abs(ahead_s) <= _TOLERATED_S:
        return Finding("clocks", "ok", f"{whose} is within {int(abs(ahead_s) + 1.5)} s of this one; {_UNUSED}")
    text = f"{whose} is {abs(ahead_s):.0f} s {'ahead of' if ahead_s > 0 else 'behind'} this one"
    return Finding("clocks", "warning", text, _SET_IT)


def _by_last_write(ahead_s: float) -> Finding:
    """An idle leader writes nothing, so the time of its last write is only a bound."""
    if ahead_s > _TOLERATED_S:
        return Finding(
            "clocks", "warning", f"the leader's clock is at least {ahead_s:.0f} s ahead of this one", _SET_IT
        )
    text = f"by its last write, the leader's clock is at most {max(0, -ahead_s) + 0.5:.0f} s behind this one"
    return Finding("clocks", "ok", f"{text}; {_UNUSED}")


def _certificate_fault(name: str, certificate: x509.Certificate, today: datetime) -> Finding | None:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    renew = "run `meshctl renew`; without roles, use `scripts/make-certs --renew`, and restart what uses it"
    if today < start:
        text = f"the certificate {name} is not valid before {start:%Y-%m-%d %H:%M} UTC"
        return Finding("clocks", "problem", text, "set the clock here, or where it was made")
    if today > end:
        return Finding("clocks", "problem", f"the certificate {name} expired on {end:%Y-%m-%d}", renew)
    if (end - today).days < _RENEW_WITHIN_DAYS:
        return Finding("clocks", "warning", f"the certificate {name} expires on {end:%Y-%m-%d}", renew)
    return None
