import pytest
from support import random_notebooks


def slow(*seeds):
    return [pytest.param(seed, marks=pytest.mark.slow) for seed in seeds]


@pytest.mark.parametrize("first", [0, *slow(50, 100, 150)])
def test_a_crashed_and_edited_notebook_ends_as_a_plain_run_does(first):
    assert sum(map(random_notebooks.check, range(first, first + 50))) > 200


@pytest.mark.parametrize("first", [0, *slow(8, 16)])
def test_a_notebook_of_long_containers_ends_as_a_plain_run_does(first):
    assert sum(random_notebooks.check(seed, long=True) for seed in range(first, first + 8)) > 30
