"""`nb-durable`, also `jupyter durable`. Each command imports what it needs, so that help and completion are quick."""

from __future__ import annotations

import io
import os
import sys
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

from nb_durable import __version__
from nb_durable.batch.commands.options import FILE, RunOptions, as_json, as_mermaid, shared
from nb_durable.batch.commands.terminal import Exit, exit_for, put, put_json
from nb_durable.errors import DurableError, Problem, Refusal

_NAME = "nb-durable"


def _run_ids(context: object, parameter: object, typed: str) -> list[CompletionItem]:
    from nb_durable.journal import Store
    from nb_durable.settings import Settings, load_settings

    try:
        refs = Store(Settings(load_settings(Path.cwd()).state_dir)).runs()  # a mirror would be too slow
    except Refusal:
        return []
    length = 8 if len(typed) <= 8 else None
    matching = (ref for ref in refs if ref.id.startswith(typed))
    return [CompletionItem(ref.id[:length], help=os.path.basename(ref.meta.notebook)) for ref in matching]


a_run = click.argument("run", shell_complete=_run_ids)


@click.group(
    epilog="RUN is a run's id, or any unique start of it.\n\n"
    "Exit codes: 0 completed, 1 a cell failed, 2 usage, 3 refused, 130 or 143 stopped.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__)
def app() -> None:
    """Run notebooks unattended. What a failed or stopped run has settled replays in the next."""


@app.command()
@click.argument("notebook", type=FILE)
@click.option("-p", "--parameter", "pairs", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter.")
@click.option("--new", is_flag=True, help="Start a fresh run, whatever is unfinished.")
@click.option("--key", metavar="KEY", help="Name the run. A key that has completed executes nothing.")
@click.option("--auto", is_flag=True, help="Record every slow cell, with no %%step.")
@click.option("--no-journal", is_flag=True, help="Execute steps as plain cells, and record nothing.")
@shared
def run(
    notebook: Path, pairs: list[tuple[str, str]], new: bool, key: str | None, auto: bool, no_journal: bool, **rest: Any
) -> int:
    """Execute a notebook, or go on with its unfinished run."""
    if key is not None and not (key := key.strip()):
        raise click.BadParameter("it is empty", param_hint="--key")
    from nb_durable.batch.commands import execution

    return execution.run(notebook, pairs, RunOptions(**rest), new=new, key=key, auto=auto, journal=not no_journal)


@app.command()
@a_run
@click.option("--notebook", type=FILE, metavar="FILE", help="Execute this file, which must match the stored source.")
@click.option("--plan", is_flag=True, help="Print what would happen, and change nothing.")
@shared
def resume(run: str, notebook: Path | None, plan: bool, **rest: Any) -> int:
    """Go on with a failed or stopped run, from its stored source."""
    from nb_durable.batch.commands import execution

    return execution.resume(run, notebook, RunOptions(**rest), only_plan=plan)


@app.command()
@click.option("--here", is_flag=True, help="Only those of notebooks in this folder.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the newest N.")
@as_json
def runs(here: bool, limit: int | None, json: bool) -> None:
    """List the runs, newest first."""
    from nb_durable.batch.commands import operations

    operations.runs(here=here, limit=limit, as_json=json)


@app.command()
@a_run
@click.option("--plan", is_flag=True, help="Only the plan, of a run in any state.")
@as_json
@as_mermaid
def show(run: str, plan: bool, json: bool, mermaid: bool) -> None:
    """Print a run's steps, reasons, writes and spend."""
    from nb_durable.batch.commands import operations

    operations.show(run, as_json=json, mermaid=mermaid, only_plan=plan)


@app.command()
@a_run
@click.argument("step")
@as_json
def history(run: str, step: str, json: bool) -> None:
    """Compare a step's kept executions. RUN may be a notebook, and STEP the number in the plan."""
    from nb_durable.batch.commands import operations

    operations.history(run, step, as_json=json)


@app.command()
@click.argument("notebook", type=FILE)
@click.option("--run", metavar="RUN", shell_complete=_run_ids, help="This run, in place of the notebook's latest.")
@click.option("--kernel", metavar="NAME", help="The kernel, in place of the notebook's.")
@click.option("--known-as", hidden=True)
@as_json
def check(notebook: Path, run: str | None, kernel: str | None, known_as: str | None, json: bool) -> int:
    """Rehearse a resume, changing nothing. Exits 1 if a settled step would not replay."""
    from nb_durable.batch.commands import checking

    return checking.check(notebook, run, kernel, known_as, as_json=json)


@app.command()
@a_run
@as_json
def stop(run: str, json: bool) -> None:
    """Interrupt a run, and wait until it can be resumed."""
    from nb_durable.batch.commands import operations

    operations.stop(run, as_json=json)


@app.command()
@click.argument("run", required=False, shell_complete=_run_ids)
@as_json
def verify(run: str | None, json: bool) -> int:
    """Authenticate every byte of a run, or of all runs."""
    from nb_durable.batch.commands import operations

    return Exit.COMPLETED if operations.verify(run, as_json=json) else Exit.REFUSED


@app.command()
@click.argument("named", metavar="[RUN]...", nargs=-1, shell_complete=_run_ids)
@as_json
def gc(named: tuple[str, ...], json: bool) -> None:
    """Bring the state dir within its limits, or remove the runs named."""
    from nb_durable.batch.commands import operations

    operations.gc(named, as_json=json)


@app.command()
@a_run
@click.argument("file", type=FILE)
@as_json
def export(run: str, file: Path, json: bool) -> None:
    """Write a run as one file, encrypted with NB_DURABLE_KEY."""
    from nb_durable.batch.commands import operations

    operations.export(run, file, as_json=json)


@app.command("import")
@click.argument("file", type=FILE)
@as_json
def import_(file: Path, json: bool) -> None:
    """Take in a run that was exported with NB_DURABLE_KEY."""
    from nb_durable.batch.commands import operations

    operations.import_(file, as_json=json)


@app.command()
@a_run
@click.argument("notebook")
@as_json
def adopt(run: str, notebook: str, json: bool) -> None:
    """Say that an unfinished run is this notebook's, where a move has left that in doubt."""
    from nb_durable.batch.commands import operations

    operations.adopt(run, notebook, as_json=json)


@app.command()
@click.argument("switch", type=click.Choice(["on", "off"]))
def autoload(switch: str) -> None:
    """Load nb_durable in every new kernel, with no %load_ext."""
    from nb_durable.kernel import autoload

    put(autoload.switch(switch == "on"))


@app.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands and runs.

    For bash, put this in ~/.bashrc: eval "$(nb-durable completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    put(completer(app, {}, _NAME, "_NB_DURABLE_COMPLETE").source())


def main() -> None:
    # Where this is installed, importing nbformat builds its grammar for half a second, to check formats never used.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # For the plan's marks. A pipe on Windows gets an old code page, and a locale elsewhere may lack them.
            chosen = sys.platform != "win32" or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if chosen else "utf-8", errors="backslashreplace")
    if sys.platform == "win32":
        from jupyter_core.utils import ensure_event_loop

        ensure_event_loop(prefer_selector_loop=True)  # zmq warns about the default one
    try:
        code = app.main(sys.argv[1:] or ["--help"], _NAME, standalone_mode=False)
    except click.UsageError as error:
        text, command = error.format_message().rstrip(". "), error.ctx.command_path if error.ctx else _NAME
        code = _refuse(DurableError(Problem.USAGE, f"{text}{'.' * (text[-1] != '?')} See `{command} --help`."))
    except Refusal as refusal:
        code = _refuse(refusal)
    except click.Abort:
        code = Exit.INTERRUPTED
    sys.exit(int(code or 0))


def _refuse(refusal: Refusal) -> int:
    from nb_durable.redact import redact, redact_data

    put(redact(str(refusal)), error=True)
    # The options themselves may be what could not be parsed.
    if "--stream" in sys.argv:
        put_json({"type": "error", **redact_data(refusal.envelope())}, indent=None)
    elif "--json" in sys.argv:
        put_json(redact_data(refusal.envelope()))
    return exit_for(refusal)
