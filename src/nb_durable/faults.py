"""Failures of nb_durable's own. One costs a record, and never the user's cell."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable
from typing import Any

from nb_durable.errors import Refusal

_PACKAGE = os.path.dirname(__file__) + os.sep


def describe_fault(error: BaseException) -> str:
    """Where it happened and what to do."""
    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(_PACKAGE)]
    where = f" in {ours[-1].filename.removeprefix(_PACKAGE)}, line {ours[-1].lineno}" if ours else ""
    what = f"nb_durable failed{where} ({type(error).__name__}: {str(error)[:200]})"
    if os.environ.get("NB_DURABLE_DEBUG", "0") not in ("", "0"):
        return f"{what}. Please report this traceback:\n{''.join(traceback.format_exception(error))}"
    return f"{what}. Your code is not affected. Set NB_DURABLE_DEBUG=1 to see the traceback, and please report it"


class contained:
    """Around our own work: an unexpected exception is passed to `report`, and goes no further. Refusals pass."""

    __slots__ = ("_report",)

    def __init__(self, report: Callable[[str], object]) -> None:
        self._report = report

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> bool:
        if not isinstance(error, Exception) or isinstance(error, Refusal):
            return False
        self._report(describe_fault(error))
        return True
