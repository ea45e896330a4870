"""Small tables, as text and as HTML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

from nb_durable.redact import redact, redact_parameters

_WIDEST = 60  # characters of one value


class TextTable(NamedTuple):
    title: str
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        lines = [[_plain(cell) for cell in cells] for cells in (self.heads, *self.rows)] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join([_plain(self.title), *("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines)])

    def html(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(c)}</{tag}>' for c in cells) + "</tr>"

        body = "".join(line("td", cells) for cells in self.rows)
        table = f"<table><thead>{line('th', self.heads)}</thead><tbody>{body}</tbody></table>" if body else ""
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self.title)}</b>{table}</div>'


class Displayed:
    """Shows as its table."""

    def _table(self) -> TextTable:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def shown(name: str, value: Any) -> str:
    """Without secrets."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return redact(repr(redact_parameters({name: value}).popitem()[1]))


def brief(name: str, value: Any) -> str:
    text = " ".join(shown(name, value).split())
    return text if len(text) <= _WIDEST else text[: _WIDEST - 1] + "…"


def _plain(text: str) -> str:
    """A value can neither steer a terminal nor pose as another line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)
