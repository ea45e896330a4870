"""What the notebook lets go of is freed at once, with the collector off; and a full memory never hangs a cell."""

import sys
import threading

import pytest
from support.lab import DIED, LOAD, split

SET_UP = """
import gc, weakref, numpy as np, pandas as pd
gc.disable()
watched = {}
class Row: pass
@durable.step
def first(array): return float(array[0])
"""
ARRAY = "a = np.ones(20_000)", "a"
ROWS = "rows = [Row() for _ in range(5000)]", "rows[0]"
# A cell that makes a value, that value, and a step's options and body that let go of it.
FORMS = {
    "rebound": (*ARRAY, "", "a = a + 1"),
    "deleted": (*ARRAY, "", "n = a.sum(); del a"),
    "changed, then rebound": (*ARRAY, "", "a += 1; a = a + 2"),
    "in a loop": (*ARRAY, "", "for i in durable.loop(range(2), every=1): a = a + 1"),
    "given to a call": (*ARRAY, "", "a = a + first(a)"),
    "in a dict": ("d = {'a': np.ones(20_000)}", "d['a']", "", "d['a'] = d['a'] + 1"),
    "a frame": ("df = pd.DataFrame({'x': np.ones(20_000)})", "df", "", "df = df + 1"),
    "a row left out": (*ROWS, "", "rows = rows[1:]"),
    "a row removed": (*ROWS, "", "del rows[0]"),
    "under conditions": (*ARRAY, "--when a[0] --check a[1]", "a = a + 3"),
    "retried": (*ARRAY, "--retries 1", "a += 1; witness.ran('try'); assert witness.count('try') > 1; a = a + 4"),
    "an allowed failure": (*ARRAY, "--allow-fail", "a = a + 5; 1 / 0"),
}
KEPT = "print([name for name, ref in watched.items() if ref() is not None])"


def cells_of(forms, *, auto=False):
    cells = [LOAD + "\n%durable auto" * auto, SET_UP]
    for number, (name, (make, value, options, body)) in enumerate(forms.items()):
        watch = f"watched[{name!r}] = weakref.ref({value})"
        cells += (
            [make, watch, body] if auto else [f"%%step m{number}\n{make}", watch, f"%%step s{number} {options}\n{body}"]
        )
    return [*cells, KEPT]


def test_a_replaced_value_is_freed_when_recorded_replayed_and_resumed(lab):
    lab.save(cells := cells_of(FORMS))
    with lab.kernel() as kernel:
        passes = [kernel.run_all(cells), kernel.run_all(cells)]
    with lab.kernel() as kernel:
        passes.append(kernel.run_all(cells))
    assert [shown[-1].stdout for shown in passes] == ["[]\n"] * 3
    events = [line["metadata"]["nb_durable"]["event"] for cell in passes[-1] for line in cell.ours]
    assert events.count("replayed") == 2 * len(FORMS)


def test_a_replaced_value_is_freed_in_auto_mode(lab):
    lab.save(cells := cells_of({name: form for name, form in FORMS.items() if not form[2]}, auto=True))
    for _ in range(2):
        with lab.kernel() as kernel:
            assert kernel.run_all(cells)[-1].stdout == "[]\n"


@pytest.mark.parametrize("ending", ["1 / 0", "witness.interrupt()"])
def test_a_value_is_freed_though_the_step_that_replaced_it_failed(lab, ending):
    lab.save(cells := cells_of({"a": (*ARRAY, "", f"a = a + first(a); {ending}")}))
    with lab.kernel() as kernel:
        assert kernel.run_all(cells)[-1].error
        assert kernel.execute(KEPT).stdout == "[]\n"


def test_del_in_a_plain_cell_frees_a_value_within_that_cell(lab):
    steps = "%%step make\na = np.ones(20_000)\n---\n%%step use\nn = first(a)"
    for _ in range(2):
        assert lab.run(f"{SET_UP}---\n{steps}\n---\nref = weakref.ref(a); del a; print(ref())")[-1].stdout == "None\n"


NO_ROOM = """
import resource, threading, time, numpy as np
thread = threading.Thread(target=int); thread.start(); thread.join()  # the next thread gets this one's stack
big, spare = np.ones(2_000_000), [bytes(n % 400) for n in range(100_000)]
del spare[::2]  # so that small objects can still be made
---
%%step fill
total = big.sum()
time.sleep(0.3)
resource.setrlimit(resource.RLIMIT_DATA, (1, resource.RLIM_INFINITY))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux applies RLIMIT_DATA to mappings")
def test_a_step_that_leaves_no_memory_for_a_thread_still_ends(lab):
    lab.save(cells := [LOAD, *split(NO_ROOM)])
    with lab.kernel() as kernel:
        (watchdog := threading.Timer(60, kernel.manager.signal_kernel, [9])).start()
        shown = kernel.run_all(cells)[-1]
        watchdog.cancel()
    assert shown.error != DIED
