"""Helpers for tests of the journal layer."""

import contextlib
import subprocess
import sys
import textwrap
import time

import pytest
from support.disks import contents

from nb_durable.errors import Refusal

FIRST = {"type": "created"}


@contextlib.contextmanager
def refused(code, *untouched):
    """The block must raise this NBD code, and leave these folders as they were."""
    before = [contents(folder) for folder in untouched]
    with pytest.raises(Refusal, match=f"^NBD-{code} ") as caught:
        yield caught
    assert [contents(folder) for folder in untouched] == before


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def process(settings, code):
    """Another process with `store` on these settings. It stays until its input closes, and is killed at the end."""
    fields = {name: getattr(settings, name) for name in ("mirror", "key")}
    start = f"""
        import os, sys
        from pathlib import Path
        from nb_durable.errors import Refusal
        from nb_durable.journal import open_store
        from nb_durable.settings import Settings
        store = open_store(Settings(Path({str(settings.state_dir)!r}), **{fields!r}))
    """
    command = [sys.executable, "-uc", f"{textwrap.dedent(start)}\n{textwrap.dedent(code)}\nsys.stdin.read()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()
