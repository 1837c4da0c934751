"""A mesh with roles, in which etcd would refuse a member's write beyond its rights. Here that fails the seed."""

from msgspec.structs import replace

from meshctl.model.codec import encode
from meshctl.model.edit import Edit
from meshctl.model.rights import refused_keys
from meshctl.model.roles import Grant, Login
from meshctl.model.screening import Screen
from tests.simulator.ledger import require

WITHIN_ROLES = "a member needs no more than its role"


def give_roles(mesh):
    def audit(txn, _):
        if txn.author in mesh.machines:
            refused = refused_keys(Login("member", txn.author, ""), txn.writes)
            require(not refused, WITHIN_ROLES, f"{txn.author} writes {refused}")
        for record in filter(None, txn.writes.values()):
            error = Screen(has_roles=True).read(record.key, encode(record), 1).error
            require(not error, WITHIN_ROLES, f"{txn.author} writes what the others do not take: {error}")

    mesh.time.counts["seeds with roles"] += 1
    mesh.has_roles = True
    mesh.watch_commits(audit)
    grants = (Grant(name, "member", "0" * 8) for name in mesh.machines)
    mesh.operate(Edit(mesh.doc).put(replace(mesh.doc.control, roles=True), *grants))
