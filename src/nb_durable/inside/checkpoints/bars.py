"""tqdm's progress bars. One that is open at a checkpoint goes on from where it was."""

from __future__ import annotations

import sys
from typing import Any

_OPTIONS = ("desc", "total", "leave", "unit", "unit_scale", "unit_divisor", "mininterval", "disable", "bar_format")


def is_bar(value: object) -> bool:
    return "tqdm" in sys.modules and issubclass(type(value), sys.modules["tqdm"].tqdm)


def is_open_bar(value: Any) -> bool:
    return is_bar(value) and not value.disable


def options_of(bar: Any) -> tuple[type, dict[str, Any], bool]:
    """For `make_like`."""
    options = {name: value for name in _OPTIONS if (value := getattr(bar, name, None)) is not None}
    return type(bar), options, getattr(bar, "fp", None) == sys.stdout


def make_like(kind: type, options: dict[str, Any], on_stdout: bool, *, done: int, total: int | None) -> Any:
    return kind(**options | ({"total": total} if total else {}), initial=done, file=sys.stdout if on_stdout else None)


def move(bar: Any, done: float) -> None:
    """Without counting the skipped items in its rate."""
    bar.n = bar.last_print_n = bar.initial = done
    bar.refresh()


def open_widgets() -> list[Any]:
    """Those of the open bars that are widgets."""
    bars = list(sys.modules["tqdm"].tqdm._instances) if "tqdm" in sys.modules else []
    return [bar.container for bar in bars if is_open_bar(bar) and hasattr(bar, "container")]
