"""Hugging Face transformers."""

from __future__ import annotations

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import objects

# Its cached property is no mere cache: working that out again resets the state of every accelerator.
ADAPTER = Adapter(values={"TrainingArguments": objects.as_attributes})
