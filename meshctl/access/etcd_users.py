"""Making etcd enforce `model/rights.py`. Each login is an etcd user with a role of the same name. All is repeatable."""

from typing import Any

from meshctl.model.errors import MeshError
from meshctl.model.rights import rights_of
from meshctl.model.roles import Login
from meshctl.store.etcd.client import EtcdClient
from meshctl.store.etcd.managing import MESSAGES
from meshctl.store.etcd.rpc import rpc
from meshctl.store.limits import encode_key
from meshctl.store.mesh import prefix_of_mesh

_ROOT = "root"
_READ, _READ_AND_WRITE = 0, 2


async def let_in(etcd: EtcdClient, mesh: str, login: Login) -> None:
    """The role is whole before the user has it."""
    if login.is_root:
        return await _add_user(etcd, str(login), _ROOT)
    await _unless_done(etcd, "RoleAdd", rpc.AuthRoleAddRequest(name=str(login)))
    rights, prefix = rights_of(login), prefix_of_mesh(mesh)
    for kind, spans in ((_READ, rights.read), (_READ_AND_WRITE, rights.write)):
        for start, end in spans:
            permission = {"permType": kind, "key": encode_key(prefix + start), "range_end": encode_key(prefix + end)}
            await etcd.call("RoleGrantPermission", rpc.AuthRoleGrantPermissionRequest(name=str(login), perm=permission))
    return await _add_user(etcd, str(login), str(login))


async def shut_out(etcd: EtcdClient, login: Login) -> None:
    await _unless_done(etcd, "UserDelete", rpc.AuthUserDeleteRequest(name=str(login)))
    await _unless_done(etcd, "RoleDelete", rpc.AuthRoleDeleteRequest(role=str(login)))


async def enforce(etcd: EtcdClient) -> None:
    """etcd insists on a user named root. This one has no password, and no certificate has its name."""
    await _add_user(etcd, _ROOT, _ROOT)
    await etcd.call("AuthEnable", rpc.AuthEnableRequest())


async def _add_user(etcd: EtcdClient, name: str, role: str) -> None:
    await _unless_done(etcd, "Auth/UserAdd", MESSAGES["UserAdd"](name=name, options={"no_password": True}))
    await etcd.call("UserGrantRole", rpc.AuthUserGrantRoleRequest(user=name, role=role))


async def _unless_done(etcd: EtcdClient, method: str, request: Any) -> None:
    try:
        await etcd.call(method, request)
    except MeshError as error:
        if not str(error).endswith(("name already exists", "name not found")):
            raise
