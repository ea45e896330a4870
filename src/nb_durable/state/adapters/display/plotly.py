"""Plotly. Its own pickling turns a figure's arrays into text."""

from __future__ import annotations

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import objects

ADAPTER = Adapter(values=dict.fromkeys(("BaseFigure", "BasePlotlyType"), objects.as_attributes))
