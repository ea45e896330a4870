"""Environment variables and the working folder that the user's code reads, and secrets whoever reads them."""

from __future__ import annotations

import os
import sys
import threading

from nb_durable.observe.events import EventHub
from nb_durable.observe.hooking import ALWAYS, After, Args, HookPatcher, Kwargs
from nb_durable.observe.modules import local_modules
from nb_durable.observe.places import Packages
from nb_durable.observe.variables import ALL_NAMES, VOLATILE
from nb_durable.secrets.known import Use, known

_PASS_THROUGH = Packages(
    "nb_durable.observe os collections.abc _collections_abc posixpath ntpath string pydantic_settings decouple environs"
)
_PATH_FUNCTIONS = Packages("nb_durable.observe os posixpath ntpath pathlib")


class _CopyDetector(threading.local):
    """Tells a copy of the whole environment from a look-up by name: it asks for every name, in their order."""

    def __init__(self) -> None:
        self._coming: list[str] = []

    def begin(self) -> None:
        self._coming = list(reversed(known.environment()))

    def is_next(self, name: str) -> bool:
        if self._coming and self._coming.pop() == name:
            return True
        self._coming = []
        return False


def install(patcher: HookPatcher, events: EventHub) -> None:
    copying = _CopyDetector()

    def name_in(args: Args) -> str | None:
        name = args[1]
        return name if type(name) is str else os.fsdecode(name) if isinstance(name, str | bytes) else None

    def reading(args: Args, kwargs: Kwargs) -> None:
        if not (name := name_in(args)):
            return
        by_name, is_secret = not copying.is_next(name), known.has(name)
        if not (is_secret or (events.keeping_inputs and any(name not in watch.variables for watch in events.watches))):
            return
        by_user = events.places.only_through(_PASS_THROUGH)
        # Two frames up is whatever asked, which for `name in os.environ` wants no value.
        looked_up = is_secret and by_name and sys._getframe(2).f_code.co_name != "__contains__"
        if is_secret:
            known.note(name, Use.USER if by_user else Use.LIBRARY if looked_up else Use.SEEN)
        if (by_user and by_name) or ((by_user or looked_up) and not VOLATILE.fullmatch(name)):
            events.read_variable(name)

    def going_through(args: Args, kwargs: Kwargs) -> None:
        copying.begin()
        if events.keeping_inputs and events.places.only_through(_PASS_THROUGH):
            events.read_variable(ALL_NAMES)

    def setting(args: Args, kwargs: Kwargs) -> After | None:
        if not (name := name_in(args)):
            return None
        for watch in events.watches:
            watch.variables.add(name)
        return lambda _: known.note(name, Use.SEEN) if name in known.secrets() else None

    def asking_for_folder(args: Args, kwargs: Kwargs) -> None:
        if events.places.only_through(_PATH_FUNCTIONS):
            for watch in events.on_all_threads:
                watch.asked_for_folder = True

    patcher.wrap(os, "getcwd", asking_for_folder, when=events.keeping_inputs)
    # Always, since plain cells read secrets too.
    patcher.wrap(os, "_Environ.__getitem__", reading, when=ALWAYS)
    patcher.wrap(os, "_Environ.__iter__", going_through, when=ALWAYS)
    patcher.wrap(os, "_Environ.__setitem__", setting, when=ALWAYS)
    patcher.wrap(os, "_Environ.__delitem__", setting, when=events.keeping_inputs)
    _note_earlier_reads(events)


def _note_earlier_reads(events: EventHub) -> None:
    """Code may have run before the hooks were there. IPython keeps the text of each cell in a variable too."""
    if secrets := known.secrets().values():
        scopes = [events.namespace, *(names for _, names in local_modules())]
        texts = [value for names in scopes for value in list(names.values()) if type(value) is str]
        for secret in secrets:
            if any(secret.name in text or (secret.distinctive and secret.text in text) for text in texts):
                known.note(secret.name, Use.USER)
