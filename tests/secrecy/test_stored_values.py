"""Secrets inside values: what is left out, and what comes back."""

import base64
import pickle

import pytest
from support.bare import Disk, Session

from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import Use, known
from nb_durable.state import Unrestorable
from nb_durable.state.values import atoms

OLD, NEW = "first-7f3a9c1e5b2d4f60", "second-1b8e6d2a9c4f7e35-longer"
CREDENTIAL = Use.USER | Use.LOGIN
EVERYWHERE = """
import io, os, numpy as np, pandas as pd, polars as pl, pyarrow as pa
s = os.environ["API_TOKEN"]
v = ["Bearer " + s, {s: s.encode()}, [{"k": s}] + [{} for _ in range(300)], s + "." * 100_000, bytearray(s.encode()),
     io.StringIO(s), np.array([s, "a"]), np.array([s], "S"), np.array([s], object), pd.DataFrame({"a": [s]}),
     pd.Categorical([s]), pa.array([[s]]), pl.Series([s]), pl.DataFrame({"l": [[s]]}), eval(f"lambda: {s!r}"), {s, "b"},
     np.str_(s), np.bytes_(s)]
"""
SHOWN = """(v[0][7:], *v[1], v[2][0]["k"], v[3].strip("."), v[4].decode(), v[5].getvalue(), v[6][0], v[7][0].decode(),
v[8][0], v[9].a[0], v[10][0], v[11][0][0].as_py(), v[12][0], v[13]["l"][0][0], v[14](), max(v[15]), v[16].item(),
v[17].item().decode())"""


@pytest.fixture
def rotate(monkeypatch, restart):
    """Stores a value while the variable has one value and that use, and loads it in a kernel where it has another."""

    def store_and_load(value, use, old=OLD, new=NEW, name="API_TOKEN"):
        monkeypatch.setenv(name, old)
        known.note(name, use)
        data = b"".join(atoms.encode(value))
        restart()
        monkeypatch.setenv(name, new) if new else monkeypatch.delenv(name)
        return atoms.decode(data)

    return store_and_load


def holds_old(disk):
    stored = b"".join([*disk.blobs.values(), *(saved.manifest for each in disk.records.values() for _, saved in each)])
    return any(OLD.encode(encoding) in stored for encoding in ("utf-8", "utf-32-le"))


def test_a_credential_is_never_stored_and_comes_back_as_its_successor(monkeypatch, restart):
    disk = Disk()
    known.note("API_TOKEN", CREDENTIAL)
    for secret, executed in ((OLD, ["a", "b"]), (NEW, [])):
        monkeypatch.setenv("API_TOKEN", secret)
        with Session(disk) as session:
            session.step("a", EVERYWHERE)
            assert set(eval(SHOWN, session.names)) == {secret}
            session.plain("del v[14]")
            session.step("b", "n = len(v[:14])")
            assert session.executed == executed, session.why
        restart()
    assert not holds_old(disk)


def test_a_structured_array_with_a_secret_in_it_is_not_stored(monkeypatch):
    monkeypatch.setenv("API_TOKEN", OLD)
    known.note("API_TOKEN", CREDENTIAL)
    with Session(disk := Disk()) as session:
        session.step("a", "import os, numpy as np; rows = np.array([(os.environ['API_TOKEN'], 1)], 'U40, i4')")
    assert "rows" in session.live["a"] and not holds_old(disk)


def test_any_other_secret_comes_back_as_the_same_text(rotate):
    assert rotate([OLD], Use.USER, new=OLD) == [OLD]


@pytest.mark.parametrize(("new", "why"), [(NEW, "has changed"), (None, "is not set")])
def test_any_other_secret_that_is_not_the_same_does_not_load(rotate, new, why):
    with pytest.raises(Unrestorable, match=f"API_TOKEN, which {why}"):
        rotate([OLD], Use.USER, new=new)


def test_a_secret_that_nobody_read_is_data(rotate):
    assert rotate([OLD], Use.NONE) == [OLD]


def test_data_that_spells_a_short_credential_is_stored_as_it_is(rotate):
    assert rotate(["postgresql"], CREDENTIAL, old="postgres") == ["postgresql"]


@pytest.mark.parametrize(
    ("old", "value"),
    [("hunter2", "password=hunter2"), (OLD, base64.b64encode(OLD.encode())), (OLD, pickle.dumps(OLD))],
    ids=["short", "encoded", "binary"],
)
def test_a_secret_that_would_come_back_stale_is_no_credential(rotate, old, value):
    rotate(value, CREDENTIAL, old=old, new=old)
    assert not keyring().is_credential("API_TOKEN")


def test_a_basic_header_is_made_again_with_the_new_password(rotate):
    old, new = (f"Basic {base64.b64encode(f'ada:{each}'.encode()).decode()}" for each in (OLD, NEW))
    assert rotate([old, old.encode()], CREDENTIAL) == [new, new.encode()]


def test_an_escaped_password_is_escaped_again(rotate):
    assert rotate("db://ada:Xy9%2Fk2Lm7Qz@db", CREDENTIAL, "Xy9/k2Lm7Qz", "Ab1@c2D3e4F") == "db://ada:Ab1%40c2D3e4F@db"


def test_a_successor_that_may_need_escaping_is_not_guessed_at(rotate):
    with pytest.raises(Unrestorable):
        rotate(f"db://ada:{OLD}@db", CREDENTIAL, new="Ab1@c2D3e4F")


def test_a_value_that_was_signed_with_does_not_pass_for_the_credential_that_it_replaced(monkeypatch, restart):
    identities = []
    for value, use in ((OLD, CREDENTIAL), (NEW, Use.OTHER), (OLD, Use.NONE)):
        monkeypatch.setenv("API_TOKEN", value)
        identities.append(keyring().identity(known.secrets()["API_TOKEN"]))
        known.note("API_TOKEN", use)
        restart()
    assert identities[0] == identities[1] != identities[2]
