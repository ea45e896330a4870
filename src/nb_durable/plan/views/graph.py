"""Which step feeds which, as a drawing: a column for each depth, left to right."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from itertools import pairwise

from nb_durable.plan.model import Row
from nb_durable.plan.views.palette import colour, glyph, tint

_MOST = 40  # steps; past that, those around the first one that must run
_NAME = 16
_HEIGHT, _LANE, _GAP = 22, 30, 30
Place = tuple[int, int]  # column and lane


def as_svg(rows: Sequence[Row]) -> str:
    """Empty if no step feeds another."""
    first = next((index for index, row in enumerate(rows) if row.ahead), 0)
    start = max(min(first - _MOST // 4, len(rows) - _MOST), 0)
    drawn = rows[start : start + _MOST]
    places, routes = _lay_out(drawn)
    if not routes:
        return ""
    labels = {row.number: row.name if len(row.name) <= _NAME else row.name[: _NAME - 1] + "…" for row in drawn}
    widths = [0] * (max(column for column, _ in places.values()) + 1)
    for number, (column, _) in places.items():
        widths[column] = max(widths[column], 7 * len(labels[number]) + 34)
    lefts = [1 + sum(widths[:column]) + _GAP * column for column in range(len(widths))]
    shapes = [_arrow(route, lefts, widths) for route in routes]
    for row in drawn:
        column, lane = places[row.number]
        shapes.append(_box(row, labels[row.number], lefts[column], 1 + lane * _LANE, widths[column]))
    lanes = max(lane for route in [*routes, list(places.values())] for _, lane in route)
    size = f'width="{lefts[-1] + widths[-1] + 1}" height="{lanes * _LANE + _HEIGHT + 2}"'
    part = f"<div>Steps {drawn[0].number:,} to {drawn[-1].number:,}</div>" * (len(drawn) < len(rows))
    return f'{part}<svg {size} role="img" aria-label="Which step feeds which" font-size="12">{"".join(shapes)}</svg>'


def _lay_out(rows: Sequence[Row]) -> tuple[dict[int, Place], list[list[Place]]]:
    """An arrow that others imply is left out, and one that passes a column gets a lane of its own there."""
    places: dict[int, Place] = {}
    upstream: dict[int, set[int]] = {}
    taken: set[Place] = set()
    routes = []

    def claim(column: int, lane: int) -> Place:
        while (column, lane) in taken:
            lane += 1
        taken.add((column, lane))
        return column, lane

    for row in rows:
        feeders = {number for number in row.needs if number in places}
        implied = set[int]().union(*(upstream[number] for number in feeders))
        upstream[row.number] = feeders | implied
        sources = sorted(places[number] for number in feeders - implied)
        depth = sources[-1][0] + 1 if sources else 0
        place = places[row.number] = claim(depth, min((lane for _, lane in sources), default=0))
        for column, lane in sources:
            routes.append([(column, lane), *(claim(passed, lane) for passed in range(column + 1, depth)), place])
    return places, routes


def _arrow(route: list[Place], lefts: list[int], widths: list[int]) -> str:
    path = ""
    for (column, lane), (onto, other) in pairwise(route):
        x, y = lefts[column] + widths[column], 1 + lane * _LANE + _HEIGHT // 2
        end, level = lefts[onto] - 6, 1 + other * _LANE + _HEIGHT // 2
        path += f"{'L' if path else 'M'}{x} {y}C{x + 14} {y} {end - 14} {level} {end} {level}"
    return f'<path d="{path}h4m-4 -3.5l4 3.5l-4 3.5" fill="none" stroke="currentColor" opacity=".5"/>'


def _box(row: Row, label: str, x: int, y: int, width: int) -> str:
    paint, dashes = colour(row), ' stroke-dasharray="3 2"' * row.doubtful
    return (
        f'<g><title>{escape(row.name)}</title><rect x="{x}" y="{y}" width="{width}" height="{_HEIGHT}" rx="5" '
        f'fill="{tint(paint, 0.1)}" stroke="{paint}"{dashes}/><text x="{x + 7}" y="{y + 15}" fill="{paint}">'
        f'{glyph(row)}</text><text x="{x + 23}" y="{y + 15}" fill="currentColor">{escape(label)}</text></g>'
    )
