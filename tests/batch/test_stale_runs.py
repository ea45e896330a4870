"""Unfinished runs whose dates or folders no longer fit."""

import time
from unittest import mock

import pytest
from support.commands import command, refusal, result, save

from nb_durable.errors import DurableError
from nb_durable.joining import choice
from nb_durable.joining.request import Request
from nb_durable.journal import Store
from nb_durable.runs import records
from nb_durable.runs.attempt import Attempt
from nb_durable.settings import Settings

MONTH = 30 * 24 * 3600


def choose_after_a_run(lab, *, ahead, wrote=False):
    """What a headless kernel joins, after a run that stopped under a clock that was so many seconds ahead."""
    store, request = Store(settings := Settings(lab.state)), Request(lab.work, "nightly", headless=True)
    with mock.patch("time.time", return_value=time.time() + ahead):
        attempt = Attempt(choice.take(store, settings, request)[0], store)
        attempt.begin(None, [], headless=True)
        if wrote:
            attempt.write(records.Marked(step="announce", what="sent mail"))
        attempt.end(records.Status.STOPPED)
    return choice.choose(store, settings, request)


def test_a_run_dated_far_in_the_future_is_not_joined(lab):
    chosen = choose_after_a_run(lab, ahead=MONTH)
    assert chosen.ref is None and "in the future" in chosen.note


def test_a_run_dated_far_in_the_future_asks_if_it_wrote(lab):
    with pytest.raises(DurableError, match=r"NBD-0018.*in the future"):
        choose_after_a_run(lab, ahead=MONTH, wrote=True)


def test_a_run_from_a_clock_that_is_a_little_ahead_is_joined(lab):
    assert choose_after_a_run(lab, ahead=300).ref is not None


def test_resuming_a_run_whose_folder_has_moved_names_adopt(lab):
    (old := lab.work / "old").mkdir()
    save(lab, "%%step load\nwitness.ran('load')\n---\nwitness.fail()")
    notebook = lab.notebook.rename(old / "a.ipynb")
    run = result(lab, "run", notebook, code=1)["id"][:8]
    lab.restarted()
    new = old.rename(lab.work / "new")
    assert f"`nb-durable adopt {run} NOTEBOOK`" in refusal(lab, "resume", run, code=2)
    command(lab, "adopt", run, new / "a.ipynb")
    assert result(lab, "resume", run)["status"] == "completed" and lab.counts()["load"] == 1
