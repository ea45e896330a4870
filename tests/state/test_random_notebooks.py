import pytest
from support import random_notebooks


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_a_crashed_and_edited_notebook_ends_as_a_plain_run_does(first):
    assert sum(map(random_notebooks.check, range(first, first + 50))) > 200


@pytest.mark.parametrize("first", range(0, 24, 8))
def test_a_notebook_of_long_containers_ends_as_a_plain_run_does(first):
    assert sum(random_notebooks.check(seed, long=True) for seed in range(first, first + 8)) > 30
