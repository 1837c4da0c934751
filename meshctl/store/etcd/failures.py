"""What a failed call to etcd means: whether to try again, and what to tell the user."""

import re

from meshctl.model.errors import Forbidden, MeshError, StoreFull
from meshctl.model.roles import Login
from meshctl.store.etcd.endpoint import Failure
from meshctl.store.interface import LeaseGone

_TRANSIENT_CODES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "INTERNAL", "UNKNOWN")
# These come before a request enters raft's log.
_NEVER_APPLIED = (
    "failed to connect to all addresses",
    "DNS resolution failed",
    "errors resolving",
    "etcdserver: no leader",
    "etcdserver: too many requests",
    "raft proposal dropped",
    "not supported for learner",
    # Someone's rights changed at that moment.
    "revision of auth store is old",
    "revision in header is old",
)
_STALE_TOKEN = (
    "invalid auth token",
    "revision of auth store is old",
    "revision in header is old",
    "user name is empty",
)
_REFUSALS = {
    "authentication failed": "the user or password is wrong",
    "user name is empty": "it needs a user and password",
    "permission denied": "this user has no permission for the mesh's keys; grant its role readwrite on their prefix",
}
COMPACT_OTHERWISE = "start etcd with --auto-compaction-retention=15m, and run `meshctl sched set compact=off`"


class Compacted(MeshError):
    """The revision that a request named has been compacted away."""


class MayNotCompact(MeshError):
    """So it is for any user but root since etcd 3.4.42, 3.5.28 and 3.6.9."""


def never_applied(failure: Failure) -> bool:
    return any(words in failure.details for words in _NEVER_APPLIED)


def needs_login(failure: Failure) -> bool:
    return failure.code == "UNAUTHENTICATED" or any(words in failure.details for words in _STALE_TOKEN)


def is_transient(failure: Failure) -> bool:
    return failure.code in _TRANSIENT_CODES or never_applied(failure)


def brief(failure: Failure) -> str:
    if failure.code == "DEADLINE_EXCEEDED":
        return "no answer"
    if "resol" in failure.details:
        return "unknown host"
    if "Handshake read failed" in failure.details:
        return "it hung up on the TLS handshake; if it serves plaintext, use etcd://"
    if "failed to connect" in failure.details and re.search("socket closed|reset by peer", failure.details, re.I):
        return "it hung up at once; if it serves TLS, use etcds://"
    known = re.search("connection refused|no leader|no route to host|network is unreachable", failure.details, re.I)
    return known[0].lower() if known else failure.details.rpartition("last error: ")[2]


def refusal(store: str, method: str, failure: Failure, login: Login | None = None) -> MeshError:
    if method == "Compact" and "permission denied" in failure.details:
        return MayNotCompact(f"the store {store} lets only the root role compact, so it will fill; {COMPACT_OTHERWISE}")
    if "lease not found" in failure.details:
        return LeaseGone("the lease has expired or was revoked")
    if "has been compacted" in failure.details:
        return Compacted(f"the store {store} no longer has that revision")
    if "space exceeded" in failure.details:
        return StoreFull(
            f"the store {store} is full; run `etcdctl compact REVISION`, `etcdctl defrag --cluster` and "
            "`etcdctl alarm disarm`, or raise etcd's --quota-backend-bytes and then disarm the alarm"
        )
    if login and "permission denied" in failure.details:
        return Forbidden(
            f"the store {store} refuses {login.name}: this access has been revoked, or is for another mesh"
        )
    cause = next((cause for words, cause in _REFUSALS.items() if words in failure.details), failure.details)
    return MeshError(f"the store {store} refused: {cause}")
