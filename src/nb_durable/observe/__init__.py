"""What a running cell touches outside the process: files, modules, the environment, and undeclared writes."""

from nb_durable.observe.file_log import Act
from nb_durable.observe.file_state import file_begins_as, file_is, version_left
from nb_durable.observe.inputs import current, file_version, holds
from nb_durable.observe.observer import Observer, watch_in_worker
from nb_durable.observe.sandbox import sandboxed
from nb_durable.observe.versions import ABSENT, same_version
from nb_durable.observe.watch import Command, Seen, Watch

__all__ = [
    "ABSENT",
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
    "same_version",
    "sandboxed",
    "version_left",
    "watch_in_worker",
]
