"""The notebook as a run stores it: without outputs, secret parameters, or secrets pasted into its cells."""

from __future__ import annotations

import json
import re

from nb_durable.journal import Journal, Reader
from nb_durable.runs.injection import Notebook, without_secrets
from nb_durable.secrets.known import PARAMETER, known
from nb_durable.secrets.released import released_secrets

# The variable's name, and a digest of its value. The first release kept no digest.
STAND_IN = re.compile(r"\[redacted:(\w+)(:\w+)?\]")


def store_source(journal: Journal, notebook: Notebook) -> str:
    notebook = without_secrets(notebook)
    blank: Notebook = {"outputs": [], "execution_count": None}
    cells = [{**cell, **blank} if cell.get("cell_type") == "code" else cell for cell in notebook["cells"]]
    metadata = {name: value for name, value in notebook["metadata"].items() if name != "widgets"}
    text = json.dumps({**notebook, "cells": cells, "metadata": metadata})
    for name, secret in sorted(known.secrets().items(), key=lambda item: -len(item[1].text)):
        if secret.distinctive and not name.startswith(PARAMETER):
            text = text.replace(_in_json(secret.text), f"[redacted:{name}{_check(journal, secret.text)}]")
    return journal.blobs.put([text.encode()])


def load_source(reader: Reader, blob: str, *, guess: bool) -> Notebook:
    """A stand-in stays unless its variable has the same value as then. With `guess`, it takes any value."""

    def filled(stand_in: re.Match[str]) -> str:
        name, check = stand_in.groups()
        secret = known.secrets().get(name)
        text = (secret and secret.text) if check else released_secrets().get(name)
        return _in_json(text) if text and (guess or check == _check(reader, text)) else stand_in[0]

    notebook: Notebook = json.loads(STAND_IN.sub(filled, reader.blobs.get(blob).decode()))
    return notebook


def _check(reader: Reader, text: str) -> str:
    return ":" + reader.digest(_in_json(text).encode())


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]
