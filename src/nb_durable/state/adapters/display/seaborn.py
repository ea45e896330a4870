"""seaborn keeps its themes in Matplotlib's settings."""

from nb_durable.state.adapters.interface import Adapter

ADAPTER = Adapter(brings=("matplotlib",))
