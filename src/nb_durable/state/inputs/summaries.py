"""What is kept of the variables that a step read, beside their fingerprints: small values, and digests of parts.

No replay rests on these. They tell what an execution was given, name the part that has changed since, and let a value
load outside its notebook although a plain cell defined its class.
"""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice, pairwise
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from nb_durable import locality
from nb_durable.inputs import InputKey, InputKind, subject_of
from nb_durable.redact import redact
from nb_durable.secrets.recognise import is_secret, is_secret_name
from nb_durable.state.describers import objects
from nb_durable.state.graph.paths import place_of
from nb_durable.state.graph.walk import BEHIND, Node, Walk
from nb_durable.state.inputs.reach import by_variable
from nb_durable.state.inputs.scope_state import is_plain
from nb_durable.state.storage import table
from nb_durable.state.storage.table import NEW, BlobSink, BlobSource
from nb_durable.state.values import atoms, library
from nb_durable.state.values.chunks import MANY, ItemChunk
from nb_durable.state.values.leaves import LARGE, Data, LazyBytes, Leaf
from nb_durable.state.values.shape import Handle

_DEFINITIONS = (type, FunctionType)
_MOST_OBJECTS = 200  # in a small value; each class and function in it allows some more
_MOST_BYTES = 4 << 10  # in one of its buffers or texts
_MOST_PARTS = 64
_OWN_BLOB = 256  # bytes, from which a value is stored apart, and so only once


@dataclass
class Summaries:
    """A value is kept if it is small and holds no secret. The names of the fields are stored."""

    atoms: dict[str, bytes] = field(default_factory=dict)
    objects: bytes | str = b""  # one manifest, so that they share what they shared; once stored, its blob
    names: list[str] = field(default_factory=list)  # those in it
    code: dict[str, str] = field(default_factory=dict)  # a digest of each class and function; empty for a library's
    parts: dict[str, dict[str, str]] = field(default_factory=dict)  # digests, by name and path: ".rate", "['rate']"
    borrowed: bytes = b""  # a manifest, by place: small parts of the other variables, which the step's values hold

    def __contains__(self, name: object) -> bool:
        return name in self.atoms or name in self.names

    def store(self, sink: BlobSink) -> str:
        """The objects lie apart, as they are often the same from one execution to the next."""
        objects = sink.put([self.objects]) if len(self.objects) >= _OWN_BLOB else self.objects
        stored = {name: value for name, value in (vars(self) | {"objects": objects}).items() if value}
        return sink.put([pickle.dumps(stored, 5)]) if stored else ""

    @classmethod
    def load(cls, source: BlobSource, blob: str) -> Summaries:
        return cls(**pickle.loads(source.get(blob))) if blob else cls()


def summarise(walk: Walk) -> Summaries:
    """Of the variables in a walk, and of the notebook's classes and functions in it, before the code executes."""
    namespace, found, roots = walk.namespace, Summaries(), by_variable(walk.roots)
    for name, value in list(namespace.items()) if walk.index else ():
        if issubclass(type(value), _DEFINITIONS) and id(value) in walk.index:
            roots.setdefault(name, walk.index[id(value)])
    for name, root in roots.items():
        value = namespace[name]
        if issubclass(type(value), (*_DEFINITIONS, ModuleType, BuiltinFunctionType)):
            found.code[name] = ""
        if type(root) is not list:
            found.atoms |= {name: b"".join(atoms.encode(value))} if _may_be_kept([name, value]) else {}
        elif not place_of(root):
            found.names.append(name)
        elif len(root) == 2:
            found.parts |= {name: parts} if (parts := parts_of(walk, name)) else {}
            if nodes := _if_small(walk, walk.node(root), name):
                found.names.append(name)
                if name in found.code:
                    found.code[name] = atoms.digest([_content(node) for node in nodes])
    if found.names:
        found.objects = _manifest({name: namespace[name] for name in found.names}, namespace)
    return found


def add_borrowed(summaries: Summaries, walk: Walk, held: list[Node]) -> None:
    """So a frame that a step filtered loads without the plain cell's frame, with which it shares only its labels."""
    small = {}
    for node in held[:_MOST_PARTS]:
        name = subject_of(InputKey(node.ref[0].removeprefix(BEHIND)))
        is_wanted = name not in summaries and walk.origins and walk.origins.is_from_plain_cell(node.ref[0])
        if is_wanted and not issubclass(type(node.obj), (Leaf, *_DEFINITIONS)) and _if_small(walk, node, name):
            small[place_of(node.ref)] = node.obj
    summaries.borrowed = _manifest(small, walk.namespace) if small else b""


def _manifest(values: Mapping[Any, object], namespace: dict[str, Any]) -> bytes:
    saving = Walk(namespace, saving=True)
    head = dict(zip(values, saving.encode_in(NEW, list(values.values())), strict=True))
    return table.write(head, saving.segments[NEW], None)


def differing_parts(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A container's own digest covers only its type and its keys, so these are the innermost."""
    return [path for path, digest in then.items() if path and now.get(path, digest) != digest]


def parts_in(path: str, value: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """A small value's innermost items and attributes, each with its path."""
    kind: Any = type(value)
    is_open = depth and (library.is_container(kind) or locality.is_users(kind))
    inside = _inside(value) if is_open and not isinstance(value, Enum | list | tuple) else {}
    if not inside:
        yield path, value
    for at, each in inside.items():
        yield from parts_in(path + at, each, depth - 1)


def parts_of(walk: Walk, name: str) -> dict[str, str]:
    """The outermost items and attributes of a variable in the walk."""
    incidental = {(id(each.owner.obj), f".{each.attribute}") for each in walk.incidentals or ()}
    parts: dict[str, str] = {}
    pending, seen = deque([("", walk.namespace[name])]), set[int]()
    while pending and len(parts) < _MOST_PARTS:
        path, value = pending.popleft()
        ref = walk.index.get(id(value))
        if is_plain(value):
            if not isinstance(value, str | bytes) or len(value) < LARGE:
                parts[path] = atoms.digest(value)[:8]
        elif ref and len(ref) == 2 and id(value) not in seen:
            seen.add(id(value))
            node = walk.node(ref)
            is_opaque = node.key_row is not None or isinstance(node.shape, Handle | Leaf)
            if not (is_opaque or issubclass(type(value), _DEFINITIONS)) and (inside := _inside(value)):
                parts[path] = atoms.digest((type(value).__name__, sorted(inside)))[:8]
                pending += ((path + at, each) for at, each in inside.items() if (id(value), at) not in incidental)
            elif path and (nodes := _reached(walk, node)):
                parts[path] = atoms.digest([_content(each) for each in nodes])[:8]
    return parts if len(parts) > 1 and InputKind.VARIABLE.key(name) in walk.roots else {}


def _inside(value: Any) -> dict[str, Any]:
    if issubclass(type(value), dict):
        items = dict.items(value) if dict.__len__(value) < MANY else ()
        return {f"[{key!r}]": each for key, each in items if type(key) is int or _is_label(key)}
    if type(value) in (list, tuple):
        return {f"[{index}]": each for index, each in enumerate(value if len(value) <= 16 else ())}
    attributes = islice((vars(value) if type(value) is SimpleNamespace else objects.attributes_of(value)).items(), MANY)
    return {f".{key}": each for key, each in attributes if _is_label(key)}


def _is_label(key: object) -> bool:
    """A key may itself be a secret."""
    return type(key) is str and len(key) <= 40 and not _is_secret_text(key)


def _is_secret_text(text: str) -> bool:
    return len(text) >= 12 and redact(text) != text


def _content(node: Node) -> object:
    """Without places, which shift when something else changes."""
    if isinstance(node.shape, Leaf):
        return node.shape.digest()
    return [each for each in (node.key_row[1] if node.key_row else _items(node)) if not place_of(each)]


def _items(node: Node) -> list[Any]:
    return [*node.row[2], *node.row[3]] if node.row else []


def _reached(walk: Walk, first: Node) -> list[Node]:
    """All that it holds, or nothing if that is too much."""
    nodes, seen, most = [first], {id(first)}, _MOST_OBJECTS
    for node in nodes:  # which grows
        if issubclass(type(node.obj), _DEFINITIONS):
            most = min(most + _MOST_OBJECTS // 10, _MOST_OBJECTS * 20)
        for ref in node.refs():
            if id(held := walk.node(ref)) not in seen:
                seen.add(id(held))
                nodes.append(held)
            if len(nodes) > most:
                return []
    return nodes


def _if_small(walk: Walk, first: Node, name: str) -> list[Node]:
    if is_secret_name(name) and not issubclass(type(first.obj), _DEFINITIONS):
        return []
    nodes = _reached(walk, first)
    if any(map(_is_large, nodes)):
        return []
    # Docstrings and names are in the notebook's source, which is stored anyway.
    data = (node for node in nodes if not issubclass(type(node.obj), FunctionType))
    return nodes if all(_may_be_kept(_items(node)) for node in data) else []


def _is_large(node: Node) -> bool:
    shape = node.shape
    if type(shape) is Data:
        return shape.size > _MOST_BYTES
    return type(shape) in (ItemChunk, LazyBytes) or type(node.obj) in (str, bytes) or isinstance(shape, Handle)


def _may_be_kept(items: list[Any]) -> bool:
    """Not a long text, nor one that is a secret by its looks or by the name before it."""
    for name, value in pairwise(["", *items]):
        texts = value if type(value) is tuple else (value,)
        if type(value) is tuple and not _may_be_kept(list(value)):
            return False
        for text in (each.decode("latin-1") if isinstance(each, bytes) else each for each in texts):
            if isinstance(text, str) and (
                len(text) > _MOST_BYTES or _is_secret_text(text) or (type(name) is str and is_secret(name[-80:], text))
            ):
                return False
    return True
