"""Every kind of value in values.toml, recorded in one process and replayed in another."""

import os
import pickle
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

HERE = Path(__file__).parent
KINDS = list(tomllib.loads((HERE / "values.toml").read_text()))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    for seed, mode in enumerate(("record", "replay"), 1):
        env = {**os.environ, "PYTHONHASHSEED": str(seed), "PYTHONPATH": str(HERE.parent), "MPLBACKEND": "agg"}
        subprocess.run([sys.executable, HERE / "round_trip.py", mode, folder], env=env, check=True, cwd=folder)
    return [pickle.loads((folder / mode).read_bytes()) for mode in ("record", "replay")]


@pytest.fixture(params=KINDS)
def visits(request, results):
    recorded, replayed = (each[request.param] for each in results)
    for each in (recorded, replayed):
        assert not isinstance(each, str), each
    return *recorded, *replayed


def without_addresses(text):
    return re.sub(r"0x[0-9a-f]+", "0x", text)


def test_it_comes_back_and_changes_in_place_as_it_did(visits):
    recorded, restored, _ = visits
    assert not any(recorded["live"].values())
    assert restored["executed"] == {}
    assert without_addresses(restored["shown"]) == without_addresses(recorded["shown"])


def test_a_record_fits_the_same_value_made_in_another_process(visits):
    recorded, _, remade = visits
    assert remade["executed"] == {}
    assert without_addresses(remade["shown"]) == without_addresses(recorded["shown"])


def test_its_fingerprint_is_the_same_however_it_came_to_be(visits):
    assert len({(each["made"], each["changed"]) for each in visits}) == 1


def test_reaching_it_changes_nothing(visits):
    assert visits[0]["touched"] == []
