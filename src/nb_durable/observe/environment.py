"""Environment variables that the user's code reads."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nb_durable.observe.patches import Args, Patches
from nb_durable.observe.places import Packages
from nb_durable.redact import is_secret_name, secret_values

if TYPE_CHECKING:
    from nb_durable.observe.events import Events

ALL_NAMES = "*"  # the code went through the whole environment, so a new variable is a change

# These tell one kernel, login or job from the next, and nothing about the work.
_VOLATILE = re.compile(
    r"(JPY|JUPYTER|JUPYTERHUB|KERNEL|NB_DURABLE|PAPERMILL|VSCODE|PYDEVD|PYTEST|SSH|TMUX|XDG|DBUS|ITERM|TERM|KMP|"
    r"RUNNER|ACTIONS|GITHUB_RUN|SLURM_JOB|SLURM_STEP|CI_JOB|SYSTEMD)(_.*)?|_|SHLVL|OLDPWD|PWD|PYTHONHASHSEED|COLUMNS|"
    r"LINES|WINDOWID|DISPLAY|STY|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|SECURITYSESSIONID|GPG_TTY"
)
_CONDUITS = Packages(
    "nb_durable.observe os collections.abc _collections_abc posixpath ntpath string pydantic_settings decouple environs"
)


def variable_token(name: str, digest: Callable[[bytes], str]) -> str:
    if name == ALL_NAMES:
        return digest(os.fsencode("\0".join(sorted(key for key in os.environ if not _VOLATILE.fullmatch(key)))))
    value = os.environ.get(name)
    if value is None:
        return "absent"
    if name in secret_values():
        if is_secret_name(name):
            return "present"
        value = value.partition("@")[2]  # a URL's password may be rotated, while another host is a change
    return digest(os.fsencode(f"{name}={value}"))


def read_variable(events: Events, name: str) -> None:
    if not _VOLATILE.fullmatch(name):
        for watch in events.watches:
            watch.read_variable(name)


def install(patches: Patches, events: Events) -> None:
    def name_in(args: Args) -> str | None:
        name = args[1]
        return name if type(name) is str else os.fsdecode(name) if isinstance(name, str | bytes) else None

    def reading(args: Args, kwargs: dict[str, Any]) -> None:
        for watch in events.watches:
            if (name := name_in(args)) and name not in watch.variables and events.places.only_through(_CONDUITS):
                return read_variable(events, name)

    def going_through(args: Args, kwargs: dict[str, Any]) -> None:
        if events.places.only_through(_CONDUITS):
            read_variable(events, ALL_NAMES)

    def setting(args: Args, kwargs: dict[str, Any]) -> None:
        if name := name_in(args):
            for watch in events.watches:
                watch.variables.add(name)

    patches.wrap(os, "_Environ.__getitem__", reading, when=events.thorough)
    patches.wrap(os, "_Environ.__iter__", going_through, when=events.thorough)
    patches.wrap(os, "_Environ.__setitem__", setting, when=events.thorough)
    patches.wrap(os, "_Environ.__delitem__", setting, when=events.thorough)
