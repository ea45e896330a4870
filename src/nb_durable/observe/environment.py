"""Environment variables that the user's code reads, and secrets whoever reads them."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nb_durable.locality import attributes_of
from nb_durable.observe.patches import ALWAYS, Args, Patches
from nb_durable.observe.places import Packages
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import Use, known

if TYPE_CHECKING:
    from nb_durable.observe.events import Events

ALL_NAMES = "*"  # the code went through the whole environment, so a new variable is a change

# These tell one kernel, login or job from the next. They are inputs only where the user's code asks for them by name.
_VOLATILE = re.compile(
    r"(JPY|JUPYTER|JUPYTERHUB|NB_DURABLE|PAPERMILL|VSCODE|PYDEVD|PYTEST|SSH|TMUX|XDG|DBUS|ITERM|KMP|GITHUB_RUN|"
    r"SLURM_JOB|SLURM_STEP|CI_JOB|SYSTEMD)(_.*)?|KERNEL_(ID|LAUNCH_TIMEOUT)|TERM(_PROGRAM\w*|_SESSION_ID)?|"
    r"RUNNER_(NAME|TEMP|TRACKING_ID)|ACTIONS_(RUNTIME|ID_TOKEN|CACHE|RESULTS)_\w+|_|SHLVL|OLDPWD|PWD|PYTHONHASHSEED|"
    r"COLUMNS|LINES|WINDOWID|DISPLAY|STY|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|SECURITYSESSIONID|GPG_TTY"
)
_SET_BY_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL")
_CONDUITS = Packages(
    "nb_durable.observe os collections.abc _collections_abc posixpath ntpath string pydantic_settings decouple environs"
)


def variable_token(name: str, digest: Callable[[bytes], str]) -> str:
    if name == ALL_NAMES:
        return digest(os.fsencode("\0".join(sorted(key for key in os.environ if not _VOLATILE.fullmatch(key)))))
    value = os.environ.get(name)
    if value is None:
        return "absent"
    if secret := known.secrets().get(name):
        value = f"\0{keyring().identity(secret)}\0".join(secret.around)
    return digest(os.fsencode(f"{name}={value}"))


def read_variable(events: Events, name: str) -> None:
    """A command that the user's code starts names this variable."""
    if name in known.secrets():
        known.note(name, Use.USER)
    if name not in _SET_BY_THE_SHELL:
        _add_input(events, name)


def _add_input(events: Events, name: str) -> None:
    for watch in events.watches:
        watch.read_variable(name)


class _Sweep(threading.local):
    """Tells a copy of the whole environment from a look-up by name: it asks for every name, in their order."""

    def __init__(self) -> None:
        self._coming: list[str] = []

    def begin(self) -> None:
        self._coming = list(reversed(known.environment()))

    def takes(self, name: str) -> bool:
        if self._coming and self._coming.pop() == name:
            return True
        self._coming = []
        return False


def install(patches: Patches, events: Events) -> None:
    sweep = _Sweep()

    def name_in(args: Args) -> str | None:
        name = args[1]
        return name if type(name) is str else os.fsdecode(name) if isinstance(name, str | bytes) else None

    def reading(args: Args, kwargs: dict[str, Any]) -> None:
        if not (name := name_in(args)):
            return
        by_name, is_secret = not sweep.takes(name), known.has(name)
        if not (is_secret or (events.thorough and any(name not in watch.variables for watch in events.watches))):
            return
        by_user = events.places.only_through(_CONDUITS)
        # Two frames up is whatever asked, which for `name in os.environ` wants no value.
        looked_up = is_secret and by_name and sys._getframe(2).f_code.co_name != "__contains__"
        if is_secret:
            known.note(name, Use.USER if by_user else Use.LIBRARY if looked_up else Use.SEEN)
        if (by_user and by_name) or ((by_user or looked_up) and not _VOLATILE.fullmatch(name)):
            _add_input(events, name)

    def going_through(args: Args, kwargs: dict[str, Any]) -> None:
        sweep.begin()
        if events.thorough and events.places.only_through(_CONDUITS):
            _add_input(events, ALL_NAMES)

    def setting(args: Args, kwargs: dict[str, Any]) -> Callable[[object], None] | None:
        if not (name := name_in(args)):
            return None
        for watch in events.watches:
            watch.variables.add(name)
        return lambda _: known.note(name, Use.SEEN) if name in known.secrets() else None

    # Always, since plain cells read secrets too.
    patches.wrap(os, "_Environ.__getitem__", reading, when=ALWAYS)
    patches.wrap(os, "_Environ.__iter__", going_through, when=ALWAYS)
    patches.wrap(os, "_Environ.__setitem__", setting, when=ALWAYS)
    patches.wrap(os, "_Environ.__delitem__", setting, when=events.thorough)
    _note_earlier_reads(events)


def _note_earlier_reads(events: Events) -> None:
    """Code may have run before the hooks were there. IPython keeps the text of each cell in a variable too."""
    if secrets := known.secrets().values():
        scopes = [events.namespace, *(attributes_of(module) for _, module in events.places.local_modules())]
        texts = [value for names in scopes for value in list(names.values()) if type(value) is str]
        for secret in secrets:
            if any(secret.name in text or (secret.distinctive and secret.text in text) for text in texts):
                known.note(secret.name, Use.USER)
