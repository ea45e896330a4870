"""State of the process that no variable holds: settings, random streams and library versions."""

from nb_durable.state.process.tracker import BEFORE_IMPORTS, Baseline, Process

__all__ = ["BEFORE_IMPORTS", "Baseline", "Process"]
