"""The messages for etcd's users and servers that came after the `etcd3` package, or that gained fields since."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_FIELD = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"uint64": _FIELD.TYPE_UINT64, "string": _FIELD.TYPE_STRING, "bool": _FIELD.TYPE_BOOL}
# By message: each field's number, type and name. A "*" makes it repeated.
_MESSAGES = {
    "Member": ("1 uint64 id", "2 string name", "3 *string peer_urls", "4 *string client_urls", "5 bool is_learner"),
    "Members": ("2 *Member members",),
    "MemberAdd": ("1 *string peer_urls", "2 bool is_learner"),
    "MemberId": ("1 uint64 id",),
    "UserOptions": ("1 bool no_password",),
    "UserAdd": ("1 string name", "3 UserOptions options"),
    "Nothing": (),
}


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="managing.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, kind, field_name in map(str.split, fields):
            label, kind = _FIELD.LABEL_REPEATED if kind[0] == "*" else _FIELD.LABEL_OPTIONAL, kind.lstrip("*")
            typed = {"type": _SCALARS[kind]} if kind in _SCALARS else {"type": _FIELD.TYPE_MESSAGE, "type_name": kind}
            message.field.add(name=field_name, number=int(number), label=label, **typed)
    built = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {name: message_factory.GetMessageClass(each) for name, each in built.message_types_by_name.items()}


MESSAGES = _build()
# By the method's path: its request and its reply.
METHODS = {
    "Cluster/MemberList": ("Nothing", "Members"),
    "Cluster/MemberAdd": ("MemberAdd", "Nothing"),
    "Cluster/MemberRemove": ("MemberId", "Nothing"),
    "Cluster/MemberPromote": ("MemberId", "Nothing"),
    "Auth/UserAdd": ("UserAdd", "Nothing"),
}


def method_on(channel: Any, path: str) -> Any:
    request, reply = (MESSAGES[name] for name in METHODS[path])
    return channel.unary_unary(f"/etcdserverpb.{path}", request.SerializeToString, reply.FromString)
