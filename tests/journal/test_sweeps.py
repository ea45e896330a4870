import pytest
from support import sweeps
from support.disks import WatchedDisk, WatchedFile
from support.fuzzing import fuzz
from support.pruning_sweeps import SWEEPS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("sweep", SWEEPS, ids=lambda sweep: sweep.__name__)
def test_only_a_true_prefix_is_accepted_and_nothing_acknowledged_is_lost(sweep):
    with sweeps.miniature():
        assert sweep(1, SWEEPS[sweep][0]) >= 10


@pytest.mark.parametrize("skipped", ["head.json.tmp", "journal.ndjson", ".log", ".pack", "blobs"])
def test_the_sweep_notices_a_missing_sync(skipped, monkeypatch):
    sync, sync_folder = WatchedFile.sync, WatchedDisk.sync_folder
    monkeypatch.setattr(WatchedFile, "sync", lambda file: file.path.endswith(skipped) or sync(file))
    monkeypatch.setattr(WatchedDisk, "sync_folder", lambda disk, at: at.endswith(skipped) or sync_folder(disk, at))
    with sweeps.miniature(), pytest.raises((AssertionError, sweeps.DurableError)):
        sweeps.power_cuts(1, 5)


def test_only_nbd_errors_come_out_of_the_parsers():
    outcomes = fuzz(1, lambda count: count < 2000)
    assert {"NBD-0020", "NBD-0021", "NBD-0022", "NBD-0027"} <= set(outcomes)
