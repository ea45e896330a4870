"""Restores that fail, retries, checkpoints, secrets, and what a record costs."""

import tracemalloc

import numpy as np
import pytest
from support.bare import Blobs, Disk, Session, code_of

from nb_durable.errors import DurableError
from nb_durable.state import Unrestorable, Unsaveable


def begun(session, source):
    reading = session.scope.read(code_of(source))
    reading.begin()
    return reading


def record(before, body, **options):
    with Session() as session:
        session.plain(before)
        session.step("a", body, **options)
    return session


def restore(session, first, body, **options):
    return session.scope.read(code_of(body)).restore(first.saved.manifest, first.disk.blobs, **options)


def test_a_restore_that_fails_at_the_last_blob_changes_nothing():
    before = (
        "import os, numpy as np; rows, a, b, n = [{'k': i} for i in range(200)], np.zeros(20_000), np.zeros(20_000), 1"
    )
    body = "rows[0]['k'] = 9; rows.append(1); a += 1; b += 2; n = 2; os.environ['NBD_TEST_MODE'] = 'x'"
    first = record(before, body)
    environ = first.names["os"].environ
    del environ["NBD_TEST_MODE"]
    first.disk.blobs.popitem()
    with Session() as session:
        session.plain(before)
        with pytest.raises(Unrestorable):
            restore(session, first, body)
        names = session.names
        assert (names["rows"][0], len(names["rows"]), names["a"].sum(), names["b"].sum()) == ({"k": 0}, 200, 0, 0)
        assert names["n"] == 1
        assert "NBD_TEST_MODE" not in environ


def test_a_restore_that_runs_out_of_memory_and_cannot_be_undone_stops_the_step(tmp_path):
    before = """
import os
class Key:
    def __hash__(self):
        if os.path.exists(FULL): raise MemoryError
        return 1
table = {Key(): 1}
"""
    full = tmp_path / "full"
    first = record(before := f"FULL = {str(full)!r}{before}", body := "table[2] = 2")
    with Session() as session:
        session.plain(before)
        full.touch()
        with pytest.raises(DurableError, match="half restored"):
            restore(session, first, body)


def test_a_tensor_on_a_missing_device_fails_cleanly():
    first = record("import torch", "t = torch.ones(2); n = 1")
    manifest = first.saved.manifest.replace(b"\x03cpu", b"\x03xpu")
    with Session() as session:
        session.plain("import torch")
        with pytest.raises(Unrestorable):
            session.scope.read(code_of("t = torch.ones(2); n = 1")).restore(manifest, first.disk.blobs)
        assert "n" not in session.names


def test_a_kept_record_never_patches_a_value_that_has_changed():
    first = record("data = [[1], [2]]", "data[1].append(3)")
    with Session() as session:
        session.plain("data = [{}, [[5]], [2]]")
        with pytest.raises(Unrestorable, match="`data`"):
            restore(session, first, "data[1].append(3)")
        assert session.names["data"] == [{}, [[5]], [2]]


def test_a_kept_record_finds_an_edited_class_by_name():
    body = "model = Model(); model.score = sum(data)"
    first = record("data = [1]\nclass Model: pass", body)
    with Session() as session:
        session.plain("data = [2]\nclass Model:\n    def new(self): return self.score")
        restore(session, first, body)
        assert session.names["model"].new() == 1


def test_a_retry_starts_from_the_state_that_the_step_began_with():
    body = "a += 1; rows[3]['k'].append(1); rows.pop(); df['y'] = 1; df.loc[0, 'x'] = 5; new = n = 2; del gone"
    with Session() as session:
        session.plain("import numpy as np, pandas as pd; a, n, gone = np.zeros(20_000), 1, 0")
        session.plain("rows, df = [{'k': []} for _ in range(200)], pd.DataFrame({'x': [1]})")
        everything = code_of("a, rows, df, n, gone")
        tokens = lambda: [session.scope.read(everything).token(f"var:{name}") for name in sorted(everything.reads)]  # noqa: E731
        expected, reading, blobs = tokens(), begun(session, body), Blobs()
        put_back = reading.snapshot(blobs)
        for _ in range(2):
            exec(body, session.names)
            put_back(blobs)
            assert tokens() == expected
            assert "new" not in session.names


def test_a_checkpoint_is_laid_over_a_body_that_has_begun_again():
    prelude = "items = (n for n in 'ab'); losses = []; w += 1\n"
    body = prelude + "for i in range(3): w *= 2; losses.append(i)"
    blobs, saved = Blobs(), None
    for source in (body, prelude):
        with Session() as session:
            session.plain("import numpy as np; w = np.zeros(20_000); view = w[:2]")
            reading = begun(session, body)
            exec(source, session.names)
            saved = saved or reading.changes(completed=False).save(blobs)
            reading.restore(saved.manifest, blobs, over=True)
    names = session.names
    assert (names["losses"], list(names["view"]), list(names["items"])) == ([0, 1, 2], [8, 8], ["a", "b"])


@pytest.mark.parametrize(("options", "why"), [({}, "a generator"), ({"drop": ["g"]}, "dropped")])
def test_a_name_that_was_not_saved_says_so_when_used(options, why):
    body = "g = (n for n in 'a'); n = 1"
    first = record("", body, **options)
    with Session() as session:
        restore(session, first, body)
        assert session.names["n"] == 1
        with pytest.raises(DurableError, match=f"`g`.*{why}"):
            session.plain("list(g)")


def test_a_step_that_read_a_dropped_value_still_replays():
    disk = Disk()
    for executed in (["a", "b"], []):
        with Session(disk) as session:
            session.step("a", "big = list(range(100_000))", drop=["big"])
            session.step("b", "n = len(big)")
        assert (session.executed, session.names["n"]) == (executed, 100_000)
    assert not disk.blobs


def test_the_last_value_shares_with_the_variables():
    with Session() as session:
        reading = begun(session, "x = [1]")
        exec("x = [1]", session.names)
        saved = reading.changes(extra={"result": session.names["x"], "lost": (n for n in "a")}).save(Blobs())
        assert not saved.live and not saved.obstacle
        extra = reading.restore(saved.manifest, Blobs())
        assert extra.keys() == {"result"}
        assert extra["result"] is session.names["x"]


def test_a_step_that_sets_a_secret_is_not_replayed(monkeypatch):
    monkeypatch.setenv("SERVICE_API_TOKEN", "from-outside")
    assert "SERVICE_API_TOKEN" in record("import os", "os.environ['SERVICE_API_TOKEN'] = 'from-a-file'").obstacle["a"]


def test_one_value_goes_by_itself_with_the_notebooks_classes_by_name():
    source = "class Answer:\n    pass\nanswer = Answer(); answer.parts = [answer]"
    with Session() as session:
        session.plain(source)
        data = session.scope.dumps(session.names["answer"])
        with pytest.raises(Unsaveable, match="a generator"):
            session.scope.dumps([(n for n in "a")])
    with Session() as session:
        with pytest.raises(Unrestorable, match="Answer"):
            session.scope.loads(data)
        session.plain(source)
        answer = session.scope.loads(data)
        assert type(answer) is session.names["Answer"]
        assert answer.parts[0] is answer


def test_a_frame_that_gains_a_column_stores_only_that_column():
    with Session() as session:
        session.plain("import numpy as np, pandas as pd")
        session.step("make", "df = pd.DataFrame({n: np.random.rand(100_000) for n in range(5)})")
        session.step("a", "df['new'] = df[0] * 2")
        session.step("b", "df = df.assign(newer=df[1] * 2)")
    assert sum(map(len, session.disk.blobs.values())) == 7 * 800_000


def test_an_array_is_handed_over_without_a_copy():
    class Counting(Blobs):
        def put(self, parts):
            self.total = sum(memoryview(part).nbytes for part in parts)
            return "ref"

    with Session() as session:
        reading, array, blobs = begun(session, "a = 0"), np.ones((5000, 1000), order="F"), Counting()
        session.names["a"] = array
        tracemalloc.start()
        reading.changes().save(blobs)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert blobs.total == array.nbytes
    assert peak < array.nbytes / 20


def test_variables_that_a_step_leaves_alone_are_never_looked_into():
    with Session() as session:
        session.plain(
            "import queue\nclass Loud(queue.SimpleQueue):\n    def __reduce__(self): looks.append(1)\nlooks = []"
        )
        session.plain("loud = Loud(); x = 1")
        session.step("a", "y = x + 1")
        assert not session.names["looks"]
