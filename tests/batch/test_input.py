"""Bad usage, odd notebooks and parameters, help and completion. No kernel starts."""

import json
import math
import subprocess
import sys

import nbformat
import pytest
from support.commands import command, refusal, save

from nb_durable.batch import files, parameters
from nb_durable.errors import DurableError
from nb_durable.journal import Store
from nb_durable.settings import Settings


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run", "Missing argument"),
        ("run notebook.ipynb --restart 1", "--restarts"),
        ("run notebook.ipynb --timeout soon", "duration"),
        ("run notebook.ipynb --max-cost nan", "number"),
        ("run missing.ipynb", "No such file"),
        ("run notebook.ipynb --input [1]", "JSON object"),
        ("run notebook.ipynb -p x;y 1", "not a Python name"),
        ("run notebook.ipynb -o .", "is a folder"),
        ("run notebook.ipynb --summary notebook.ipynb", "would replace"),
        ("run notebook.ipynb --kernel absent", "python3"),
    ],
)
def test_bad_usage_names_its_cause_and_makes_no_run(lab, words, cause):
    save(lab, "pass")
    said = refusal(lab, *words.split(), code=2)
    assert said.startswith("NBD-0001") and cause in said and not lab.state.exists()


def test_a_state_dir_that_will_not_do_is_refused_before_any_cell(lab):
    save(lab, "witness.ran('cell')")
    assert refusal(lab, "run", lab.notebook, NB_DURABLE_STATE_DIR="state").startswith("NBD-0025")
    assert refusal(lab, "run", lab.notebook, NB_DURABLE_STATE_DIR=lab.root / "witness.log/x").startswith("NBD-0026")
    assert not lab.counts()


def test_a_run_is_named_by_a_unique_prefix_which_the_shell_completes(lab):
    for _ in range(17):
        Store(Settings(lab.state)).create(lab.work, "n", {}, {"type": "created", "at": 1.0}).close()
    firsts = [run.id[0] for run in lab.runs()]
    shared = max(firsts, key=firsts.count)
    assert refusal(lab, "show", shared).startswith("NBD-0003") and refusal(lab, "show", "xyz").startswith("NBD-0002")
    script = f'eval "$(nb-durable completion bash)"; COMP_WORDS=(nb-durable resume {shared}); COMP_CWORD=2; '
    script += '_nb_durable_completion nb-durable; echo "${COMPREPLY[@]}"'
    offered = subprocess.check_output(["bash", "-c", script], env=lab.env(), text=True).split()
    assert offered == [run.id[:8] for run in lab.runs() if run.id[0] == shared]


def test_runs_made_in_another_locale_are_listed_in_an_ascii_one(lab):
    (folder := lab.work / "é").mkdir()
    Store(Settings(lab.state)).create(folder, "é.ipynb", {}, {"type": "created", "at": 1.0}).close()
    assert "stopped" in command(lab, "runs", LC_ALL="C", PYTHONUTF8=0, PYTHONCOERCECLOCALE=0).out


def test_writing_to_standard_output_keeps_the_log_that_it_goes_to(tmp_path):
    (log := tmp_path / "log").write_text("before\n")
    code = "from nb_durable.batch.files import Path, write; write(Path('/dev/stdout'), 'after')"
    with log.open("a") as stdout:
        subprocess.run([sys.executable, "-c", code], stdout=stdout, check=True)
    assert log.read_text() == "before\nafter"


def test_help_imports_nothing_heavy(lab):
    shown = command(lab, "run", "--help", PYTHONPROFILEIMPORTTIME=1)
    assert "--restarts" in shown.out
    assert not [name for name in ("IPython", "nbformat", "nbclient", "cryptography") if name in shown.err]


def test_papermill_does_not_pay_for_the_engine():
    loaded = subprocess.check_output([sys.executable, "-c", "import papermill, sys; print(*sys.modules)"], text=True)
    assert "nb_durable.batch.papermill_engine" in loaded and "nb_durable.journal" not in loaded


CELL = {"cell_type": "code", "source": ["x = 'é'\n", "x"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        {"cells": [CELL]},
        {"nbformat": 4, "nbformat_minor": 5, "metadata": None, "cells": [{**CELL, "id": "twin"}] * 2},
        {"nbformat": 3, "worksheets": [{"cells": [{"cell_type": "code", "input": CELL["source"], "outputs": []}]}]},
    ],
)
def test_older_and_sparser_notebooks_become_valid_ones(tmp_path, content, encoding):
    (path := tmp_path / "n.ipynb").write_text(json.dumps(content, ensure_ascii=False), encoding)
    nbformat.validate(notebook := files.read_notebook(path))
    assert notebook.cells[0].source == "x = 'é'\nx"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ("<<<<<<< HEAD", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('{"name": "package"}', "no cells"),
        ('{"nbformat": 9, "cells": []}', "format 9"),
        ('{"cells": 5}', "not a valid notebook"),
        ('{"cells": [{"cell_type": "code"}]}', "source"),
        ('{"cells": [{"cell_type": "code", "source": 5}]}', "cell 1"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_notebook_is_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "n.ipynb").write_text(text)
    with pytest.raises(DurableError, match=f"NBD-0001.*{cause}"):
        files.read_notebook(path)


def test_parameters_stay_data_and_replace_those_injected_before():
    notebook = files.as_current({"cells": [{**CELL, "metadata": {"tags": ["parameters"]}}, dict(CELL)]}, "n")
    values = {"text": "'\"\n\\{x}\0\ud800; import os", "deep": {"a": [None, True, -math.inf]}, "größe": 10**30}
    parameters.inject(notebook, {"old": 1})
    parameters.inject(notebook, values)
    exec(notebook.cells[1].source, {}, bound := {})
    assert bound == values and len(notebook.cells) == 3
    assert list(map(parameters.typed, ["1", "1.0", "True", "None", "true", ""])) == [1, 1.0, True, None, "true", ""]
