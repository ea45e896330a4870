"""The standard library's generator."""

from __future__ import annotations

import random
import struct
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.stream import Stream

_SIZE, _SHIFT, _WORD, _TOP = 624, 397, 0xFFFFFFFF, 0x80000000
_BLOCKS_BACK = 64  # some 20,000 calls of random()
_LANE, _LANES = 64, struct.Struct(f"<{_SIZE}Q")  # bits: room for the product of two words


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
    block = _pack(words)
    for _ in range(1 if words[0] == _TOP else _BLOCKS_BACK):  # with that first word, nothing has been drawn
        if _key_repeats(block):
            return True
        block = _half_a_block_back(_half_a_block_back(block))
    return False


def _pack(words: Iterable[int]) -> int:
    """One integer with a lane for each word, so that an operation on it does all the words at once."""
    return int.from_bytes(_LANES.pack(*words), "little")


@cache
def _each(word: int, lanes: int = _SIZE) -> int:
    return _pack([word] * lanes + [0] * (_SIZE - lanes))


@cache
def _indices_and_blank() -> tuple[int, int]:
    blank = accumulate(
        range(1, _SIZE), lambda word, i: (1812433253 * (word ^ word >> 30) + i) & _WORD, initial=19650218
    )
    return _pack(range(_SIZE)), _pack(blank)


def _previous_folded(block: int) -> int:
    return (block ^ (block >> 30 & _each(3))) << _LANE


def _key_repeats(block: int) -> bool:
    """Undo the two passes of the reference `init_by_array` over a stretch of the block."""
    (indices, blank), words = _indices_and_blank(), _each(_WORD)
    mixed = ((block + indices) ^ _previous_folded(block) * 1566083941) & words
    added = (blank ^ _previous_folded(mixed) * 1664525) & words
    key = (mixed + _each(_WORD + 1) - added) & words
    stretch = _LANES.unpack(key.to_bytes(_LANES.size, "little"))[4:300]
    return len(set(stretch)) < len(stretch) - 10


def _half_a_block_back(block: int) -> int:
    half = _SIZE // 2
    twisted = block >> (half - 1) * _LANE ^ block >> (_SHIFT - half - 1) * _LANE
    odd = twisted >> 31 & _each(1)
    joined = (twisted ^ odd * 0x9908B0DF) << 1 | odd  # the top bit of each old word, with the other bits of the next
    older = (joined >> _LANE & _each(_TOP, half)) | (joined & _each(_TOP - 1, half))
    return (block << half * _LANE | older) & _each(_WORD)


ADAPTER = Adapter(streams={"random": RandomStream})
