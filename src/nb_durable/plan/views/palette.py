"""Colours with a contrast of at least 3 to 1 on both white and near-black, so that no theme need be known."""

from __future__ import annotations

from nb_durable.plan.model import Row
from nb_durable.validity.verdict import Action

GREY = "#808080"
_COLOURS = {Action.REPLAY: "#1f9160", Action.WRITES: "#9467d6", Action.RUN: "#2f7fdb", Action.WARN: "#c76e00"}
_FAILED = "#dc4a45"


def colour(row: Row) -> str:
    if not row.ahead and not row.seconds:  # skipped, or gone
        return GREY
    return _FAILED if row.reached and row.error and row.action is Action.RUN else _COLOURS[row.action]


def tint(colour: str, opacity: float) -> str:
    return "rgba({},{},{},{})".format(*bytes.fromhex(colour[1:]), opacity)


def glyph(row: Row) -> str:
    """The mark, asked for as text: some systems draw ▶ and ⚠ as emoji, in colours of their own."""
    return row.action.value + "\ufe0e"
