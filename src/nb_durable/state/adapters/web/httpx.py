"""httpx. A client's headers and cookies are state; only its transport is opaque."""

from __future__ import annotations

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import objects

ADAPTER = Adapter(values={"BaseClient": objects.as_attributes})
