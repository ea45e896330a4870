"""First drafts of notebooks, for the libraries that `make test-libraries` installs."""

from pathlib import Path

import pytest
from support.cases import cases_in, check


@pytest.mark.parametrize("case", cases_in(Path(__file__).parent / "cases"))
def test_a_resumed_notebook_ends_as_an_uninterrupted_one(case, lab):
    check(case, lab)
