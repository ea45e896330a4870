"""First drafts of notebooks, for the libraries that `make test-libraries` installs."""

from pathlib import Path

import pytest
from support.cases import cases_in, check


@pytest.mark.parametrize("case", cases_in(Path(__file__).parent / "cases"))
def test_a_resumed_notebook_ends_as_an_uninterrupted_one(case, lab):
    check(case, lab)


def test_the_table_in_the_docs_has_a_row_for_each_notebook():
    cases = [each.values[0] for each in cases_in(Path(__file__).parent / "cases")]
    rows = sorted((f"| {case.about.replace(': ', ' | ', 1)} |" for case in cases if case.about), key=str.lower)
    page = (Path(__file__).parents[2] / "docs/libraries.md").read_text()
    assert page.partition("| Library |")[2].partition("\n\n")[0].splitlines()[2:] == rows
