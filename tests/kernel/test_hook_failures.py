"""A hook that fails may have missed an input, so nothing that ran under it is recorded."""

from support.lab import LOAD

BREAK = """
from nb_durable.observe.events import EventHub
def broken(*args, **kwargs):
    raise TypeError("a bug")
EventHub.read = broken
"""


def run_twice(lab, *cells):
    """What the last cell shows, before and after the file that it reads has changed."""
    for text in ("old", "new"):
        (lab.work / "a.txt").write_text(text)
        with lab.kernel() as kernel:
            yield kernel.run_all([LOAD, BREAK, *cells])[-1]


def test_the_step_succeeds_says_why_and_is_not_recorded(lab):
    first, second = run_twice(lab, "%%step work --read-only\nprint(open('a' + '.txt').read())")
    assert (first.stdout, second.stdout) == ("old\n", "new\n")
    assert "nb_durable failed in" in first.said


def test_a_call_is_not_recorded(lab):
    first, second = run_twice(lab, "@durable.step\ndef load():\n    return open('a.txt').read()", "print(load())")
    assert (first.stdout, second.stdout) == ("old\n", "new\n")


def test_a_condition_is_not_recorded(lab):
    first, second = run_twice(lab, """%%step work --when "open('a' + '.txt').read() == 'new'"\nprint('ran')""")
    assert (first.stdout, second.stdout) == ("", "ran\n")
