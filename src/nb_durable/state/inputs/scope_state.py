"""What is known about the notebook's namespace from one cell to the next, and fingerprints of its values."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from nb_durable.inputs import InputKind
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.graph.incidentals import Incidentals
from nb_durable.state.graph.memo import Memo
from nb_durable.state.graph.walk import Walk, is_inline
from nb_durable.state.inputs.library_values import LibraryValues
from nb_durable.state.inputs.origins import Origins
from nb_durable.state.inputs.reach import CodeReach
from nb_durable.state.process.tracker import Process
from nb_durable.state.setup.ledger import UNTOUCHED, Ledger, token_for
from nb_durable.state.setup.watch import SetUpWatch
from nb_durable.state.values import atoms


class ScopeState:
    """The part of a `Scope` that reading, capture and restore share."""

    def __init__(self, namespace: dict[str, Any], hidden: Callable[[str], bool]) -> None:
        self.namespace, self.hidden = namespace, hidden
        self.memo, self.origins, self.library_values = (
            Memo(),
            Origins(namespace, self.fingerprint),
            LibraryValues(namespace),
        )
        # The fingerprint that a restored value has, and the one that it had when it was recorded.
        self.aliases: dict[str, str] = {}
        self.leftovers: Collection[str] = ()  # what an earlier execution of the present cell has bound
        self.process = Process(self.fingerprint)
        self.ledger = Ledger(self.fingerprint)
        self.setup = SetUpWatch(namespace, self.ledger)
        self.asked_for: list[str] = []  # the modules loaded in this cell, other than by another import

    def setup_of(self, libraries: Collection[str]) -> str:
        """Stands for all that the notebook has set in these libraries. Empty if that is nothing."""
        found: list[object] = [*self.process.options_of(libraries)]
        self.setup.catch_up()
        if not self.ledger.is_empty():
            with self.setup.quiet():
                token = token_for(libraries, self.ledger.tokens())
            found += [token] * (token != UNTOUCHED)
        return atoms.digest(found) if found else ""

    def unread_logs(self, walk: Walk) -> str:
        """Stands for the handlers in memory that the walk does not reach, but that a library may log to."""
        handlers = self.library_values.get(InputKind.SHARED.key("logging"))
        unread = [each for each in handlers if id(each) not in walk.index]
        return self.fingerprint(unread) if unread else ""

    def new_walk(self, older: Walk | None = None) -> Walk:
        """For what a step reads."""
        incidentals = Incidentals(self.origins, self._measure, is_followed=True)
        return Walk(self.namespace, self.memo, older=older, origins=self.origins, incidentals=incidentals)

    def _measure(self, value: object) -> str:
        return self.fingerprint(value, exact=True)

    def token_alone(
        self, name: str, *, older: Walk | None = None, aliased: bool = True, met: set[int] | None = None
    ) -> str:
        """The fingerprint of one variable, apart from what functions in it may read. Its objects are added to `met`."""
        walk = self.new_walk(older)
        walk.add(key := InputKind.VARIABLE.key(name), self.namespace[name])
        token = walk.token(key)
        if met is not None:
            met.update(place for place in walk.index if place not in walk.temporaries)
        return self.aliases.get(token, token) if aliased else token

    def fingerprint(self, value: object, *, exact: bool = False) -> str:
        """Of a value with all that it reaches: for a function, its code, its closure and the globals that it reads.

        Unless `exact`, a client's timeouts and connections are left out.
        """
        if is_plain(value):
            return atoms.digest(value)
        incidentals = None if exact else Incidentals(self.origins, self._measure, is_followed=False)
        walk = Walk(self.namespace, origins=self.origins, incidentals=incidentals)
        walk.add("value:", value)
        reach = CodeReach(walk, self.hidden, self.library_values)
        unbound = [name for name, bound in reach.names.items() if not bound]
        if incidentals:
            unbound += (self._measure(each.value) for each in incidentals.patience_used(walk.nodes(), reach.attributes))
        return atoms.digest(([(root, walk.token(root)) for root in walk.roots], unbound))


def is_plain(value: Any) -> bool:
    return is_atom(type(value)) or (type(value) is tuple and is_inline(value))
