"""Sweeps over pruning for size, with real records: a live sweep of variants, an idle one, and two finished runs.

Whatever is found afterwards has all that was in use and every receipt, and each result that it still lists is whole.
"""

import contextlib
import errno
import itertools
import random
import shutil

from support import sweeps
from support.disks import WatchedDisk, all_lost, nothing_lost, torn
from support.sweeps import WORKSPACE, failing, scratch, store_in

from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.joining.pruning import make_room
from nb_durable.results.source import ResultSource
from nb_durable.runs import records
from nb_durable.runs.archive import Archive, inspect
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.recording import Recording
from nb_durable.runs.records import Status


class StateDir:
    def __init__(self, store, seed=0):
        self.store, self.rng, self.data = store, random.Random(seed), {}
        self.in_use, self.receipts = set(), set()  # results, as (run, seq); the runs that have a receipt
        self.has_calls = False

    def begin(self, notebook):
        journal = self.store.create(WORKSPACE, notebook, {}, records.Created(at=0.0).encode())
        (attempt := Attempt(Archive(journal), self.store)).begin(None, [], False)
        return attempt

    def settle(self, attempt, *values, seconds=1.0):
        blobs = {attempt.journal.blobs.put([value]): value for value in values}
        self.data |= blobs
        facts = {"code": "c", "started": 0.0, "finished": seconds, "size": sum(map(len, values))}
        blob = attempt.put(Recording(blobs=list(blobs)))
        attempt.write(settled := records.Settled(step="train", outcome=Status.COMPLETED, blob=blob, **facts))
        return settled.seq

    def send(self, attempt):
        facts = {"function": "f", "round": 0, "basis": [], "ordered": True, "likeness": "", "blind": False}
        attempt.write(records.Intent(step="send", write="key", **facts))
        attempt.write_receipt("send", "key", b"receipt" * 50)
        self.receipts.add(attempt.run.id)

    def fill(self):
        """Returns the attempt of the sweep, which has gone back to its second variant."""
        self.has_calls = True
        for notebook in ("finished", "wrote", "idle", "sweep"):
            attempt, shared = self.begin(notebook), self.rng.randbytes(1024)
            seqs = [self.settle(attempt, shared, self.rng.randbytes(size)) for size in (3000, 700, 30)]
            attempt.journal.log(attempt.run.step("train").log, self.rng.randbytes(200))
            if notebook != "finished":
                self.send(attempt)
            if notebook in ("finished", "wrote"):
                attempt.end(Status.COMPLETED)
                continue
            attempt.write(records.Replayed(step="train", answer=seqs[1]))
            self.in_use.add((attempt.run.id, seqs[1]))
            if notebook == "idle":
                attempt.end(Status.STOPPED)
        return attempt

    def check(self, store):
        found, receipts = set(), set()
        for ref in store.runs():
            with inspect(ref) as archive:
                archive.reader.verify()
                blobs = archive.reader.blobs
                for result in (each for each in archive.run.results.values() if each.kept):
                    assert all(blobs.get(blob) == self.data[blob] for blob in archive.recording(result.blob).blobs)
                    found.add((ref.id, result.seq))
                if any(run == ref.id for run, _ in self.in_use) and self.has_calls:
                    assert any(archive.reader.entries(archive.run.step("train").log))
                for write in archive.run.step("send").writes.values():
                    assert blobs.get(write.receipt) == b"receipt" * 50
                    receipts.add(ref.id)
        assert self.in_use <= found and receipts == self.receipts
        return found


def prune_all(store, own=None):
    try:
        return make_room(store, store._settings, own)
    finally:
        if own:
            own.journal.close()


def power_cuts_in_making_room(seed, one_in):
    """Then the next process prunes again, and leaves just what is in use."""
    rng, checked = random.Random(seed), []

    def before(*_):
        for damage in (nothing_lost, all_lost, torn(rng)):
            if rng.randrange(one_in) == 0:
                with scratch() as images:
                    disk.image(images / "cut", damage)
                    state.check(store := store_in(images / "cut", max_bytes=1))
                    prune_all(store)
                    checked.append(state.check(store) == state.in_use)

    with scratch() as folder:
        state = StateDir(store_in(folder, disk := WatchedDisk(folder), max_bytes=1), seed)
        own = state.fill()
        own.journal.sync()
        disk.before = before
        assert prune_all(state.store, own) and state.check(store_in(folder)) == state.in_use
    assert all(checked)
    return len(checked)


def failures_in_making_room(seed, one_in):
    with scratch() as folder:
        state = StateDir(store_in(folder), seed)
        state.fill().journal.close()
        for count, number in enumerate(itertools.count(random.Random(seed).randrange(one_in), one_in)):
            with scratch() as copies:
                copy, before = shutil.copytree(folder, copies / "copy"), failing(number, errno.EIO, for_good=count % 2)
                with contextlib.suppress(Refusal):
                    prune_all(store_in(copy, WatchedDisk(copy, before), max_bytes=1))
                state.check(store_in(copy))
            if not before.failed:
                return count


def readers_while_making_room(seed, one_in):
    """A reader opens the run at each operation, and reads when all is done. It gets true bytes, or hears what went."""
    rng, readers = random.Random(seed), []

    def before(*_):
        if rng.randrange(one_in) == 0:
            for ref in store_in(folder).runs():
                with contextlib.suppress(DurableError):  # the finished run is on its way out
                    readers.append(ResultSource(ref))
            state.check(store_in(folder))

    with scratch() as folder:
        state = StateDir(store_in(folder, disk := WatchedDisk(folder), max_bytes=1), seed)
        own, disk.before = state.fill(), before
        prune_all(state.store, own)
        for source in readers:
            for result in [each for each in source.run.results.values() if each.kept]:
                try:
                    assert source.guarded("it", lambda: _is_whole(source, result, state))  # noqa: B023
                except DurableError as error:
                    assert error.problem is Problem.NO_SUCH_RUN and (source.ref.id, result.seq) not in state.in_use
    return len(readers)


def _is_whole(source, result, state):
    blobs = source.archive.recording(result.blob).blobs
    return all(source.archive.reader.blobs.get(blob) == state.data[blob] for blob in blobs)


SWEEPS = sweeps.SWEEPS | {
    power_cuts_in_making_room: (90, 1),
    failures_in_making_room: (40, 1),
    readers_while_making_room: (30, 1),
}
