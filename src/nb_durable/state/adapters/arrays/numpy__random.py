"""NumPy's global generator."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.stream import Stream


class NumpyStream(Stream):
    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        module = sys.modules["numpy.random"]  # not yet an attribute of numpy while its import is ending
        self._random = module.mtrand._rand
        self.watch(module, seed="seed", get_state="get_state", set_state="set_state")

    def state(self) -> Any:
        return _frozen(self._random.get_state(legacy=False))

    def restore(self, state: Any) -> None:
        self._random.set_state(_thawed(state))

    def scramble(self) -> None:
        self._random.seed()

    def looks_seeded(self) -> bool:
        return self._random._bit_generator._seed_seq is None  # seed() drops the sequence that it started from


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(each) for key, each in value.items()}
    return (value.dtype.str, value.tobytes()) if isinstance(value, np.ndarray) else value


def _thawed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _thawed(each) for key, each in value.items()}
    return np.frombuffer(value[1], value[0]) if isinstance(value, tuple) else value


ADAPTER = Adapter(streams={"numpy.random": NumpyStream})
