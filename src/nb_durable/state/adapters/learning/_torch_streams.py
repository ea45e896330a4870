"""PyTorch's global generators. The CPU's and the GPUs' are two streams, since each can be seeded without the other."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch import cuda

from nb_durable.patching import Patcher
from nb_durable.state.adapters.stream import Stream

_SHORT = 2**32  # a seed that torch picks for itself is far longer
_CPU_ALONE = "cpu alone"


class Cpu(Stream):
    """Records from release 0.1 have one stream for all devices, with the GPUs' states after the CPU's."""

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        for owner in torch, torch.random:
            self.watch(owner, seed="manual_seed", get_state="get_rng_state", set_state="set_rng_state")
            patcher.around(owner, "seed", self._seed)

    def state(self) -> Any:
        state = torch.default_generator.get_state()
        return [ctypes.string_at(state.data_ptr(), state.numel())]

    def restore(self, state: Any) -> None:
        on_cpu, *on_gpus = (torch.frombuffer(bytearray(each), dtype=torch.uint8) for each in state)
        torch.default_generator.set_state(on_cpu)
        cuda.set_rng_state_all(on_gpus)

    def changes(self, mark: Any) -> dict[str, object]:
        changes = super().changes(mark)
        return changes and changes | {_CPU_ALONE: True}

    def apply(self, changes: dict[str, Any]) -> None:
        super().apply(changes)
        if _CPU_ALONE not in changes and len(changes["state"] or ()) == 1:
            cuda.manual_seed_all(torch.initial_seed())

    def scramble(self) -> None:
        torch.default_generator.seed()

    def looks_seeded(self) -> bool:
        return bool(torch.initial_seed() < _SHORT)


class Gpus(Stream):
    """The state is the seed that all GPUs were given, and the seed and offset of each that has left that point.

    So it is the same before and after CUDA starts. Torch puts seeding off until then, and we must not start it to read
    the state: a process that has can no longer fork or choose its devices.
    """

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self._seed_all, self._seed_one = cuda.manual_seed_all, cuda.manual_seed
        self._common: int | None = torch.initial_seed() if torch.initial_seed() < _SHORT else None
        # The GPUs that were seeded by themselves.
        self._own = {index: seed for index, (seed, _) in enumerate(_positions()) if seed < _SHORT}
        for owner in cuda, cuda.random:
            patcher.around(owner, "manual_seed_all", self._seeding_all)
            patcher.around(owner, "manual_seed", self._seeding_one)
            patcher.around(owner, "get_rng_state", self._get_state)
            patcher.around(owner, "set_rng_state", self._setting_one)
        for owner, name in (cuda, "seed"), (cuda, "seed_all"), (torch, "seed"), (torch.random, "seed"):
            patcher.around(owner, name, self._unseeding)

    def state(self) -> Any:
        positions = dict(enumerate(_positions())) or {index: (seed, 0) for index, seed in self._own.items()}
        moved = [
            (index, seed if self._common is not None or index in self._own else None, offset)
            for index, (seed, offset) in positions.items()
        ]
        return self._common, [each for each in moved if each[1:] != (self._common, 0)]

    def restore(self, state: Any) -> None:
        self._common, moved = state
        self._own = {index: seed for index, seed, _ in moved if seed is not None}
        if self._common is not None:
            self._seed_all(self._common)
        for index, seed, offset in moved:
            if index in self._own and not (index or offset or cuda.is_initialized()):
                self._seed_one(seed)
            elif index in self._own:
                cuda.init()
                cuda.default_generators[index].manual_seed(seed).set_offset(offset)

    def scramble(self) -> None:
        self._seed_all(torch.Generator().seed())
        self._common, self._own = None, {}

    def looks_seeded(self) -> bool:
        return self._common is not None or bool(self._own)

    def _seeding_all(self, original: Callable[..., Any], /, seed: Any) -> None:
        self._seed(original, seed)
        self._common, self._own = int(seed) % 2**64, {}

    def _seeding_one(self, original: Callable[..., Any], /, seed: Any) -> None:
        self._keep_the_others()
        self._seed(original, seed)
        self._own[cuda.current_device() if cuda.is_initialized() else 0] = int(seed) % 2**64

    def _setting_one(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        if cuda.is_available():
            cuda.init()  # or the state would wait where we cannot see it
        self._keep_the_others()
        before = _positions()
        self._set_state(original, *args, **kwargs)
        if self.seeded():
            self._own |= {index: now[0] for index, now in enumerate(_positions()) if now != before[index]}
        else:
            self._common, self._own = None, {}

    def _unseeding(self, original: Callable[..., Any], /) -> Any:
        result = self._seed(original)
        self._common, self._own = None, {}
        return result

    def _keep_the_others(self) -> None:
        """One GPU starts afresh, but what the others draw still depends on the state before."""
        self._epoch.reads += cuda.device_count() > 1


def _positions() -> list[tuple[int, int]]:
    generators = cuda.default_generators if cuda.is_initialized() else ()
    return [(each.initial_seed(), each.get_offset()) for each in generators]
