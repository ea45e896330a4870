"""scikit-learn."""

from __future__ import annotations

from typing import Any

import sklearn

from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.setting import Parts, Setting
from nb_durable.state.describers import objects
from nb_durable.state.values.shape import Shape, call


class SklearnOptions(Setting):
    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self.defaults = dict(sklearn._config._global_config)  # each thread changes a copy of it

    def read(self) -> Parts:
        return dict(sklearn.get_config())

    def write(self, parts: Parts) -> None:
        sklearn.set_config(**parts)


def _describe_tree(tree: Any) -> Shape:
    """Its state has four counts of the work that queries have done."""
    function, args, state = tree.__reduce__()
    uncounted = (*state[:7], 0, 0, 0, 0, *state[11:])
    return Shape(call, (function, *args), objects.fill_reduced, (False, uncounted, None, None, None))


ADAPTER = Adapter(
    setting=SklearnOptions,
    values={
        "BinaryTree64": _describe_tree,
        "Bunch": objects.as_attributes,
        "_VectorizerMixin": lambda each: objects.as_attributes(each, frozenset({"_stop_words_id"})),  # an address
    },
)
