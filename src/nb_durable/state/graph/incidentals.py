"""The parts of a library's object that are no part of its value.

| Kind | Examples | It counts after all if the step |
|---|---|---|
| Wiring | A client's socket, its pool, its `connected` flag | Connects it by hand: then the client is live |
| Patience | A client's timeouts and retries | Uses it, fails, handles errors, or talks to no server |
| Made up | A random name, a temporary path, a process id, a time of creation | Uses it, or lets it out |
| Location | The file and line of a cell, which a library notes for its messages | |

A step uses one if it names the attribute, or may call code of the library's that computes with it (`uses.py`).
Each gets a place in the walk, but its content stays out of the fingerprint. A record refers to it by that place, so a
replay leaves the object with the one that it has in this kernel.
"""

from __future__ import annotations

import dis
import mmap
import os
import re
import threading
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from itertools import chain
from types import CodeType, FunctionType
from typing import Any

from nb_durable import locality
from nb_durable.inputs import InputKey, InputKind, Inputs, subject_of
from nb_durable.state.describers import connections, containers, handles, objects
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.graph import uses
from nb_durable.state.graph.node import Node, Ref
from nb_durable.state.inputs.origins import Origins
from nb_durable.state.values import atoms
from nb_durable.state.values.leaves import Leaf
from nb_durable.state.values.shape import Handle, Origin


class Role(Enum):
    CONNECTION = auto()
    POOL = auto()
    PATIENCE = auto()
    PROCESS = auto()
    CLOCK = auto()
    NAME = auto()


# An attribute's name only makes it a candidate. Its value and its owner decide.
_CANDIDATES = {
    Role.CONNECTION: re.compile(
        r"(?i)(?:^|_)(?:sock|socket|conn|connection|connected|[rw]?file|reader|writer)$"
    ).search,
    Role.POOL: re.compile(r"(?i)^_.*(?:pool|idle|connections|conns|sockets|state)$|^_pool_id$").search,
    Role.PATIENCE: connections.names_patience,
    Role.PROCESS: re.compile(r"(?i)(?:^|_)(?:pid|process_id|thread_id|ident)$").search,
    Role.CLOCK: re.compile(r"(?i)creat|timestamp|^_?(?:last|start|opened|connected)").search,
}
_IDLE_USES = {Role.PATIENCE: uses.only_waits, Role.CLOCK: uses.only_times, Role.NAME: uses.only_looks_up}
# A random text under any other name, such as a salt, may decide a result.
_names_a_label = re.compile(r"(?i)(?:name|id|key|token|label|dir|directory|folder|path)_*$|^<name>$").search
_CELL = re.compile(r"\S*ipykernel_\d+[/\\]\d+\.py(?::\d+)?|<ipython-input-[\w-]+>(?::\d+)?")
_HANDLES_ERRORS = dis.opmap["PUSH_EXC_INFO"]
_CONNECTING = frozenset({"connect", "open", "login"})
_LONGEST = 1024  # parts; a longer container is data
_EPOCH = 10**9  # every date is beyond it
_MOST_NAMES = 4  # in one variable; more are data too


@lru_cache(maxsize=4096)
def _roles_for(name: str) -> list[Role]:
    return [role for role, matches in _CANDIDATES.items() if matches(name)]


@dataclass(eq=False)
class Incidental:
    """Stands for `value` among the parts of a shape."""

    role: Role
    owner: Node
    attribute: str
    value: Any
    shape: Handle
    exact: str
    """The fingerprint of the value itself."""
    ref: Ref | None = None

    @property
    def key(self) -> InputKey:
        return InputKind.INCIDENTAL.key(f"{subject_of(InputKey(self.owner.ref[0]))}.{self.attribute}")


class Incidentals:
    """Those of one walk. Unless `is_followed`, nobody will ask what was used, so only those of clients are found."""

    def __init__(self, origins: Origins, measure: Callable[[object], str], *, is_followed: bool) -> None:
        self._origins, self._made_up, self._measure, self._is_followed = origins, origins.made_up, measure, is_followed
        self._attributes: dict[tuple[int, str], Incidental] = {}  # by the owner's id
        self._names: dict[object, Incidental] = {}
        self._clients: dict[Node, bool] = {}

    @property
    def found_any(self) -> bool:
        return bool(self._attributes or self._names)

    @property
    def patience(self) -> list[Incidental]:
        return [each for each in self._attributes.values() if each.role is Role.PATIENCE]

    def may_run_out(self, nodes: Iterable[Node], source: str = "") -> bool:
        """Whether this source, or the user's functions among these nodes, may go on after a client has given up."""
        codes = (node.obj.__code__ for node in nodes if type(node.obj) is FunctionType and not node.owner)
        return bool(self.patience) and bool(re.search(r"\b(except|suppress)\b", source) or any(map(_catches, codes)))

    def patience_used(self, nodes: Iterable[Node], mentioned: Collection[str]) -> list[Incidental]:
        """For a value that is fingerprinted alone, as a call's argument is. Any of its methods may be called."""
        if self.may_run_out(nodes):
            return self.patience
        return [each for each in self.patience if each.attribute in mentioned or _is_computed_with(each, None)]

    def __iter__(self) -> Iterator[Incidental]:
        return iter((*self._attributes.values(), *self._names.values()))

    def find(self, node: Node, owner: Node, parts: Sequence[Any]) -> list[Any] | None:
        """The parts of something that a library's object holds, with stand-ins. None if they need none."""
        if len(parts) > _LONGEST:
            return None
        is_dict = node.shape.fill is containers.fill_dict and parts is node.shape.state
        scrubbed = without_cells(parts)
        changes: dict[int, Incidental] = {}
        if is_dict and _holds_settings(node, owner):
            for at in range(1, len(parts), 2):
                name, value = parts[at - 1], parts[at]
                roles = type(name) is str and (_roles_for(name) or self._roles_by_value(owner, value))
                if roles and (found := self._attribute(roles, owner, name, value)):
                    changes[at] = found
        elif is_dict and _caches_properties(node.obj, owner):
            return [part for name in sorted(node.obj) for part in (name, node.obj[name])]
        elif type(node.obj) in (list, tuple) and len(parts) > 1 and all(map(_is_lock, (owner.obj, *parts))):
            return []  # a lock made of locks takes them in the order of their addresses
        elif type(node.obj) is set and any(map(self._is_patience, [id(owner.obj)] * len(parts), parts)):
            return [name for name in parts if not self._is_patience(id(owner.obj), name)]  # which settings were given
        if self._is_followed and self._made_up:
            for at, part in enumerate(parts):
                if type(part) in (str, uuid.UUID) and (rest := self._made_up.without(str(part))) is not None:
                    attribute = parts[at - 1] if is_dict and at % 2 and type(parts[at - 1]) is str else "<name>"
                    if _names_a_label(attribute) and at not in changes:
                        if part not in self._names:
                            self._names[part] = self._new(Role.NAME, owner, attribute, part, Handle(rest))
                        changes[at] = self._names[part]
        return [changes.get(at, part) for at, part in enumerate(scrubbed or parts)] if changes else scrubbed

    def refer(self, node: Node, parts: Sequence[Any]) -> list[Any] | None:
        """For a later walk, which saves: the parts, with stand-ins for those that this walk has found."""
        if len(parts) > _LONGEST:
            return None
        changes = {at: self._names[part] for at, part in enumerate(parts) if self._is_name(part)}
        if node.owner and type(node.obj) is dict and parts is node.shape.state and _holds_settings(node, node.owner):
            for at in range(1, len(parts), 2):
                found = self._attributes.get((id(node.owner.obj), parts[at - 1]))
                if found and (found.value is parts[at] or _is_still_wiring(found, parts[at])):
                    changes[at] = found
        return [changes.get(at, part) for at, part in enumerate(parts)] if changes else None

    def note_files(self, nodes: Iterable[Node]) -> None:
        """Given a root's nodes. A random name may be a library's key to a file that it has open, and reads unseen."""
        nodes = list(nodes) if self._names else []
        if named := next((node for node in nodes if self._is_name(node.obj)), None):
            texts = (text for node in nodes if node.owner and node.row for text in _texts(node.row[2:]))
            paths = {text for text in texts if os.sep in text or os.path.splitext(text)[1]}
            named.shape.files = sorted(map(os.path.abspath, filter(os.path.isfile, paths)))

    def advanced(self, mentioned: Collection[str]) -> list[Node]:
        """The owners of those that have changed in a way that a replay would miss."""
        return list(dict.fromkeys(each.owner for each in self if self._has_advanced(each, mentioned)))

    def token(self, key: InputKey) -> str:
        return atoms.digest([each.exact for each in self if each.key == key])

    def used(self, mentioned: Collection[str], values: object, results: Iterable[Node], *, failed: bool) -> Inputs:
        """The inputs for those that a step has made use of, given what its code names and what it left."""
        used = [each for each in self if _is_named(each, mentioned) or _is_computed_with(each, mentioned)]
        results = list(results) if self.found_any else []
        if failed or any(locality.is_a(node.obj, BaseException) for node in results):
            used += self.patience
        if self._names:
            segments = [each.owner.ref[0] for each in self._names.values()]
            made_up = self._made_up
            pieces = chain([repr(values).encode()], chain.from_iterable(map(_bytes_of, results)))
            is_out = any(map(made_up.occurs_in, pieces))
            for each in self._names.values():
                is_data = segments.count(each.owner.ref[0]) > _MOST_NAMES
                used += [each] * (is_out or is_data or made_up.without(str(each.value)) is None)
        return self._inputs(used)

    def let_out(self, paths: Iterable[str], *, sent: bool) -> Inputs:
        """More inputs, given the step's files and whether it talked to another process.

        A timeout is patience only in a conversation. A name is let out by one, and by a path or a file that has it.
        """
        occurs_in = self._made_up.occurs_in
        is_out = self._names and (sent or any(occurs_in(os.fsencode(path)) or self._has_a_name(path) for path in paths))
        return self._inputs([*(self._names.values() if is_out else ()), *(() if sent else self.patience)])

    def _has_a_name(self, path: str) -> bool:
        with suppress(OSError, ValueError):  # it is gone, or empty
            if os.path.isfile(path):
                with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    return any(content.find(name.encode()) >= 0 for name in self._made_up.among(map(str, self._names)))
        return False

    def _inputs(self, used: Iterable[Incidental]) -> Inputs:
        return {each.key: self.token(each.key) for each in used}

    def _roles_by_value(self, owner: Node, value: Any) -> list[Role]:
        """No data equals a thread's id or an address, or a reading of a clock that tells no date."""
        if type(value) is float and 1 < value < _EPOCH and self._made_up.is_clock_reading(value):
            return [Role.CLOCK]
        return [Role.PROCESS] * (type(value) is int and value in (threading.get_ident(), id(owner.obj)))

    def _is_name(self, part: object) -> bool:
        return type(part) in (str, uuid.UUID) and part in self._names

    def _is_patience(self, owner: int, name: object) -> bool:
        return type(name) is str and Role.PATIENCE in _roles_for(name) and (owner, name) in self._attributes

    def _attribute(self, roles: list[Role], owner: Node, name: str, value: object) -> Incidental | None:
        role = next((role for role in roles if self._plays(role, owner, name, value)), None)
        if role is None or (id(owner.obj), name) in self._attributes:
            return None
        # What was said over a connection as it was opened, such as a login, may be kept nowhere else.
        origin = Origin.TOLD if role is Role.CONNECTION and _is_for_a_socket(name) else Origin.NONE
        set_up = connections.set_up_within(value) if role in (Role.CONNECTION, Role.POOL) else ()
        shape = Handle(name, set_up, origin=origin)
        return self._attributes.setdefault((id(owner.obj), name), self._new(role, owner, name, value, shape))

    def _new(self, role: Role, owner: Node, attribute: str, value: object, shape: Handle) -> Incidental:
        shape.frozen = True
        is_compared = self._is_followed and role not in (Role.CONNECTION, Role.POOL)
        return Incidental(role, owner, attribute, value, shape, self._measure(value) if is_compared else "")

    def _plays(self, role: Role, owner: Node, name: str, value: Any) -> bool:
        match role:
            case Role.CONNECTION:
                has_socket = any(map(_is_for_a_socket, objects.python_attributes(owner.obj)))
                return has_socket and _is_wiring(name, value) and self._is_client(owner)
            case Role.POOL:
                cls: Any = type(owner.obj)
                return _is_pool(owner, name, value) and self._is_client(owner) and _is_its_own(cls, name, value)
            case Role.PATIENCE:
                numbers = value if type(value) is tuple else (value,)
                is_amount = all(type(each) in (int, float, type(None)) for each in numbers)
                return bool(is_amount or connections.names_patience(type(value).__name__)) and self._is_client(owner)
            case Role.PROCESS if type(value) is int and value == os.getpid() and self._is_followed:
                return True
        # A replay brings the others in a step's own objects back as they were.
        if not (self._origins.is_from_plain_cell(owner.ref[0]) if self._is_followed else self._is_client(owner)):
            return False
        if role is Role.PROCESS:
            return type(value) is int and value in (os.getpid(), threading.get_ident(), id(owner.obj))
        return self._made_up.is_clock_reading(value)

    def _is_client(self, owner: Node) -> bool:
        """Whether it is a client, or a direct part of one."""
        if owner not in self._clients:
            above = owner.owner
            self._clients[owner] = connections.is_client(owner.obj) or bool(above and self._clients.get(above))
        return self._clients[owner]

    def _has_advanced(self, each: Incidental, mentioned: Collection[str]) -> bool:
        if each.role is Role.POOL:
            return not _is_pool(each.owner, each.attribute, each.value) or _is_set_up_anew(each, each.value)
        if each.role is Role.CONNECTION:
            now = objects.python_attributes(each.owner.obj).get(each.attribute)
            by_hand = each.value is None and now is not None and not _CONNECTING.isdisjoint(mentioned)
            return by_hand or _is_set_up_anew(each, now)
        return not is_atom(type(each.value)) and self._measure(each.value) != each.exact


def with_this_process(node: Node, parts: Sequence[Any]) -> list[Any] | None:
    """For saving: an object that notes its process must not take a replay for a fork. None if it notes none."""
    if not (node.is_direct and type(node.obj) is dict and (pid := os.getpid()) in filter(_is_int, parts)):
        return None
    names = (None, *parts)
    return [
        handles.ThisProcess() if _is_int(part) and part == pid and _CANDIDATES[Role.PROCESS](str(name)) else part
        for name, part in zip(names, parts, strict=False)
    ]


def _is_int(value: object) -> bool:
    return type(value) is int


def without_cells(parts: Sequence[Any]) -> list[Any] | None:
    """The parts, less the file names of cells. None if they have none."""
    if len(parts) > _LONGEST or {str, tuple}.isdisjoint(map(type, parts)) or not any(map(_names_a_cell, parts)):
        return None
    return [_scrub(part) if _names_a_cell(part) else part for part in parts]


def _names_a_cell(part: Any) -> bool:
    if type(part) is tuple and len(part) <= _MOST_NAMES and all(map(is_atom, map(type, part))):
        return any(map(_names_a_cell, part))
    return type(part) is str and "ipy" in part and len(part) <= _LONGEST and bool(_CELL.search(part))


def _scrub(part: Any) -> object:
    if type(part) is tuple:
        return tuple(map(_scrub, part))
    return _CELL.sub("<cell>", part) if type(part) is str else part


def _holds_settings(node: Node, owner: Node) -> bool:
    """Whether a dict is its owner's attributes, or its arguments for making a connection. Others may be a request."""
    is_attributes = node.is_direct or node.obj is objects.python_attributes(owner.obj)
    return is_attributes or ("host" in node.obj and "port" in node.obj)


def _caches_properties(table: dict[Any, Any], owner: Node) -> bool:
    """Whether a dict keeps the objects behind its owner's properties. It is in the order of their first use."""
    cls = type(owner.obj)
    return len(table) > 1 and all(
        type(name) is str and type(getattr(cls, name, None)) is property and (part is None or not is_atom(type(part)))
        for name, part in table.items()
    )


def _is_lock(obj: object) -> bool:
    return locality.defines(type(obj), "acquire") and locality.defines(type(obj), "release")


def _is_for_a_socket(name: str) -> bool:
    return name.lower().endswith(("sock", "socket", "conn", "connection"))


def _is_wiring(name: str, value: object) -> bool:
    return type(value) is bool if name.endswith("connected") else value is None or connections.is_connection(value)


def _is_still_wiring(each: Incidental, value: object) -> bool:
    if each.role is Role.POOL:
        return _is_pool(each.owner, each.attribute, value)
    return each.role is Role.CONNECTION and _is_wiring(each.attribute, value)


def _is_set_up_anew(each: Incidental, value: object) -> bool:
    return connections.set_up_within(value) != each.shape.state


def _is_its_own(cls: type, name: str, value: object) -> bool:
    """A list of clients that it was given, each with its own model or address, is no pool."""
    return type(value) not in (list, set, deque) or uses.starts_empty(cls, name)


def _is_pool(owner: Node, name: str, value: Any) -> bool:
    """Or a pool's label, or whether it has been used yet."""
    if name.endswith("state"):
        return locality.is_a(value, Enum) and value.name.lower() in ("unopened", "opened")
    if name.endswith("pool_id"):
        return type(value) is str and type(owner.obj).__name__.endswith("ConnectionPool")
    package = type(owner.obj).__module__.partition(".")[0]
    return type(value) in (list, set, deque) and all(
        connections.is_connection(each)
        or (type(each).__module__.startswith(package) and connections.holds_connection(each))
        for each in list(value)
    )


def _is_computed_with(each: Incidental, mentioned: Collection[str] | None) -> bool:
    """A temporary path is left to the files that the step is seen to use."""
    if each.role not in _IDLE_USES or (type(each.value) is str and os.sep in each.value):
        return False
    if each.owner.key_row:  # an adapter has said which of its parts decide a result
        return False
    holders, node = [type(each.owner.obj)], each.owner
    while node.owner:
        node = node.owner
        holders.append(type(node.obj))
    return uses.computes_with(dict.fromkeys(holders), each.attribute, mentioned, _IDLE_USES[each.role])


def _is_named(each: Incidental, mentioned: Collection[str]) -> bool:
    """A property may stand before a private attribute. Deep inside an object, that is too common a word to go by."""
    is_near = each.role is Role.PATIENCE or each.owner.owner is None
    return each.exact != "" and (each.attribute in mentioned or (is_near and each.attribute.lstrip("_") in mentioned))


def _catches(code: CodeType) -> bool:
    inner = (each for each in code.co_consts if type(each) is CodeType)
    return _HANDLES_ERRORS in code.co_code[::2] or any(map(_catches, inner))


def _texts(parts: Iterable[Any]) -> Iterator[str]:
    for part in parts:
        if type(part) is str:
            yield part
        elif type(part) in (list, tuple):
            yield from _texts(part)


def _bytes_of(node: Node) -> Iterable[Any]:
    if isinstance(node.shape, Leaf):
        return node.shape.parts()
    return [repr(node.row).encode(errors="replace")]
