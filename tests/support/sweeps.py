"""Sweeps over one scripted run. Each returns how many cases it checked.

The rule that all of them hold: what is found afterwards is a state that the run really passed through, no older than
the last one acknowledged, with every blob that it names intact. `one_in` samples the cases; 1 takes them all.
"""

import contextlib
import errno
import itertools
import random
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from support.disks import UnsyncedDisk, WatchedDisk, all_lost, contents, nothing_lost, torn

from nb_durable import journal as layer
from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.journal import Fate, NoRoom, open_store
from nb_durable.settings import Settings

WORKSPACE = Path("/notebooks")
REFUSALS = {Problem.DAMAGED, Problem.FORGED, Problem.ROLLED_BACK, Problem.KEY_MISSING, Problem.NEWER_FORMAT}
LOGS = ("calls", "spend")
# Everything a large run does, at a thousandth of the size.
MINIATURE = {
    "blobs.blobs._INLINE_SIZE": 64,
    "blobs.chunker.CHUNK_SIZE": 512,
    "blobs.chunker.PACK_SIZE": 2048,
    "blobs.chunker._OWN_CHUNK": 128,
    "blobs.chunker._OWN_PACK": 2048,
    "blobs.compaction.PACK_SIZE": 2048,
    "blobs.compaction._WORTHWHILE": 256,
    "blobs.storage._SHARED_PACK_SIZE": 2048,
    "writer._LARGE_ENTRY": 256,
}


@contextlib.contextmanager
def miniature():
    with contextlib.ExitStack() as stack:
        for name, value in MINIATURE.items():
            stack.enter_context(mock.patch(f"nb_durable.journal.{name}", value))
        yield


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def store_in(folder, disk=None, **settings):
    return open_store(Settings(folder / "state", **settings), disk or UnsyncedDisk())


def state_of(reader):
    return list(reader.records), {log: list(reader.entries(log)) for log in LOGS}


class Script:
    """A run with steps, blobs, side logs, a second attempt and compactions, and the states that it goes through."""

    def __init__(self, store, seed):
        self.store, self.rng, self.journal = store, random.Random(seed), None
        self.states, self.data = [None], {}
        self.durable = self.returned = 0  # the oldest state allowed after a power cut, and after a kill

    def actions(self):
        rng = self.rng
        shared = rng.randbytes(1024)
        yield self.create
        for turn in range(2):
            yield lambda: self.step([rng.randbytes(20)], [shared, rng.randbytes(700)], keep=2)
            yield lambda: self.log("calls", rng.randbytes(30))
            yield lambda: self.log("calls", rng.randbytes(600))
            yield lambda: self.step([rng.randbytes(4000), shared], [b"text " * 300], keep=1)
            yield lambda: self.log("spend", rng.randbytes(10))
            yield lambda: self.step([rng.randbytes(900) for _ in range(6)], keep=0)
            yield self.compact
            yield lambda: self.log("calls", rng.randbytes(400))
            if turn == 0:
                yield self.reopen
                yield lambda: self.journal.rename("renamed.ipynb")
                yield lambda: self.drop("calls")
        yield lambda: self.step([rng.randbytes(10)], keep=1)

    def run(self):
        try:
            for action in self.actions():
                action()
        finally:
            if self.journal:
                self.journal.close()
        return self

    def create(self):
        first = {"type": "created", "blobs": []}
        with self._becoming([first], {log: [] for log in LOGS}, durable=True):
            self.journal = self.store.create(WORKSPACE, "sweep.ipynb", {}, first)

    def step(self, *blobs, keep):
        records, logs = self.states[-1]
        refs = {self.journal.blobs.put(parts): b"".join(parts) for parts in blobs}
        self.data.update(refs)
        record = {"type": "step", "blobs": records[-1]["blobs"][:keep] + list(refs)}
        with self._becoming([*records, record], logs, durable=True):
            self.journal.append(record)

    def log(self, log, entry):
        records, logs = self.states[-1]
        with self._becoming(records, {**logs, log: [*logs[log], entry]}):
            self.journal.log(log, entry)

    def drop(self, log):
        records, logs = self.states[-1]
        with self._becoming(records, {**logs, log: []}):
            self.journal.drop_log(log)

    def compact(self):
        self.freed = self.journal.compact(self.states[-1][0][-1]["blobs"])

    def reopen(self):
        self.journal.close()
        self.journal = self.journal.ref.own()

    @contextlib.contextmanager
    def _becoming(self, records, logs, durable=False):
        self.states.append((records, logs))
        yield
        self.returned = len(self.states) - 1
        if durable:
            self.durable = self.returned

    def check(self, store, oldest):
        """The run recovers to an allowed state, goes on from there, and leaves only its own files."""
        refs = store.runs(WORKSPACE)
        if not refs:
            assert oldest == 0, "the run is gone"
            return None
        with refs[0].own() as journal:
            found = self.check_state(journal, oldest)
            journal.append({"type": "more", "blobs": []})
        with refs[0].read() as reader:
            assert state_of(reader) == ([*found[0], {"type": "more", "blobs": []}], found[1])
            assert not reader.notes
        names = {path.name for path in refs[0].path.iterdir()}
        assert names == {"journal.ndjson", "head.json", "key", "meta.json", "lock", "blobs"}
        return found

    def check_state(self, reader, oldest):
        found = state_of(reader)
        assert found in self.states[oldest:], "not a state that the run passed through, or an acknowledged one is lost"
        for ref in found[0][-1]["blobs"]:
            assert reader.blobs.get(ref) == self.data[ref]
        reader.verify()
        return found


def watched_script(folder, seed, before):
    disk = WatchedDisk(folder)
    script = Script(store_in(folder, disk), seed)
    disk.before = lambda *_: before(disk, script)
    return script


def failing(number, code, *, for_good):
    """A hook that fails the operation with this number. Its `failed` says whether there was one."""
    counter = itertools.count()

    def before(*_):
        if (now := next(counter)) == number or (for_good and now > number):
            before.failed = True
            raise OSError(code, "injected")

    before.failed = False
    return before


def failed_operations(seed, one_in, *, for_good):
    rng = random.Random(seed)
    for count, number in enumerate(itertools.count(rng.randrange(one_in), one_in)):
        before = failing(number, rng.choice([errno.EIO, errno.ENOSPC]), for_good=for_good)
        with scratch() as folder, scratch() as images:
            script = watched_script(folder, seed, before)
            with contextlib.suppress(Refusal, NoRoom):
                script.run()
            if not before.failed:
                return count
            script.store._disk.image(images / "cut", torn(rng))
            script.check(store_in(images / "cut"), script.durable)
            script.check(store_in(folder), script.returned)


def crashes(seed, one_in, then):
    """Calls `then(script, image, oldest)` on what a kill and each kind of power cut would leave, at each operation."""
    rng, counts = random.Random(seed), []

    def before(disk, script):
        for damage in (nothing_lost, all_lost, torn(rng), torn(rng)):
            if rng.randrange(one_in) == 0:
                with scratch() as images:
                    disk.image(images / "cut", damage)
                    oldest = script.returned if damage is nothing_lost else script.durable
                    counts.append(then(script, images / "cut", oldest))

    with scratch() as folder:
        assert watched_script(folder, seed, before).run().freed > 0
    return sum(counts)


def power_cuts(seed, one_in):
    def then(script, image, oldest):
        script.check(store_in(image), oldest)
        return 1

    return crashes(seed, one_in, then)


def recover(store):
    for ref in store.runs(WORKSPACE):
        ref.own().close()


def power_cuts_in_recovery(seed, one_in):
    rng = random.Random(seed)

    def then(script, image, oldest):
        checked = []

        def before(operation, _):
            if operation not in ("read", "status", "open", "names"):
                with scratch() as images:
                    disk.image(images / "cut", torn(rng))
                    checked.append(script.check(store_in(images / "cut"), oldest))

        disk = WatchedDisk(image, before)
        recover(store_in(image, disk))
        return len(checked)

    return crashes(seed, one_in, then)


def failed_operations_in_recovery(seed, one_in):
    def then(script, image, oldest):
        for number in itertools.count():
            before = failing(number // 2, errno.EIO, for_good=bool(number % 2))
            with scratch() as copies:
                copy = shutil.copytree(image, copies / "copy")
                with contextlib.suppress(Refusal):
                    recover(store_in(copy, WatchedDisk(copy, before)))
                script.check(store_in(copy), oldest)
            if not before.failed:
                return number

    return crashes(seed, one_in, then)


def kills_then_power_cuts(seed, one_in):
    """The next owner builds on what a killed one never synced, and then the power goes."""
    rng = random.Random(seed)
    for count, number in enumerate(itertools.count(rng.randrange(one_in), one_in)):
        before = failing(number, errno.EIO, for_good=True)
        with scratch() as folder:
            script = watched_script(folder, seed, before)
            with contextlib.suppress(Refusal):
                script.run()
            if not before.failed:
                return count
            disk = script.store._disk

            def cut(operation, _, disk=disk, script=script):
                if operation.startswith("sync"):
                    with scratch() as images:
                        disk.image(images / "cut", torn(rng))
                        script.check(store_in(images / "cut"), script.durable)

            disk.before = cut
            for ref in script.store.runs(WORKSPACE):
                with ref.own() as journal:
                    script.journal, script.states = journal, [*script.states, state_of(journal)]
                    script.step([rng.randbytes(10)], keep=9)
                    cut("sync", None)


def interrupts(seed, one_in):
    """KeyboardInterrupt before each line of the journal's code; the same journal must then go on."""
    source = str(Path(layer.__file__).parent)
    for count, number in enumerate(itertools.count(random.Random(seed).randrange(one_in), one_in)):
        lines = itertools.count()

        def trace(frame, event, _, lines=lines, number=number):
            if not frame.f_code.co_filename.startswith(source) or frame.f_code.co_name in ("close", "__del__"):
                return None
            if event == "line" and next(lines) == number:
                raise KeyboardInterrupt
            return trace

        with scratch() as folder:
            script = Script(store_in(folder), seed)
            for action in script.actions():
                try:
                    sys.settrace(None if action in (script.create, script.reopen) else trace)
                    action()
                except KeyboardInterrupt:
                    script.states.append(script.check_state(script.journal, script.returned))
                finally:
                    sys.settrace(None)
            script.journal.close()
            script.check(store_in(folder), len(script.states) - 1)
        if next(lines) <= number:
            return count


def power_cuts_in_pruning(seed, one_in):
    """Each run is then whole or gone."""
    rng, checked = random.Random(seed), []
    with scratch() as folder:
        script = Script(store_in(folder), seed).run()

        def before(*_):
            if rng.randrange(one_in) == 0:
                with scratch() as images:
                    disk.image(images / "cut", torn(rng))
                    store = store_in(images / "cut", keep_runs=0)
                    if store.runs():
                        script.check(store, script.durable)
                    store.prune(lambda ref: Fate.OTHER)
                    checked.append(not [path for path in images.rglob("*") if path.is_file()])

        disk = WatchedDisk(folder, before)
        assert store_in(folder, disk, keep_runs=0).prune(lambda ref: Fate.OTHER)
    assert all(checked)
    return len(checked)


def tamperings(seed, one_in, edits):
    """`edits(ref)` yields a file and new content for it. The run is then refused, untouched, or is still the truth."""
    rng, count = random.Random(seed), 0
    with scratch() as folder:
        store = store_in(folder)
        script = Script(store, seed).run()
        (ref,) = store.runs()
        for path, content in edits(ref):
            if rng.randrange(one_in) or content == (original := path.read_bytes()):
                continue
            path.write_bytes(content)
            before = contents(folder)
            try:
                store.find(ref.id).own(accept=lambda reader: stop_after(script.check_state(reader, script.durable)))
            except Accepted:
                assert path.name == "journal.ndjson" or path.suffix == ".pack", "only a last line or dead space may go"
            except DurableError as error:
                assert error.problem in REFUSALS
            assert contents(folder) == before
            path.write_bytes(original)
            count += 1
    return count


class Accepted(Exception):
    pass


def stop_after(_):
    raise Accepted


def files_of(ref):
    return {path: content for path, content in contents(ref.path).items() if content}


def truncations(seed, one_in):
    def edits(ref):
        return ((path, content[:size]) for path, content in files_of(ref).items() for size in range(len(content)))

    return tamperings(seed, one_in, edits)


def flipped_bits(seed, one_in):
    def edits(ref):
        for path, content in files_of(ref).items():
            for at, bit in itertools.product(range(len(content)), range(8)):
                if path.parent == ref.path or bit == at % 8:
                    yield path, content[:at] + bytes([content[at] ^ 1 << bit]) + content[at + 1 :]

    return tamperings(seed, one_in, edits)


def splices(seed, one_in):
    """Lines and whole files from another run of the same script, and this run's own lines out of place."""

    def edits(ref):
        with scratch() as folder:
            theirs = files_of(Script(store_in(folder), seed).run().journal.ref)
        for path, content in itertools.product(files_of(ref), theirs.values()):
            yield path, content
        path = ref.path / "journal.ndjson"
        lines = path.read_bytes().splitlines(keepends=True)
        foreign = next(content for other, content in theirs.items() if other.name == path.name).splitlines(True)
        for at, line in itertools.product(range(len(lines) + 1), [*foreign, *lines, b""]):
            yield path, b"".join([*lines[:at], line, *lines[at + 1 :]])
            yield path, b"".join([*lines[:at], line, *lines[at:]])

    return tamperings(seed, one_in, edits)


def failed_once(seed, one_in):
    return failed_operations(seed, one_in, for_good=False)


def failed_for_good(seed, one_in):
    return failed_operations(seed, one_in, for_good=True)


# Each sweep, with the sampling of its quick form and of its full one.
SWEEPS = {
    failed_once: (7, 1),
    failed_for_good: (7, 1),
    power_cuts: (5, 1),
    power_cuts_in_recovery: (40, 1),
    failed_operations_in_recovery: (700, 50),
    kills_then_power_cuts: (19, 1),
    power_cuts_in_pruning: (3, 1),
    interrupts: (97, 1),
    truncations: (60, 1),
    flipped_bits: (150, 1),
    splices: (4, 1),
}
