"""The store on etcd: our operations as its requests, and its replies as our values."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any

import trio

from meshctl.store.etcd.client import EtcdClient
from meshctl.store.etcd.endpoint import Failure
from meshctl.store.etcd.failures import Compacted
from meshctl.store.etcd.rpc import rpc
from meshctl.store.feed import Feed, open_feed
from meshctl.store.interface import (
    DEADLINE_S,
    Condition,
    Delete,
    Entry,
    Get,
    LeaseGone,
    Op,
    Put,
    Snapshot,
    TxnResult,
    Unchanged,
    Update,
)
from meshctl.store.limits import check_txn, decode_key, encode_key, encode_span, encode_spans
from meshctl.store.settings import StoreSettings

PAGE_KEYS = 4000  # etcd counts the whole rest of the range for each page, so small pages are slow

Span = tuple[bytes, bytes]


class EtcdStore:
    def __init__(self, settings: StoreSettings, *, alone: bool = False) -> None:
        self.name = settings.url
        self._client = EtcdClient(settings, alone=alone)

    async def range(self, start: str, end: str, *, limit: int = 0, reverse: bool = False) -> Snapshot:
        return await self._read([encode_span(start, end)], limit, reverse)

    async def ranges(self, spans: Sequence[tuple[str, str]]) -> Snapshot:
        return await self._read(encode_spans(spans))

    async def txn(self, conditions: Sequence[Condition], ops: Sequence[Op]) -> TxnResult:
        check_txn(conditions, ops)
        request = rpc.TxnRequest(compare=map(_compare, conditions), success=map(_request_op, ops))
        if all(isinstance(op, Get) for op in ops):
            reply = await self._client.call("Txn", request)
        else:
            reply = await self._client.write(request, encode_key(ops[0].key))
        found = [_entry(pair) for response in reply.responses for pair in response.response_range.kvs]
        return TxnResult(reply.succeeded, reply.header.revision, found)

    async def grant(self, ttl_s: float) -> int:
        # Repeating this can leave a spare lease, which holds no keys and expires.
        return int((await self._client.call("LeaseGrant", rpc.LeaseGrantRequest(TTL=math.ceil(ttl_s)))).ID)

    async def refresh(self, lease: int) -> bool:
        return bool((await self._client.call("LeaseKeepAlive", rpc.LeaseKeepAliveRequest(ID=lease))).TTL > 0)

    async def revoke(self, lease: int) -> None:
        with suppress(LeaseGone):
            await self._client.call("LeaseRevoke", rpc.LeaseRevokeRequest(ID=lease))

    async def compact(self, revision: int) -> None:
        with suppress(Compacted):
            await self._client.call("Compact", rpc.CompactionRequest(revision=revision))

    def follow(self, start: str, end: str) -> AbstractAsyncContextManager[AsyncIterator[Update]]:
        return open_feed(partial(self._watch, encode_span(start, end)))

    async def aclose(self) -> None:
        self._client.close()

    async def _read(self, spans: Sequence[Span], limit: int = 0, reverse: bool = False) -> Snapshot:
        try:
            return await self._read_pages(spans, limit, reverse)
        except Compacted:  # between two pages
            return await self._read_pages(spans, limit, reverse)

    async def _read_pages(self, spans: Sequence[Span], limit: int, reverse: bool) -> Snapshot:
        requests = [_first_page(span, limit, reverse) for span in spans]
        first_pages = [rpc.RequestOp(request_range=request) for request in requests]
        reply = await self._client.call("Txn", rpc.TxnRequest(success=first_pages))
        entries: list[Entry] = []
        for request, response in zip(requests, reply.responses, strict=True):
            request.revision = reply.header.revision
            entries += await self._read_on(request, response.response_range, limit)
        return Snapshot(reply.header.revision, entries)

    async def _read_on(self, request: Any, page: Any, limit: int) -> list[Entry]:
        entries = list(map(_entry, page.kvs))
        while page.more and len(entries) != limit:
            if request.sort_order == rpc.RangeRequest.DESCEND:
                request.range_end = page.kvs[-1].key
            else:
                request.key = page.kvs[-1].key + b"\0"
            request.limit = min(PAGE_KEYS, limit - len(entries)) if limit else PAGE_KEYS
            page = await self._client.call("Range", request)
            entries += map(_entry, page.kvs)
        return entries

    async def _watch(self, span: Span, feed: Feed) -> None:
        """Watch first and list second: a watch that starts in the past can miss a delete at a compaction."""
        start, end = span
        await self._client.call("Range", rpc.RangeRequest(key=start, count_only=True))  # finds a member, and logs in
        request = rpc.WatchRequest(create_request=rpc.WatchCreateRequest(key=start, range_end=end))
        with suppress(Failure, trio.TooSlowError), self._client.watch(request) as stream:
            with trio.fail_after(DEADLINE_S):
                reply = await stream.receive()
            listing = await self._read([span])
            feed.publish_listing(listing)
            while not reply.canceled:
                feed.publish_changes(
                    [_change(each) for each in reply.events if each.kv.mod_revision > listing.revision]
                )
                reply = await stream.receive()


def _first_page(span: Span, limit: int, reverse: bool) -> Any:
    order = rpc.RangeRequest.DESCEND if reverse else rpc.RangeRequest.NONE
    return rpc.RangeRequest(key=span[0], range_end=span[1], limit=min(limit or PAGE_KEYS, PAGE_KEYS), sort_order=order)


def _compare(condition: Condition) -> Any:
    key = encode_key(condition.key)
    if isinstance(condition, Unchanged):
        return rpc.Compare(key=key, target=rpc.Compare.MOD, mod_revision=condition.revision)
    return rpc.Compare(key=key, target=rpc.Compare.CREATE, create_revision=condition.revision)


def _request_op(op: Op) -> Any:
    key = encode_key(op.key)
    if isinstance(op, Put):
        return rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=op.value, lease=op.lease))
    if isinstance(op, Delete):
        return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key, range_end=encode_key(op.end or "")))
    return rpc.RequestOp(request_range=rpc.RangeRequest(key=key))


def _entry(pair: Any) -> Entry:
    return Entry(decode_key(pair.key), pair.value, pair.mod_revision, pair.create_revision)


def _change(event: Any) -> Entry:
    if event.type == event.DELETE:
        return Entry(decode_key(event.kv.key), None, event.kv.mod_revision, 0)
    return _entry(event.kv)
