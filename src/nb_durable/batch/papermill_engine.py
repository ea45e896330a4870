"""`papermill --engine durable`. papermill imports this at every start, so the work is in `papermill_client`."""

from __future__ import annotations

from typing import Any

from papermill.engines import Engine


class DurableEngine(Engine):  # type: ignore[misc]
    @classmethod
    def execute_managed_notebook(cls, nb_man: Any, kernel_name: str, **options: Any) -> Any:
        from nb_durable.batch.papermill_client import execute

        return execute(nb_man, kernel_name, **options)
