"""The command line, which notebooks set for the sake of argparse."""

from __future__ import annotations

import sys
from typing import Any

from nb_durable.state.adapters.interface import Adapter, Shared


def _arguments() -> tuple[Any, ...]:
    """Those that the kernel was started with differ each time, and so go by their positions."""
    given, own = sys.argv[1:], sys.orig_argv
    if given and given == own[-len(given) :]:
        return ()
    return *sys.argv[:1], *(own.index(each) if each in own else each for each in given)


def _set_arguments(arguments: tuple[Any, ...]) -> None:
    if arguments:
        sys.argv[:] = [sys.orig_argv[each] if isinstance(each, int) else each for each in arguments]


ADAPTER = Adapter(shared=Shared(_arguments, _set_arguments, frozenset({"argparse", "parse_args", "parse_known_args"})))
