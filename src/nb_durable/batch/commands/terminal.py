"""The command's results on stdout, all else on stderr, and its exit code."""

from __future__ import annotations

import json
import os
import re
import sys
from enum import IntEnum
from typing import Any

from nb_durable.errors import Problem, Refusal


class Exit(IntEnum):
    COMPLETED = 0
    FAILED = 1
    USAGE = 2
    REFUSED = 3
    INTERRUPTED = 130


def exit_for(refusal: Refusal) -> Exit:
    return Exit.USAGE if refusal.problem is Problem.USAGE else Exit.REFUSED


def put(text: str, *, error: bool = False, end: str = "\n") -> None:
    """A run goes on when the reader of its log has gone."""
    stream = sys.stderr if error else sys.stdout
    try:
        stream.write(text + end)
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def put_json(document: object, *, indent: int | None = 2) -> None:
    put(json.dumps(document, indent=indent))


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def text_of(kind: str, content: dict[str, Any]) -> str:
    """One of a cell's outputs, as a terminal would have it."""
    if kind == "stream":
        return str(content["text"])
    if kind in ("execute_result", "display_data") and (text := content["data"].get("text/plain")):
        return f"{text}\n"
    return f"{content['ename']}: {content['evalue']}\n" if kind == "error" else ""
