"""The benchmarks run, and refuse to time what did not happen. No figure is asserted."""

import pytest

from benchmarks import notebooks
from benchmarks.__main__ import main
from benchmarks.kernel import Wrong
from benchmarks.measure import Options, interleaved, measure
from benchmarks.report import ratio
from benchmarks.tools import Durable, Plain
from benchmarks.work import Pass


class Canned(Plain):
    """A tool that needs no kernel."""

    def __init__(self, value):
        self.value = value

    def run(self, work, place):
        return Pass([1.0], self.value, replayed=False)


def test_a_group_prints_its_rows_with_targets_and_the_machine(capsys):
    assert main(["growth", "--only", "steps", "--scale", "0.002", "--rounds", "1"]) == 0
    machine, *lines = capsys.readouterr().out.splitlines()
    assert "cores of" in machine
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "tiny steps" in line]
    assert [row[1] for row in rows] == ["First run", "Added to `%load_ext` by the plan"]
    assert all(row[-1] in ("met", "**missed**") for row in rows)


def test_a_wrong_value_is_not_timed():
    with pytest.raises(Wrong, match="gave 2"):
        measure(notebooks.tiny(Options()), [Canned(1), Canned(2)], Options(), rounds=1)


def test_a_step_that_executed_again_is_not_timed_as_a_resume():
    executed = Pass([1.0], 1, replayed=False)
    with pytest.raises(Wrong, match="did not replay"):
        Durable().vouch(notebooks.tiny(Options()), executed, executed)


def test_each_round_is_led_by_another_tool():
    assert "".join(interleaved("abc", 3)) == "abcbcacab"


def test_a_verdict_follows_the_ratio():
    assert [ratio("", "", figure, 2.0, "", 1.5)[-1] for figure in (3.0, 3.1)] == ["met", "**missed**"]
