"""Which step feeds which, through variables, files and plain cells, and which of those values may have changed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from nb_durable.inputs import InputKey

NOT_YET = math.inf  # the `since` of a value that has yet to be made again


@dataclass(frozen=True)
class Provenance:
    steps: frozenset[int]  # the numbers of the nearest steps that the value comes from
    since: float  # the record at which it may last have changed
    source: str  # what changed it, in words


class Flow:
    """Follows the notebook from the top."""

    def __init__(self) -> None:
        self._origins: dict[InputKey, Provenance] = {}

    def make(self, keys: Iterable[InputKey], origin: Provenance) -> None:
        self._origins.update(dict.fromkeys(keys, origin))

    def derive(self, keys: Iterable[InputKey], inputs: list[InputKey], since: float, source: str) -> None:
        """A plain cell passes on what it read."""
        if newer := self.newer(inputs, since):
            since, source = newer.since, newer.source
        self.make(keys, Provenance(frozenset(self.feeders(inputs)), since, source))

    def feeders(self, inputs: Iterable[InputKey]) -> list[int]:
        return sorted({number for key in inputs if key in self._origins for number in self._origins[key].steps})

    def newer(self, inputs: Iterable[InputKey], seq: float) -> Provenance | None:
        """The input that may have changed last, if that was after this record."""
        origins = (self._origins[key] for key in inputs if key in self._origins)
        return max((origin for origin in origins if origin.since > seq), key=lambda o: o.since, default=None)
