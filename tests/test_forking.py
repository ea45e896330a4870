"""A forked kernel must pass and fail the tests as one does that starts from nothing."""

import pytest
from support.lab import Kernel

START = """
import os, signal, sys
print(sys.path, sys.flags, sys.argv[:2], os.getcwd(), sorted(os.environ), os.getpgrp() == os.getpid())
print(signal.getsignal(signal.SIGCHLD), {"numpy", "pandas", "matplotlib", "torch", "tqdm"} & set(sys.modules))
"""


def test_a_forked_kernel_starts_as_a_real_one_does(lab, monkeypatch):
    printed = []
    for forked in (True, False):
        monkeypatch.setattr(Kernel, "forked", forked)
        with lab.kernel(PYTHONHASHSEED=1) as kernel:
            printed.append(kernel.execute(START).stdout)
    assert printed[0] == printed[1] != ""


@pytest.mark.parametrize("value", ["hash('text')", "__import__('random').random()"])
def test_each_kernel_of_a_lab_has_its_own(lab, value):
    assert len({lab.kernel().execute(f"print({value})").stdout for _ in range(3)}) == 3
