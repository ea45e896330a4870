"""One deterministic walk of an object graph, which gives fingerprints, sharing, and a place for every object.

The objects first reached from one root form a segment, and an object's place is `[segment, ordinal]`, or
`[segment, ordinal, position]` for a member of a chunk. A row is an object's shape with each part replaced by an atom,
a place, or `["module:path:kind"]` for what libraries own. Places and names are the only lists in a row.

A shape with a `key` is fingerprinted by that key alone. Its real parts are said to lie behind the key. They are walked
last, into a segment of their own, so that they cannot shift the places that fingerprints cover.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from types import FunctionType
from typing import Any

from nb_durable import locality
from nb_durable.analysis import Code, analyse_function
from nb_durable.state.describers import caches, containers, definitions, dispatch, standard
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.graph.incidentals import Incidental, Incidentals, with_this_process, without_cells
from nb_durable.state.graph.memo import Memo
from nb_durable.state.graph.node import BEHIND, Node, Ref
from nb_durable.state.inputs.origins import Origins
from nb_durable.state.values import atoms, library
from nb_durable.state.values.atoms import ATOMS
from nb_durable.state.values.chunks import ALONE, CHUNK, MANY, ItemChunk
from nb_durable.state.values.forms import FORMS
from nb_durable.state.values.leaves import LARGE, Data, Leaf, Packed
from nb_durable.state.values.shape import Handle, Named, Origin, Shape, existing
from nb_durable.state.values.stable_ids import stable_id

__all__ = ["BEHIND", "Node", "Ref", "Walk", "is_inline"]

_TEXTS = (str, bytes)
_DEFINITIONS = (type, FunctionType, caches.CACHED)
_CONTAINERS = frozenset({list, dict, set, containers.make_tuple})
_BUILT_IN = frozenset({list, dict, set, tuple})
_NONE: frozenset[str] = frozenset()
# Whatever reaches the namespace itself counts as code that may read any name.
_ANY_NAME = Code("", _NONE, _NONE, _NONE, _NONE, _NONE, _NONE, _NONE, dynamic=True)


def is_inline(obj: tuple[Any, ...], depth: int = 3) -> bool:
    """Whether a tuple is so plain that it counts as an atom."""
    if len(obj) >= MANY:
        return False
    for each in obj:
        kind = type(each)
        if not (kind in ATOMS or (depth and is_inline(each, depth - 1) if kind is tuple else is_atom(kind))):
            return False
    return True


class Walk:
    """`older` is a walk whose objects are referred to and not entered. With `saving`, shapes' keys are ignored."""

    def __init__(
        self,
        namespace: dict[str, Any],
        memo: Memo | None = None,
        *,
        older: Walk | None = None,
        saving: bool = False,
        origins: Origins | None = None,
        incidentals: Incidentals | None = None,
    ) -> None:
        self.namespace, self.memo, self.older, self.saving = namespace, memo, older, saving
        self.origins, self.incidentals = origins, incidentals
        self.segments: dict[str, list[Node]] = {}
        self.roots: dict[str, Any] = {}
        self.index: dict[int, Ref] = {}
        self.temporaries: dict[int, Node] = {}
        self.handles: list[Node] = []
        self.chunks: list[Node] = []
        self.codes: list[Code] = []
        self.local_codes: list[tuple[str, Code]] = []
        self.modules: dict[str, None] = {}
        self.named: dict[Named, list[str]] = {}  # the things in libraries that it has met, as they stand in a row
        self.by_name: Callable[[Any], Named | None] | None = None
        self._alike: dict[Hashable, list[object]] = {}
        self._keyed: deque[Node] = deque()
        self._pending: deque[Node] = deque()
        self._chunked: list[Node] = []
        # Chunks whose members something new may have come to hold.
        self.outdated: list[Node] = []
        self._segment = ""
        self._tokens: dict[str, str] = {}
        self._stamps: dict[tuple[str, Origin], str] = {}
        # For the parts of the node that is being expanded: their owner, and whether that is the node itself.
        self._owner: Node | None = None
        self._is_direct = False

    def add(self, segment: str, value: object) -> Any:
        """Walk all that `value` reaches, and return what stands for it in a row."""
        self.roots[segment] = encoded = self.encode_in(segment, (value,))[0]
        if self.incidentals:
            self.incidentals.note_files(self.segments[segment])
        return encoded

    def add_shape(self, segment: str, obj: object, shape: Shape) -> Node:
        """Walk `obj` as this shape, although it may have a place already."""
        self._enter(segment)
        if self.older and (ref := self.older.index.get(id(obj))):
            self._owner, self._is_direct = self.older.node(ref).owner, self.older.node(ref).is_direct
        node = self._node(obj, shape, False)
        self._drain()
        return node

    def reshape(self, node: Node, shape: Shape) -> None:
        """Give a node another shape, whose parts all have their places."""
        node.shape = shape
        self._expand(node)

    def encode_in(self, segment: str, items: Sequence[Any]) -> list[Any]:
        self._enter(segment)
        encoded = self._encode(items, None)
        self._drain()
        return encoded

    def look_behind(self) -> None:
        """Walk what lies behind keys."""
        while self._keyed:
            node = self._keyed.popleft()
            self._enter(BEHIND + node.ref[0])
            self._expand(node)
            self._drain()

    def node(self, ref: Ref) -> Node:
        return self.segments[ref[0]][ref[1]]

    def nodes(self) -> Iterator[Node]:
        return (node for segment in self.segments.values() for node in segment)

    def token(self, segment: str) -> str:
        """The fingerprint of one root, which also tells what it shares with the roots before it."""
        if segment not in self._tokens:
            rows = [self._hashed(node, node.key_row) for node in self.segments.get(segment, ())]
            self._tokens[segment] = atoms.digest((self.roots.get(segment), rows))
        return self._tokens[segment]

    def layout(self, segment: str) -> str:
        """Equal only if every place in the segment, and behind it, means the same."""
        behind = self.segments.get(BEHIND + segment)
        keyed = [node.row for node in self.segments.get(segment, ()) if node.key_row is not None]
        if not keyed:
            return self.token(segment)
        return atoms.digest((self.token(segment), keyed, [self._hashed(node, None) for node in behind or ()]))

    def sharing_behind(self) -> list[Any]:
        """The pairs of roots that share, behind keys, something that could be written to."""
        pairs = {
            (root, other)
            for node in self.nodes()
            if node.key_row is not None or node.ref[0].startswith(BEHIND)
            for root in [node.ref[0].removeprefix(BEHIND)]
            for ref in node.refs()
            if (other := ref[0].removeprefix(BEHIND)) != root and getattr(self.node(ref).shape, "fill", None)
        }
        return sorted(pairs)

    def register_members(self, refilled: Iterable[tuple[Node, Shape]], otherwise_changed: Iterable[Node]) -> None:
        """After code has run, index the members of chunks that something new may hold.

        Reference counts tell which those are, but only in a chunk that still has all of its members.
        """
        moved = {each for node in otherwise_changed for each in (node, *(node.chunks or {}).values())}
        described: set[Node] = set()  # the new shape of their container holds each item once more
        for node, shape in refilled:
            if type(node.obj) is ItemChunk and not node.obj.has_its_members():
                moved.add(node)
            for start, chunk in (node.chunks or {}).items():
                (described if chunk.obj.is_run_of(shape.state, start) else moved).add(chunk)
        self.outdated = []
        for node in self.chunks:
            if node in moved:
                self._register(node, range(len(node.obj.members())))
            elif node in described:
                self._register(node, node.obj.find_shared(more_holders=1))
            else:
                self.outdated.append(node)

    def register_shared(self) -> None:
        """Index the shared members of the other chunks. This waits until a new walk meets what could be one."""
        for node in self.outdated:
            self._register(node, node.obj.find_shared())
        self.outdated = []

    def keep_containers(self, memo: Memo, changed: Iterable[Node] = ()) -> None:
        """Spare the next walk the work of cutting up the large containers that have not changed."""
        stale = set(map(id, changed))
        for node in self._chunked:
            chunks = node.chunks or {}
            is_current = node.shape.make is not existing and stale.isdisjoint(map(id, (node, *chunks.values())))
            if chunks and is_current and not node.temporary:
                memo.keep(node.obj, node.shape, {start: each.obj for start, each in chunks.items()})

    def _register(self, node: Node, positions: Sequence[int]) -> None:
        """Index these members of a chunk. Most are never met again, so `_locate` works out their positions later."""
        if positions:
            members = map(node.obj.members().__getitem__, positions)
            self.index.update(zip(map(id, members), repeat([*node.ref, None])))

    def _locate(self, obj: object) -> Ref | None:
        """The place of an object that is in the index, with its position if it is a member."""
        ref = self.index.get(id(obj))
        if ref and ref[-1] is None:
            segment, ordinal, _ = ref
            for position, member in enumerate(map(id, self.node(ref).obj.members())):
                if member in self.index:
                    self.index[member] = [segment, ordinal, position]
        return self.index.get(id(obj))

    def _hashed(self, node: Node, row: Any) -> Any:
        shape = node.shape
        if isinstance(shape, Leaf):
            return shape.digest(), node.row
        if isinstance(shape, Handle):
            return shape.what, self._stamp(node.ref[0], shape.origin), node.row
        return row or node.row

    def _stamp(self, segment: str, origin: Origin) -> str:
        if self.origins and (segment, origin) not in self._stamps:
            self._stamps[segment, origin] = self.origins.of(segment, origin, self.segments[segment][0].obj)
        return self._stamps.get((segment, origin), "")

    def _enter(self, segment: str) -> None:
        self._segment, self._owner, self._is_direct = segment, None, False
        self._nodes = self.segments.setdefault(segment, [])

    def _node(self, obj: object, shape: object, temporary: bool) -> Node:
        if self.saving and type(shape) is Shape and shape.saved_as:
            shape = shape.saved_as()
        node = Node(obj, shape, [self._segment, len(self._nodes)], temporary, self._owner, self._is_direct)
        self._nodes.append(node)
        if not isinstance(shape, Leaf):
            self._pending.append(node)
        return node

    def _drain(self) -> None:
        pending = self._pending
        while pending:
            node = pending.popleft()
            shape = node.shape
            if shape.code is not None:
                self.codes.append(shape.code)
            if shape.key is None or self.saving or self._segment.startswith(BEHIND):
                self._expand(node)
            else:
                self._descend(node)
                node.key_row = (_name(shape.make), self._encode(shape.key, None))
                self._keyed.append(node)

    def _descend(self, node: Node) -> None:
        kind: type = type(node.obj)
        self._is_direct = kind not in _BUILT_IN and library.owns_instances(kind)
        is_inside = node.owner is not None and (kind in _BUILT_IN or library.is_container(kind))
        self._owner = node if self._is_direct else node.owner if is_inside else None

    def _expand(self, node: Node) -> None:
        shape = node.shape
        self._descend(node)
        if shape.make is None:
            self.handles.append(node)
            if self.saving:
                node.row = (None, None, (), ())
                return
        args, state = (*shape.args, *shape.hints) if self.saving and shape.hints else shape.args, shape.state
        encoded: tuple[Any, Any]
        is_record = self.incidentals and shape.holds and issubclass(type(node.obj), tuple)
        if (self._owner or self.saving or is_record) and (replaced := self._with_incidentals(node, args, state)):
            encoded = replaced
        elif len(state) >= MANY:
            encoded = self._encode(args, node), self._encode_many(state, node)
        elif len(args) >= MANY:
            encoded = self._encode_many(args, node), self._encode(state, node)
        else:
            encoded = self._encode(args, node) if args else (), self._encode(state, node) if state else ()
        node.row = (_name(shape.make), _name(shape.fill), *encoded)

    def _with_incidentals(self, node: Node, *halves: Sequence[Any]) -> tuple[Any, Any] | None:
        """The encoded `args` and `state`, if there is anything incidental in them."""
        if self.incidentals and self._owner:
            args, state = (self.incidentals.find(node, self._owner, each) if each else None for each in halves)
        elif self.incidentals:  # a library may keep its notes on a function in a named tuple
            args, state = map(without_cells, halves)
        elif self.saving and self.older and self.older.incidentals and self.older.incidentals.found_any:
            args, state = (self.older.incidentals.refer(node, each) for each in halves)
            state = with_this_process(node, state or halves[1]) or state
        elif self.saving and self.older and node.is_direct:
            args, state = None, with_this_process(node, halves[1])
        else:
            return None
        if args is None and state is None:
            return None
        # A copy holds each part once more, and the counts allow for that.
        return (
            (self._encode(halves[0], node) if args is None else self._encode(args, node, 1)) or (),
            (self._encode(halves[1], node) if state is None else self._encode(state, node, 1)) or (),
        )

    def _encode(self, items: Sequence[Any], parent: Node | None, copies: int = 0) -> list[Any]:
        # A part that only its parent's description holds is a temporary. In a real container there are none.
        counts = None
        if parent and not self.saving and (parent.temporary or not _holds_all(parent.shape)):
            counts, alone = (
                list(map(sys.getrefcount, items)),
                ALONE + copies + (parent.temporary and parent.shape.holds),
            )
        index, older = self.index, self.older.index if self.older else None
        encoded: list[Any] = []
        for item in items:
            kind = type(item)
            if kind in ATOMS:
                if kind not in _TEXTS or len(item) < LARGE:
                    encoded.append(item)
                    continue
            elif kind is tuple and is_inline(item):
                encoded.append(item)
                continue
            place = id(item)
            ref = index.get(place) or (older and older.get(place))
            if not ref:
                ref = self._meet(item, counts is not None and counts[len(encoded)] <= alone)
            elif ref[-1] is None:
                ref = (self.older if self.older and place not in index else self)._locate(item)
            encoded.append(ref)
        return encoded

    def _meet(self, obj: Any, temporary: bool) -> Any:
        kind = type(obj)
        if self.older and self.older.outdated and (kind in (list, dict, tuple) or kind in FORMS):
            self.older.register_shared()
            if ref := self.older._locate(obj):
                return ref
        if kind is Incidental:
            obj.ref = obj.ref or self._node(obj.value, obj.shape, False).ref
            return obj.ref
        shape: Any
        if kind is FunctionType:
            shape = dispatch.describe_function(obj, self.namespace)
        elif obj is self.namespace:
            shape = definitions.NAMESPACE
            self.codes.append(_ANY_NAME)
        elif kind is Named:
            shape = obj
        elif kind in _TEXTS:
            shape = self.memo.text(obj) if self.memo else Packed(obj)
        elif issubclass(kind, Leaf):
            shape, temporary = self.memo.data(obj) if self.memo and type(obj) is Data else obj, True
        else:
            shape = (self.memo and self.memo.shape(obj)) or dispatch.describe(obj)
        if shape is None:
            return obj  # an atom of a type not met before
        if type(shape) is not Named and issubclass(kind, _DEFINITIONS):
            shape = self._definition(obj) or shape
        if type(shape) is Named:
            self.modules[shape.module] = None
            if obj is globals:
                self.codes.append(_ANY_NAME)
            return self.named.setdefault(shape, [":".join(shape)])
        is_value = False
        if type(shape) is Shape:
            is_value = shape.value
            if shape.alike is not None and not self.saving and (ref := self._same_as(obj, shape.alike)):
                return ref
        node = self._node(obj, shape, is_value or temporary)
        if node.temporary:
            self.temporaries[id(obj)] = node
        if not is_value:
            self.index[id(obj)] = node.ref
        return node.ref

    def _same_as(self, obj: object, alike: Hashable) -> Ref | None:
        """The place of an earlier object that this one counts as."""
        with suppress(TypeError, RecursionError):  # it cannot be hashed, or is too deep to compare
            (found := self._alike.setdefault(alike, [])).append(obj)
            if ref := self.index.get(id(found[0])):
                self.index[id(obj)] = ref
                return ref
        return None

    def _definition(self, obj: Any) -> Named | None:
        """A local module's functions and classes are state, but new ones are never made from a record."""
        if is_function := type(obj) is FunctionType:
            standard.note_dispatcher(obj)
        module = definitions.home_of(obj) if is_function else getattr(obj, "__module__", None)
        if locality.is_local(module):
            self.modules[str(module)] = None
            if self.saving:
                return library.own_name(obj, module, getattr(obj, "__qualname__", None))
            if is_function:
                self.local_codes.append((str(module), analyse_function(obj.__code__)))
        return self.by_name(obj) if self.by_name else None

    def _encode_many(self, items: Sequence[Any], parent: Node) -> list[Any]:
        if self.older:
            self.older.register_shared()
        known = self.memo.chunks(parent.obj, parent.shape, items) if self.memo else {}
        before = self.older.chunks_of(parent.obj) if self.older and self.saving else {}
        parent.chunks = {}
        self._chunked.append(parent)
        encoded: list[Any] = []
        for start in range(0, len(items), CHUNK):
            if start in before and before[start].obj.is_run_of(items, start):
                encoded.append(before[start].ref)
                continue
            chunk = known.get(start) or ItemChunk.of(items, start, 1 + parent.shape.holds, is_atom, dispatch.form_of)
            shared = chunk and (chunk.find_shared() if chunk.shared is None else chunk.shared)
            if chunk is None or (shared and not self._unseen(chunk, shared)):
                # A list, because the slice of a whole tuple is no copy, and the counts allow for one.
                encoded += self._encode([*items[start : start + CHUNK]], parent, 1)
                continue
            parent.chunks[start] = node = self._node(chunk, chunk, False)
            node.row = (None, None, self._encode((chunk.cls, chunk.form), None), ())
            self.chunks.append(node)
            self._register(node, shared or ())
            encoded.append(node.ref)
        return encoded

    def _unseen(self, chunk: ItemChunk, positions: Sequence[int]) -> bool:
        members = map(chunk.members().__getitem__, positions)
        places = [id(each) for each in members if type(each) is not tuple or not is_inline(each)]
        walks = [self, self.older] if self.older else [self]
        return len(set(places)) == len(places) and all(walk.index.keys().isdisjoint(places) for walk in walks)

    def chunks_of(self, obj: object) -> dict[int, Node]:
        ref = self.index.get(id(obj))
        return (self.node(ref).chunks or {}) if ref and len(ref) == 2 else {}


def _holds_all(shape: Shape) -> bool:
    return shape.lasting or shape.make in _CONTAINERS


_NAMES: dict[Any, str | None] = {None: None}


def _name(function: Any) -> str | None:
    """How a `make` or a `fill` stands in a row."""
    try:
        return _NAMES[function]
    except KeyError:
        name = _NAMES[function] = ":".join(stable_id(function.__module__, function.__qualname__))
        return name
