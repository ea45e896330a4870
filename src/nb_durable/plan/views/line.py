"""The one quiet line under a step, and a progress bar, as display bundles."""

from __future__ import annotations

import re
from html import escape

Bundle = dict[str, str]
_QUIET = "font-size:12px;opacity:.7;font-family:var(--jp-ui-font-family,sans-serif)"
_LOUD = "font-size:12px;font-weight:600;padding-left:6px;border-left:3px solid #e69f00"


def prose(text: str) -> str:
    """Text as HTML, with `this` set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def line(text: str, *, loud: bool = False) -> Bundle:
    html = f'<div class="tex2jax_ignore mathjax_ignore" style="{_LOUD if loud else _QUIET}">{prose(text)}</div>'
    return {"text/plain": text, "text/html": html}


def count(done: int, total: int | None) -> str:
    return f"{done:,}" if total is None else f"{done:,} of {total:,}"


def bar(text: str, done: int, total: int | None) -> Bundle:
    words = f"{text}: {count(done, total)}"
    meter = f'<progress value="{done}" max="{total}"></progress> ' if total else ""
    return {"text/plain": words, "text/html": f'<div style="{_QUIET}">{meter}{escape(words)}</div>'}
