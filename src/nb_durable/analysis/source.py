"""The facts about a cell, as IPython's transformer leaves it."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from nb_durable.analysis.expressions import Rest, is_call_of, text_of
from nb_durable.analysis.facts import RUN_MAGIC, Code, digest_of
from nb_durable.analysis.magics import MAGIC_CALLS, SHELL_CALLS, Magic, MagicScope, expanded_names
from nb_durable.analysis.statements import Statements
from nb_durable.analysis.strings import words_in


def analyse(source: str, transform: Callable[[str], str]) -> Code:
    """Analyse Python source; `transform` turns the body of a magic into Python. Raises SyntaxError."""
    with warnings.catch_warnings(action="ignore"):  # the user sees them when the cell itself is compiled
        cell = _Cell(transform, all_swallow=False)
        code = replace(cell.names.code(cell.run(source)), source=source)
        if not cell.presumed:
            return code
        cell = _Cell(transform, all_swallow=True)
        return replace(code, if_swallowed=cell.names.code(cell.run(source)))


class _Cell(Statements):
    def __init__(self, transform: Callable[[str], str], *, all_swallow: bool) -> None:
        super().__init__(all_swallow=all_swallow)
        self._transform = transform

    def run(self, source: str) -> str:
        """Walk the source and give its digest."""
        tree = ast.parse(source)
        self.walk(*tree.body)
        return digest_of((_flatten(tree), _is_silenced(tree, source)))

    def visit_Call(self, node: ast.Call) -> Rest:
        method = node.func
        if not (isinstance(method, ast.Attribute) and is_call_of(method.value, "get_ipython")):
            return super().visit_Call(node)
        texts = [text.replace("\r\n", "\n") for each in node.args if (text := text_of(each)) is not None]
        literal = len(texts) == len(node.args) and not node.keywords
        if literal and method.attr in SHELL_CALLS and len(texts) == 1:
            self._expand(texts[0])
        elif literal and method.attr in MAGIC_CALLS and len(texts) in (2, 3):
            # The digest is taken from the tree afterwards, so it sees the text in its canonical form.
            node.args = [ast.Constant(text) for text in self._magic(Magic(texts[0], texts[1]), "".join(texts[2:]))]
        else:
            self.facts.dynamic |= method.attr in MAGIC_CALLS or method.attr in ("run_cell", "ev", "ex")
            return super().visit_Call(node)
        return [method]

    def _expand(self, line: str) -> None:
        for name in expanded_names(line):
            self.names.read(name)

    def _magic(self, magic: Magic, body: str) -> list[str]:
        """Walk a magic, and give its text with the Python in it replaced by digests."""
        self.facts.dynamic |= magic.dynamic
        if magic.name == "run":
            self.facts.attributes.add(RUN_MAGIC)
        if magic.scope is None:
            self._expand(magic.line)
            if magic.may_name_variables:
                self.names.read_words(words_in(f"{magic.line} {body}"))
            self.facts.binds.update(magic.outputs)
            return [magic.name, magic.line.strip(), body]
        options, statement = magic.split()
        self._expand(options)
        self.facts.binds.update(magic.outputs)
        outside = self.all_swallow
        self.all_swallow |= not magic.transforms_its_code
        with self._scope_of(magic.scope):
            text = [magic.name, options, self._embedded(statement), self._embedded(body)]
        self.all_swallow = outside
        return text

    def _scope_of(self, scope: MagicScope) -> AbstractContextManager[None]:
        if scope is MagicScope.LOCAL:
            return self.names.scope()
        return self.names.maybe() if scope is MagicScope.UNLESS_IT_FAILS else nullcontext()

    def _embedded(self, text: str) -> str:
        if not text.strip():
            return ""
        try:
            return self.run(self._transform(text))
        except SyntaxError:  # the magic may make sense of it all the same
            for word in words_in(text):
                self.names.read(word)
            return text


def _flatten(tree: ast.AST) -> list[object]:
    """The tree without its positions, breadth first."""
    flat: list[object] = []
    queue: list[object] = [tree]
    for node in queue:
        if isinstance(node, ast.Constant):
            flat.append((node.value,))
        elif isinstance(node, ast.AST):
            flat.append([type(node).__name__])
            queue += [getattr(node, name) for name in node._fields]
        elif isinstance(node, list):
            flat.append([len(node)])
            queue += node
        else:
            flat.append(node)
    return flat


def _is_silenced(tree: ast.Module, source: str) -> bool:
    """Whether a `;` hides the value of the last expression."""
    if ";" not in source or not tree.body or not isinstance(last := tree.body[-1], ast.Expr):
        return False
    line = source.encode().splitlines()[(last.end_lineno or 1) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")
