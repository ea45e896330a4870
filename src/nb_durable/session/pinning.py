"""Keeps executing code away from a later step's version of a file."""

from __future__ import annotations

from nb_durable.errors import DurableError, Problem
from nb_durable.inputs import shorten, subject_of
from nb_durable.observe import Seen
from nb_durable.runs import records
from nb_durable.runs.model import StepResult
from nb_durable.session.session import Session


def pin_used_files(session: Session, seen: Seen) -> None:
    """A cell that always executes used these files, so their writers cannot count on a later version."""
    for path in {*map(subject_of, seen.inputs), *seen.wrote}:
        if writer := session.files.writer(path):
            pin(session, writer, path)
    session.position.passed(None, tuple(path for path in seen.wrote if path in session.files.writers))


def pin(session: Session, writer: StepResult, path: str) -> None:
    if (name := shorten(path, session.files.workspace)) not in writer.step.pinned:
        session.join().write(records.Pinned(step=writer.step.key, path=name))


def require_current(session: Session, path: str) -> None:
    """Code is about to read the file."""
    if not session.attempt or not session.files.writer(path):
        return
    with session.observer.quiet():
        if not (writer := session.files.outdated(path)):
            return
        step, name = writer.step, shorten(path, session.files.workspace)
        remedy = f"Run `%durable redo {step.key}`, then Run All."
        if session.headless:  # nobody is there to type it
            session.attempt.discard(records.Redo(step=step.key))
            remedy = "Run the notebook again, which will redo that step."
    message = f'{name} is no longer as step "{step.label}" left it, because a later step changed it. {remedy}'
    raise DurableError(Problem.NOT_ALLOWED, message)
