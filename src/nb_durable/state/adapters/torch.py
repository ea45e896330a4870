"""PyTorch."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from nb_durable.state.adapters import _tensors
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.setting import Parts, Setting
from nb_durable.state.spies import Spies
from nb_durable.state.stream import Stream

_PRINTING = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}
_CUDNN = {"deterministic": False, "benchmark": False}


class Options(Setting):
    def __init__(self, spies: Spies) -> None:
        super().__init__(spies)
        modes = {"dtype": "float32", "device": "cpu", "grad": True, "algorithms": 0, "threads": None}
        self.defaults = modes | _PRINTING | _CUDNN
        spies.after(torch, "set_num_threads", lambda count: self.assigned("threads"))

    def read(self) -> Parts:
        device = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        return {
            "dtype": str(torch.get_default_dtype()).removeprefix("torch."),
            "device": str(device.device) if device else "cpu",
            "grad": torch.is_grad_enabled(),
            "algorithms": torch.get_deterministic_debug_mode(),
            "threads": torch.get_num_threads() if self.assignments else None,  # else it depends on the machine
            **{name: getattr(torch._tensor_str.PRINT_OPTS, name) for name in _PRINTING},
            **{name: getattr(torch.backends.cudnn, name) for name in _CUDNN},
        }

    def write(self, parts: Parts) -> None:
        setters = {
            "dtype": lambda name: torch.set_default_dtype(getattr(torch, name)),
            "device": lambda name: torch.set_default_device(None if name == "cpu" else name),
            "grad": torch.set_grad_enabled,
            "algorithms": torch.set_deterministic_debug_mode,
            "threads": lambda count: count and torch.set_num_threads(count),
        }
        for name, value in parts.items():
            if name in setters:
                setters[name](value)
            else:
                setattr(torch._tensor_str.PRINT_OPTS if name in _PRINTING else torch.backends.cudnn, name, value)


class Generator(Stream):
    """The CPU's generator, and each GPU's once CUDA is in use."""

    def __init__(self, spies: Spies) -> None:
        super().__init__(spies)
        for owner in torch, torch.random:
            self.watch(owner, seed="manual_seed", get_state="get_rng_state", set_state="set_rng_state")
            spies.around(owner, "seed", self._seed)

    def state(self) -> Any:
        on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return [
            ctypes.string_at(each.data_ptr(), each.numel()) for each in (torch.default_generator.get_state(), *on_gpus)
        ]

    def restore(self, state: Any) -> None:
        on_cpu, *on_gpus = (torch.frombuffer(bytearray(each), dtype=torch.uint8) for each in state)
        torch.default_generator.set_state(on_cpu)
        if on_gpus:
            torch.cuda.init()
            torch.cuda.set_rng_state_all(on_gpus)
        else:
            torch.cuda.manual_seed_all(torch.initial_seed())

    def scramble(self) -> None:
        torch.cuda.manual_seed_all(torch.default_generator.seed())

    def looks_seeded(self) -> bool:
        return bool(torch.initial_seed() < 2**32)  # a seed that torch picks for itself is far longer


ADAPTER = Adapter(setting=Options, stream=Generator, values=_tensors.VALUES)
