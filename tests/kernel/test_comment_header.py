import subprocess
import sys

import pytest
from support import commands
from support.lab import LOAD

from nb_durable.analysis.cells import Options
from nb_durable.errors import DurableError
from nb_durable.kernel.notebook.header import options_of
from nb_durable.kernel.notebook.sources import Sources

NOTEBOOK = """
# durable: step train --ttl 1h
witness.ran("train")
model = [1, 2]
---
witness.crash()
print(model)
"""


@pytest.mark.parametrize("above", ["", "# Fit it.\n\n", "%%time\n", "%%bash\n"])
@pytest.mark.parametrize("start", ["# durable: step", "#durable:step", "  #  durable :  step"])
def test_it_takes_the_options_of_the_magic(above, start):
    options = options_of(f"{above}{start} train --ttl 1h --check 'x > 0'  # why\r\nx = 1")
    assert options == Options("train", ttl=3600, check=("x > 0",))


@pytest.mark.parametrize(
    "source",
    [
        "# durable: stpe train\nx = 1",
        "# durable: train\nx = 1",
        "# durable step train --ttl 1h\nx = 1",
        "# Durable: Step\nx = 1",
        "# nb_durable: step train\nx = 1",
        "## durable: step train\nx = 1",
        "# durable: step train --tll 1h\nx = 1",
        "import os\n# durable: step train\nx = 1",
        "!ls $HOME\n# durable: step train\nx = 1",
        "x = 1  # durable: step train",
        "%%step one\n# durable: step two\nx = 1",
    ],
)
def test_a_mistyped_one_is_an_error(source):
    with pytest.raises(DurableError, match="NBD-0001"):
        options_of(source)


@pytest.mark.parametrize(
    "source",
    [
        "# Durable steps keep their results.\nx = 1",
        "x = 1  # durable: it is saved below",
        'text = """\n# durable: step train\n"""',
        "%%writefile job.py\n# durable: step train\nx = 1",
    ],
)
def test_other_text_is_no_header(source):
    assert options_of(source) is None


def test_a_saved_notebook_has_the_same_step_in_either_form():
    saved = [{"cell_type": "code", "source": f"{start} train\nx = 1"} for start in ("%%step", "# durable: step")]
    magic, comment = Sources().outline({"cells": saved}).cells
    assert (comment.key, comment.digest, comment.options) == (magic.key, magic.digest, magic.options)


@pytest.mark.parametrize("auto", ["0", "1"])
def test_the_step_replays_and_a_mistyped_one_does_not_execute(lab, auto):
    lab.run(NOTEBOOK, NB_DURABLE_AUTO=auto)
    shown = lab.run(f"{NOTEBOOK}---\n# durable: stpe next\nwitness.ran('next')", NB_DURABLE_AUTO=auto)
    assert shown[2].stdout == "[1, 2]\n"
    assert "NBD-0001" in shown[3].error
    assert lab.counts() == {"train": 1}


def test_it_may_stand_beneath_a_script_magic(lab):
    shown = [lab.run("%%bash\n# durable: step say --read-only\necho $RANDOM$RANDOM")[1] for _ in range(2)]
    assert shown[0].stdout == shown[1].stdout != ""


@pytest.mark.slow
def test_the_batch_runner_resumes_it(lab):
    path = commands.save(lab, NOTEBOOK)
    commands.command(lab, "run", path, code=1)
    lab.restarted()
    assert commands.statuses(commands.result(lab, "run", path)) == {"train": "completed"}
    assert lab.counts() == {"train": 1}


def test_ruff_keeps_an_import_that_only_the_step_uses(lab):
    lab.save([LOAD, "import statistics", "# durable: step\nprint(statistics.mean([1]))"])
    subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", "--fix", lab.notebook], cwd=lab.work)
    assert "import statistics" in lab.notebook.read_text()
    assert "witness" not in lab.notebook.read_text()
