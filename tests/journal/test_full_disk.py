"""On a file system that really is full: a small tmpfs, mounted where only the test's own process sees it."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.journals import FIRST, refused

from nb_durable.journal import NoRoom, Store
from nb_durable.settings import Settings

MB = 1 << 20
STEP = {"type": "step"}


def fill(folder):
    with contextlib.suppress(OSError), (folder / "filler").open("wb", buffering=0) as file:
        while file.write(bytes(4096)):
            pass
    assert shutil.disk_usage(folder).free == 0


def a_value_that_would_not_fit_is_not_recorded(folder, journal):
    kept = journal.blobs.put([value := os.urandom(9 * MB)])
    for parts in ([os.urandom(20 * MB)], [os.urandom(MB) for _ in range(20)]):
        with pytest.raises(NoRoom) as caught:
            journal.blobs.put(parts)
        assert caught.value.needed == 20 * MB and shutil.disk_usage(folder).free > 2 * MB
    assert journal.blobs.put([value]) == kept
    journal.append(STEP)


def many_small_values_never_fill_the_disk(folder, journal):
    with pytest.raises(NoRoom):
        while True:
            journal.blobs.put([os.urandom(5000)])
    assert shutil.disk_usage(folder).free > 0
    journal.append(STEP)
    assert journal.compact([]) > 10 * MB


def a_record_that_cannot_be_written_stops_the_run_and_loses_nothing(folder, journal):
    journal.log("calls", b"paid")
    journal.append(STEP)
    fill(folder)
    with pytest.raises(NoRoom):
        journal.blobs.put([os.urandom(5000)])
    with refused("0026") as caught:
        journal.append({"type": "lost"})
    assert "No space left" in str(caught.value)
    with refused("0026"):
        journal.log("calls", b"never made")
    journal.close()
    assert journal.ref.read().records == [FIRST, STEP]
    (folder / "filler").unlink()
    with journal.ref.own() as journal:
        journal.append(STEP)
        assert list(journal.entries("calls")) == [b"paid"]


def a_run_that_cannot_be_made_leaves_nothing(folder, journal):
    fill(folder)
    store = Store(Settings(folder / "state"))
    with refused("0026", folder / "state"):
        store.create(journal.ref.meta.workspace, "b.ipynb", {}, FIRST)


@pytest.mark.parametrize(
    "scenario",
    [
        a_value_that_would_not_fit_is_not_recorded,
        many_small_values_never_fill_the_disk,
        a_record_that_cannot_be_written_stops_the_run_and_loses_nothing,
        a_run_that_cannot_be_made_leaves_nothing,
    ],
)
def test_on_a_full_disk(scenario, tmp_path):
    on_tmpfs = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_tmpfs, "true"]).returncode:
        pytest.skip("cannot mount a tmpfs here")
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent)}
    subprocess.run([*on_tmpfs, sys.executable, __file__, scenario.__name__, tmp_path], env=environment, check=True)


if __name__ == "__main__":
    mounted = Path(sys.argv[2])
    globals()[sys.argv[1]](mounted, Store(Settings(mounted / "state")).create(mounted / "work", "a.ipynb", {}, FIRST))
