"""scikit-learn."""

from __future__ import annotations

import sklearn

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.kinds import objects
from nb_durable.state.setting import Parts, Setting
from nb_durable.state.spies import Spies


class Config(Setting):
    def __init__(self, spies: Spies) -> None:
        super().__init__(spies)
        self.defaults = dict(sklearn._config._global_config)  # each thread changes a copy of it

    def read(self) -> Parts:
        return dict(sklearn.get_config())

    def write(self, parts: Parts) -> None:
        sklearn.set_config(**parts)


ADAPTER = Adapter(
    setting=Config,
    values={
        "Bunch": objects.as_attributes,
        "_VectorizerMixin": lambda each: objects.as_attributes(each, frozenset({"_stop_words_id"})),  # an address
    },
)
