"""`nb-durable check` and `%durable check`."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.commands import command, refusal, result, snapshot
from support.lab import LOAD, split

from nb_durable.host.landlock import read_only_but_for

pytestmark = pytest.mark.slow

DRIFTS = """
import random, types
study = types.SimpleNamespace(study_name=random.random(), trials=3)
---
%%step search
witness.ran("search")
best = study.trials
---
%%step report
witness.ran("report")
text = str(best)
---
%%step publish
witness.crash()
---
witness.ran("below")
"""


def test_it_names_each_step_that_would_not_replay_and_executes_none(lab):
    lab.run(DRIFTS)
    before = snapshot(lab.state)
    said = command(lab, "check", lab.notebook, code=1).out
    assert "▶ search would execute again: `study.study_name` changed" in said and "seed it" in said
    assert "✓ report replays" in said and "Stopped at cell 5 (publish): it has yet to settle" in said
    assert snapshot(lab.state) == before and lab.counts() == {"search": 1, "report": 1}


def test_a_live_kernel_checks_its_own_run(lab):
    cells = [
        LOAD,
        *split("import os\nos.environ['N'] = os.environ.get('N', '') + '1'\n---\n%%step a\nx = os.environ['N']"),
    ]
    lab.save([*cells, "%durable check"])
    with lab.kernel() as kernel:
        said = kernel.run_all([*cells, "%durable check"])[-1].said
    assert "✓ a replays" in said and "Every settled step would replay" in said


@pytest.mark.parametrize(
    ("cell", "why"),
    [
        ("try:\n    open('kept.txt', 'w').write('x')\nexcept BaseException:\n    pass", "change kept.txt"),
        ("os.makedirs('out', exist_ok=True)\nshutil.rmtree('out')", "change out"),
        ("os.chmod('kept.txt', 0o600)", "change kept.txt"),
        (
            "import logging\nlogging.basicConfig(filename='run.log', force=True)\nlogging.error('x')",
            "append to run.log",
        ),
        ("!touch made.txt", "ran `touch made.txt`"),
        ("import sqlite3\nsqlite3.connect('a.db').execute('create table if not exists t (a)')", "a.db"),
        ("durable.step(lambda n: n)(os.getpid())", "not recorded"),
    ],
)
def test_it_stops_before_a_plain_cell_changes_anything(lab, cell, why):
    (lab.work / "kept.txt").touch()
    lab.run(f"import os, shutil\n---\n%%step a\nx = 1\n---\n{cell}\n---\n%%step b\ny = 2")
    (lab.work / "out").mkdir(exist_ok=True)
    for name in ("kept.txt", "out/a.txt"):
        (lab.work / name).write_text("kept")
    before = snapshot(lab.work), snapshot(lab.state)
    found = result(lab, "check", lab.notebook)
    assert (found["stop"]["cell"], found["unchecked"]) == (4, 1) and why in found["stop"]["why"]
    assert (snapshot(lab.work), snapshot(lab.state)) == before


def test_no_byte_of_a_request_leaves(lab):
    post = "import requests\nif witness.count('#restarted'):\n    requests.post('http://127.0.0.1:{}', json=[1])"
    with socket.create_server(("127.0.0.1", 0)) as server:
        lab.run(f"%%step a\nx = 1\n---\n{post.format(server.getsockname()[1])}")
        lab.restarted()
        assert "sent POST" in command(lab, "check", lab.notebook).out
        with server.accept()[0] as connection:
            assert connection.recv(1) == b""


def test_native_code_can_change_no_file(lab):
    with read_only_but_for([]) as restrict:
        if not restrict:
            pytest.skip("needs Landlock")
    lab.run("%%step a\nx = 1\n---\nimport ctypes\nlibc = ctypes.CDLL(None)\nlibc.unlink(b'a'), libc.fopen(b'b', b'w')")
    for name in "ab":
        (lab.work / name).write_text("kept")
    before = snapshot(lab.work)
    command(lab, "check", lab.notebook)
    assert snapshot(lab.work) == before


@pytest.mark.parametrize("act", ["unlink(b'a')", "close(libc.creat(b'a', 0o600))", "mkdir(b'b', 0o700)"])
def test_where_native_code_cannot_be_held_back_its_change_fails_the_check(lab, act):
    native = f"import ctypes\nlibc = ctypes.CDLL(None)\nif witness.count('#restarted'):\n    libc.{act}"
    lab.run(f"%%step a\nx = 1\n---\n{native}")
    (lab.work / "a").write_text("kept")
    lab.restarted()
    without_landlock = (
        "import contextlib, runpy\nfrom nb_durable.host import landlock\n"
        "landlock.read_only_but_for = lambda folders: contextlib.nullcontext()\n"
        "runpy.run_module('nb_durable', run_name='__main__')"
    )
    said = command(lab, "-c", without_landlock, "check", lab.notebook, program="python", code=1).out
    assert "Failed at cell 3" in said and "was changed while it executed" in said


def test_a_graphql_query_is_asked_and_a_mutation_never_arrives(lab):
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if body := self.rfile.read(int(self.headers["content-length"])):
                bodies.append(json.loads(body)["query"])
                self.send_response(204)
                self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        post = f"requests.post('http://127.0.0.1:{server.server_port}/graphql', json={{'query': %r}})"
        lab.run(f"import requests\n{post % '{ a }'}\n---\n%%step a\nx = 1\n---\n{post % 'mutation { b }'}")
        found = result(lab, "check", lab.notebook)
        server.shutdown()
    assert (len(found["steps"]), found["stop"]["cell"], bodies) == (1, 4, ["{ a }", "mutation { b }", "{ a }"])


def test_a_plain_cell_that_fails_fails_the_check(lab):
    (lab.work / "in.txt").write_text("1")
    lab.run("n = open('in.txt').read()\n---\n%%step a\nx = n")
    (lab.work / "in.txt").unlink()
    assert "FileNotFoundError" in command(lab, "check", lab.notebook, code=1).out


def test_auto_mode_executes_the_cheap_cells_and_replays_the_slow_ones(lab):
    lab.run("import time\nn = 3\n---\nx = time.sleep(1.1) or n\n---\nprint(x)", NB_DURABLE_AUTO=1)
    assert "✓ x = time.sleep" in command(lab, "check", lab.notebook, NB_DURABLE_AUTO=1).out


def test_a_notebook_without_a_run_is_refused(lab):
    assert refusal(lab, "check", lab.save(["1"])).startswith("NBD-0002")
