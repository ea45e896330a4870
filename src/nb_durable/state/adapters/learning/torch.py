"""PyTorch."""

from __future__ import annotations

import torch

from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.learning import _tensors, _torch_streams
from nb_durable.state.adapters.setting import Parts, Setting

_PRINTING = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}
_CUDNN = {"deterministic": False, "benchmark": False}


class TorchOptions(Setting):
    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        modes = {"dtype": "float32", "device": "cpu", "grad": True, "algorithms": 0, "threads": None}
        self.defaults = modes | {"matmul": "highest", "gpu": 0} | _PRINTING | _CUDNN
        patcher.after(torch, "set_num_threads", lambda count: self.assigned("threads"))
        # Its getter raises once the precision has also been set for one backend.
        self._matmul = "highest"
        patcher.after(torch, "set_float32_matmul_precision", self._set_matmul)

    def _set_matmul(self, precision: str) -> None:
        self._matmul = precision

    def read(self) -> Parts:
        device = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        return {
            "dtype": str(torch.get_default_dtype()).removeprefix("torch."),
            "device": str(device.device) if device else "cpu",
            "grad": torch.is_grad_enabled(),
            "algorithms": torch.get_deterministic_debug_mode(),
            "threads": torch.get_num_threads() if self.assignments else None,  # else it depends on the machine
            "matmul": self._matmul,
            "gpu": torch.cuda.current_device() if torch.cuda.is_initialized() else 0,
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
            "matmul": torch.set_float32_matmul_precision,
            "gpu": torch.cuda.set_device,
        }
        for name, value in parts.items():
            if name in setters:
                setters[name](value)
            else:
                setattr(torch._tensor_str.PRINT_OPTS if name in _PRINTING else torch.backends.cudnn, name, value)


ADAPTER = Adapter(
    setting=TorchOptions,
    streams={"torch": _torch_streams.Cpu, "torch.cuda": _torch_streams.Gpus},
    values=_tensors.VALUES,
)
