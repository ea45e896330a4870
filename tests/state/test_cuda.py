"""Tensors, models and random streams on a GPU, through kernels that are killed."""

import tomllib
from pathlib import Path

import pytest
import test_cases
import torch

CASES = tomllib.loads(Path(__file__).with_name("cuda.toml").read_text())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", CASES)
def test_a_resumed_notebook_ends_as_an_uninterrupted_one(name, lab):
    test_cases.test_a_resumed_notebook_ends_as_an_uninterrupted_one(test_cases.Case(**CASES[name]), lab)
