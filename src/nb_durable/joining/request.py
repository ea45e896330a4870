"""What a kernel or a batch command says of itself when it asks for a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nb_durable.analysis.cells import Cell


@dataclass(frozen=True)
class Request:
    workspace: Path
    notebook: str  # its path, or a name that stands for it
    headless: bool
    parameters: str = ""  # see `parameters_label`
    key: str | None = None
    args: dict[str, Any] = field(default_factory=dict)  # the parameters, to show
    content: dict[str, Any] | None = None  # the notebook as saved, where it is known
    executed: Sequence[Cell] = ()  # by this kernel so far

    @property
    def labels(self) -> dict[str, str]:
        if self.key:
            return {"run": self.key, "parameters": self.parameters}
        return {"parameters": self.parameters} if self.headless else {}
