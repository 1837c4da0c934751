"""The peer: a process that only reads a mesh's records from etcd, or reads its programs and writes them elsewhere."""

import sys

from meshctl.store.etcd.rpc import grpc, rpc

url, mesh, action = sys.argv[1:]
stub = rpc.KVStub(grpc.insecure_channel(url.partition("://")[2], [("grpc.max_receive_message_length", -1)]))
span = {"read": ("d/", "l0"), "copy": ("d/program/", "d/program0")}[action]
start, end = (f"/meshctl/{mesh}/{bound}".encode() for bound in span)
pairs = stub.Range(rpc.RangeRequest(key=start, range_end=end), timeout=60).kvs
assert pairs
for first in range(0, len(pairs), 120) if action == "copy" else ():
    puts = [rpc.PutRequest(key=b"/copy" + pair.key, value=pair.value) for pair in pairs[first : first + 120]]
    stub.Txn(rpc.TxnRequest(success=[rpc.RequestOp(request_put=put) for put in puts]), timeout=60)
