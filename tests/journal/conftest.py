import contextlib
import os
import uuid
from dataclasses import dataclass

import pytest
from support import object_store
from support.journals import FIRST

from nb_durable.journal import Store
from nb_durable.settings import Settings


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def settings(tmp_path):
    return Settings(tmp_path / "state")


@pytest.fixture
def store(settings):
    return Store(settings)


@pytest.fixture
def journal(store, workspace):
    with store.create(workspace, "a.ipynb", {}, FIRST) as journal:
        yield journal


@dataclass
class Mirror:
    url: str
    outage: object


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    if not object_store.weed():
        pytest.skip("needs SeaweedFS: put `weed` on PATH")
    with object_store.seaweed(tmp_path_factory.mktemp("seaweed")) as port:
        yield port


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def mirror(request, tmp_path, monkeypatch):
    if request.param == "folder":
        folder = tmp_path / "mirror"

        @contextlib.contextmanager
        def unmounted():
            folder.rename(tmp_path / "away")
            yield
            (tmp_path / "away").rename(folder)

        yield Mirror(str(folder), unmounted)
        return
    with contextlib.closing(object_store.Relay(request.getfixturevalue("s3_port"))) as relay:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in object_store.environment(relay.port).items():
            monkeypatch.setenv(name, value)
        yield Mirror(f"s3://{object_store.BUCKET}/{uuid.uuid4().hex}", relay.outage)
