"""What a batch client calls inside its kernel. Arguments and answers are JSON."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython

from nb_durable.errors import Refusal
from nb_durable.kernel import extension
from nb_durable.kernel.binding import ShellBinding
from nb_durable.redact import remember_parameters
from nb_durable.runs.events import event_of
from nb_durable.runs.injection import values_of
from nb_durable.runs.records import Json, Record, Status
from nb_durable.secrets.known import Secret, known
from nb_durable.session.session import Orders
from nb_durable.settings import Settings


def obey(order: str) -> str:
    """Answers with null, or the envelope of a refusal."""
    arguments = json.loads(order)
    try:
        _VERBS[arguments.pop("verb")](get_ipython(), **arguments)
    except Refusal as refusal:
        return json.dumps(refusal.envelope())
    return json.dumps(None)


def _load(shell: Any, settings: Json, orders: Orders, content: Json) -> ShellBinding:
    remember_parameters(values_of(content))
    extension.unload(shell)  # a start-up file may have loaded it, with other settings
    loaded = extension.load(
        shell, Settings(**{**settings, "state_dir": Path(settings["state_dir"]), "notes": ()})
    ).binding
    loaded.notebook.call(settings["notebook"], content)
    loaded.session.obey(orders)
    return loaded


def _begin(shell: Any, settings: Json, orders: Json, content: Json, events: bool) -> None:
    loaded = _load(shell, settings, Orders(**orders), content)

    def tell(secret: Secret) -> None:
        """The client redacts what it writes, and cannot see a secret that a cell loads, as from a `.env` file."""
        loaded.screen.own({}, {"event": "secret", "body": asdict(secret)}, display="secret", update=True)

    known.listener = tell
    if not loaded.on:
        return
    attempt = loaded.session.join()

    def publish(record: Record) -> None:
        if event := event_of(attempt.run.id, record):
            loaded.screen.own({}, {"event": "journal", "body": event}, display=attempt.run.id, update=True)

    if events:
        attempt.listeners.append(publish)


def _rehearse(shell: Any, settings: Json, run: str, content: Json, report: str, writable: list[str]) -> None:
    from nb_durable.session.rehearsal import Rehearsal

    loaded = _load(shell, settings, Orders(run), content)
    session = loaded.session
    session.rehearsal = Rehearsal(report, str(loaded.notebook.workspace), writable)
    session.join()
    session.rehearsal.guard(session.observer)


def _end(shell: Any, status: str, error: Json | None) -> None:
    session = extension.load(shell).binding.session
    try:
        session.rejoin()
        session.end(Status(status), error)
    finally:  # the client's caller may go on using the kernel
        session.obey(Orders())
        known.listener = lambda secret: None


_VERBS: dict[str, Callable[..., None]] = {"begin": _begin, "rehearse": _rehearse, "end": _end}
