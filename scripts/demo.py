"""Run a notebook that has no annotation, kill its kernel inside a loop, and resume it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "no_annotation.ipynb"
COMMAND = [sys.executable, "-m", "nb_durable"]


def say(text):
    print(f"\n== {text}", flush=True)


def run_until_killed():
    with subprocess.Popen([*COMMAND, "run", NOTEBOOK, "--stream"], stdout=subprocess.PIPE, text=True) as runner:
        for event in map(json.loads, runner.stdout):
            if event.get("total") and event["done"] >= event["total"] / 3:
                kernel = next(p for p in psutil.Process(runner.pid).children() if "ipykernel_launcher" in p.cmdline())
                say(f"Killing the kernel (process {kernel.pid}) in its loop, after epoch {event['done']}")
                kernel.kill()
                runner.communicate()
                return event["run"]
    sys.exit("The notebook ended before its kernel could be killed.")


with tempfile.TemporaryDirectory() as state:
    os.environ["NB_DURABLE_STATE_DIR"] = state
    say(f"nb-durable run {NOTEBOOK.name}")
    run = run_until_killed()[:8]
    say(f"nb-durable resume {run} --plan")
    subprocess.run([*COMMAND, "resume", run, "--plan"], check=True)
    say(f"nb-durable run {NOTEBOOK.name}, once more")
    began = time.monotonic()
    subprocess.run([*COMMAND, "run", NOTEBOOK], check=True)
    say(f"Finished in {time.monotonic() - began:.1f} s")
