"""Secrets out of a cell's outputs, with pictures and scripts left in working order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from nb_durable.redact import redact, redact_code, redact_data

_BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
_SCRIPT = re.compile(r"(<script\b.*?(?:</script|\Z))", re.DOTALL | re.IGNORECASE)


def redact_bundle(data: dict[str, Any]) -> dict[str, Any]:
    return {mime: _redact_part(mime, part) for mime, part in data.items()}


def redact_streams(outputs: Sequence[dict[str, Any]]) -> None:
    """In place. A secret may straddle the pieces of a stream, which is then kept in one."""
    for name in ("stdout", "stderr"):
        pieces = [output for output in outputs if output.get("name") == name]
        whole = redact("".join(piece["text"] for piece in pieces)) if len(pieces) > 1 else None
        for piece in pieces:
            piece["text"] = redact(piece["text"])
        if whole is not None and whole != "".join(piece["text"] for piece in pieces):
            for piece in pieces:
                piece["text"], whole = whole, ""


def _redact_part(mime: str, part: Any) -> Any:
    if mime in _BINARY:
        return part
    if mime == "text/html" and isinstance(part, str):
        return "".join((redact_code if index % 2 else redact)(piece) for index, piece in enumerate(_SCRIPT.split(part)))
    # Bokeh and HoloViews send their loaders under types of their own.
    is_script = isinstance(part, str) and mime.startswith("application/")
    return redact_code(part) if is_script else redact_data(part)
