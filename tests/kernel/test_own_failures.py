"""A failure of nb_durable's own costs a record, and never the user's cell."""

import pytest
from support.lab import LOAD

BREAK = """
import pkgutil
def broken(*args, **kwargs):
    raise TypeError("a bug")
owner, _, name = {!r}.rpartition(".")
setattr(pkgutil.resolve_name("nb_durable." + owner), name, broken)
@durable.step
def double(n):
    return 2 * n[0]
"""
STEP = """%%step work --check "total == 6"
total = 0
for n in durable.loop((n for n in [[0], [1], [2]]), every=1):
    total += double(n)
print(total)
"""


@pytest.mark.parametrize(
    "place",
    [
        "state:Scope.read",
        "state:Scope.fingerprint",
        "state:Scope.dumps",
        "state:Reading.begin",
        "state:Reading.changes",
        "state:Changes.save",
        "observe:Watch.add_source",
        "observe:Watch.stop",
    ],
)
def test_the_cell_succeeds_and_its_line_says_where_and_what_to_do(lab, place):
    with lab.kernel() as kernel:
        shown = kernel.run_all([LOAD, BREAK.format(place), STEP, "print(total)"])
    assert [cell.error for cell in shown] == [""] * 4 and shown[2].stdout == shown[3].stdout == "6\n"
    assert all(words in shown[2].said for words in ("nb_durable failed in", ".py, line", "NB_DURABLE_DEBUG=1"))


def test_debug_shows_the_traceback(lab):
    with lab.kernel(NB_DURABLE_DEBUG=1) as kernel:
        shown = kernel.run_all([LOAD, BREAK.format("state:Reading.changes"), "%%step work\nx = 1"])
    assert "Traceback (most recent call last)" in shown[-1].said and "a bug" in shown[-1].said


def test_a_step_whose_inputs_cannot_be_checked_still_asks_before_it_repeats_a_write(lab):
    step = "%%step log\nopen('log.txt', 'a').write('x');"
    lab.run(step)
    with lab.kernel() as kernel:
        assert "NBD-0014" in kernel.run_all([LOAD, BREAK.format("state:Scope.read"), step])[-1].error
