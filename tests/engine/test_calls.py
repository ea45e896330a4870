import subprocess
import sys

from support.lab import DIED, LOAD, split

from nb_durable.runs.archive import history

FORMS = """
import asyncio, dataclasses, functools, random, threading, time, httpx, tenacity
from concurrent.futures import ThreadPoolExecutor
random.seed(1)
rng, lock, gate, client = random.Random(2), threading.Lock(), asyncio.Semaphore(2), httpx.Client()
def paid(name, value):
    witness.ran(name)
    return value
@dataclasses.dataclass
class Answer:
    text: str
class Agent:
    def __init__(self, model):
        self.model, self.http = model, client
    @durable.step
    def ask(self, n):
        self.http.cookies.set("seen", str(time.time()))
        return paid("method", Answer(f"{self.model}{n}"))
@durable.step
def prose(n):
    with lock:
        return paid("prose", f"list the got and the n, {n}")
@durable.step
async def later(n):
    async with gate:
        await asyncio.sleep(0.01)
    return paid("task", n)
@durable.step
def inner(n):
    return paid("inner", witness.count("inner"))
@durable.step
def outer(n):
    return paid("outer", [inner(0), inner(0)])
@durable.step
def draw():
    return paid("draw", random.random() + rng.random())
@durable.step
@tenacity.retry(stop=tenacity.stop_after_attempt(2))
def wrapped(n):
    return paid("wrapped", n)
clients, tools = [httpx.Client()], {"paid": paid}
@durable.step
def tabled(n):
    clients[0].cookies.set("seen", str(time.time()))
    return tools["paid"]("tabled", n)
square = durable.step(lambda n: paid("lambda", n * n))
add_one = durable.step(functools.partial(lambda a, b: paid("partial", a + b), 1))
---
%%step many
got = {}
got["method"] = [agent.ask(n).text for agent in (Agent("a"), Agent("b")) for n in range(2)]
with ThreadPoolExecutor(4) as pool:
    for n, text in enumerate(pool.map(prose, range(20))):
        got[n] = text
got["task"] = await asyncio.gather(*map(later, range(6)))
got["nested"] = outer(0), inner(0)
got["draw"] = draw(), random.random(), rng.random(), draw()
got["small"] = wrapped(1), wrapped(2), square(3), add_one(4), tabled(1), tabled(2)
print(got)
witness.fail()
"""


def test_calls_of_every_form_are_paid_once_in_a_live_kernel_and_a_new_one(lab):
    cells = [LOAD, *split(FORMS)]
    lab.save(cells)
    with lab.kernel() as kernel:
        first = kernel.run_all(cells)[-1]
        assert first.error.startswith("ConnectionError"), first.traceback
        paid = lab.counts()
        kernel.execute("random.seed(1); rng.seed(2)")
        again = kernel.run_all(cells, 2)[-1]
    assert paid == {
        "method": 4,
        "prose": 20,
        "task": 6,
        "inner": 3,
        "outer": 1,
        "draw": 2,
        "wrapped": 2,
        "partial": 1,
    } | {"lambda": 1, "tabled": 2}
    resumed = lab.run(FORMS.replace("print(got)", "edited = 1\nprint(got)"))[-1]
    assert (resumed.error, resumed.stdout, again.stdout) == ("", first.stdout, first.stdout)
    assert lab.counts() == paid
    assert "40 of 40 calls replayed" in resumed.said


INPUTS = """
import os, pathlib
rate = 1
def helper(n):
    return n * rate
@durable.step
def scaled(n):
    witness.ran("scaled")
    return helper(n)
@durable.step
def read():
    witness.ran("read")
    return pathlib.Path("data.txt").read_text()
@durable.step
def stable(n):
    witness.ran("stable")
    return witness.count("stable")
@durable.step
def kept(n):
    witness.ran("kept")
    return n + offset
---
plain = stable(0)
---
plain = plain, stable(0)
---
%%step use
got = scaled(2), read(), stable(1)
---
%%step held
sums = []
for offset in (10, 20):
    sums.append(kept(1))
witness.crash()
---
print(plain, got, sums)
"""


def test_a_call_follows_its_inputs_until_it_is_kept_or_redone(lab):
    (lab.work / "data.txt").write_text("old")
    assert lab.run(INPUTS)[-1].error == DIED
    (lab.work / "data.txt").write_text("new")
    cells = [LOAD, *split(INPUTS.replace("rate = 1", "rate = 5").replace("n + offset", "n - offset"))]
    lab.save(cells)
    with lab.kernel() as kernel:
        kernel.execute(LOAD)
        kernel.execute("%durable keep held")
        assert kernel.run_all(cells)[-1].stdout == "(1, 2) (10, 'new', 3) [11, 21]\n"
        assert lab.counts() == {"scaled": 2, "read": 2, "stable": 3, "kept": 2}
        kernel.execute("%durable redo held")
        assert kernel.run_all(cells)[-1].stdout == "(1, 2) (10, 'new', 3) [-9, -19]\n"
        assert lab.counts() == {"scaled": 2, "read": 2, "stable": 3, "kept": 4}


def test_a_function_that_changes_a_variable_is_refused(lab):
    bodies = {
        "total": "global total; total += 1",
        "seen": "seen.append(1)",
        "argument 1": "row['x'] = 1",
        "box": "box.count += 1",
        "array": "array[0] += 1",
        "counter": "next(counter)",
        "put": "put(1)",
        "hidden": "bump()",
    }
    setup = """
import itertools, numpy as np
class Box:
    count = 0
def make():
    hidden = 0
    def bump():
        nonlocal hidden
        hidden += 1
    return bump
total, seen, box, array, counter, put, bump = 0, [], Box(), np.zeros(3), itertools.count(), [].append, make()
"""
    with lab.kernel() as kernel:
        kernel.run_all([LOAD, setup])
        for name, body in bodies.items():
            for _ in range(2):  # nothing was recorded that could answer in silence
                error = kernel.execute(f"%%step\n@durable.step\ndef f(row):\n    {body}\nf({{}})").error
                assert "NBD-0001" in error and f"changes `{name}`" in error, body
        swallowed = "for n in range(9):\n    try:\n        f(n)\n    except Exception:\n        pass"
        kernel.execute("f = durable.step(lambda n: (witness.ran('paid'), seen.append(n)))")
        assert "changes `seen`" in kernel.execute(swallowed).error
        assert lab.counts() == {"paid": 2}
        for wrong in ("retries=-1", "timeout='soon'", "allow_fail=3", "(n for n in ())"):
            assert "NBD-0001" in kernel.execute(f"durable.step({wrong})").error


POLICIES = """
import asyncio, os, socket, time
from concurrent.futures import ThreadPoolExecutor
@durable.step
def part():
    witness.ran("part")
@durable.step(retries=1)
def flaky():
    part()
    witness.ran("flaky")
    if witness.count("flaky") == 1:
        raise OSError
    return "second"
@durable.step(timeout=0.05, allow_fail=TimeoutError)
def slow(n):
    witness.ran("slow")
    time.sleep(30)
@durable.step(timeout="0.05s", allow_fail=TimeoutError)
async def slow_task():
    witness.ran("slow")
    await asyncio.sleep(30)
@durable.step(allow_fail=KeyError)
def denied():
    witness.ran("denied")
    error = KeyError(os.environ["API_TOKEN"])
    error.pending, error.status = (n for n in range(2)), 401
    raise error
@durable.step
def lazy():
    return (n for n in range(2))
---
%%step
print(flaky(), next(lazy()))
with ThreadPoolExecutor(1) as pool:
    for attempt in (lambda: slow(0), lambda: pool.submit(slow, 1).result(), denied):
        try:
            attempt()
        except (TimeoutError, KeyError) as error:
            print(type(error).__name__, getattr(error, "status", ""))
try:
    await slow_task()
except TimeoutError:
    print("late")
witness.fail()
"""


def test_retries_timeouts_and_allowed_failures(lab):
    secret = "hunter2-hunter2-hunter2"
    first, second = (lab.run(POLICIES, API_TOKEN=secret)[-1] for _ in range(2))
    assert first.stdout == second.stdout == "second 0\nTimeoutError \nTimeoutError \nKeyError 401\nlate\n"
    assert lab.counts() == {"part": 1, "flaky": 2, "slow": 3, "denied": 1}
    assert "calls to `lazy` are not recorded: it holds a generator" in second.said
    with lab.runs()[0].read() as reader:
        entries = [entry for step in history(reader).steps.values() for entry in reader.entries(step.log)]
    assert any(b"KeyError" in entry for entry in entries)
    assert not any(secret.encode() in entry for entry in entries)


THROUGH = """
import nb_durable as durable
@durable.step
def double(n):
    return 2 * n
@durable.write
def send(n):
    return len(durable.write_key())
durable.budget(tokens=1)
durable.spend(tokens=5)
send.defer(0)
def total():
    return sum(durable.loop(durable.map(double, range(3))))
print(total(), send(1))
"""


def test_everything_calls_through_outside_ipython_and_with_the_journal_off(lab):
    done = subprocess.run([sys.executable, "-W", "error", "-c", THROUGH], env=lab.env(), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("6 32\n", "")
    assert lab.run("%%step" + THROUGH, NB_DURABLE_JOURNAL="off")[-1].stdout == "6 32\n"
    assert not lab.state.exists()


AUTO = """
%durable auto
---
@durable.step
def ask(n):
    witness.ran("ask")
    return n
---
got = [ask(n) for n in range(5)]
witness.crash()
print(sum(got))
"""


def test_calls_survive_a_crash_and_an_edit_in_auto_mode(lab):
    lab.run(AUTO)
    assert lab.run(AUTO.replace("sum(", "max("))[-1].stdout == "4\n"
    assert lab.counts() == {"ask": 5}


TASKS = """
import asyncio, random
from concurrent.futures import ThreadPoolExecutor
random.seed(1)
@durable.step
async def early(n):
    number = random.random()
    await asyncio.sleep(0.05 * (n % 2))
    if n == 1:
        witness.crash()
    witness.ran("early")
    return number
@durable.step
async def late(n):
    await asyncio.sleep(0.05 * (3 - n))
    witness.ran("late")
    return random.random()
---
%%step
with ThreadPoolExecutor(1) as pool:
    print(durable.map(lambda n: random.random(), range(3), executor=pool), random.random())
print(await asyncio.gather(*map(late, range(3))), random.random())
print(await asyncio.gather(*map(early, range(5))), random.random())
"""


def test_calls_in_tasks_and_a_map_restore_and_follow_a_seeded_stream(lab):
    assert lab.run(TASKS)[-1].error == DIED
    resumed = lab.run(TASKS)[-1].stdout
    assert lab.counts() == {"early": 5, "late": 3}
    cells = [LOAD, *split(TASKS)]
    with lab.kernel() as kernel:
        reseeded = kernel.run_all([cell.replace("seed(1)", "seed(2)") for cell in cells])[-1].stdout
        kernel.execute("%durable off")
        assert resumed == kernel.run_all(cells, 1)[-1].stdout
    assert not set(resumed.split()) & set(reseeded.split())


ODD = """
def fail(*args):
    raise RuntimeError("do not ask")
Unequal = type("Unequal", (type,), {"__eq__": fail, "__hash__": type.__hash__})
Unhashable = type("Unhashable", (type,), {"__hash__": fail})
Unaskable = type("Unaskable", (type,), {"__getattr__": fail})
body = {"__call__": lambda self, n: n, "__iter__": lambda self: iter([1, 2]), "__len__": lambda self: 2}
def odd():
    yield from (meta("Odd", (), body)() for meta in (Unequal, Unhashable, Unaskable))
    yield type("Odd", (), body | {"__getattribute__": fail})()
same = durable.step(lambda value: value)
---
%%step calls
print([(same(x) is x, durable.step(x)(1), durable.map(x, x), len(durable.map(same, [x]))) for x in odd()])
---
%%step loops
total = 0
for x in durable.loop(odd(), every=1):
    total += 1
for x in odd():
    for n in durable.loop(x, every=1):
        total += n
print(total)
"""


def test_an_object_that_raises_at_every_question_costs_only_the_record(lab):
    for _ in range(2):
        calls, loops = lab.run(ODD)[-2:]
        assert calls.stdout == f"{[(True, 1, [1, 2], 1)] * 4}\n", calls.traceback
        assert loops.stdout == "16\n", loops.traceback


RECEIPT = """
@durable.write
def send():
    witness.ran("send")
    return type("Meta", (type,), {"__hash__": lambda cls: 1 / 0})("Receipt", (), {})()
---
%%step publish
send()
witness.crash()
print("done")
"""


def test_a_write_whose_receipt_fails_to_be_saved_is_recorded_as_sent(lab):
    assert lab.run(RECEIPT)[-1].error == DIED
    assert lab.run(RECEIPT)[-1].stdout == "done\n"
    assert lab.counts() == {"send": 1}


MODEL = """
import torch
torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.Dropout())
net.history = []
@durable.step
def predict(n):
    witness.ran("predict")
    return net.eval()(torch.ones(2) * n).item()
"""


def test_a_librarys_model_may_set_its_mode_but_not_learn(lab):
    changes = (
        "net[0].weight.data.add_(1)",
        "net(torch.ones(2)).sum().backward()",
        "net.history.append(1)",
        "net.threshold = 1",
    )
    with lab.kernel() as kernel:
        kernel.run_all([LOAD, MODEL])
        for _ in range(2):
            assert (
                "ConnectionError"
                in kernel.execute("%%step use\ndurable.map(predict, range(3))\nraise ConnectionError").error
            )
        assert lab.counts() == {"predict": 3}
        for change in changes:
            assert "changes `net`" in kernel.execute(f"@durable.step\ndef f():\n    {change}\nf()").error, change


def test_a_variable_that_a_calls_string_names_is_an_input_of_that_call(lab):
    notebook = """
import pandas as pd
floor, text, held = 7, 7, "@floor"
def render(template):
    witness.ran(template)
    return pd.DataFrame({"n": [1]}).eval(template) if template.startswith("@") else template
@durable.step
def given(text):
    return render(text)
@durable.step
def holding():
    return render(held + "*2")
---
%%step ask
print(given("@floor"), holding(), given("the floor"), given("{text}"))
raise ConnectionError
"""
    lab.run(notebook)
    lab.run(notebook.replace("7", "8"))
    assert lab.counts() == {"@floor": 2, "@floor*2": 2, "the floor": 1, "{text}": 1}
