"""The real command line in a lab, and notebooks for it."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
from support.lab import split

# Waits in the first kernel, for a test to stop it.
# In a function, so that no checkpoint lets a later attempt skip its first line.
HOLD = """def hold():
    witness.ran("holding")
    while not witness.count("#restarted"):
        __import__("time").sleep(0.02)
hold()
"""


def save(lab, text, path=None):
    """A first line `# tags: a b` tags its cell. The notebook has no `%load_ext`."""
    path = lab.save(["import os, witness, nb_durable as durable", *split(text)], path)
    notebook = json.loads(path.read_text())
    for cell in notebook["cells"]:
        if cell["source"].startswith("# tags:"):
            cell["metadata"] = {"tags": cell["source"].partition("\n")[0].split()[2:]}
    path.write_text(json.dumps(notebook))
    return path


def start(lab, *words, program="nb-durable", cwd=None, **env):
    argv = [Path(sys.executable).with_name(program), *map(str, words)]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(argv, cwd=cwd or lab.work, env=lab.env(**env), text=True, **pipes)


def finish(process, code=0):
    process.out, process.err = process.communicate(timeout=120)
    assert process.returncode == code, process.out + process.err
    return process


def command(lab, *words, code=0, **options):
    return finish(start(lab, *words, **options), code)


def result(lab, *words, **options):
    return json.loads(command(lab, *words, "--json", **options).out)


def refusal(lab, *words, code=3, **options):
    """The error's code and message."""
    envelope = result(lab, *words, code=code, **options)
    return f"{envelope['code']} {envelope['message']}"


def statuses(run):
    return {step["name"]: step["status"] for step in run["steps"]}


def until(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
