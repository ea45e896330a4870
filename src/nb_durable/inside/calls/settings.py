"""What the notebook has set in the libraries that a recorded call uses, which is part of what identifies the call."""

from __future__ import annotations

from collections.abc import Iterable
from types import ModuleType

from nb_durable.inside.calls.reach import Found
from nb_durable.locality import attributes_of, is_a
from nb_durable.state import Scope


class CallSettings:
    """What calls themselves set does not count: a replayed call does not set it again."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._libraries: dict[str, frozenset[str]] = {}  # by the digest of a function
        self._tokens: dict[frozenset[str], str] = {}  # as they count
        self._left: dict[frozenset[str], str] = {}  # as the last call left them

    def token(self, function: str, found: Iterable[Found], imports: Iterable[str], *, ordered: bool) -> str:
        """Empty where nothing is set. Calls from threads or tasks go by the settings that the first one found."""
        if (libraries := self._libraries.get(function)) is None:
            modules = {name.partition(".")[0] for name in (*imports, *(_home_of(each.value) for each in found))}
            libraries = self._libraries[function] = frozenset(modules - {"", "builtins", "__main__", "nb_durable"})
        if not libraries:
            return ""
        if ordered or libraries not in self._tokens:
            now = self._scope.setup_of(libraries)
            if now != self._left.get(libraries):
                self._tokens[libraries] = self._left[libraries] = now
        return self._tokens[libraries]

    def after_call(self, *, ordered: bool) -> None:
        if ordered:
            self._left = {libraries: self._scope.setup_of(libraries) for libraries in self._left}


def _home_of(value: object) -> str:
    if is_a(value, ModuleType):
        return str(attributes_of(value).get("__name__"))
    return str(getattr(value if callable(value) else type(value), "__module__", None) or "")
