"""The facts about a function, from its byte code: its source may be gone."""

from __future__ import annotations

import dis
import inspect
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import dropwhile, pairwise
from types import CodeType
from typing import Any

from nb_durable.analysis import paths
from nb_durable.analysis.facts import NAMESPACE_MODULE, REBINDER, Code, Facts, digest_of
from nb_durable.analysis.magics import MAGIC_CALLS, SHELL_CALLS, Magic
from nb_durable.analysis.strings import names_in, names_outside_prose

# These come and go with the layout of the source, or only prepare a call.
_PADDING = frozenset({"NOP", "EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOT_TAKEN"})
_GLOBAL_USES = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL"})
_ATTRIBUTE_USES = frozenset({"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM"})
_KIND_FLAGS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)

_Span = tuple[tuple[int, int], tuple[int, int]]


@lru_cache(maxsize=4096)
def analyse_function(code: CodeType) -> Code:
    """Analyse a function and all that is nested in it. The digest ignores file name and line numbers."""
    listing: Any = dis.Bytecode(code)  # the stubs lack exception_entries
    everything = list(listing)
    instructions = [each for each in everything if each.opname not in _PADDING]
    handlers = listing.exception_entries
    facts = Facts()
    paths.gather(everything, facts)
    reads: set[str] = set()
    words: set[str] = set()
    bound: set[str] = set()
    branches = [each.offset for each in instructions if each.opcode in paths.JUMPS] + [each.start for each in handlers]
    straight_until = min(branches, default=len(code.co_code))

    for index, each in enumerate(everything):
        name = each.argval
        if each.opname in _GLOBAL_USES:
            if name not in bound:
                reads.add(name)
            if name in ("globals", "eval", "exec"):
                facts.dynamic |= name != "globals" or not _only_written(everything[index + 1 : index + 64])
        elif each.opname in _ATTRIBUTE_USES:
            facts.attributes.add(name)
        elif each.opname == "IMPORT_NAME":
            facts.imports.add(name)
        if each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            facts.binds.add(name)
            if each.offset < straight_until:
                bound.add(name)

    strings = list(_strings(code, instructions))
    for text in strings:
        words.update(names_in(text))
    if REBINDER in reads:
        facts.pieces |= words
    if "get_ipython" in reads and facts.attributes & (SHELL_CALLS | MAGIC_CALLS):
        reads |= words
        facts.dynamic |= any(Magic(name, line).dynamic for name, line in pairwise(strings))
    if "modules" in facts.attributes and (NAMESPACE_MODULE in strings or "__name__" in reads):
        facts.dynamic = True

    code_words = {name for text in strings if not text.isidentifier() for name in names_outside_prose(text)}
    code_words.update(_lone_arguments(code, instructions))
    code_words.difference_update(code.co_varnames, code.co_cellvars, code.co_freevars)
    if code.co_qualname.startswith("__create_fn__."):  # a dataclass's method, whose strings spell its fields
        code_words.clear()

    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = analyse_function(constant)
            facts.include(inner)
            reads |= inner.reads
            words |= inner.words
            code_words |= inner.code_words
    found = facts.code(_digest(code, instructions, handlers), reads, words, set())
    return replace(found, code_words=frozenset(code_words)) if code_words else found


def _lone_arguments(code: CodeType, instructions: Sequence[dis.Instruction]) -> Iterator[str]:
    """Names that a method is given as its one argument, as in `con.table("sales")`."""
    for method, argument, call in zip(instructions, instructions[1:], instructions[2:], strict=False):
        is_call = method.opname in _ATTRIBUTE_USES and argument.opcode in dis.hasconst and call.opname == "CALL"
        if is_call and not hasattr(dict, method.argval) and isinstance(name := _constant(code, argument), str):
            yield from filter(str.isidentifier, [name])


def _strings(code: CodeType, instructions: Sequence[dis.Instruction]) -> Iterator[str]:
    """The strings that the code loads, but for prose and lone names used as keys. A docstring is not loaded."""
    prose = _printed(instructions)
    for each, following in zip(instructions, [*instructions[1:], instructions[0]], strict=True):
        if each.opcode not in dis.hasconst or each.opname == "KW_NAMES" or following.opname == "CALL_KW":
            continue
        if each.offset in prose:
            continue
        is_key = following.opname in ("BINARY_SUBSCR", "STORE_SUBSCR") or following.argrepr == "[]"  # as in 3.14
        pending = [_constant(code, each)]
        while pending:
            value = pending.pop()
            if isinstance(value, tuple | frozenset):
                pending.extend(value)
            elif isinstance(value, str) and not (is_key and value.isidentifier() and value != NAMESPACE_MODULE):
                yield value


def _printed(instructions: Sequence[dis.Instruction]) -> set[int]:
    """The offsets of instructions whose innermost enclosing call, in the source, is one of `print`."""
    spans = {each.offset: span for each in instructions if (span := _span(each))}
    prints = [each for each in instructions if each.opname == "LOAD_GLOBAL" and each.argval == "print"]
    starts = {spans[each.offset][0] for each in prints if each.offset in spans}
    printed: set[int] = set()
    calls: list[_Span] = []
    for each in reversed(instructions if starts else ()):
        if span := spans.get(each.offset):
            while calls and not (calls[-1][0] <= span[0] and span[1] <= calls[-1][1]):
                calls.pop()
            if each.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
                calls.append(span)
            elif calls and calls[-1][0] in starts:
                printed.add(each.offset)
    return printed


def _span(instruction: dis.Instruction) -> _Span | None:
    place: Any = instruction.positions
    return None if None in place else ((place.lineno, place.col_offset), (place.end_lineno, place.end_col_offset))


def _constant(code: CodeType, instruction: dis.Instruction) -> object:
    return code.co_consts[instruction.arg or 0]


def _only_written(following: Sequence[dis.Instruction]) -> bool:
    """Whether the `globals` just loaded is used as in `globals()[key] = value` or `globals().update(…)`."""
    call, *rest = dropwhile(lambda each: each.opname in _PADDING, following)
    return call.opname == "CALL" and paths.use_of(rest) in ("STORE_SUBSCR", "update")


def _digest(code: CodeType, instructions: Sequence[dis.Instruction], handlers: Sequence[Any]) -> str:
    offsets = [each.offset for each in instructions]
    body: list[object] = []
    for each in instructions:
        if each.opcode in paths.JUMPS:
            body.append((each.opname, bisect_left(offsets, each.argval)))
        elif each.opcode in dis.hasconst:
            body.append((each.opname, _canonical(_constant(code, each))))
        elif each.opname == "STORE_NAME" and each.argval == "__firstlineno__":
            body.pop()
        else:
            body.append((each.opname, each.arg))
    ranges = [[bisect_left(offsets, offset) for offset in (each.start, each.end, each.target)] for each in handlers]
    signature = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _KIND_FLAGS)
    names = (code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    return digest_of((signature, names, body, ranges))


def _canonical(constant: object) -> object:
    if isinstance(constant, CodeType):
        return ["code", analyse_function(constant).digest]
    if isinstance(constant, frozenset):
        return ["set", *sorted(digest_of(_canonical(member)) for member in constant)]
    if isinstance(constant, tuple):
        return tuple(map(_canonical, constant))
    if isinstance(constant, slice):
        return ["slice", constant.start, constant.stop, constant.step]
    return constant
