"""A sample of `scripts/docstring_examples.py`, and what that script must notice and prevent."""

import shutil
import socket

import pytest
from support.docstrings.sweep import FAULTS, Library, Outcome, sample

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bwrap")


@pytest.fixture(scope="module")
def standard():
    with Library("stdlib") as library:
        yield library


def check(library, *cells):
    return library.check({"made up": ["pass", *cells]}, seed=0)[0]


def test_a_sample_of_the_standard_librarys_examples_resumes(standard):
    findings = list(sample(standard, seed=0, count=8))
    assert [each for each in findings if each.outcome in FAULTS] == []
    assert Outcome.SAME in {each.outcome for each in findings}


@pytest.mark.parametrize(
    ("cell", "outcome"),
    [
        ("loaded = bool(get_ipython().find_line_magic('durable'))", Outcome.DIFFERS),
        ("letters = (each for each in 'ab')", Outcome.ANNOUNCED),
        ("hash('a')", Outcome.VARIES),
        ("1 / 0", Outcome.FAILS),
    ],
)
def test_each_outcome_is_told_apart(standard, cell, outcome):
    assert check(standard, cell).outcome is outcome


def test_an_example_cannot_reach_a_server_on_this_machine(standard):
    with socket.create_server(("127.0.0.1", 0)) as server:
        finding = check(standard, f"import socket; socket.create_connection({server.getsockname()}, 1)")
    assert "ConnectionRefusedError" in finding.detail


def test_an_example_cannot_write_outside_its_folder(standard, tmp_path):
    assert check(standard, f"open({str(tmp_path / 'note')!r}, 'w')").outcome is Outcome.FAILS
    assert not (tmp_path / "note").exists()
