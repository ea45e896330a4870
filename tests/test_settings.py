import os
import subprocess
import sys

import pytest

from nb_durable.errors import DurableError
from nb_durable.settings import Settings, load_settings, parse_duration


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("NB_DURABLE_")]:
        monkeypatch.delenv(name)


def project(folder, table):
    (folder / "pyproject.toml").write_text(f"[tool.nb_durable]\n{table}\n")


def test_defaults(tmp_path):
    settings = load_settings(tmp_path)
    assert settings == Settings(settings.state_dir, state_dir_is_default=True)
    assert settings.state_dir.is_absolute() and settings.resume_within == 12 * 3600


def test_the_default_state_dir_is_still_the_default_when_it_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("NB_DURABLE_STATE_DIR", str(load_settings(tmp_path).state_dir))
    assert load_settings(tmp_path).state_dir_is_default


def test_the_environment_wins_over_the_nearest_project(tmp_path, monkeypatch):
    (workspace := tmp_path / "inner" / "notebooks").mkdir(parents=True)
    project(tmp_path, "keep_runs = 99")
    project(workspace.parent, 'resume-within = "2h"\nsandbox = "strict"\nauto = true\nmax_bytes = "50GB"')
    monkeypatch.setenv("NB_DURABLE_SANDBOX", "OFF")
    monkeypatch.setenv("NB_DURABLE_JOURNAL", "off")
    monkeypatch.setenv("NB_DURABLE_AUTO", "")
    got = load_settings(workspace)
    assert (got.resume_within, got.sandbox, got.auto, got.journal) == (7200, "off", True, False)
    assert (got.max_bytes, got.keep_runs) == (50 * 10**9, 20)


def test_a_project_can_neither_move_nor_prune_runs(tmp_path):
    project(tmp_path, 'state_dir = "here"\nmirror = "there"\nkey = "k"\nkeep_runs = 0\nmax_bytes = 1')
    settings = load_settings(tmp_path)
    assert settings == Settings(settings.state_dir, state_dir_is_default=True, notes=settings.notes)
    assert len(settings.notes) == 5 and "NB_DURABLE_STATE_DIR" in settings.notes[0]


def test_folders_are_made_absolute_and_the_secret_is_not_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"STATE_DIR": "state", "MIRROR": "copy", "KEY": "hidden"}.items():
        monkeypatch.setenv(f"NB_DURABLE_{name}", value)
    settings = load_settings(tmp_path)
    assert (settings.state_dir, settings.mirror_folder) == (tmp_path / "state", tmp_path / "copy")
    assert not settings.state_dir_is_default and "hidden" not in repr(settings)
    assert Settings(tmp_path, mirror=(tmp_path / "a b").as_uri()).mirror_folder == tmp_path / "a b"
    assert Settings(tmp_path, mirror="s3://bucket").mirror_folder is None


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [("AUTO", "maybe", "on or off"), ("MAX_BYTES", "-1", "500MB"), ("RESUME_WITHIN", "soon", "1h30m")],
)
def test_a_bad_variable_is_named_with_what_is_allowed(tmp_path, monkeypatch, name, value, allowed):
    monkeypatch.setenv(f"NB_DURABLE_{name}", value)
    with pytest.raises(DurableError, match=f"NBD-0001.*NB_DURABLE_{name} is '{value}'.*{allowed}") as caught:
        load_settings(tmp_path)
    assert list(caught.value.fields) == [name.lower()]


@pytest.mark.parametrize("table", ['sandbox = "loose"', "resume_whithin = 5", "auto = ", "keep_runs = [1]"])
def test_a_bad_project_is_named(tmp_path, table):
    project(tmp_path, table)
    with pytest.raises(DurableError, match=r"NBD-0001.*pyproject\.toml"):
        load_settings(tmp_path)


def test_a_project_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes(b"\xef\xbb\xbf[tool.nb_durable]\r\nauto = true\r\n")
    assert load_settings(tmp_path).auto


def test_a_broken_project_that_is_not_about_us_is_no_obstacle(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.other")
    assert load_settings(tmp_path).journal


def test_pydantic_is_not_imported_when_nothing_needs_parsing(tmp_path):
    code = "from nb_durable.settings import *; import sys; load_settings(Path()); print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "False\n"


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("10m", 600), ("1h 30m", 5400), ("250ms", 0.25), (".5D", 43200)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-5", "1h30", "nan", "ten minutes"])
def test_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match="1h30m"):
        parse_duration(text)
