"""A setting that the user describes, with `durable.track`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from nb_durable.patching import Patcher
from nb_durable.state.adapters.setting import Parts, Setting, SettingSnapshot


class Tracked(Setting):
    users = None  # nothing says which steps depend on it

    def __init__(
        self,
        patcher: Patcher,
        get: Callable[[], Any],
        set: Callable[[Any], object],
        fingerprint: Callable[[object], str],
    ) -> None:
        super().__init__(patcher)
        self.get, self.set, self._fingerprint = get, set, fingerprint

    def read(self) -> Parts:
        value = self.get()
        return {"value": copy.deepcopy(value), "fingerprint": self._fingerprint(value)}

    def write(self, parts: Parts) -> None:
        self.set(copy.deepcopy(parts["value"]))

    def significant(self, parts: Parts) -> Parts:
        return {"fingerprint": parts["fingerprint"]}

    def changes(self, before: SettingSnapshot) -> Parts:
        now = self.read()
        return {} if now["fingerprint"] == before.parts["fingerprint"] else {"value": now["value"]}
