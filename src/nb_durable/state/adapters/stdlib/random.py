"""The standard library's generator."""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import Any

from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.stream import Stream

_SIZE, _SHIFT, _WORD, _TOP = 624, 397, 0xFFFFFFFF, 0x80000000
_BLOCKS_BACK = 64  # some 20,000 calls of random()


class RandomStream(Stream):
    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self._random: random.Random = random.random.__self__  # type: ignore[attr-defined]
        self._examined: tuple[int, bool] | None = None
        self.watch(random, seed="seed", get_state="getstate", set_state="setstate")

    def state(self) -> Any:
        return self._random.getstate()

    def restore(self, state: Any) -> None:
        self._random.setstate(state)

    def scramble(self) -> None:
        self._random.seed()

    def looks_seeded(self) -> bool:
        words = self.state()[1][:_SIZE]
        if self._examined is None or (words[0] == _TOP and words[1] != self._examined[0]):
            self._examined = words[1], _grew_from_a_seed(words)
        return self._examined[1]


def _grew_from_a_seed(words: Sequence[int]) -> bool:
    """The Mersenne Twister keeps no note of its seed, but it can be run backwards to the key that started it.

    A seed is a short key, repeated; the system's entropy is 624 different words.
    """
    for _ in range(_BLOCKS_BACK):
        if _key_repeats(words):
            return True
        if words[0] == _TOP:  # nothing has been drawn
            break
        words = _block_before(words)
    return False


def _fold(word: int) -> int:
    return word ^ word >> 30


@cache
def _blank() -> list[int]:
    return list(accumulate(range(1, _SIZE), lambda word, i: (1812433253 * _fold(word) + i) & _WORD, initial=19650218))


def _key_repeats(words: Sequence[int]) -> bool:
    """Undo the two passes of the reference `init_by_array` over a stretch of the block."""
    stretch = range(4, 300)
    mixed = {i: ((words[i] + i) ^ _fold(words[i - 1]) * 1566083941) & _WORD for i in (3, *stretch)}
    key = {(mixed[i] - (_blank()[i] ^ _fold(mixed[i - 1]) * 1664525)) & _WORD for i in stretch}
    return len(key) < len(stretch) - 10


def _block_before(words: Sequence[int]) -> list[int]:
    old = list(words)

    def joined(i: int) -> int:
        """The top bit of old word i, with the other bits of the next one."""
        twisted = old[i] ^ old[(i + _SHIFT) % _SIZE]
        return (twisted ^ 0x9908B0DF) << 1 | 1 if twisted & _TOP else twisted << 1

    for i in reversed(range(_SIZE)):
        old[i] = joined(i) & _TOP
        old[i] |= joined(i - 1) & (_TOP - 1)
    return old


ADAPTER = Adapter(streams={"random": RandomStream})
