"""Matplotlib."""

from __future__ import annotations

import os
import sys
from copy import copy
from functools import partial
from typing import Any

import matplotlib as mpl
import matplotlib.colors
import wrapt

from nb_durable.patching import Patcher
from nb_durable.state.adapters.display import _figures
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.setting import GONE, Parts, Setting, differences, same

_INLINE = "module://matplotlib_inline.backend_inline"
_COLOUR_CODES = "bgrmyck"  # seaborn's themes redefine these
_BACKEND, _STARTED, _INTERACTIVE = ("backend", "name"), ("backend", "started"), ("backend", "interactive")


def _backend(params: Any) -> str | None:
    name = dict.get(params, "backend")
    return name.replace(_INLINE, "inline") if isinstance(name, str) else None


def _started() -> bool:
    return getattr(sys.modules.get("matplotlib.pyplot"), "_backend_mod", None) is not None


def _interactive_by_itself() -> bool:
    """The inline backend turns interactive mode on as it starts."""
    return bool(mpl.rcParamsOrig["interactive"]) or (_started() and _backend(mpl.rcParams) == "inline")


class Style(Setting):
    """The rcParams, the backend, and the colours, colormaps and fonts that a notebook has added."""

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self._colours = matplotlib.colors.get_named_colors_mapping()
        self._initial = self._params(mpl.rcParamsOrig)
        self._in_kernel = os.environ.get("MPLBACKEND") == _INLINE  # ipykernel sets this
        self._seen: list[object] = []
        self._changed: Parts = {}
        patcher.after(type(mpl.colormaps), "register", self._registered)
        patcher.on_import("matplotlib._pylab_helpers", partial(_figures.count_requests, patcher))
        wrapt.register_post_import_hook(
            lambda module: patcher.after(module.Figure, "__init__", self.used), "matplotlib.figure"
        )
        wrapt.register_post_import_hook(
            lambda module: patcher.after(module.FontManager, "addfont", self._font_added), "matplotlib.font_manager"
        )

    def _default_backend(self) -> str | None:
        return "inline" if self._in_kernel else _backend(mpl.rcParamsOrig)

    def _registered(self, registry: object, cmap: Any, *, name: str | None = None, force: bool = False) -> None:
        self.assigned(("colormap", name or cmap.name))

    def _font_added(self, manager: object, path: object) -> None:
        if manager is getattr(sys.modules["matplotlib.font_manager"], "fontManager", None):
            self.assigned(("font", str(path)))

    @staticmethod
    def _params(params: Any) -> dict[Any, Any]:
        # Through dict: RcParams' own access is slow, and starts the backend. Lists are often changed in place.
        items = dict.items(params)
        return {
            ("rc", key): copy(value)
            for key, value in items
            if key not in ("backend", "interactive", "backend_fallback")
        }

    def read(self) -> Parts:
        values = list(dict.values(mpl.rcParams))
        if not same(values, self._seen):
            self._seen = [value[:] if type(value) is list else value for value in values]
            self._changed = differences(self._initial, self._params(mpl.rcParams))
        parts = dict(self._changed)
        for code in _COLOUR_CODES:
            if self._colours[code] != matplotlib.colors.BASE_COLORS[code]:
                parts["colour", code] = self._colours[code]
        if (backend := _backend(mpl.rcParams)) != self._default_backend():
            parts[_BACKEND] = backend
        if _started():
            parts[_STARTED] = True
        if mpl.is_interactive() != _interactive_by_itself():
            parts[_INTERACTIVE] = mpl.is_interactive()
        added: Any = self.assignments
        for kind, name in added:
            if kind == "font" or name in mpl.colormaps:
                parts[kind, name] = mpl.colormaps._cmaps[name] if kind == "colormap" else True
        return parts

    def significant(self, parts: Parts) -> Parts:
        return {part: value for part, value in parts.items() if part != _STARTED}

    def write(self, parts: Parts) -> None:
        self._write_backend(parts)
        for (kind, name), value in parts.items():
            if kind == "rc":
                dict.__setitem__(mpl.rcParams, name, copy(self._initial[kind, name] if value is GONE else value))
            elif kind == "colour":
                self._colours[name] = matplotlib.colors.BASE_COLORS[name] if value is GONE else value
            elif kind == "colormap":
                mpl.colormaps.unregister(name)
                if value is not GONE:
                    mpl.colormaps.register(value, name=name)
            elif kind == "font" and value is not GONE:
                from matplotlib.font_manager import fontManager

                fontManager.addfont(name)

    def _write_backend(self, parts: Parts) -> None:
        if _BACKEND in parts:
            name = self._default_backend() if parts[_BACKEND] is GONE else parts[_BACKEND]
            if name:
                mpl.use(_INLINE if name == "inline" else name)
        if parts.get(_STARTED) is True:  # later cells count on what starting does: ioff(), showing a figure
            from matplotlib import pyplot

            pyplot._get_backend_mod()
        if _INTERACTIVE in parts:
            mpl.interactive(_interactive_by_itself() if parts[_INTERACTIVE] is GONE else parts[_INTERACTIVE])


ADAPTER = Adapter(setting=Style, shared=_figures.OPEN, values=_figures.VALUES)
