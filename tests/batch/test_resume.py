"""`nb-durable resume`, and the commands that look after runs."""

import shutil
import signal

import pytest
from support.commands import command, finish, refusal, result, save, snapshot, start
from support.journals import process

from nb_durable.settings import Settings

pytestmark = pytest.mark.slow  # each command starts Python and a kernel from nothing

NOTEBOOK = """
%%step load --watch extra.txt
import gadget
witness.ran("load")
data = open("data.txt").read()
---
%%step train
witness.crash()
witness.ran(f"stored {data} {rate}")
"""
SECRET = {"NB_DURABLE_KEY": "6d1e0c7b9a2f4e58b3c6"}


def crashed(lab, **env):
    """With a library of its own, which a test can upgrade."""
    site = lab.root / "site-packages"
    (site / "gadget-1.0.dist-info").mkdir(parents=True)
    (site / "gadget.py").touch()
    (lab.work / "data.txt").write_text("old")
    (lab.work / "extra.txt").write_text("watched")
    env["PYTHONPATH"] = f"{lab.env()['PYTHONPATH']}:{site}"
    run = result(lab, "run", save(lab, NOTEBOOK), "-p", "rate", 0.5, code=1, **env)["id"]
    lab.restarted()
    return run, env


def test_a_resume_executes_the_stored_source_from_anywhere(lab):
    run, env = crashed(lab)
    save(lab, NOTEBOOK.replace("stored", "edited"))
    before, away = snapshot(lab.state), {"cwd": lab.root, **env}
    plan = result(lab, "resume", run[:6], "--plan", **away)
    assert [step["mark"] for step in plan["steps"]] == ["✓", "▶"] and "NBD-" not in str(plan["notes"])
    assert refusal(lab, "resume", run, "--notebook", lab.notebook, **env).startswith("NBD-0010 code cell 3")
    assert snapshot(lab.state) == before
    lab.notebook.unlink()
    assert command(lab, "resume", run, "--mermaid", **away).out.startswith("flowchart")
    assert lab.counts() == {"load": 1, "stored old 0.5": 1}
    assert refusal(lab, "resume", run).startswith("NBD-0016") and refusal(lab, "stop", run).startswith("NBD-0016")
    assert "rate=0.5" in command(lab, "show", run).out


def test_changed_files_and_libraries_are_refused_until_forced_and_then_nothing_stale_replays(lab):
    run, env = crashed(lab)
    (lab.root / "site-packages/gadget-1.0.dist-info").rename(lab.root / "site-packages/gadget-2.0.dist-info")
    assert refusal(lab, "resume", run, **env).startswith("NBD-0012 gadget was 1.0 and is 2.0")
    (lab.work / "data.txt").write_text("new")
    assert refusal(lab, "resume", run, **env).startswith("NBD-0011 data.txt changed")
    save(lab, NOTEBOOK.replace("stored", "edited"))
    forced = command(lab, "resume", run, "--force", "--notebook", lab.notebook, **env)
    assert all(code in forced.err for code in ("NBD-0010", "NBD-0011", "NBD-0012"))
    assert lab.counts() == {"load": 2, "edited new 0.5": 1}


def test_an_exported_run_is_authenticated_and_finished_in_another_folder(lab):
    run, env = crashed(lab, **SECRET)
    assert result(lab, "export", run, lab.root / "run.nbd", **env)["id"] == run
    shutil.rmtree(lab.state)
    env["cwd"] = lab.work.rename(lab.root / "moved")
    assert refusal(lab, "import", "../run.nbd", **env | {"NB_DURABLE_KEY": "0" * 20}).startswith("NBD-0021")
    assert result(lab, "import", "../run.nbd", **env)["status"] == "stopped"
    command(lab, "resume", run, **env)
    assert lab.counts() == {"load": 1, "stored old 0.5": 1}


def test_a_fresh_machine_runs_on_from_the_mirror(lab):
    run, env = crashed(lab, NB_DURABLE_MIRROR="../mirror", **SECRET)
    shutil.rmtree(lab.state)
    moved = lab.work.rename(lab.root / "moved")
    assert result(lab, "run", "notebook.ipynb", "-p", "rate", 0.5, cwd=moved, **env)["id"] == run
    assert lab.counts() == {"load": 1, "stored old 0.5": 1}


def test_the_wait_for_a_lost_machine_is_announced_and_can_be_interrupted(lab):
    env = {"NB_DURABLE_MIRROR": lab.root / "mirror", **SECRET}
    lost = Settings(lab.root / "lost", mirror=str(lab.root / "mirror"), key=SECRET["NB_DURABLE_KEY"])
    code = f"""
        import time, nb_durable.host
        nb_durable.host.pid_space = lambda: "another machine"
        first = {{"type": "created", "at": time.time()}}
        store.create(Path({str(lab.work)!r}), {str(lab.notebook)!r}, {{"parameters": ""}}, first)
        print()
    """
    with process(lost, code) as owner:
        owner.stdout.readline()
    waiting = start(lab, "run", save(lab, "witness.ran('cell')"), "-o", "out.ipynb", **env)
    assert "on another machine. Taking it over in" in waiting.stderr.readline()
    waiting.send_signal(signal.SIGINT)
    assert "Stopped by SIGINT" in finish(waiting, 130).err
    assert not lab.counts() and not (lab.work / "out.ipynb").exists()


def forge(lab):
    """Returns the run's folder."""
    journal = lab.runs()[0].path / "journal.ndjson"
    journal.write_bytes(journal.read_bytes().replace(b'"rate":0.5', b'"rate":0.6', 1))
    return journal.parent


def test_a_forged_journal_is_refused_untouched_whatever_is_forced(lab):
    run, _ = crashed(lab)
    assert result(lab, "verify")[0]["ok"]
    before = snapshot(folder := forge(lab))
    assert result(lab, "verify", run, code=3)[0]["error"]["code"] == "NBD-0021"
    assert refusal(lab, "resume", run, "--force").startswith("NBD-0021")
    assert refusal(lab, "run", lab.notebook, "-p", "rate", 0.5, "--force").startswith("NBD-0021")
    assert snapshot(folder) == before


def test_a_new_run_goes_on_beside_a_forged_one(lab):
    run, env = crashed(lab)
    forge(lab)
    assert result(lab, "run", lab.notebook, "-p", "rate", 0.5, "--new", **env)["id"] != run
    assert [(each["args"], (each["fault"] or "")[:8]) for each in result(lab, "runs")] == [
        ({"rate": 0.5}, ""),
        ({}, "NBD-0021"),
    ]


def test_gc_removes_a_run_that_it_cannot_read_only_when_that_is_named(lab):
    run, _ = crashed(lab)
    folder = forge(lab)
    (folder / "key").unlink()
    assert result(lab, "gc") == {"removed": [], "bytes": 0, "refused": [run]}
    assert result(lab, "gc", run[:8])["removed"] == [run] and not folder.exists()


def test_the_run_of_an_interactive_kernel_can_be_finished_unattended(lab):
    lab.run("%%step a\nwitness.ran('a')\n---\n%%step b\nwitness.crash()\nwitness.ran('b')")
    lab.restarted()
    command(lab, "resume", lab.runs()[0].id)
    assert lab.counts() == {"a": 1, "b": 1} and lab.plan().status == "completed"
