import os
import pickle
import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import sweeps
from support.disks import WatchedDisk, all_lost, contents
from support.journals import FIRST, eventually, refused

from nb_durable.journal import Store

MB = 1 << 20
STEP = {"type": "step"}


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(256, size=size, dtype="u1")


def spoil(journal):
    pack = max((journal.ref.path / "blobs").glob("*.pack"), key=os.path.getsize)
    content = bytearray(pack.read_bytes())
    content[100] ^= 1
    pack.write_bytes(content)


def test_any_parts_come_back_by_every_way_of_reading(journal):
    rng = random.Random(1)
    with sweeps.miniature():
        for _ in range(150):
            sizes = [rng.choice([0, 1, 63, 64, 127, 128, 512, 513, 3000]) for _ in range(rng.randrange(6))]
            parts = [rng.choice([rng.randbytes, bytes])(size) for size in sizes]
            whole, ref = b"".join(parts), journal.blobs.put(iter(parts))
            journal.blobs.read_into(ref, memoryview(out := bytearray(journal.blobs.size(ref))))
            stream = journal.blobs.open(ref)
            assert out == journal.blobs.get(ref) == stream.read(rng.randrange(600)) + stream.read() == whole


def test_a_part_may_be_reused_or_resized_once_the_next_is_asked_for(journal):
    def parts():
        buffer = np.empty(5 * MB, "u1")
        for seed in range(3):
            buffer[:] = noise(5 * MB, seed)
            yield buffer.data

    assert journal.blobs.get(journal.blobs.put(parts())) == b"".join(noise(5 * MB, seed).tobytes() for seed in range(3))
    buffer = bytearray(noise(5 * MB))
    journal.blobs.put([buffer, np.zeros((0, 3)).data])
    buffer.clear()


def test_each_distinct_chunk_is_stored_once_across_attempts(journal):
    array = noise(10 * MB)
    first = journal.blobs.put([b"a header", array.data, np.zeros(20 * MB, "u1").data])
    journal.append(STEP)
    journal.close()
    assert journal.ref.size() < 11.01 * MB
    with journal.ref.own() as journal:
        array[3 * MB] ^= 1
        assert journal.blobs.put([b"a longer header", array.data]) != first
        assert MB < journal.blobs.written < MB + 200


def test_a_pickle_is_compressed_and_streams_back(journal):
    rows = [{"id": number, "name": f"row {number}"} for number in range(100_000)]
    ref = journal.blobs.put([data := pickle.dumps(rows)])
    assert journal.blobs.written < len(data) / 2 and pickle.load(journal.blobs.open(ref)) == rows


def test_nothing_is_stored_in_the_clear(journal):
    for size in (1, 100_000):
        journal.blobs.put([memoryview(np.frombuffer(b"in the clear" * size, "u1"))])
    journal.log("in the clear", b"in the clear")
    journal.append(STEP)
    assert not [path for path, content in contents(journal.ref.path).items() if b"in the clear" in (content or b"")]


def test_a_large_value_needs_little_memory_beyond_itself(journal):
    array, out = noise(96 * MB), np.empty(96 * MB, "u1")
    tracemalloc.start()
    try:
        journal.blobs.read_into(journal.blobs.put([array.data]), out.data)
        assert tracemalloc.get_traced_memory()[1] < 8 * MB
    finally:
        tracemalloc.stop()
    assert np.array_equal(array, out) and journal.ref.size() < 1.001 * array.nbytes


def test_chunks_that_are_held_already_are_not_read(journal):
    array = noise(3 * MB)
    ref, held = journal.blobs.put([array.data]), array.copy()
    spoil(journal)
    held[-1] ^= 1
    journal.blobs.check(ref, held.data)
    journal.blobs.read_into(ref, held.data, held=True)
    assert np.array_equal(held, array)
    with refused("0021"):
        journal.blobs.check(ref)


def test_a_spoilt_chunk_gives_no_bytes_and_is_stored_again(journal):
    array, out = noise(MB), np.zeros(MB, "u1")
    ref = journal.blobs.put([array.data])
    journal.append(STEP)
    spoil(journal)
    with refused("0021"):
        journal.blobs.read_into(ref, out.data)
    assert not out.any()
    assert journal.blobs.put([array.data]) == ref
    journal.close()
    with journal.ref.read() as reader:
        reader.verify()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError, FileNotFoundError])
def test_a_put_that_is_abandoned_leaves_no_packs_and_a_usable_journal(journal, error):
    def parts():
        yield noise(20 * MB).data
        raise error

    with pytest.raises(error):
        journal.blobs.put(parts())
    assert journal.ref.size() < MB
    assert journal.blobs.get(journal.blobs.put([noise(20 * MB).data])) == noise(20 * MB).tobytes()


def test_progress_counts_every_byte_and_can_interrupt(journal):
    counts = []
    journal.blobs.progress = lambda count: counts.append((count, threading.current_thread()))
    journal.blobs.get(ref := journal.blobs.put([noise(20 * MB).data]))
    assert sum(count for count, _ in counts) == 40 * MB
    assert {thread for _, thread in counts} == {threading.current_thread()}

    def interrupt(_):
        raise KeyboardInterrupt

    journal.blobs.progress = interrupt
    with pytest.raises(KeyboardInterrupt):
        journal.blobs.get(ref)
    journal.append(STEP)


def test_entries_of_any_size_keep_their_order_through_compaction(journal):
    entries = [b"", b"small", noise(5 * MB).tobytes(), b"last"]
    journal.log("dropped", noise(6 * MB, seed=1).tobytes())
    for entry in entries:
        journal.log("any name/é", entry)
    journal.drop_log("dropped")
    journal.append(STEP)
    assert journal.compact([]) > 5 * MB
    assert list(journal.ref.read().entries("any name/é")) == entries and not list(journal.entries("dropped"))
    assert journal.ref.last() == STEP and journal.ref.read().records == journal.records == [FIRST, STEP]


def test_an_entry_is_synced_soon_without_a_record(tmp_path_factory, workspace):
    disk = WatchedDisk(folder := tmp_path_factory.mktemp("watched"))
    disk.sync_delay = 0.01
    with sweeps.store_in(folder, disk).create(workspace, "a.ipynb", {}, FIRST) as journal:
        journal.log("calls", b"paid")

        def survives():
            disk.image(image := tmp_path_factory.mktemp("cut") / "image", all_lost)
            return list(sweeps.store_in(image).runs()[0].read().entries("calls"))

        assert eventually(survives) == [b"paid"]


def test_unsealed_entries_cannot_be_reordered(journal):
    for entry in (b"one", b"two"):
        journal.log("calls", entry)
    journal.close()
    (log,) = (journal.ref.path / "blobs").iterdir()
    frames = log.read_bytes()
    log.write_bytes(frames[len(frames) // 2 :] + frames[: len(frames) // 2])
    reader = journal.ref.read()
    assert not list(reader.entries("calls")) and reader.notes


def test_compaction_leaves_a_blob_that_no_record_can_name_yet(journal):
    journal.blobs.put([noise(MB).data])
    journal.append(STEP)
    pending = journal.blobs.put([noise(MB, seed=1).data])
    assert journal.compact([]) > 0.9 * MB and journal.blobs.get(pending) == noise(MB, seed=1).tobytes()
    assert journal.compact([]) == 0


def test_a_reader_overtaken_by_a_compaction_does_not_call_it_damage(journal):
    journal.blobs.put([noise(MB).data])
    journal.append(STEP)
    reader = journal.ref.read()
    journal.compact([])
    with refused("0017"):
        reader.verify()


def test_compaction_does_not_vouch_for_a_log_edited_while_the_run_was_open(journal):
    journal.log("calls", b"paid")
    journal.blobs.put([noise(MB).data])
    journal.append(STEP)
    with next((journal.ref.path / "blobs").glob("*.log")).open("r+b") as file:
        file.seek(5)
        file.write(b"another name")
    with refused("0021"):
        journal.compact([])


def test_threads_write_and_compact_while_another_reads(journal, settings):
    done = threading.Event()

    def write(number):
        for turn in range(40):
            journal.log(f"log {number}", b"%d" % turn)
            journal.blobs.put([noise(30_000, number * 100 + turn).data])
            journal.append({"type": "step", "number": number})
            journal.compact([])

    def read():
        seen = 0
        while not done.is_set():
            with Store(settings).runs()[0].read() as reader:
                assert len(reader.records) >= seen and not reader.notes
                seen = len(reader.records)

    with ThreadPoolExecutor(4) as pool:
        reading = pool.submit(read)
        try:
            list(pool.map(write, range(3)))
        finally:
            done.set()
        reading.result()
    with journal.ref.read() as reader:
        assert len(reader.records) == 121
        assert all(list(reader.entries(f"log {number}")) == [b"%d" % n for n in range(40)] for number in range(3))
