"""Runs `nb-durable` as a process of its own, which outlives the request, the browser and the server."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import IO, Any

from nb_durable.errors import DurableError

# The first would give all notebooks one name, the second all runs one key.
_NOT_INHERITED = ("NB_DURABLE_NOTEBOOK", "NB_DURABLE_RUN_KEY")


def start(arguments: list[str], parameters: dict[str, Any]) -> dict[str, Any]:
    """Returns the first line of its stream: that the run is pending, or the result if there was nothing to do."""
    with tempfile.TemporaryFile() as errors:
        process = _launch([arguments[0], "--stream", "--input=-", *arguments[1:]], errors)
        assert process.stdin and process.stdout
        with process.stdout:
            with suppress(BrokenPipeError), process.stdin:  # not as an argument, which other users could read
                process.stdin.write(json.dumps(parameters).encode())
            threading.Thread(target=process.wait, daemon=True).start()
            return _result(process.stdout.readline(), errors)


def ask(arguments: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryFile() as errors:
        return _result(_launch([arguments[0], "--json", *arguments[1:]], errors).communicate()[0], errors)


def _launch(arguments: list[str], errors: IO[bytes]) -> subprocess.Popen[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    argv = [sys.executable, "-P", "-m", "nb_durable", *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=errors, env=env, start_new_session=True)


def _result(text: bytes, errors: IO[bytes]) -> dict[str, Any]:
    if not text:
        errors.seek(0)
        raise RuntimeError(f"nb-durable ended without an answer: {errors.read().decode(errors='replace')}")
    result: dict[str, Any] = json.loads(text)
    if "code" in result:
        raise DurableError.from_envelope(result)
    return result
