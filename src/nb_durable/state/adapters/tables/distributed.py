"""Dask's clusters. What lives on one is never fetched for a fingerprint."""

from __future__ import annotations

from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import handles
from nb_durable.state.values.shape import Handle, Origin, Shape


def _describe_service(service: Any) -> Shape:
    # Which cluster computes a thing has no bearing on the result.
    closed = "closed" in str(service.status)
    return handles.leftover(f"{handles.a(service)} that had been closed") if closed else Handle(handles.a(service))


ADAPTER = Adapter(
    values={
        "Future": lambda _: Handle("a future on a cluster", origin=Origin.TOUCHED),
        "Client": _describe_service,
        "Cluster": _describe_service,
    }
)
