import pytest
from support.lab import DIED, LOAD, split
from support.ticket_desk import campaign

SETUP = """
import asyncio, datetime, random, threading, time, httpx
from concurrent.futures import ThreadPoolExecutor
@durable.write
def send(text):
    witness.ran(text.split(" at ")[0])
    return text
@durable.write
async def send_async(text):
    await asyncio.sleep(0)
    witness.ran(text.split(" at ")[0])
from nb_durable.inside.writes import sending
sending._GRACE = 0.3
"""


@pytest.mark.parametrize("lookup", [True, False])
def test_no_ticket_is_filed_twice_whenever_the_kernel_is_killed(lab, lookup):
    tickets, receipts, kills, given_up = campaign(lab, count=40, kills=3 if lookup else 1, lookup=lookup, seed=1)
    assert kills
    assert set(tickets.values()) == {1}
    assert receipts == [f"T{number}" for number in range(40) if number not in given_up]


FORMS = (
    SETUP
    + """
class Mailer:
    def __init__(self):
        self.http, self.sent = httpx.Client(), 0
    @durable.write
    def mail(self, to):
        self.sent += 1
        self.http.cookies.set("at", str(time.time()))
        witness.ran(f"mail {to}")
@durable.write
def post(client, payload):
    payload["key"] = durable.write_key()
    witness.ran(f"post {payload['id']}")
    return (n for n in ())
@durable.write
def both():
    return send("inner")
@durable.write(key=lambda order, note: order)
def ship(order, note):
    witness.ran(f"ship {order}")
@durable.step
def process(n):
    if n == 0:
        witness.fail()
    send("processed")
    send.defer(f"summary {n}")
mailer, payload = Mailer(), {"id": 1}
---
%%step notify
mailer.mail("a"); mailer.mail(to="b"); mailer.mail.defer("c")
receipt = post(httpx.Client(), payload)
both(); send("inner")
ship(7, time.time())
for n in range(2):
    try:
        process(n)
    except ConnectionError:
        pass
names = ["x", "y", "z"][:: 1 if witness.count("#restarted") else -1][: 3 if witness.count("#restarted") else 2]
for name in names:
    thread = threading.Thread(target=send, args=[name])
    thread.start(), thread.join()
await asyncio.gather(*(send_async(name * 2) for name in names))
send_async.defer("last")
witness.fail()
print(receipt)
"""
)


def test_writes_of_every_form_are_sent_once(lab):
    cells = [LOAD, *split(FORMS)]
    lab.save(cells)
    with lab.kernel() as kernel:
        assert kernel.run_all(cells)[-1].error.startswith("ConnectionError")
        first = lab.counts()
        again = kernel.run_all(cells, 2)[-1]
        assert again.error.startswith("ConnectionError"), again.traceback
        assert lab.counts() == first
    with lab.kernel() as kernel:
        assert "NBD-0015" in kernel.run_all(cells)[-1].error  # process(0) now gets as far as a write
        kernel.execute("%durable allow-repeat-writes")
        shown = kernel.run_all(cells, 2)[-1]
    once = ["mail a", "mail b", "mail c", "post 1", "ship 7", "summary 0", "summary 1", "last", "x", "y", "z"]
    sent = dict.fromkeys([*once, "xx", "yy", "zz"], 1) | {"inner": 2, "processed": 2}
    assert (shown.error, lab.counts()) == ("", sent)
    assert "its receipt was not kept" in shown.stdout
    assert "`mail` not sent again (2 writes, the last sent " in shown.said
    edited = FORMS.replace("    return text", "    return text * 2").replace("both();", "1; both();")
    assert not lab.run(edited.replace("n == 0", "n == 5").replace("self, to", "self, to, cc=None"))[-1].error
    assert lab.counts() == sent


CHANGING = """
class Desk:
    def __init__(self):
        self.filed = []
    @durable.write
    def file(self, name):
        self.filed.append(name)
        witness.ran(name)
@durable.write
def flush(batch):
    witness.ran(f"flush {batch.pop()}")
@durable.write
def publish(matrix):
    witness.ran("publish")
desk = Desk()
---
%%step first
from scipy.sparse import identity
desk.file("first"); flush(["a"]); flush(["b"]); publish(identity(2, format="csr"))
---
%%step second
for n in durable.loop(range(3), every=1):
    desk.file(n)
    if n == 1:
        witness.crash()
"""


def test_what_a_write_did_to_its_arguments_repeats_no_write_after_a_checkpoint_or_an_edit(lab):
    assert lab.run(CHANGING)[-1].error == DIED
    for text in (CHANGING, CHANGING.replace('desk.file("first")', 'edited = desk.file("first")')):
        assert not lab.run(text)[-1].error
        assert lab.counts() == dict.fromkeys(["first", "flush a", "flush b", "publish", "0", "1", "2"], 1)


STAMPED = {
    "threads": "list(ThreadPoolExecutor(3).map(lambda n: send(f'threads {n} at {time.time()}'), range(3)))",
    "tasks": "await asyncio.gather(*(send_async(f'tasks {n} at {datetime.datetime.now()}') for n in range(3)))",
    "mapped": "durable.map(lambda n: (send(f'mapped at {time.time_ns()}'), 1 / 0), [0], executor=ThreadPoolExecutor())",
    "short": "ThreadPoolExecutor().submit(send, f'short at {random.randrange(10**7)}').result()",
    "drawn": "send(f'drawn at {random.randrange(10**6)}')",
}


def in_a_new_kernel(lab, *cells):
    """What the last cell shows."""
    with lab.kernel() as kernel:
        return kernel.run_all([LOAD, SETUP, *cells])[-1]


@pytest.mark.parametrize("name", STAMPED)
def test_a_timestamp_in_a_write_is_caught(lab, name):
    step = f"%%step {name}\n{STAMPED[name]}\nwitness.fail()"
    in_a_new_kernel(lab, step)
    before = lab.counts()
    error = in_a_new_kernel(lab, step).error
    assert "NBD-0015" in error and "key=" in error
    assert lab.counts() == before


def test_a_timestamp_in_a_deferred_write_is_caught(lab):
    deferred = "%%step deferred\nsend.defer(f'deferred at {time.time()}')"
    in_a_new_kernel(lab, deferred)
    error = in_a_new_kernel(lab, "%durable redo deferred", deferred).error
    assert "NBD-0015" in error and "key=" in error
    assert lab.counts() == {"deferred": 1}


def test_a_timestamp_in_a_retried_write_is_caught(lab):
    retried = "%%step retried --retries 1\nsend(f'retried at {time.time()}')\n1 / 0"
    assert "NBD-0015" in in_a_new_kernel(lab, retried).error


def test_writes_with_a_timestamp_are_sent_again_once_that_is_allowed(lab):
    step = f"%%step threads\n{STAMPED['threads']}\nwitness.fail()"
    in_a_new_kernel(lab, step)
    with lab.kernel() as kernel:
        assert "NBD-0015" in kernel.run_all([LOAD, SETUP, step])[-1].error
        assert not kernel.run_all(["%durable allow-repeat-writes threads", step])[-1].error
    assert lab.counts() == dict.fromkeys(["threads 0", "threads 1", "threads 2"], 2)


def test_a_write_for_one_more_date_is_not_taken_for_a_timestamp(lab):
    dated = "%%step dated\ndays = [f'2020-01-0{n}' for n in range(1, 3 + witness.count('#restarted'))]\n"
    dated += "await asyncio.gather(*map(send_async, reversed(days)))\nwitness.fail()"
    in_a_new_kernel(lab, dated)
    assert not in_a_new_kernel(lab, dated).error
    assert lab.counts() == dict.fromkeys(["2020-01-01", "2020-01-02", "2020-01-03"], 1)


DOUBTS = """
import os, time
from concurrent.futures import ThreadPoolExecutor
def flaky(name, **options):
    @durable.write(**options)
    def send():
        witness.ran(name); witness.ran("key " + durable.write_key())
        if witness.count(name) == 1:
            raise ConnectionError
        return "sent"
    return send
def broken(key):
    raise OSError(os.environ["API_TOKEN"])
@durable.write(lookup=lambda key: None)
def stuck():
    witness.ran("stuck")
    time.sleep(1)
"""


TWICE = """%%step {0} --allow-fail
send = flaky({0!r}, {1})
for _ in range(2):
    try:
        print(send())
    except Exception:
        pass"""


@pytest.fixture
def doubting(lab):
    """A kernel with writes that raise the first time."""
    kernel = lab.kernel(API_TOKEN="hunter2-hunter2-hunter2")
    assert not kernel.run_all([LOAD, DOUBTS])[-1].error
    return kernel


def test_an_idempotent_write_that_raised_is_sent_again_with_the_same_key(lab, doubting):
    assert doubting.execute(TWICE.format("again", "idempotent=True")).stdout == "sent\n"
    assert sorted(lab.counts().values()) == [2, 2]


def test_a_write_that_raised_is_sent_again_if_its_lookup_finds_nothing(doubting):
    assert doubting.execute(TWICE.format("absent", "lookup=lambda key: None")).stdout == "sent\n"


def test_a_write_that_raised_gives_what_its_lookup_finds(doubting):
    assert doubting.execute(TWICE.format("found", "lookup=lambda key: 0")).stdout == "0\n"


@pytest.mark.parametrize("options", ["", "lookup=broken", "lookup=lambda key: []"])
def test_a_write_that_raised_stops_the_cell_if_no_lookup_settles_it(lab, doubting, options):
    shown = doubting.execute(TWICE.format("unsure", options))
    assert "NBD-0015" in shown.error and "hunter2" not in shown.error + shown.traceback
    assert lab.counts()["unsure"] == 1


def test_a_cell_that_swallows_the_stop_sends_nothing_more(lab, doubting):
    swallowed = TWICE.format("bare", "").replace("except Exception", "except BaseException")
    assert "NBD-0015" in doubting.execute(swallowed + "\nflaky('after')()").error
    assert not lab.counts()["after"]


def test_a_retry_does_not_repeat_a_write_that_is_still_under_way(lab, doubting):
    left_behind = "ThreadPoolExecutor().submit(durable.step(timeout=0.2, retries=1)(lambda: stuck())).result()"
    assert "still under way" in doubting.execute(f"%%step stuck\n{left_behind}").error
    assert lab.counts()["stuck"] == 1


@pytest.mark.parametrize(
    "misuse",
    [
        "stuck()",
        "%%step\nstuck()",
        "%%step when --when stuck()\npass",
        "durable.write_key()",
        "durable.write(lookup='find')",
        "%%step opaque\nimport re\ndurable.write(print)(re.finditer('a', ''))",
    ],
)
def test_a_write_that_could_have_no_stable_key_is_a_usage_error(doubting, misuse):
    assert "NBD-0001" in doubting.run_all(["%%step first\npass", misuse])[-1].error


DEFERRED = (
    SETUP
    + """
@durable.write(lookup=lambda key, rows: None)
def publish(rows):
    witness.crash()
    witness.ran(f"publish {rows}")
---
%%step retried --retries 1 --check "witness.count('retried') > 1"
send("now"); send("now"); send.defer("later")
---
%%step failed --allow-fail
send.defer("never")
1 / 0
---
%%step report
rows = [1]
send.defer("first"); publish.defer(rows); send.defer("first")
rows.append(2)
"""
).replace("\nsend(", "\nwitness.ran('retried'); send(")


def test_deferred_writes_wait_for_the_checks_and_outlive_a_crash(lab):
    assert lab.run(DEFERRED)[-1].error == DIED
    assert lab.plan().rows[-1].action.value == "↻"
    assert "finished its deferred writes" in lab.run(DEFERRED)[-1].said
    assert lab.counts() == {"retried": 2, "now": 2, "later": 1, "first": 2, "publish [1]": 1}


def test_nothing_is_sent_or_paid_for_once_the_journal_cannot_be_written(lab):
    full = """%%step full --allow-fail
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
send("before")
kept, limits = 1, resource.getrlimit(resource.RLIMIT_FSIZE)
if witness.count("filled") == 0:
    witness.ran("filled")
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
try:
    for act in (lambda: send("after"), durable.step(lambda: witness.ran("call"))):
        try:
            act()
        except BaseException:
            pass
finally:
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)"""
    with lab.kernel() as kernel:
        assert "NBD-0026" in kernel.run_all([LOAD, SETUP, full])[-1].error
        assert lab.counts() == {"before": 1, "filled": 1}
        assert kernel.execute("print(kept)").stdout == "1\n"
        assert not kernel.execute(full).error
    assert lab.counts() == {"before": 1, "filled": 1, "after": 1, "call": 1}


@pytest.mark.parametrize(("argument", "asks"), [("UserString", True), ("str", False)])
def test_a_write_of_a_librarys_object_asks_while_an_earlier_formats_write_is_unaccounted_for(lab, argument, asks):
    notebook = """
from collections import UserString
from nb_durable.inside.writes import sending
sending.FORMAT -= {}
send = durable.write(lambda text: witness.ran("send"))
---
%%step publish
send({}({!r}))
"""
    assert not lab.run(notebook.format(1, argument, "as it was spelt"))[-1].error
    error = lab.run(notebook.format(0, argument, "as it is spelt now"))[-1].error
    assert ("NBD-0015" in error, lab.counts()["send"]) == (asks, 1 if asks else 2)
