"""Beautiful Soup. Its own pickling writes the tree out as text, which cuts a soup off from tags found in it."""

from __future__ import annotations

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import objects

ADAPTER = Adapter(
    values={
        "PageElement": objects.as_attributes,
        "TreeBuilder": lambda builder: objects.as_attributes(builder, frozenset({"parser"})),  # lxml's, now idle
    }
)
