"""Secrets out of a cell's outputs, with pictures left in working order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nb_durable.redact import redact_data, redact_output

_BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


def redact_bundle(data: dict[str, Any]) -> dict[str, Any]:
    return {mime: part if mime in _BINARY else redact_data(part, redact_output) for mime, part in data.items()}


def redact_streams(outputs: Sequence[dict[str, Any]]) -> None:
    """In place. A secret may straddle the pieces of a stream, which is then kept in one."""
    for name in ("stdout", "stderr"):
        pieces = [output for output in outputs if output.get("name") == name]
        whole = redact_output("".join(piece["text"] for piece in pieces)) if len(pieces) > 1 else None
        for piece in pieces:
            piece["text"] = redact_output(piece["text"])
        if whole is not None and whole != "".join(piece["text"] for piece in pieces):
            for piece in pieces:
                piece["text"], whole = whole, ""
