"""vectors.json holds a run in format 1 and its export. It is never made again: every release must read it."""

import base64
import json
import re
from pathlib import Path

import pytest
from support import sweeps
from support.decoding import decode, derive, keyed_id

from nb_durable.journal import Store
from nb_durable.journal.signed import FORMAT
from nb_durable.settings import Settings

SECRET = "the secret of the vectors"
BLOBS = {"inline": b"a small value", "chunked": bytes(range(256)) * 2 + b"compressible " * 60}
ENTRIES = [b"sealed", bytes(range(256)) * 2, b"not sealed"]
DOC = Path(__file__).parents[2] / "docs" / "format.md"


def write_sample(store):
    with sweeps.miniature(), store.create(sweeps.WORKSPACE, "a.ipynb", {"run": "monday"}, {"type": "created"}) as run:
        run.blobs.put([bytes(range(255, -1, -1)) * 2])
        refs = {name: run.blobs.put([data]) for name, data in BLOBS.items()}
        run.log("calls", ENTRIES[0])
        run.log("calls", ENTRIES[1])
        run.append({"type": "step", **refs})
        assert run.compact(refs.values())
        run.log("dropped", b"gone")
        run.drop_log("dropped")
        run.log("calls", ENTRIES[2])
    return run.ref


def assert_is_sample(records, blob, entries):
    assert [record["type"] for record in records] == ["created", "step"]
    assert {name: blob(records[1][name]) for name in BLOBS} == BLOBS
    assert list(entries) == ENTRIES


@pytest.fixture
def vectors(tmp_path):
    for name, content in json.loads(Path(__file__).with_name("vectors.json").read_text()).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(
            content["text"].encode() if "text" in content else base64.b64decode(content["base64"])
        )
    return tmp_path


@pytest.mark.parametrize("form", ["folder", "export"])
def test_format_1_is_still_read(vectors, form):
    store = Store(Settings(vectors / ("state" if form == "folder" else "empty"), state_dir_is_default=True, key=SECRET))
    with (store.runs()[0] if form == "folder" else store.import_(vectors / "export.zip")).read() as reader:
        assert_is_sample(reader.records, reader.blobs.get, reader.entries("calls"))
        assert reader.ref.meta.labels == {"run": "monday"} and not reader.notes


def formats(path):
    return [json.loads(line)["v"] for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize("form", ["folder", "export"])
def test_a_run_of_format_1_goes_on_in_the_present_format(vectors, form):
    store = Store(Settings(vectors / ("state" if form == "folder" else "empty"), state_dir_is_default=True, key=SECRET))
    ref = store.runs()[0] if form == "folder" else store.import_(vectors / "export.zip")
    before = formats(ref.path / "journal.ndjson")
    with ref.own() as journal:
        journal.append({"type": "later"})
    assert set(before) == {1} and formats(ref.path / "journal.ndjson") == [*before, FORMAT]
    assert formats(ref.path / "head.json") == [FORMAT]

    store.export(ref, vectors / "mixed.zip")
    elsewhere = Store(Settings(vectors / "elsewhere", state_dir_is_default=True, key=SECRET))
    with elsewhere.import_(vectors / "mixed.zip").read() as reader:
        assert_is_sample(reader.records[:-1], reader.blobs.get, reader.entries("calls"))
        assert reader.records[-1] == {"type": "later"} and not reader.notes


@pytest.mark.parametrize("written", ["then", "now"])
def test_the_documented_format_is_what_is_written(vectors, written):
    store = Store(Settings(vectors / ("state" if written == "then" else "fresh")))
    run = (store.runs()[0] if written == "then" else write_sample(store)).path
    found = decode(run)
    assert list(found.logs) == [keyed_id(run, "log name", b"calls")]
    assert_is_sample(found.records, found.blobs.get, *found.logs.values())


def test_the_vectors_in_the_docs_are_this_runs(vectors, store):
    run, text = store.runs()[0].path, DOC.read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| key `([a-z ]+)` \| `([0-9a-f]{64})` \|$", text, re.MULTILINE))
    assert rows and rows == {purpose: derive(run, purpose).hex() for purpose in rows}
    assert (run / "journal.ndjson").read_text().splitlines()[0] in text
