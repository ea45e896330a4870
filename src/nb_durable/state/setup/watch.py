"""Watches the user's code as it executes, and enters what it sets in the ledger."""

from __future__ import annotations

import ast
import builtins
import importlib.util
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from types import FrameType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

from nb_durable.faults import contained
from nb_durable.locality import attributes_of, is_a
from nb_durable.patching import Patcher
from nb_durable.state.adapters.setting import GONE
from nb_durable.state.describers.containers import flatten
from nb_durable.state.setup import places, plug_ins
from nb_durable.state.setup.calls import (
    Conduct,
    Probe,
    SetUpCall,
    copy_of,
    is_named_as_setter,
    is_question,
    key_of,
    may_be_a_setting,
)
from nb_durable.state.setup.finder import Finder, Target, TargetsByCall
from nb_durable.state.setup.ledger import UNKNOWN, Ledger
from nb_durable.state.setup.loans import Loan, LoanReport
from nb_durable.state.setup.places import ITEM, Place, is_same
from nb_durable.state.setup.rewriting import USED, WATCH, Rewriter
from nb_durable.state.setup.scopes import Aliases, NameScope, identify, is_users
from nb_durable.state.setup.sketch import Definition, Sketch, parse
from nb_durable.state.values.atoms import ATOMS
from nb_durable.state.values.chunks import identical

_MOST_CALLS = 200  # of one function in one cell: beyond that a loop is not slowed
_MOST_ANSWERS = 8  # that one cell may take from a native setter
_MOST_COPIES = 1000  # a loop may make a new closure each time


class _Begun(NamedTuple):
    call: SetUpCall
    key: object
    given: object  # the arguments themselves, which it may change
    caller: FrameType
    probe: Probe
    is_dropped: bool
    decorated: tuple[type, dict[str, Any]] | None = None  # the class, with its members


class SetUpWatch:
    def __init__(self, namespace: dict[str, Any], ledger: Ledger) -> None:
        self._namespace, self._ledger = namespace, ledger
        self.aliases: Aliases = {}
        self.quiet: Callable[[], AbstractContextManager[object]] = nullcontext  # around our own use of files
        self._by_call: TargetsByCall = {}
        self._sketches: list[Sketch] = []  # a cell may execute others
        self._before: dict[Target, Any] = {}
        self._lent: set[Target] = set()
        self._rewriter = Rewriter(self.aliases)
        self._begun: _Begun | None = None
        self._decorator: list[object] = []
        self.unwatched: set[str] = set()  # the text of callees that have been probed enough in this cell
        self._copies: dict[FunctionType, object] = {}
        self._callees: dict[tuple[str, str], tuple[object, Place | None]] = {}
        self._probed, self._asked, self._judged = Counter[Place](), Counter[Place](), set[object]()
        self._modules, self._is_incomplete, self._thread = 0, False, 0
        self._contained = contained(ledger.faults.append)
        self._imports_read: set[str] = set()
        self._made_by_hand: list[ModuleType] = []
        self._patcher = Patcher()
        self._patcher.around(importlib.util, "module_from_spec", self._make_module)

    def close(self) -> None:
        self._patcher.undo()
        if vars(builtins).get(WATCH) is self:
            delattr(builtins, WATCH)

    @contextmanager
    def watching(self, statements: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
        """Gives the statements to execute in their place."""
        sketch, outer, written = None, len(self._sketches), statements
        with self.quiet(), self._contained:
            vars(builtins)[WATCH], self._thread = self, threading.get_ident()
            self._sketches.append(sketch := Sketch(statements))
            statements = self._rewriter.cell(statements, self._find(sketch, self._namespace))
        try:
            yield statements
        finally:
            self._stop_probe()
            with self.quiet(), self._contained:
                self.catch_up()
                self._read_imports(written)
                while self._made_by_hand:
                    self._read_module_made_by_hand(attributes_of(self._made_by_hand.pop()))
            del self._sketches[outer:]
            if not outer:
                self._before, self._callees, self._rewriter = {}, {}, Rewriter(self.aliases)
                for each in self._probed, self._asked, self._judged, self.unwatched, self._copies:
                    each.clear()

    def catch_up(self) -> None:
        """Enter what has been set so far."""
        if threading.get_ident() != self._thread:  # another thread would find other values in a thread-local
            return
        self._compare()
        if self._sketches and (self._is_incomplete or self._modules != len(sys.modules)):
            self._find(self._sketches[-1], self._namespace, late=True)

    def loaded(self, module: ModuleType) -> None:
        """A local module's own statements have executed. An import repeats its calls, so they are only inputs."""
        with self.quiet(), self._contained:
            finder = Finder(self.aliases, self._by_call)
            statements = plug_ins.on_import(plug_ins.source_of(vars(module)))
            self._read_imports(statements)
            statements = [each for each in statements if not isinstance(each, Definition | ast.ClassDef)]
            self._find(Sketch(statements), vars(module), finder, late=True)
            self._ledger.on_import[module.__name__] = [
                (place, _spelt(call, scope)) for place, call, scope in finder.effects
            ]

    def _read_imports(self, statements: list[ast.stmt]) -> None:
        for name in set(plug_ins.imported_by(statements)) - self._imports_read:
            self._imports_read.add(name)
            if hosts := plug_ins.hosts_of(name):
                self._ledger.plug_ins[name] = hosts

    def _make_module(self, make: Callable[..., ModuleType], *args: Any, **kwargs: Any) -> ModuleType:
        module = make(*args, **kwargs)
        if is_users(sys._getframe(2).f_globals.get("__name__")):
            self._made_by_hand.append(module)
        return module

    def _read_module_made_by_hand(self, names: dict[str, Any]) -> None:
        """No import would execute it again."""
        name, source = str(names.get("__name__")), plug_ins.source_of(names)
        if hosts := plug_ins.libraries_set_by(source, names):
            text = ast.dump(ast.Module(parse(source), []))
            self._ledger.on_import[name] = [((host,), text) for host in sorted(hosts)]
            self._ledger.unrepeatable.append(
                f"a replay cannot repeat `exec_module` of `{name}`, which sets something up"
            )

    def _find(
        self, sketch: Sketch, names: dict[str, Any], finder: Finder | None = None, *, late: bool = False
    ) -> NameScope:
        """`late`: the code has executed, so a place that only now comes into sight may have been set already."""
        finder, ledger = finder or Finder(self.aliases, self._by_call), self._ledger
        scope = finder.read_users(sketch, names)
        self._modules, self._is_incomplete = len(sys.modules), finder.is_incomplete
        ledger.makers |= finder.callees
        ledger.unrepeatable += (f"a replay cannot repeat {what}" for what in finder.unrepeatable)
        ledger.claim([target.place for target in finder.targets])
        self._lent |= finder.lent
        self._before |= {target: _look(target) for target in self._lent - self._before.keys() - finder.targets}
        for target in finder.targets - self._before.keys():
            self._before[target] = value = _look(target)
            if late and target.from_user and not target.is_table and value is not GONE:
                ledger.add_place(target.place, UNKNOWN)
        for value, place, *_ in scope.assigned.values():
            is_object = not (value is GONE or type(value) in ATOMS or callable(value) or is_a(value, ModuleType))
            if place and is_object and not places.is_spared(place):
                self.aliases[id(value)] = value, place
        return scope

    def _compare(self) -> bool:
        """Returns whether something that the user gave has been stored."""
        stored = False
        for target, before in list(self._before.items()):
            if is_same(now := _look(target), before):
                continue
            self._before[target], stored = now, stored or target.from_user
            changed = {target.place: before}
            if target.is_table:
                keys = (key for key in before | now if not is_same(before.get(key, GONE), now.get(key, GONE)))
                changed = {(*target.place, (ITEM, key)): before.get(key, GONE) for key in keys}
            for place, original in changed.items():
                self._ledger.add_place(place, original)
        return stored

    # Rewritten code calls these.

    def imported(self) -> None:
        if self._sketches and self._modules != len(sys.modules) and threading.get_ident() == self._thread:
            with self.quiet(), self._contained:
                self._by_call.clear()
                self._find(self._sketches[-1], self._namespace)

    def copy(self, function: Any, *args: Any) -> Any:
        is_kept = type(function) in (FunctionType, type) and not args
        if is_kept and function in self._copies:
            return self._copies[function]
        with self.quiet(), self._contained:
            made = self._rewriter.copy(function, args)
            if is_kept and len(self._copies) < _MOST_COPIES:
                self._copies[function] = made
            return made
        return function

    def begin(self, text: str, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not callable(callee):
            return callee  # calling it raises the usual error
        if type(callee) is partial:
            callee, args, kwargs = callee.func, (*callee.args, *args), callee.keywords | kwargs
        if (copy := self.copy(callee, *args)) is not callee:
            return partial(copy, *args, **kwargs)
        call = partial(callee, *args, **kwargs)
        if self._sketches and threading.get_ident() == self._thread:
            self._stop_probe()
            with self.quiet(), self._contained:
                begun = self._prepare(text, callee, args, kwargs, sys._getframe(1))
                if isinstance(begun, Loan):
                    return begun.around(call)
                self._begun = begun
            if self._begun:
                sys.setprofile(self._begun.probe)
        return call

    def end(self, result: object) -> object:
        if type(result) is LoanReport:
            result, keeper = result.read()
            with self.quiet(), self._contained:
                if keeper and not self._compare():
                    self._ledger.unrepeatable.append(f"a replay cannot repeat `{keeper}`, which keeps its argument")
        if (begun := self._begun) and begun.caller is sys._getframe(1):
            self._stop_probe()
            with self.quiet(), self._contained:
                if not (begun.decorated and _has_altered(*begun.decorated, result)):
                    self._judge(begun, result)
        return result

    def decorator(self, decorator: object) -> object:
        """With `before_decorator` beneath it and `end` above, a class's decorator is watched as a call is."""
        self._decorator.append(decorator)
        return decorator

    def before_decorator(self, text: str) -> Callable[[Any], Any]:
        return partial(self._begin_decorator, text, self._decorator.pop())

    def _begin_decorator(self, text: str, decorator: Any, cls: Any) -> Any:
        if is_a(cls, type) and self._sketches and threading.get_ident() == self._thread:
            self._stop_probe()
            with self.quiet(), self._contained:
                call = partial(decorator, cls)  # which takes a partial apart
                if str(getattr(call.func, "__module__", "")).partition(".")[0] not in sys.stdlib_module_names:
                    begun = self._prepare(text, call.func, call.args, call.keywords, sys._getframe(1))
                    if isinstance(begun, _Begun):
                        self._begun = begun._replace(decorated=(cls, dict(vars(cls))))
            if self._begun:
                sys.setprofile(self._begun.probe)
        return cls

    def _stop_probe(self) -> None:
        self._begun = None
        if type(sys.getprofile()) is Probe:
            sys.setprofile(None)

    def _prepare(self, text: str, callee: Any, args: Any, kwargs: Any, caller: FrameType) -> _Begun | Loan | None:
        place = self._place_of(text, callee, caller)
        if not place or self._probed[place] > _MOST_CALLS:
            self.unwatched.add(text)
            return None
        if loan := Loan.of(text.removesuffix(USED), callee, (*args, *kwargs.values())):
            self._probed[place] += 1
            self._compare()
            return loan
        try:
            key = place, key_of((args, kwargs))
        except (ValueError, RecursionError):
            self._probed[place] += 1 if not text.endswith(USED) else _MOST_CALLS // 4
            return None
        if key in self._judged:
            self._probed[place] += text.endswith(USED) and not is_named_as_setter(place)  # a loop regains its speed
            if known := self._ledger.calls.get(key):
                self._ledger.add_call(known)
            return None
        if sys.getprofile():
            self._ledger.unrepeatable += [f"`{text}` could not be watched under a profiler"] * (not text.endswith(USED))
            return None
        self._compare()
        self._probed[place] += 1
        call = SetUpCall(place, copy_of(args), copy_of(kwargs), is_input=True)
        probe = Probe(callee, (*args, *kwargs.values()), SetUpWatch.end.__code__)
        return _Begun(call, key, (args, kwargs), caller, probe, is_dropped=not text.endswith(USED))

    def _place_of(self, text: str, callee: object, caller: FrameType) -> Place | None:
        site = (caller.f_code.co_filename, text)
        if site not in self._callees or not is_same(self._callees[site][0], callee):
            scope = NameScope(self._sketches[-1], caller.f_globals, self.aliases)
            if caller.f_locals is not caller.f_globals:
                scope.names = caller.f_globals | dict(caller.f_locals)
            place = scope.resolve(ast.parse(text, mode="eval").body).place or identify(callee, self.aliases).place
            leads_there = place and not places.is_spared(place) and is_same(places.read(place), callee)
            self._callees[site] = callee, place if leads_there else None
            self.imported()  # a lazy module's functions come into sight only now
        return self._callees[site][1]

    def _judge(self, begun: _Begun, result: object) -> None:
        call, probe, ledger = begun.call, begun.probe, self._ledger
        conduct, is_visible, name = probe.conduct(), self._compare(), places.dotted(call.callee)
        is_for_result = not (begun.is_dropped or is_named_as_setter(call.callee) or result is None)
        if is_for_result and not probe.may_be_a_native_setter(result):  # the finder follows what Python can see
            self._probed[call.callee] += _MOST_CALLS // 4
            return
        if is_for_result:
            self._asked[call.callee] += 1
            if self._asked[call.callee] > _MOST_ANSWERS:  # it computes, as a hash does for each word
                self._probed[call.callee] += _MOST_CALLS
                ledger.forget_calls(call.callee)
                return
        is_for_effect = result is None or any(callable(each) and each is result for each in call.args)
        if is_named_as_setter(call.callee):
            is_for_effect |= may_be_a_setting(result) or type(result) in (dict, tuple)
        elif not is_question(call.callee):
            is_for_effect |= probe.may_be_a_native_setter(result)
        is_input = not is_visible and (is_for_effect or probe.has_set_something())
        if known := ledger.calls.get(begun.key):  # to make it again changes nothing
            is_input = known.is_input
        self._judged.add(begun.key)
        if conduct is Conduct.ACTED or not _is_unchanged(begun):
            self._probed[call.callee] += _MOST_CALLS // 4  # it has shown what it is for
        elif conduct is Conduct.COSTLY:
            self._probed[call.callee] += _MOST_CALLS // 20
            if is_input and (known or probe.may_have_set_something()):
                ledger.unrepeatable.append(f"a replay cannot repeat `{name}`, which reads files or takes time")
                ledger.add_call(call)
        elif self._probed[call.callee] <= _MOST_CALLS:
            if is_input or is_visible or known or (begun.is_dropped and probe.may_return_what_it_replaced(result)):
                ledger.add_call(call._replace(is_input=is_input))
        elif is_input:
            ledger.unrepeatable.append(f"it called `{name}` in too many ways for a replay to repeat")
        else:  # the values are all that is kept
            ledger.forget_calls(call.callee)


def _spelt(call: ast.Call, scope: NameScope) -> tuple[object, ...]:
    """Its text, and the plain values that it names."""
    values = (scope.resolve(part).value for part in ast.walk(call) if isinstance(part, ast.Name | ast.Attribute))
    return ast.unparse(call), *(value for value in values if type(value) in ATOMS)


def _has_altered(cls: type, members: dict[str, Any], result: object) -> bool:
    """Then that was the decorator's purpose, and the record has it. To repeat it might do harm."""
    return result is not cls or not identical(flatten(members.items()), flatten(vars(cls).items()))


def _is_unchanged(begun: _Begun) -> bool:
    with suppress(ValueError):
        return (begun.call.callee, key_of(begun.given)) == begun.key
    return False


def _look(target: Target) -> Any:
    value = places.read(target.place)
    if target.is_table and type(value) is MappingProxyType:  # of a class
        return dict(value)
    return (dict(dict.items(value)) if is_a(value, dict) else {}) if target.is_table else value
