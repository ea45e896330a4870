"""requests. A session's headers and cookies are state; its pools are made afresh."""

from __future__ import annotations

from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import handles, objects
from nb_durable.state.values.shape import Description


def _describe_response(response: Any) -> Description:
    # Pickling would read the rest of a streamed body.
    unread = not response._content_consumed and response.raw is not None
    return handles.unknown(response) if unread else objects.by_pickling(response)


ADAPTER = Adapter(values={"Session": objects.as_attributes, "Response": _describe_response})
