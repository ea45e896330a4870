"""What a function does to dotted paths that start at a global, or at a module that it imports for itself."""

from __future__ import annotations

import dis
from collections.abc import Sequence

from nb_durable.analysis.facts import FILLERS, IMPORTED, Facts

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


def use_of(following: Sequence[dis.Instruction]) -> str:
    """Of the value just loaded: the attribute asked of it, or the instruction that changes an item of it, or ""."""
    above = 0  # how many values lie on the stack above it
    for each in following:
        if above == 0 and each.opname in _ATTRIBUTES:
            return str(each.argval)
        if above == 1 and each.opname in ("STORE_SUBSCR", "DELETE_SUBSCR"):
            return each.opname
        if above == 2 and each.opname == "STORE_SLICE":  # from Python 3.12
            return "STORE_SUBSCR"
        above += dis.stack_effect(each.opcode, each.arg)
        if above < 1 or each.opcode in JUMPS or each.opname in ("COPY", "SWAP"):
            break
    return ""


def gather(everything: Sequence[dis.Instruction], facts: Facts) -> None:
    """Note what it may assign and fill."""
    instructions = [each for each in everything if each.opname != "EXTENDED_ARG"]
    imported = _own_imports(instructions)
    path: list[str] = []  # the global and its attributes just loaded
    by_function = False
    for index, each in enumerate(instructions):
        name = each.argval
        if path and each.opname in _ATTRIBUTES:
            path.append(name)
        else:
            if path:
                _note(path, instructions[index : index + 64], facts, by_function=by_function)
            by_function = path in (["setattr"], ["delattr"])
            if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                path = [name]
            elif "LOAD_FAST" in each.opname or each.opname == "LOAD_DEREF":
                path = [*imported.get(_last(name), ())]
            else:
                path = []


def _note(path: list[str], following: Sequence[dis.Instruction], facts: Facts, *, by_function: bool) -> None:
    first = following[0]
    names_it = by_function and first.opname == "LOAD_CONST" and isinstance(first.argval, str)
    if names_it or first.opname in ("STORE_ATTR", "DELETE_ATTR"):
        facts.assigned.add(".".join([*path, first.argval]))
    elif first.opname == "COPY" and following[1].opname == "LOAD_ATTR":  # as in `a.b += 1`
        facts.assigned.add(".".join([*path, following[1].argval]))
    elif len(path) > 2 and path[-1] in FILLERS:
        facts.filled.add(".".join(path[:-1]))
    elif len(path) > 1 and use_of(following).endswith("_SUBSCR"):
        facts.filled.add(".".join(path))


def _last(names: str | tuple[str, ...]) -> str:
    """From Python 3.13 one instruction may load two locals."""
    return names if isinstance(names, str) else names[-1]


def _own_imports(instructions: Sequence[dis.Instruction]) -> dict[str, list[str]]:
    """The path of each local name that an import binds."""
    found: dict[str, list[str]] = {}
    module: list[str] = []
    path: list[str] = []
    takes_names = False
    for index, each in enumerate(instructions):
        if each.opname == "IMPORT_NAME":
            module = f"{IMPORTED}{each.argval}".split(".")
            path, takes_names = module[:1], instructions[index - 1].argval is not None
        elif each.opname == "IMPORT_FROM":
            path = [*module, each.argval] if takes_names else module
        elif path and each.opname.startswith("STORE_"):
            found[each.argval if isinstance(each.argval, str) else each.argval[0]], path = path, []
    return found
