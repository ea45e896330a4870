"""What a cell or a function reads and binds, found without running it."""

from nb_durable.state.code.bytecode import analyse_function
from nb_durable.state.code.cell import analyse
from nb_durable.state.code.facts import Code

__all__ = ["Code", "analyse", "analyse_function"]
