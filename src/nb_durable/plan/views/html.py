"""The plan as HTML.

An untrusted notebook loses stylesheets, scripts, drawings and any style that names a variable. So the layout is inline,
in colours that suit both themes, and `plan.css` adds only what the plan can do without. `live.py` uses the same parts.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from typing import NamedTuple

from nb_durable.joining.listing import RunSummary
from nb_durable.plan.model import Plan, Row
from nb_durable.plan.views import wording
from nb_durable.plan.views.graph import as_svg
from nb_durable.plan.views.line import prose
from nb_durable.plan.views.palette import GREY, colour, glyph, tint
from nb_durable.plan.views.text import one_line
from nb_durable.runs.records import Status
from nb_durable.units import age
from nb_durable.validity.verdict import Action

_ROWS = 30  # drawn in full; stretches of the others fold into a line each
_PICTURE = " picture"  # no step has a key that begins with a space
_RULE = f"1px solid {tint(GREY, 0.22)}"
_DIM = "opacity:0.72"
_CLIP = "overflow:hidden;text-overflow:ellipsis;white-space:nowrap"
_SUMMARY = "display:flex;align-items:center;gap:8px;padding:4px 12px"


class PlanLine(NamedTuple):
    """A step, a stretch of steps or the picture: what always shows, and what that opens to."""

    key: str
    title: str
    cells: str
    inside: str
    row: Row | None = None
    tint: str = ""

    @property
    def summary(self) -> str:
        return f'<div style="{_SUMMARY}">{self.cells}</div>'


def as_html(plan: Plan, *, opened: bool = False, still: bool = False) -> str:
    """`opened`: rows show their errors, writes and spend at once. `still`: it stands in for the widget that follows."""
    taken = time.strftime("%d %b %H:%M")
    banner = _note(f"Not live: this is how it stood on {taken}. Run `%durable` to see it now.") * still
    parts = [stylesheet(), heading(plan, f"as of {taken}" * (not still)), banner]
    parts += [*(_fixed(line, opened) for line in lines(plan)), notes(plan)]
    style = f"max-width:880px;border:{_RULE};border-radius:6px;overflow:hidden;font-size:13px;line-height:20px"
    return (
        f'<div class="nbd{" nbd-still" * still} tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'
    )


def _fixed(line: PlanLine, opened: bool) -> str:
    row = line.row
    telling = opened and bool(row and (row.error or row.writes or row.marks or row.spend))
    # The stylesheet reveals the picture: where that is stripped, so is the drawing.
    kind, style = ("nbd-picture", "display:none") if line.key == _PICTURE else ("nbd-row", line.tint)
    return (
        f'<details class="{kind}" style="border-top:{_RULE};{style}"{" open" * telling}>'
        f'<summary style="{_SUMMARY};cursor:pointer">{line.cells}</summary>{line.inside}</details>'
    )


def runs_as_html(summaries: Sequence[RunSummary]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        inside = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{inside}</tr>"

    if not summaries:
        return wording.NO_RUNS
    body = "".join(line("td", wording.run_cells(run)) for run in summaries)
    head = line("th", wording.RUN_COLUMNS)
    return f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'


@functools.cache
def stylesheet() -> str:
    return f"<style>{(files(__package__) / 'plan.css').read_text(encoding='utf-8')}</style>"


def notes(plan: Plan) -> str:
    return "".join(map(_note, plan.notes))


def _note(text: str) -> str:
    return f'<div style="padding:5px 12px;border-top:{_RULE};{_DIM}">{prose(text)}</div>'


def heading(plan: Plan, taken: str = "") -> str:
    def spread(left: str, right: str) -> str:
        style = "display:flex;flex-wrap:wrap;justify-content:space-between;align-items:baseline;column-gap:24px"
        return f'<div style="{style}"><span>{left}</span><span style="font-size:12px;{_DIM}">{right}</span></div>'

    rest = wording.remaining(plan)
    result = f'<b style="font-size:15px">{wording.saving(plan)}</b>' + (f" · {rest}" if rest else "")
    notebook = escape(wording.file_name(plan.notebook))
    which = f"{notebook} · run {plan.run[:8]} · attempt {plan.attempt}"
    which += f" · {plan.status}" * (plan.status in (Status.COMPLETED, Status.FAILED))
    tally = f'<span style="font-size:12px;{_DIM}">{wording.tally(plan.rows)}</span>'
    costs = escape(" · ".join(filter(None, [*wording.costs(plan), taken])))
    style = f"padding:8px 12px;background-color:{tint(GREY, 0.07)}"
    return f'<div class="nbd-heading" style="{style}">{spread(result, which)}{spread(tally, costs)}</div>'


def lines(plan: Plan) -> Iterator[PlanLine]:
    yield from _Table(plan).lines()
    if drawing := as_svg(plan.rows):
        cells = f'<span style="flex:1;font-size:12px;{_DIM}">Which step feeds which</span>'
        yield PlanLine(
            _PICTURE, "the picture", cells, f'<div style="overflow-x:auto;padding:4px 12px 10px">{drawing}</div>'
        )


def _urgency(row: Row) -> tuple[object, ...]:
    happening = row.reached and row.ahead
    return (
        row.action is not Action.WARN,
        not happening,
        not (row.ahead and row.started),
        -round(row.seconds),
        not row.ahead,
    )


def _length(row: Row) -> float:
    return (row.left or 0) if row.ahead else row.seconds


class _Table:
    def __init__(self, plan: Plan) -> None:
        self._rows = plan.rows
        self._longest = max(map(_length, plan.rows), default=0) or 1
        self._number_width = 8 * len(str(len(plan.rows)))
        self._name_width = min(max([len(row.name) for row in plan.rows] + [8]) * 7 + 12, 230)

    def lines(self) -> Iterator[PlanLine]:
        few = len(self._rows) <= _ROWS
        drawn = {row.number for row in sorted(self._rows, key=_urgency)[: _ROWS if few else _ROWS // 3]}
        for in_full, group in itertools.groupby(self._rows, lambda row: row.number in drawn):
            rows = list(group)
            yield from map(self._row, rows) if in_full or len(rows) < 3 else [self._fold(rows)]

    def _indented(self, inside: str) -> str:
        return f'<div style="padding:0 12px 8px {48 + self._number_width}px;font-size:12px">{inside}</div>'

    def _number(self, text: object) -> str:
        return (
            f'<span style="flex:none;width:{self._number_width}px;text-align:right;font-size:11px;{_DIM}">{text}</span>'
        )

    def _row(self, row: Row) -> PlanLine:
        name, paint = escape(row.name), colour(row)
        cells = (
            f"{self._number(row.number)}{_badge(row)}"
            f'<b title="{name}" style="flex:none;width:{self._name_width}px;max-width:30%;{_CLIP}">{name}</b>'
            f'<span style="flex:1;min-width:0;word-wrap:break-word;padding-right:8px;{"" if row.ahead else _DIM}">'
            f"{prose(wording.reason(row))}</span>{self._bar(row)}{_time(wording.duration(row))}"
        )
        urgent = row.action is Action.WARN or (row.reached and row.status is Status.RUNNING)
        style = f"background-color:{tint(paint, 0.1)}" * urgent
        return PlanLine(row.key, row.name, cells, self._indented(self._details(row)), row, style)

    def _bar(self, row: Row) -> str:
        """How far it has got, in an outline; or else how long it takes beside the others."""
        done, total = row.progress if row.ahead and row.progress else (0, None)
        share = min(done / total, 1) if total else _length(row) / self._longest
        frame = f"border:1px solid {colour(row)};box-sizing:border-box;height:8px" if total else "height:6px"
        fill = f"display:block;height:100%;width:{max(round(share * 100), 2)}%;border-radius:2px"
        inside = f'<span style="{fill};background-color:{tint(colour(row), 0.75)}"></span>' * (share > 0)
        return f'<span style="flex:none;width:80px;max-width:12%;border-radius:3px;{frame}">{inside}</span>'

    def _details(self, row: Row) -> str:
        found = wording.details(row)
        if row.needs:
            found.insert(1, ("Fed by", wording.some([self._rows[number - 1].name for number in row.needs])))
        return "".join(
            f'<div style="display:flex;gap:8px"><span style="flex:none;width:64px;{_DIM}">{label}</span>'
            f'<span style="min-width:0;white-space:pre-wrap;word-wrap:break-word">{prose(text)}</span></div>'
            for label, text in found
        )

    def _fold(self, rows: list[Row]) -> PlanLine:
        total = sum(map(_length, rows))
        cells = (
            f'{self._number("")}<span style="flex:none;width:20px;text-align:center;{_DIM}">⋮</span>'
            f'<span style="flex:1;{_DIM}">Steps {rows[0].number:,} to {rows[-1].number:,}: {wording.tally(rows)}</span>'
            f"{_time(age(total) if total else '')}"
        )
        listed = (one_line(f"{row.number} {row.action.value} {row.name}: {wording.reason(row)}") for row in rows)
        text = escape("\n".join(listed))
        inside = f'<div style="max-height:240px;overflow-y:auto;white-space:pre-wrap">{text}</div>'
        return PlanLine(f" {rows[0].number}", f"steps from {rows[0].number}", cells, self._indented(inside))


def _badge(row: Row) -> str:
    """Solid for what has happened or needs an answer, an outline for what will, and dashed for what may."""
    paint = colour(row)
    solid = row.reached or row.action is Action.WARN
    look = f"background-color:{paint};color:#fff" if solid else f"color:{paint}"
    style = (
        "flex:none;box-sizing:border-box;width:20px;height:20px;line-height:18px;border-radius:10px;text-align:center;"
        f"font-size:{9 if row.action is Action.RUN else 12}px;font-weight:bold;"
        f"border:1px {'dashed' if row.doubtful else 'solid'} {paint};{look}"
    )
    words = wording.state(row)
    return f'<span class="nbd-mark" role="img" aria-label="{words}" title="{words}" style="{style}">{glyph(row)}</span>'


def _time(text: str) -> str:
    return f'<span style="flex:none;width:72px;text-align:right;white-space:nowrap;font-size:12px;{_DIM}">{text}</span>'
