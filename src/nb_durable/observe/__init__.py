"""What a running cell touches outside the process: files, modules, the environment, and undeclared writes.

An `Observer` installs the hooks (`hooks/`, `commands/`, `databases/`). They report to the `EventHub`, which decides
what counts and tells each `Watch`. A watch ends in a `Seen`, whose inputs `world.py` can later check.
"""

from nb_durable.observe.commands.sandbox import sandboxed
from nb_durable.observe.files.log import Act
from nb_durable.observe.files.versions import ABSENT, same_version
from nb_durable.observe.hooking import QUIET
from nb_durable.observe.observer import Observer, watch_in_worker
from nb_durable.observe.variables import is_superseded_token
from nb_durable.observe.watch import Command, Seen, Watch
from nb_durable.observe.world import (
    current,
    file_begins_as,
    file_is,
    file_version,
    holds,
    narrow_modules,
    small_texts,
    version_left,
)

__all__ = [
    "ABSENT",
    "QUIET",
    "Act",
    "Command",
    "Observer",
    "Seen",
    "Watch",
    "current",
    "file_begins_as",
    "file_is",
    "file_version",
    "holds",
    "is_superseded_token",
    "narrow_modules",
    "same_version",
    "sandboxed",
    "small_texts",
    "version_left",
    "watch_in_worker",
]
