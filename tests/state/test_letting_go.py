"""No code runs between replays, so the state layer must let go of old values by itself, with the collector off."""

import gc
import tracemalloc
import weakref

import pytest
from support.bare import Disk, Session

ARRAY = "np.ones(20_000)"
ROWS = "class Row: pass\nx = [Row() for _ in range(5000)]"


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    ("make", "value", "replace"),
    [
        (f"x = {ARRAY}", "x", "x = x + 1"),
        (f"x = {ARRAY}", "x", "x = None"),
        (f"x = {ARRAY}", "x", "x += 1; del x"),
        (f"x = {{'a': {ARRAY}}}", "x['a']", "x['a'] = x['a'] + 1"),
        (f"x = [{ARRAY}, np.zeros(20_000)]", "x[0]", "x = x[1:]"),
        (f"x = pd.DataFrame({{'a': {ARRAY}}})", "x._mgr.blocks[0].values", "x['a'] = x['a'] + 1"),
        (ROWS, "x[0]", "x = x[4096:]"),
        (ROWS, "x[0]", "x.clear()"),
    ],
)
def test_a_replaced_value_is_freed_by_the_end_of_its_step(make, value, replace):
    disk = Disk()
    for executed in (["make", "replace"], []):
        with Session(disk) as session:
            session.plain("import numpy as np, pandas as pd")
            session.step("make", make)
            watched = weakref.ref(eval(value, session.names))
            session.step("replace", replace)
            assert (session.executed, watched() is None) == (executed, True)


def test_an_array_that_a_replay_changed_in_place_is_freed_by_del():
    disk = Disk()
    for _ in range(2):
        with Session(disk) as session:
            session.plain(f"import numpy as np; x = {ARRAY}")
            session.step("change", "x += 1")
            watched = weakref.ref(session.names["x"])
            session.plain("del x")
            assert watched() is None
    assert not session.executed


def traced(action):
    """The bytes that are held after it, and at its peak."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_copies_made_for_fingerprints_do_not_pile_up_over_replays():
    disk, cells = Disk(), [f"#step s{n}\nn{n} = len(x)" for n in range(10)]
    for _ in range(2):
        with Session(disk) as session:
            session.plain("x = bytearray(1_000_000)")
            held, _ = traced(lambda: session.run(cells))
    assert not session.executed
    assert held < 2_000_000


def test_an_append_to_a_long_list_takes_little_memory_beside_the_list():
    with Session() as session:
        size, _ = traced(lambda: session.plain("rows = [{'id': n, 'name': str(n)} for n in range(50_000)]"))
        _, peak = traced(lambda: session.step("append", "rows.append({})"))
    assert peak < size / 4
