"""A hook that fails costs the record, and never the user's call."""

import signal
from pathlib import Path

import pytest

from nb_durable.observe.commands.effects import CommandEffects
from nb_durable.observe.databases.drivers import Drivers
from nb_durable.observe.events import EventHub
from nb_durable.observe.modules import Modules


def fail(*args, **kwargs):
    raise ZeroDivisionError("a slip of ours")


def test_a_call_goes_ahead_when_its_hook_fails(notebook, monkeypatch):
    notebook.write({"a.txt": "1"})
    monkeypatch.setattr(EventHub, "file", fail)
    seen = notebook.step("text = open('a.txt').read()")
    assert notebook.names["text"] == "1"
    assert "ZeroDivisionError: a slip of ours" in seen.fault


def test_the_next_step_is_not_blamed(notebook, monkeypatch):
    monkeypatch.setattr(EventHub, "file", fail)
    assert notebook.step("open('a.txt', 'w').close()").fault
    assert notebook.step("pass").fault is None


def test_a_command_whose_hook_failed_counts_as_a_write(notebook, monkeypatch):
    monkeypatch.setattr(CommandEffects, "add_script", fail)
    notebook.step("import os; os.system('echo sent >> out')")
    assert Path("out").read_text() == "sent\n"
    assert notebook.marks == ["called `system`, which could not be watched"]


def test_a_result_is_returned_when_the_hook_fails_after_the_call(notebook, monkeypatch):
    notebook.write({"helper.py": "x = 1"})
    monkeypatch.setattr(Modules, "note_loaded", fail)
    seen = notebook.step("from helper import x")
    assert notebook.names["x"] == 1
    assert seen.fault


def test_a_write_to_an_open_file_goes_ahead(notebook, monkeypatch):
    notebook.plain("log = open('log.txt', 'w')")
    monkeypatch.setattr(EventHub, "changing", fail)
    seen = notebook.step("watch.add_handles([log]); log.write('1'); log.close()")
    assert seen.fault
    assert Path("log.txt").read_text() == "1"


def test_a_library_that_cannot_be_hooked_imports_and_costs_later_steps_their_record(notebook, monkeypatch):
    notebook.write({"warehouse.py": "paramstyle = x = 1"})
    monkeypatch.setattr(Drivers, "_hook_classes", fail)
    notebook.plain("from warehouse import x")
    assert notebook.names["x"] == 1
    assert "a slip of ours" in notebook.step("pass").fault


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_workers_fault_reaches_the_step(notebook, monkeypatch):
    notebook.write({"a.txt": "1", "work.py": "def read():\n    return open('a.txt').read()"})
    with monkeypatch.context() as patch:
        notebook.plain("import multiprocessing as mp, work")
        patch.setattr(EventHub, "read", fail)
        notebook.plain("pool = mp.get_context('fork').Pool(1)")
    with notebook.names["pool"]:
        seen = notebook.step("text = pool.apply(work.read)")
    assert notebook.names["text"] == "1"
    assert "a slip of ours" in seen.fault


def test_what_the_users_signal_handler_raises_inside_a_hook_is_not_swallowed(notebook, monkeypatch):
    def time_out(number, frame):
        raise TimeoutError

    monkeypatch.setattr(EventHub, "file", lambda *args: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            notebook.step("open('a.txt', 'w')")
    finally:
        signal.signal(signal.SIGUSR1, before)
