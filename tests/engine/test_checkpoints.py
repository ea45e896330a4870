"""Checkpoints with no annotation. Each `work(…)` takes over a second by the shell's clock, and no real time."""

import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import slow_notebooks
from support.lab import split
from support.shells import Bench

WORK = "from witness import work\n"


class Answering(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # so that the client keeps its connection

    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def resumed(bench, text, after, *, edited=None, fault="kill", between=lambda: None):
    """What the last cell shows in a second shell, when the first had a fault after so much work."""
    bench.plan_fault(fault, after)
    first = bench.run(WORK + text)
    assert first is None or first.error
    between()
    return bench.run(WORK + (edited or text))


@pytest.mark.parametrize("form", slow_notebooks.FORMS)
def test_a_killed_step_ends_as_a_plain_cell_does(form):
    cells = [slow_notebooks.PRELUDE.format(n=1), slow_notebooks.statements(random.Random(1), form, "name")]
    lost = 1 if form in slow_notebooks.KEEPING else None
    assert slow_notebooks.check_notebook(cells, cells, "kill", 0.8, lost=lost) is None


def test_random_notebooks_with_faults_and_edits_inside_their_steps_end_as_plain_ones():
    assert sum(map(slow_notebooks.check, range(12))) > 8


COUNT = "rows = [0]\n---\n%%step count\nfor n in range(6):\n    rows.append(n + work('row'))\nprint(rows)"


def test_the_line_says_where_it_went_on_from_and_what_that_saved(bench):
    assert "the loop went on after 4 finished iterations, which saved 4.4 s" in resumed(bench, COUNT, 4).said


@pytest.mark.parametrize("fault", ["fail", "interrupt"])
@pytest.mark.parametrize("auto", [False, True])
def test_a_step_that_has_changed_its_input_goes_on_in_the_same_kernel(bench, fault, auto):
    cells = ["%durable auto"] * auto + split(WORK + (COUNT.replace("%%step count\n", "") if auto else COUNT))
    bench.plan_fault(fault, 4)
    shown = bench.in_shell(lambda shell: shell.run_all(cells) and shell.execute(cells[-1]))
    assert (shown.stdout, bench.done()) == ("[0, 1, 2, 3, 4, 5, 6]\n", {"row": 7})


def test_a_loop_that_fills_in_its_frame_goes_on_in_the_same_kernel(bench):
    cells = split(f"""{WORK}import pandas as pd
df = pd.DataFrame({{'n': [1, 2, 3]}})
---
%%step s
for i, row in df.iterrows():
    df.loc[i, 'n'] = row.n * 10
    df.loc[i, 'width'] = len(row) * work('row')
print(df.to_dict('list'))""")
    bench.plan_fault("interrupt", 2)
    shown = bench.in_shell(lambda shell: shell.run_all(cells) and shell.execute(cells[-1]))
    assert (shown.stdout, bench.done()) == ("{'n': [10, 20, 30], 'width': [1.0, 1.0, 1.0]}\n", {"row": 4})


def test_a_typo_below_a_loop_is_mended_in_the_same_kernel_with_no_work_done_again(bench):
    cells = split(WORK + COUNT.replace("print(rows)", "rows.append(9); print(rws)"))
    shown = bench.in_shell(lambda shell: shell.run_all(cells) and shell.execute(cells[-1].replace("rws", "rows")))
    assert (shown.stdout, bench.done()) == ("[0, 1, 2, 3, 4, 5, 6, 9]\n", {"row": 6})


def test_a_completed_cell_that_is_executed_again_in_auto_mode_starts_from_its_top(bench):
    cell = "for n in range(3):\n    work('row')"
    bench.in_shell(lambda shell: shell.run_all(["%durable auto", WORK, cell, cell]))
    assert bench.done() == {"row": 6}


def test_an_edit_inside_a_loop_starts_it_over_and_keeps_the_statement_above(bench):
    text = "---\n%%step s\nbase = work('above')\nfor n in range(4):\n    base += work('row')\nprint(base)"
    shown = resumed(bench, text, 4, edited=text.replace("+=", "-="))
    assert (shown.stdout, bench.done()) == ("-3\n", {"above": 1, "row": 8})
    assert "the loop started over" in shown.said


READS = """---
%%step s
first = open('first').read() * work('first')
second = open('second').read() * work('second')
print(first, second, work('last'))"""


@pytest.mark.parametrize(("name", "shows", "again"), [("first", "new old 1", 2), ("second", "old new 1", 1)])
def test_a_file_counts_only_for_the_statements_from_the_one_that_reads_it(bench, name, shows, again):
    for each in "first", "second":
        (bench.work / each).write_text("old")
    shown = resumed(bench, READS, 2, between=lambda: (bench.work / name).write_text("new"))
    assert (shown.stdout.strip(), bench.done()) == (shows, {"first": again, "second": 2, "last": 2})


def test_a_file_that_is_saved_below_a_slow_statement_does_not_cost_that_statement(bench):
    text = WORK + "---\n%%step s\nmodel = work('fit')\nopen('model.txt', 'w').write('x')\nprint(modle)"
    assert bench.run(text).error
    assert (bench.run(text.replace("modle", "model")).stdout, bench.done()) == ("1\n", {"fit": 1})


def test_what_the_skipped_statements_set_in_libraries_is_restored(bench):
    text = """import csv, decimal, os, numpy as np
---
%%step s
np.set_printoptions(precision=2); decimal.getcontext().prec = 3; os.environ['MODE'] = 'fast'
csv.register_dialect('piped', delimiter='|')
for n in range(4):
    work('row')
print(np.ones(1) / 3, decimal.Decimal(1) / 3, os.environ['MODE'], csv.get_dialect('piped').delimiter)"""
    expected = "[0.33] 0.333 fast |\n"
    assert (resumed(bench, text, 3).stdout, bench.done()) == (expected, {"row": 5})
    assert (bench.run(WORK + text).stdout, bench.done()) == (expected, {"row": 5})


def test_a_name_that_a_swallowed_error_left_unbound_is_an_input_after_going_on(bench):
    text = """import contextlib
size = 1
---
%%step s
with contextlib.suppress(ZeroDivisionError):
    size = 1 / 0
work('first')
work('second')
---
print(size)"""
    assert resumed(bench, text, 1).stdout == "1\n"
    assert bench.run(WORK + text.replace("size = 1\n", "size = 2\n")).stdout == "2\n"


def test_recorded_calls_and_deferred_writes_are_each_made_once(bench):
    text = """import witness
@durable.step
def ask(text):
    witness.ran('ask')
    return witness.count('ask')
@durable.write
def send(text):
    witness.ran('send')
---
%%step s
answers = []
for n in range(5):
    answers.append(ask('same'))
    send.defer('same')
    work('row')
print(answers)"""
    assert (resumed(bench, text, 6 + 1).stdout, bench.done()) == ("[1, 2, 3, 4, 5]\n", {"ask": 5, "send": 5, "row": 6})


APPENDS = """---
%%step s
for n in range(5):
    with open('rows', 'a') as file:
        print(n, file=file)
    work('row')"""


def test_a_resume_asks_when_the_bytes_beyond_the_checkpoint_are_not_the_loops_own(bench):
    rows = bench.work / "rows"
    assert "NBD-0014" in resumed(bench, APPENDS, 3, between=lambda: rows.write_text("0\n1\n2\nX\n")).error
    assert rows.read_text() == "0\n1\n2\nX\n"


@pytest.mark.parametrize(
    "loop",
    [
        "for n in range(3):\n    save(n)",
        "saved = [save(n) for n in range(3)]",
        "with open('rows', 'a') as file:\n    for n in range(3):\n        print(n, file=file, flush=True); work('row')",
        "for n in range(3):\n    pd.Series([n]).to_csv('rows', mode='a', header=False, index=False); work('row')",
    ],
)
def test_a_loop_that_is_killed_in_its_first_iteration_takes_its_appends_back(bench, loop):
    save = "def save(n):\n    with open('rows', 'a') as file: print(n, file=file)\n    work('row')"
    assert not resumed(bench, f"{'import pandas as pd' * ('pd' in loop)}\n{save}\n---\n%%step s\n{loop}", 0).error
    assert (bench.work / "rows").read_text() == "0\n1\n2\n"


def test_a_resume_asks_about_a_command_since_the_checkpoint(bench):
    text = "import os\n---\n%%step s\nfor n in range(3):\n    os.system(f'echo {n} >> rows')\n    work('row')"
    assert "NBD-0014" in resumed(bench, text, 1).error
    assert not bench.run(WORK + text.replace("---", "---\n%durable allow-repeat-writes s\n---")).error
    assert (bench.work / "rows").read_text().split() == ["0", "1", "1", "2"]


def test_a_checkpoint_waits_for_rows_to_be_committed(bench):
    text = """import sqlite3
con = sqlite3.connect('shop.db'); con.execute('create table if not exists rows (n primary key)')
---
%%step s --read-only
for n in range(7):
    con.execute('insert or replace into rows values (?)', [n])
    work('row')
    if n == 2:
        con.commit()
con.commit()
print(con.execute('select count(*) from rows').fetchall())"""
    assert (resumed(bench, text, 5).stdout, bench.done()) == ("[(7,)]\n", {"row": 6 + 4})


@pytest.mark.parametrize("made", ["client = httpx.Client()\nif True:", "with httpx.Client() as client:"])
def test_a_client_that_the_step_makes_is_made_again_and_its_requests_are_not(bench, made):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Answering)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    text = f"""import httpx
---
%%step s
texts = []
{made}
    for n in range(4):
        texts.append(client.get('http://127.0.0.1:{server.server_port}').text * work('ask'))
print(texts)"""
    try:
        shown, again = resumed(bench, text, 3), bench.run(WORK + text)
    finally:
        server.shutdown()
        server.server_close()
    assert (shown.stdout, again.stdout, bench.done()) == (*["['ok', 'ok', 'ok', 'ok']\n"] * 2, {"ask": 5})
    assert "it will run again, but for 4.4 s that a checkpoint holds" in shown.said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "lost"),
    [
        ("total = total + (w * n).sum()\ntotal.backward()", 4),
        ("(w * n).sum().backward()\n    total = (w * w).sum()\nprint(total.item())", 1),
    ],
)
def test_a_loop_goes_on_unless_a_tensors_graph_is_still_needed(bench, body, lost):
    pytest.importorskip("torch")
    text = f"""import torch
w, total = torch.ones(1, requires_grad=True), 0
---
%%step s
for n in range(5):
    work('row')
    {body}
print(w.grad)"""
    assert resumed(bench, text, 3).stdout.endswith("tensor([10.])\n")
    assert bench.done() == {"row": 5 + lost}


def test_a_comprehension_starts_over_if_its_results_would_lose_a_part(bench):
    text = """import requests
def ask(n):
    reply = requests.Response()
    reply.raw, reply.status_code = object(), n * work('ask')
    return reply
---
%%step s
replies = [ask(n) for n in range(4)]
print([each.raw is None for each in replies])"""
    assert resumed(bench, text, 3).stdout == "[False, False, False, False]\n"


def test_a_queue_is_not_drained_to_find_the_finished_items(bench):
    text = """import queue
jobs = queue.Queue()
for n in [*range(4), None]: jobs.put(n)
---
%%step s
done = []
for n in iter(jobs.get, None):
    done.append(n + work('row'))
print(done, jobs.qsize())"""
    assert resumed(bench, text, 3).stdout == "[1, 2, 3, 4] 0\n"


MANY = """import os, random, time, witness
random.seed(0)
def items():
    for n in range(1000):
        yield RARE if n == 700 else n
---
%%step s --read-only
total = 0
for n in items():
    total += n + (time.sleep(0.15) or work('row') if n > 995 else 0)
print(total)"""


@pytest.mark.parametrize(
    ("rare", "why"),
    [
        ("witness.count('row') and 700", "its first items are not the same"),
        ("open('log', 'w').write('x') * 700", "taking an item reaches outside the process"),
    ],
)
def test_one_item_in_a_thousand_is_enough_to_start_a_loop_over(bench, rare, why):
    shown = resumed(bench, MANY.replace("RARE", rare), 3)
    assert (shown.stdout, bench.done()) == ("499504\n", {"row": 8})
    assert why in shown.said


def test_a_rare_draw_by_a_generator_is_found_before_the_loop_goes_on(bench):
    text = MANY.replace("RARE", "random.random() and 700")
    assert "draws from a seeded stream" in resumed(bench, text, 3).error
    assert bench.run(WORK + text).stdout == "499504\n"


def test_a_hot_comprehension_has_each_item_once(bench):
    shown = bench.run("%%step s\nmade = [abs(n) for n in range(20_000)]\nprint(made == list(range(20_000)))")
    assert shown.stdout == "True\n"


@pytest.mark.parametrize("items", ["range(6)", "(n for n in range(6)), total=6"])
def test_a_bar_goes_on_from_where_it_was_and_moves(bench, items):
    text = f"from tqdm import tqdm\n---\n%%step s\nfor n in tqdm({items}, mininterval=0, miniters=1):\n    work('row')"
    counts = resumed(bench, text, 3).stderr
    assert bench.done() == {"row": 7}
    assert counts.index("5/6") < counts.index("6/6") and "7/6" not in counts


LINES = """import sys
seen = []
def trace(frame, event, arg):
    if frame.f_code.co_filename == here and event == 'line' and seen[-1:] != [frame.f_lineno]:
        seen.append(frame.f_lineno)
    return trace
---
HEADER
here = sys._getframe().f_code.co_filename; sys.settrace(trace)
for n in range(2):
    if n:
        continue
    for k in 'ab':
        pass
else:
    n = 0
while n < 2:
    n += 1
try:
    with open('text', 'w'):
        for n in range(2):
            1 / (1 - n)
finally:
    sys.settrace(None)"""


def test_a_debugger_and_a_traceback_see_the_lines_of_a_plain_cell(bench):
    def lines(header):
        cells = split(LINES.replace("HEADER", header))
        return bench.in_shell(lambda shell: (shell.run_all(cells)[-1].stdout, shell.names["seen"]))

    (traceback, seen), (plain_traceback, plain_seen) = lines("%%step s"), lines("# plain")
    assert "1 / (1 - n)" in traceback and traceback == plain_traceback
    assert seen == plain_seen


def test_minutes_in_one_call_get_a_hint(bench):
    shown = bench.run(
        WORK + "def fit():\n    return sum(work('epoch') for _ in range(120))\n---\n%%step s\nmodel = fit()"
    )
    assert "line 2 took 2 min" in shown.said and "One long call" in shown.said
