"""Loads the extension into a shell, and unloads it."""

from __future__ import annotations

from typing import Any

from nb_durable.kernel.binding import ShellBinding
from nb_durable.kernel.commands import actions
from nb_durable.kernel.commands.board import Board
from nb_durable.kernel.commands.magics import MagicFunctions
from nb_durable.kernel.routing.endings import Endings
from nb_durable.kernel.routing.router import Router
from nb_durable.settings import Settings


class Extension:
    def __init__(self, shell: Any, settings: Settings | None) -> None:
        self.binding = binding = ShellBinding(shell, settings)
        endings = Endings(shell, binding.session, binding.notebook)
        self.board = board = Board(binding, lambda: endings.busy, lambda words: actions.run(binding, board, words))
        router = Router(binding, board, endings)
        self._parts = (
            router,
            MagicFunctions(binding, board),
            board,
            endings,
            binding.screen,
            binding.tracer,
            binding.session,
        )

    def close(self) -> None:
        for part in self._parts:
            part.close()


_loaded: dict[int, Extension] = {}


def load(shell: Any, settings: Settings | None = None) -> Extension:
    if id(shell) not in _loaded:
        _loaded[id(shell)] = Extension(shell, settings)
    return _loaded[id(shell)]


def unload(shell: Any) -> None:
    # A batch command's run outlives `%reload_ext`.
    if id(shell) in _loaded and not _loaded[id(shell)].binding.session.orders.run:
        _loaded.pop(id(shell)).close()
