import pytest

from nb_durable.secrets import keyring
from nb_durable.secrets.known import Known, known


def forget():
    vars(known).update(vars(Known()), version=known.version + 1)


@pytest.fixture(autouse=True)
def stored(monkeypatch):
    """This process has read no secret yet, and has joined a new run, whose keyring's entries are in this list."""
    entries = []
    forget()
    monkeypatch.setattr(keyring, "_joined", keyring.Keyring(keyring.keyring()._digest, (), entries.append))
    yield entries
    forget()


@pytest.fixture
def restart(stored):
    """As a new kernel joins the same run."""

    def again():
        keyring.keyring().save()
        forget()
        keyring.Keyring(keyring.keyring()._digest, stored, stored.append).adopt()

    return again
