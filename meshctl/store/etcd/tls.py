"""Finds out why TLS fails. gRPC often reports no more than a closed socket, so we shake hands ourselves."""

import ssl

import trio

from meshctl.store.etcd.endpoint import tls_context
from meshctl.store.settings import StoreSettings

_PATIENCE_S = 0.5


async def tls_fault(settings: StoreSettings, address: str) -> str | None:
    """None if TLS is not to blame."""
    host, _, port = address.rpartition(":")
    context = tls_context(settings)
    context.set_alpn_protocols(["h2"])
    try:
        with trio.move_on_after(_PATIENCE_S):
            stream = await trio.open_ssl_over_tcp_stream(host.strip("[]"), int(port), ssl_context=context)
            async with stream.transport_stream:
                await stream.receive_some()  # TLS 1.3 rejects a client only after the handshake
    except trio.BrokenResourceError as error:
        return _describe(error.__cause__, settings)
    except OSError:
        pass
    return None


def _describe(error: BaseException | None, settings: StoreSettings) -> str | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        authority = settings.ca or "the system's CAs"
        return f"its certificate does not verify against {authority}: {error.verify_message}"
    reason = getattr(error, "reason", None) or ""
    if "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):
        return (
            f"it rejects the client certificate {settings.cert}" if settings.cert else "it needs a client certificate"
        )
    if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "it does not speak TLS"
    return None
