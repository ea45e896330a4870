"""What Colab's own shell does differently, after google/colab in googlecolab/colabtools."""

import sys

import pytest

from nb_durable.kernel.outputs.transcript import Transcript

SYSTEM_COMMANDS = (
    "import subprocess\ndef run(cmd):\n    subprocess.Popen(cmd, shell=True, executable='/bin/bash').wait()"
)


@pytest.mark.skipif(sys.platform == "win32", reason="Colab is Linux")
def test_its_commands_are_the_notebooks_own(lab):
    (package := lab.installed / "google" / "colab").mkdir(parents=True)
    (package / "_system_commands.py").write_text(SYSTEM_COMMANDS)
    notebook = """
from google.colab import _system_commands
get_ipython().system = _system_commands.run
---
%%step push
!echo sent >> log.txt
witness.crash()
"""
    lab.run(notebook)
    assert "NBD-0014" in lab.run(notebook)[-1].error
    assert (lab.work / "log.txt").read_text() == "sent\n"


def test_clearing_tagged_outputs_keeps_the_others():
    transcript = Transcript()
    transcript.add("stream", {"name": "stdout", "text": "kept"})
    transcript.add("clear_output", {"wait": False, "output_tags": ["temporary"]})
    assert [output["type"] for output in transcript.outputs()] == ["stream", "clear_output"]
