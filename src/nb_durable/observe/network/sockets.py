"""Hooks on every way to send. A send is marked unless a known protocol, or whose it is, shows that it is no write."""

from __future__ import annotations

import os
import socket
import threading
import weakref
from contextlib import suppress
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from nb_durable.observe.databases.drivers import Drivers
from nb_durable.observe.events import EventHub
from nb_durable.observe.hooking import ALWAYS, After, Args, HookPatcher, Kwargs, argument, hooked
from nb_durable.observe.native_classes import wrap_method
from nb_durable.observe.network import bare, logins
from nb_durable.observe.network.protocols import Conversation
from nb_durable.observe.places import Packages, Places
from nb_durable.state.describers.connections import note_set_up

# Each takes bytes and returns how many it sent. Those of TLS get them before they are encrypted.
_SENDS = {
    "socket": "socket.send",
    "ssl": "SSLSocket.send SSLSocket.write SSLObject.write",
    "OpenSSL.SSL": "Connection.send",
}
# Each sends all that it is given.
_SENDS_ALL = {"socket": "socket.sendall", "OpenSSL.SSL": "Connection.sendall"}
_TRANSPORTS = Packages("nb_durable.observe nb_durable.patching socket ssl asyncio tornado anyio")
_CLUSTERS = Packages("multiprocessing.reduction multiprocessing.connection distributed.comm ray py4j pyspark")
_POOLS = Packages("concurrent.futures.thread multiprocessing.pool anyio")  # their threads work for whoever asks
_THREAD_STARTERS = Packages("nb_durable threading")
_NAME_SERVICES = (53, 853, 5353)  # ports


class _Connection:
    def __init__(self, sender: Any, places: Places) -> None:
        address = None
        with suppress(OSError, AttributeError):  # not connected, or a layer above the socket
            address = sender.getpeername()
        peer = getattr(sender, "server_hostname", None) or _name_of(address)
        self.conversation = Conversation(peer, places)
        is_pair = address == "" and not sender.getsockname()
        self.is_internal = is_pair or _is_name_service(address)
        self.ahead = 0  # the bytes that have been judged, but that the socket has yet to take
        self.lock = threading.Lock()


def install(patcher: HookPatcher, events: EventHub) -> None:
    hooks = _SocketHooks(events, Drivers(patcher, events, logins.given_login))

    def hook_uvloop(module: ModuleType) -> None:
        for name, hook in (("write", hooks.send_all), ("writelines", hooks.send_lines)):
            wrap_method(patcher, module.UVStream, name, partial(hooked, name=name, hook=hook, listener=events))

    # Always, since a connection must be followed from its start.
    for table, hook in ((_SENDS, hooks.send), (_SENDS_ALL, hooks.send_all)):
        for module, names in table.items():
            for name in names.split():
                patcher.wrap_on_import(module, name, hook, when=ALWAYS)
    patcher.on_import("uvloop.loop", hook_uvloop)
    if hasattr(socket.socket, "sendmsg"):
        patcher.wrap(socket, "socket.sendmsg", hooks.send_several, when=ALWAYS)
        patcher.around(socket.socket, "sendmsg", _with_listed_buffers)
    patcher.wrap(socket, "socket.sendto", hooks.send_to)
    patcher.wrap(socket, "socket.connect", hooks.connect)
    patcher.wrap(socket, "socket.__init__", hooks.opening, when=ALWAYS)
    patcher.wrap(socket, "socketpair", hooks.pairing, when=ALWAYS)
    patcher.wrap(os, "write", hooks.write_descriptor)
    patcher.wrap(os, "sendfile", hooks.send_file)
    patcher.wrap(threading, "Thread.start", hooks.starting_thread, when=ALWAYS)


def _with_listed_buffers(send: Any, sender: socket.socket, buffers: Any, *rest: Any) -> Any:
    """asyncio gives an iterator, which the hook would use up."""
    return send(sender, list(buffers), *rest)


class _SocketHooks:
    def __init__(self, events: EventHub, drivers: Drivers) -> None:
        self._events, self._places, self._drivers = events, events.places, drivers
        self._connections: weakref.WeakKeyDictionary[Any, _Connection] = weakref.WeakKeyDictionary()
        self._sockets: weakref.WeakValueDictionary[int, socket.socket] = weakref.WeakValueDictionary()
        self._users_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()

    def opening(self, args: Args, kwargs: Kwargs) -> After:
        return lambda _: self._sockets.__setitem__(args[0].fileno(), args[0])

    def pairing(self, args: Args, kwargs: Kwargs) -> After:
        def paired(ends: tuple[socket.socket, socket.socket]) -> None:
            for end in ends:
                self._connection(end).is_internal = True

        return paired

    def starting_thread(self, args: Args, kwargs: Kwargs) -> None:
        if self._places.only_through(_THREAD_STARTERS):
            self._users_threads.add(args[0])

    def connect(self, args: Args, kwargs: Kwargs) -> None:
        if args[0].family in (socket.AF_INET, socket.AF_INET6):
            self._events.note_remote()

    def send(self, args: Args, kwargs: Kwargs) -> After | None:
        return self._offer(args[0], [argument(args, kwargs, 1, "data", "buf")])

    def send_all(self, args: Args, kwargs: Kwargs) -> None:
        self.send_lines((args[0], [argument(args, kwargs, 1, "data", "buf")]), {})

    def send_lines(self, args: Args, kwargs: Kwargs) -> None:
        if not isinstance(args[1], list | tuple):
            self._send_unknown(self._connection(args[0]))
        elif self._offer(args[0], args[1]):
            self._connection(args[0]).ahead = 0

    def send_several(self, args: Args, kwargs: Kwargs) -> After | None:
        if len(args) > 4 and args[4] is not None:
            self.send_to(args, kwargs)
            return None
        return self._offer(args[0], args[1])

    def send_to(self, args: Args, kwargs: Kwargs) -> None:
        if not _is_name_service(args[-1]):
            self._send_unknown(self._connection(args[0]), _name_of(args[-1]))

    def write_descriptor(self, args: Args, kwargs: Kwargs) -> After | None:
        sender = self._socket_at(descriptor := argument(args, kwargs, 0))
        if sender:
            return self._offer(sender, args[1:2])
        self._events.writing_descriptor(descriptor)
        if type(descriptor) is int and descriptor > 2 and self._places.only_through(_TRANSPORTS):
            bare.mark_send(self._events, bare.peer_of(descriptor))
        return None

    def send_file(self, args: Args, kwargs: Kwargs) -> None:
        if sender := self._socket_at(argument(args, kwargs, 0, "out_fd")):
            self._connection(sender).conversation.start_over()
            self._send_unknown(self._connection(sender))

    def _socket_at(self, descriptor: object) -> socket.socket | None:
        sender = self._sockets.get(descriptor) if type(descriptor) is int else None
        return sender if sender and sender.fileno() == descriptor else None

    def _connection(self, sender: Any) -> _Connection:
        return self._connections.get(sender) or self._connections.setdefault(sender, _Connection(sender, self._places))

    def _offer(self, sender: Any, buffers: Any) -> After | None:
        """A socket may take only the start of what it is offered. The rest comes again, and is not judged twice."""
        if (connection := self._connection(sender)).is_internal:
            return None
        try:
            views = [view.cast("B") for each in buffers if (view := memoryview(each)).nbytes]
        except TypeError:  # the real function will say what is wrong
            return None
        stream, offered, understood = connection.conversation.stream, 0, True
        with connection.lock:
            for view in views:
                fresh = view[max(connection.ahead - offered, 0) :]
                offered += len(view)
                logins.sending(fresh, self._places)
                understood &= connection.conversation.follow(fresh)
            requests, stream.requests = stream.requests, []
            judged, connection.ahead = max(connection.ahead, offered), 0  # a refused send is judged again
        while stream.set_up:
            note_set_up(sender, stream.set_up.pop(0), adds_up=True)
        if requests:
            self._events.note_remote()
        for change in dict.fromkeys(filter(None, requests)):
            if self._is_wanted(change) and not self._drivers.account_for(self._places.library_frames()):
                self._events.mark(change)
        if not understood:
            self._send_unknown(connection)
        # Bytes of an unknown protocol are marked again, since the next ones may not be the rest of these.
        connection.ahead = judged if understood else 0
        return lambda count: setattr(connection, "ahead", max(connection.ahead - count, 0))

    def _send_unknown(self, connection: _Connection, peer: str = "") -> None:
        change = f"sent data to {peer or connection.conversation.stream.peer}"
        if connection.is_internal or not self._is_wanted(change):
            return
        frames = self._places.library_frames()
        sender = next((frame for frame in frames if not _TRANSPORTS.has(frame)), None)
        if sender and _CLUSTERS.has(sender):
            connection.is_internal = True  # later sends may come from the event loop, with no trace of whose they are
        elif not (self._in_background(frames) or self._drivers.account_for(frames)):
            self._events.note_remote()
            self._events.mark(change)

    def _is_wanted(self, change: str) -> bool:
        """Spares a look at the stack."""
        return any(watch.wants_mark(change) for watch in self._events.watches)

    def _in_background(self, frames: list[FrameType]) -> bool:
        """Whether this is a library's own thread, and none of the user's code is running in it."""
        thread = threading.current_thread()
        if frames[-1].f_back or thread is threading.main_thread() or thread in self._users_threads:
            return False
        return not any(map(_POOLS.has, frames))


def _is_name_service(address: object) -> bool:
    return isinstance(address, tuple) and len(address) > 1 and address[1] in _NAME_SERVICES


def _name_of(address: object) -> str:
    if isinstance(address, tuple):
        return ":".join(map(str, address[:2]))
    return os.fsdecode(address).replace("\0", "@") if address and isinstance(address, str | bytes) else "a socket"
