"""The options that `run` and `resume` share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(path_type=Path, readable=False)
as_json = click.option("--json", is_flag=True, help="Print the result as JSON.")
as_mermaid = click.option("--mermaid", is_flag=True, help="Print the plan as a Mermaid diagram.")


@dataclass(frozen=True)
class RunOptions:
    output: Path | None
    input: str | None
    kernel: str | None
    force: bool
    allow_repeat_writes: bool
    restarts: int
    timeout: float | None
    max_steps: int | None
    max_tokens: float | None
    max_cost: float | None
    json: bool
    stream: bool
    mermaid: bool
    verbose: bool
    show_output: bool
    summary: Path | None

    @property
    def for_programs(self) -> bool:
        """Then stdout holds that one form and nothing else."""
        return self.json or self.stream or self.mermaid


def _duration(text: str) -> float:
    from nb_durable.settings import parse_duration

    if not (seconds := parse_duration(text)):
        raise ValueError("it must be longer than 0")
    return seconds


def _amount(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise ValueError(f"{text} is not a number of 0 or more")
    return float(text)


def shared(command: Command) -> Command:
    option, count = click.option, click.IntRange(min=0)
    options = [
        option("--input", metavar="JSON", help="Parameters as a JSON object, or @FILE, or - for standard input."),
        option("-o", "--output", type=FILE, metavar="OUT", help="Write the executed notebook here."),
        option("--kernel", metavar="NAME", help="The kernel, in place of the notebook's."),
        option("--force", is_flag=True, help="Go on despite NBD-0010 to 0013."),
        option("--allow-repeat-writes", is_flag=True, help="Execute steps that may repeat writes, once."),
        option("--restarts", type=count, default=0, metavar="N", help="Replace a dead kernel this often."),
        option("--timeout", type=_duration, metavar="TIME", help="Fail the run after so long: 90, 10m, 2h."),
        option("--max-steps", type=count, metavar="N", help="Execute at most this many steps."),
        option("--max-tokens", type=_amount, metavar="N", help="The run's budget of tokens."),
        option("--max-cost", type=_amount, metavar="N", help="The run's budget of cost."),
        as_json,
        option("--stream", is_flag=True, help="Print events as NDJSON, and then the result."),
        as_mermaid,
        option("-v", "--verbose", is_flag=True, help="Name each cell, and detail each step."),
        option("--show-output", is_flag=True, help="Print the cells' outputs as they come."),
        option("--summary", type=FILE, metavar="FILE", help="Write the result as Markdown, for a CI comment."),
    ]
    for each in reversed(options):
        command = each(command)
    return command
