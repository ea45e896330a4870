"""What the first release stored under its wider rule for secrets. The expected values came from that release."""

from collections import UserString

import pytest

from nb_durable.inside.writes import keys
from nb_durable.joining.choice import parameters_label
from nb_durable.runs.recording import Recording
from nb_durable.secrets.keyring import Keyring
from nb_durable.session import credentials
from nb_durable.state import Scope, Unrestorable
from nb_durable.state.values import atoms

TOKEN = "first-7f3a9c1e5b2d4f60"
# ["postgresql 16"], with PGPASSWORD=postgres
MASKED = (
    b"\x80\x04\x951\x00\x00\x00\x00\x00\x00\x00]\x94]\x94(\x8c\x00\x94\x8c\x05ql 16\x94e]\x94]\x94"
    b"(KPKGKPKAKSKSKWKOKRKDea\x86\x94Qa."
)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    values = {"PGPASSWORD": "postgres", "USE_AUTH": "enabled", "DATABASE_URL": "db://acme:pw@db/main"}
    for name, value in {**values, "API_TOKEN": TOKEN}.items():
        monkeypatch.setenv(name, value)


def spell(value):
    scope = Scope({}, hidden=lambda name: False)
    try:
        return keys.spell(value, lambda part: False, scope.fingerprint)
    finally:
        scope.close()


def test_a_writes_arguments_are_spelt_as_they_were():
    spelt = spell(["postgresql", "enabled", "db://acme:pw@db/main", f"Bearer {TOKEN}"])
    assert spelt == '["list","$PGPASSWORDql","$USE_AUTH","db://$DATABASE_URL@db/main","Bearer $API_TOKEN"]'


def test_an_argument_that_spells_a_password_keeps_its_key_when_that_is_rotated(monkeypatch, restart):
    before = spell("postgresql 16")
    restart()
    monkeypatch.setenv("PGPASSWORD", "N3w-s3cret!")
    assert spell("postgresql 16") == before


def test_an_argument_that_is_known_by_its_fingerprint_is_spelt_as_it_was():
    assert spell(UserString(f"postgres {TOKEN}")) == '["UserString","h58873ca273f4d47457731e89290cb3ff"]'


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        ("tests_pass = 120\ndb = 'postgres'", "ac84d9dbe2222f3a"),
        ("token = 'ethereum'\nurl = 'https://a:b@c/hooks/1?sig=2'", "2176526568ed5532"),
        ("cfg = {'password': 'x', 'h': 'Bearer abc123def456ghi'}\nk='enabled'", "651a4db378541a4b"),
    ],
)
def test_a_run_is_found_by_the_label_that_it_had(cell, label):
    assert parameters_label(cell) == label


def test_data_that_it_masked_does_not_load_on_a_guess():
    credentials.vouch_for(Recording())
    with pytest.raises(Unrestorable, match="an earlier release left the value of PGPASSWORD out"):
        atoms.decode(MASKED)


def test_keep_loads_it_with_a_secret_that_the_step_read_until_that_changes(monkeypatch, restart):
    credentials.vouch_for(Recording(inputs={"env:PGPASSWORD": "present"}))
    restart()
    assert atoms.decode(MASKED) == ["postgresql 16"]
    monkeypatch.setenv("PGPASSWORD", "N3w-s3cret!")
    with pytest.raises(Unrestorable):
        atoms.decode(MASKED)


def test_a_look_at_it_shows_where_text_was_left_out():
    with Keyring(bytes.hex).in_use():
        assert atoms.decode(MASKED) == ["[redacted:PGPASSWORD]ql 16"]
