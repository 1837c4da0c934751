"""etcd as it is found elsewhere: behind its proxy, with a learner, by a local name, and with stricter rights."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import trio

from meshctl.client.checks import endpoints
from meshctl.model.errors import MeshError
from meshctl.runtime.keeper.probes import accepts
from meshctl.store.connect import open_store
from meshctl.store.etcd.rpc import grpc
from meshctl.store.settings import StoreSettings
from tests.support.etcd import EtcdCluster, require_etcd, reserve_port
from tests.support.mesh import wait_for
from tests.support.store import put


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    require_etcd()
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster.endpoints[0]


@pytest.fixture
def proxied(address, tmp_path):
    with reserve_port() as holder:
        listen = f"127.0.0.1:{holder.getsockname()[1]}"
        command = ["etcd", "grpc-proxy", "start", f"--endpoints={address}", f"--listen-addr={listen}"]
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as proxy:
            try:
                wait_for(lambda: accepts(holder.getsockname()[1]))
                yield StoreSettings(f"etcd://{listen}")
            finally:
                proxy.kill()


@contextmanager
def refusing(address, methods, code, words):
    """Stands in for a later etcd: refuses these methods as that does, and passes other single calls on."""

    class Handler(grpc.GenericRpcHandler):
        def service(self, call):
            def answer(request, context):
                if call.method.rpartition("/")[2] in methods:
                    context.abort(code, words)
                try:
                    return channel.unary_unary(call.method)(request)
                except grpc.RpcError as error:
                    context.abort(error.code(), error.details())

            return grpc.unary_unary_rpc_method_handler(answer)

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel, ThreadPoolExecutor(2) as pool:
        server = grpc.server(pool, [Handler()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(0).wait()


async def test_leases_and_watches_work_through_the_grpc_proxy(proxied):
    with trio.fail_after(60):
        async with open_store(proxied) as store, store.follow("/proxy/", "/proxy0") as updates:
            lease = await store.grant(60)
            assert (await anext(updates)).complete
            for number in range(5):
                assert await store.refresh(lease)
                await put(store, f"/proxy/{number}")
                update = await anext(updates)
                assert (update.complete, update.entries[0].key) == (False, f"/proxy/{number}")
            await store.revoke(lease)
            assert not await store.refresh(lease)


@pytest.mark.parametrize("code", [grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.FAILED_PRECONDITION])
@pytest.mark.parametrize("methods", [("Range", "Txn"), ("Txn",)], ids=["at once", "at the write"])
async def test_a_learner_is_passed_over(address, code, methods):
    with refusing(address, methods, code, "etcdserver: rpc not supported for learner") as learner:
        async with open_store(StoreSettings(f"etcd://{learner},{address}")) as store:
            assert await put(store, "/learner")


async def test_a_refused_compaction_says_what_to_do_and_doctor_finds_it(address):
    async def found(at):
        await endpoints.look_at(StoreSettings(f"etcd://{at}"), "default", seen := endpoints.Seen(at))
        return [finding.mend for finding in endpoints.judge_compaction([seen], compacts=True)]

    with refusing(address, ["Compact"], grpc.StatusCode.PERMISSION_DENIED, "etcdserver: permission denied") as strict:
        async with open_store(StoreSettings(f"etcd://{strict}")) as store:
            with pytest.raises(MeshError, match=r"root role.*--auto-compaction-retention.*compact=off"):
                await store.compact(1)
        [mend] = await found(strict)
    assert "--auto-compaction-retention" in mend
    assert await found(address) == []


def test_names_are_resolved_as_other_programs_resolve_them(address):
    """Like NAME.local, "127.1" is known only to the C library."""
    store = f"etcd://{address.replace('127.0.0.1', '127.1')}"
    ran = subprocess.run([sys.executable, "-m", "meshctl", "status", "--config=", "--insecure", "--store", store])
    assert ran.returncode == 0
