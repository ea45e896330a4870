"""The durable client, reporting to papermill's manager as papermill's own client does."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient
from papermill.iorw import papermill_io
from papermill.log import logger

from nb_durable.batch.client import DurableClient


class _Client(DurableClient, PapermillNotebookClient):  # type: ignore[misc]
    async def async_execute_cell(self, cell: NotebookNode, cell_index: int, *args: Any, **kwargs: Any) -> NotebookNode:
        self.nb_man.cell_start(cell, cell_index)
        try:
            await super().async_execute_cell(cell, cell_index, *args, **kwargs)
        except Exception as error:
            self.nb_man.cell_exception(cell, cell_index=cell_index, exception=error)
            raise
        else:
            _errors_to_text(cell)
        finally:
            self.nb_man.cell_complete(cell, cell_index=cell_index)
        return cell


def _errors_to_text(cell: NotebookNode) -> None:
    """papermill fails a notebook for any error output, so one that was allowed becomes text."""
    for index, output in enumerate(cell.get("outputs", ())):
        if output.output_type == "error":
            cell.outputs[index] = NotebookNode(output_type="stream", name="stderr", text="\n".join(output.traceback))


def execute(
    nb_man: Any,
    kernel_name: str,
    input_path: str | None = None,
    start_timeout: int = 60,
    execution_timeout: int | None = None,
    **options: Any,
) -> NotebookNode:
    options |= {"timeout": execution_timeout or options.get("timeout"), "startup_timeout": start_timeout}
    client = _Client(nb_man, notebook_path=_name(input_path), kernel_name=kernel_name, log=logger, **options)
    with suppress(CellExecutionError):  # papermill finds it in the notebook, and raises its own
        client.execute()
    return client.nb


def _name(path: object) -> str | None:
    if not isinstance(path, str) or path == "-":
        return None
    if "://" in path:  # only a name, since it is no file here
        return path.partition("?")[0].removesuffix(".ipynb")
    # By now papermill has moved to `--cwd`, and only its file handler knows where it was.
    return os.path.join(getattr(papermill_io.get_handler(path), "_cwd", None) or os.getcwd(), path)
