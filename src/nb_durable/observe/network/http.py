"""Finds the requests in HTTP/1 and HTTP/2. `services.py` says what each one does."""

from __future__ import annotations

import importlib
import sys

from nb_durable.observe.network.services import HttpRequest, change_made_by_request, query_test
from nb_durable.observe.network.stream import LONGEST_HELD, Reads, SentBytes
from nb_durable.observe.places import Places

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS = 0, 1  # kinds of frame
_END_STREAM, _END_HEADERS, _PADDED, _PRIORITY = 0x1, 0x4, 0x8, 0x20


class _PendingRequest:
    """It is judged by its head or, where it may be a query, just before the end of its body leaves."""

    def __init__(self, request: HttpRequest, stream: SentBytes, places: Places) -> None:
        self._stream, self._body = stream, bytearray()
        self._change = change_made_by_request(request, places)
        self._is_query = query_test(request) if self._change else None
        if not self._is_query:
            stream.requests.append(self._change)

    def add(self, data: bytes) -> None:
        if self._is_query:
            self._body += data
            if len(self._body) > LONGEST_HELD:
                self._stream.requests.append(self._change)
                self._is_query = None

    def read(self, count: int) -> Reads[None]:
        while count > 0 and self._is_query:
            self.add(piece := (yield from self._stream.read(min(count, LONGEST_HELD))))
            count -= len(piece)
        yield from self._stream.skip(count)

    def end(self) -> None:
        if self._is_query:
            self._stream.requests.append(None if self._is_query(bytes(self._body)) else self._change)


def read_request(stream: SentBytes, places: Places) -> Reads[None]:
    first, *lines = (yield from stream.read_until(b"\r\n\r\n")).decode("latin-1").split("\r\n")
    method, target, _ = first.split(" ")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    pending = _PendingRequest(HttpRequest(method, headers.get("host", stream.peer), target, headers), stream, places)
    if "chunked" in headers.get("transfer-encoding", "").lower():
        while size := int((yield from stream.read_until()).partition(b";")[0], 16):
            yield from pending.read(size)
            yield from stream.skip(2)
        pending.end()
        while (yield from stream.read_until()):  # trailers
            pass
    else:
        yield from pending.read(int(headers.get("content-length", 0)))
        pending.end()


def read_responses(stream: SentBytes, places: Places) -> Reads[None]:
    """A server in this process only answers."""
    yield from stream.skip(sys.maxsize)


def read_http2(stream: SentBytes, places: Places) -> Reads[None]:
    # Python's HTTP/2 clients compress their headers with this package.
    decoder = importlib.import_module("hpack").Decoder()
    pending: dict[bytes, _PendingRequest] = {}
    yield from stream.skip(len(_PREFACE))
    while True:
        head = yield from stream.read(9)
        kind, flags, number = head[3], head[4], head[5:]
        payload = yield from stream.read(int.from_bytes(head[:3]))
        if kind not in (_DATA, _HEADERS):
            continue
        if flags & _PADDED:
            payload = payload[1 : len(payload) - payload[0]]
        if kind == _DATA:
            pending[number].add(payload)
        else:
            block = payload[5:] if flags & _PRIORITY else payload
            while not head[4] & _END_HEADERS:
                head = yield from stream.read(9)
                block += yield from stream.read(int.from_bytes(head[:3]))
            headers = dict(decoder.decode(block))
            if number not in pending:  # else they are trailers
                request = HttpRequest(headers[":method"], headers[":authority"], headers[":path"], headers)
                pending[number] = _PendingRequest(request, stream, places)
        if flags & _END_STREAM:
            pending.pop(number).end()
