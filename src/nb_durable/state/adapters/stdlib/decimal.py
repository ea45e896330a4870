"""The decimal context."""

from __future__ import annotations

import decimal

from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.setting import Parts, Setting

_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


def _parts(context: decimal.Context) -> Parts:
    traps = {signal.__name__: trapped for signal, trapped in context.traps.items()}
    return {name: getattr(context, name) for name in _FIELDS} | traps


class Context(Setting):
    users = None  # arithmetic on a Decimal deep in some value leaves no sign

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self.defaults = _parts(decimal.DefaultContext)

    def read(self) -> Parts:
        return _parts(decimal.getcontext())

    def write(self, parts: Parts) -> None:
        context = decimal.getcontext()  # changed in place, so that it holds in every task that shares it
        for name, value in parts.items():
            if name in _FIELDS:
                setattr(context, name, value)
            else:
                context.traps[getattr(decimal, name)] = value


ADAPTER = Adapter(setting=Context)
