"""Hooks on the ways to send that go round the `socket` module. No protocol is followed, so each send is marked."""

from __future__ import annotations

import _socket
import os
import socket
from contextlib import suppress
from functools import partial

from nb_durable.observe.events import EventHub
from nb_durable.observe.hooking import Args, HookPatcher, Kwargs, hooked
from nb_durable.observe.native_classes import wrap_method

_OWN_ADDRESSES = ("pymp-", "\0listener-")  # those that multiprocessing chooses for its managers and helpers
_HANDSHAKE = ("answer_challenge", "deliver_challenge")


def install(patcher: HookPatcher, events: EventHub) -> None:
    def sending(args: Args, kwargs: Kwargs) -> None:
        if not isinstance(args[0], socket.socket):
            mark_send(events, peer_of(args[0].fileno()))

    def sending_to(args: Args, kwargs: Kwargs) -> None:
        if not isinstance(args[0], socket.socket):
            mark_send(events, _name_of(args[-1]))

    def sending_message(args: Args, kwargs: Kwargs) -> None:
        peer = peer_of(args[0].fileno())
        is_outside = peer and not any(each in peer for each in _OWN_ADDRESSES)
        if is_outside and not any(frame.f_code.co_name in _HANDSHAKE for frame in events.places.library_frames()):
            mark_send(events, peer)

    for name, hook in {"send": sending, "sendall": sending, "sendmsg": sending, "sendto": sending_to}.items():
        if hasattr(_socket.socket, name):
            wrap_method(patcher, _socket.socket, name, partial(hooked, name=name, hook=hook, listener=events))
    patcher.wrap_on_import("multiprocessing.connection", "Connection._send_bytes", sending_message)


def mark_send(events: EventHub, peer: str) -> None:
    if peer:
        events.note_remote()
        events.mark(f"sent data to {peer}")


def peer_of(descriptor: int) -> str:
    """Empty for a pipe, or one of a pair of sockets."""
    with suppress(OSError):
        # Under a default timeout, a socket object made in any other way would set the descriptor to non-blocking.
        kind = _socket.SOCK_STREAM | getattr(_socket, "SOCK_NONBLOCK", 0)
        twin = _socket.socket(-1, kind, 0, descriptor)
        try:
            return _name_of(twin.getpeername())
        finally:
            twin.detach()
    return ""


def _name_of(address: object) -> str:
    return ":".join(map(str, address[:2])) if isinstance(address, tuple) else os.fsdecode(address)  # type: ignore[arg-type]
