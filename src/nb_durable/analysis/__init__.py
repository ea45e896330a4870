"""What a cell or a function reads and binds, found without running it."""

from nb_durable.analysis.bytecode import analyse_function
from nb_durable.analysis.facts import Code
from nb_durable.analysis.source import analyse

__all__ = ["Code", "analyse", "analyse_function"]
