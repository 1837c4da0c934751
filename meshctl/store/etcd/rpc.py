"""gRPC, kept quiet, and the messages and stubs of the `etcd3` package, on a protobuf that it predates.

Its generated modules fail to import on protobuf 4 and later, but the descriptors in them are sound. We build the
classes from those, in a pool of our own, and register them under the generated modules' names.
"""

import ast
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from google.protobuf import descriptor_pool, message_factory

from meshctl.model.errors import MeshError

# gRPC's own resolver asks only DNS. The C library's also knows NAME.local, and whatever else the machine is set up for.
_SETTINGS = {"GRPC_VERBOSITY": "NONE", "GRPC_DNS_RESOLVER": "native"}


@contextmanager
def quiet_start() -> Iterator[None]:
    """gRPC reads its settings from the environment as it starts. The programs that we run should not inherit ours."""
    added = {name: value for name, value in _SETTINGS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _serialized_descriptor(source: Path) -> bytes:
    literal = source.read_text().partition("serialized_pb=_b(")[2].partition(")\n")[0]
    return str(ast.literal_eval(literal)).encode("latin1")


def _load_etcdrpc() -> ModuleType:
    package = importlib.util.find_spec("etcd3")
    if package is None or package.origin is None:
        raise MeshError("an etcd store needs the Python package etcd3; install meshctl again")
    pool = descriptor_pool.DescriptorPool()
    for name in ("kv_pb2", "auth_pb2", "rpc_pb2"):
        file = pool.AddSerializedFile(_serialized_descriptor(Path(package.origin).with_name("etcdrpc") / f"{name}.py"))
        module = ModuleType(f"etcd3.etcdrpc.{name}")
        for message, descriptor in file.message_types_by_name.items():
            setattr(module, message, message_factory.GetMessageClass(descriptor))
        sys.modules[module.__name__] = module
    return importlib.import_module("etcd3.etcdrpc")


with quiet_start():
    grpc: Any = importlib.import_module("grpc")
    rpc: Any = _load_etcdrpc()

# gRPC wakes each thread that waits on a stream ten times a second to look for signals, which only the main thread
# gets: a quarter of an idle leader's CPU time. A release without this private constant just ignores it.
if hasattr(grpc, "_common"):
    grpc._common.MAXIMUM_WAIT_TIMEOUT = 60.0
