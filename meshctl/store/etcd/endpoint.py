"""One gRPC channel to one etcd member, with calls that trio can wait for and cancel."""

import ssl
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import trio

from meshctl.model.errors import BadInput
from meshctl.store.etcd.rpc import grpc, quiet_start, rpc
from meshctl.store.settings import StoreSettings

_KEEP_ALIVE = "LeaseKeepAlive"
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", -1),
    # These find a silent stream. etcd hangs up on clients that ping more often than every 5 s.
    ("grpc.keepalive_time_ms", 6000),
    ("grpc.keepalive_timeout_ms", 2000),
    ("grpc.http2.ping_timeout_ms", 2000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
)


class Failure(Exception):
    """A call's gRPC status: the code's name, and etcd's or gRPC's words."""

    def __init__(self, code: str, details: str) -> None:
        super().__init__(details)
        self.code = code
        self.details = details


def _failure(error: Any) -> Failure:
    return Failure(error.code().name, error.details() or "")


def _metadata(token: str | None) -> list[tuple[str, str]]:
    # Without `hasleader`, a member that has lost its quorum keeps silent instead of refusing.
    return [("hasleader", "true"), *([("token", token)] if token else [])]


def tls_context(settings: StoreSettings) -> ssl.SSLContext:
    """gRPC does not say which file is wrong, so OpenSSL reads them first."""
    try:
        context = ssl.create_default_context(cafile=settings.ca or None)
    except OSError as error:
        raise BadInput(f"the store's CA {settings.ca} is not a certificate in PEM format") from error
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # on since Python 3.13, and refuses CAs that gRPC accepts
    try:
        if settings.cert:
            context.load_cert_chain(settings.cert, settings.key, password="")
    except OSError as error:
        raise BadInput(
            f"the store's client certificate {settings.cert} and key {settings.key} are not a matching, "
            "unencrypted pair in PEM format"
        ) from error
    return context


def load_credentials(settings: StoreSettings) -> Any:
    if settings.scheme != "etcds":
        return None
    tls_context(settings)
    files = (settings.ca or ssl.get_default_verify_paths().cafile, settings.key, settings.cert)
    return grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))


class Stream:
    def __init__(self, call: Any) -> None:
        self._call = call
        self._own_thread = trio.CapacityLimiter(1)  # a long wait must not use up trio's shared threads

    async def receive(self) -> Any:
        try:
            reply = await trio.to_thread.run_sync(
                next, self._call, None, abandon_on_cancel=True, limiter=self._own_thread
            )
        except grpc.RpcError as error:
            raise _failure(error) from None
        if reply is None:
            raise Failure("UNAVAILABLE", "the stream ended")
        return reply


class Endpoint:
    def __init__(self, address: str, credentials: Any) -> None:
        self.address = address
        self.answered_at = float("-inf")
        target = f"dns:///{address}"
        with quiet_start():
            self._channel = (
                grpc.secure_channel(target, credentials, _OPTIONS)
                if credentials
                else grpc.insecure_channel(target, _OPTIONS)
            )
        stubs = (rpc.KVStub, rpc.LeaseStub, rpc.AuthStub, rpc.WatchStub)
        self._methods = {name: method for stub in stubs for name, method in vars(stub(self._channel)).items()}
        self._keep_alive_stream = self._methods[_KEEP_ALIVE]
        # One request and one reply make a unary call on the wire, which needs no threads of its own.
        self._methods[_KEEP_ALIVE] = self._channel.unary_unary(
            f"/etcdserverpb.Lease/{_KEEP_ALIVE}",
            rpc.LeaseKeepAliveRequest.SerializeToString,
            rpc.LeaseKeepAliveResponse.FromString,
        )
        self._is_proxy = False
        self._streams: set[Any] = set()

    async def call(self, method: str, request: Any, token: str | None, timeout_s: float) -> Any:
        if method != _KEEP_ALIVE:
            return await self._call(method, request, token, timeout_s)
        if self._is_proxy:
            with self._stream(self._keep_alive_stream, request, token, timeout_s) as stream:
                return await stream.receive()
        try:
            return await self._call(method, request, token, timeout_s)
        except Failure as failure:
            self._is_proxy = "context canceled" in failure.details
            raise

    async def _call(self, method: str, request: Any, token: str | None, timeout_s: float) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        done = trio.Event()
        trio_token = trio.lowlevel.current_trio_token()

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                trio_token.run_sync_soon(done.set)

        if method not in self._methods:
            from meshctl.store.etcd.managing import method_on  # not at the top: few commands need them

            self._methods[method] = method_on(self._channel, method)
        future = self._methods[method].future(request, timeout=timeout_s, metadata=_metadata(token))
        future.add_done_callback(wake)
        try:
            await done.wait()
        finally:
            future.cancel()
        if error := future.exception():
            raise _failure(error)
        self.answered_at = trio.current_time()
        return future.result()

    def watch(self, request: Any, token: str | None) -> AbstractContextManager[Stream]:
        return self._stream(self._methods["Watch"], request, token, None)

    @contextmanager
    def _stream(self, method: Any, request: Any, token: str | None, timeout_s: float | None) -> Iterator[Stream]:
        """Our side stays open, as etcd's gRPC proxy cancels a stream that is half closed."""
        over = threading.Event()

        def requests() -> Iterator[Any]:
            yield request
            over.wait()

        call = method(requests(), timeout=timeout_s, metadata=_metadata(token))
        self._streams.add(call)
        try:
            yield Stream(call)
        finally:
            self._streams.remove(call)
            call.cancel()
            over.set()

    def break_streams(self) -> None:
        for call in self._streams:
            call.cancel()

    def close(self) -> None:
        self._channel.close()
