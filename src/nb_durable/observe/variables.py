"""Environment variables as inputs: which count, and their tokens.

The token of a variable that the user's code read is a digest of its value. That of a library's look-up is the
library's name and then each digest that will do, since a library often sets a variable that it has looked for.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nb_durable.inputs import InputKey, InputKind, Inputs, kind_of, subject_of
from nb_durable.locality import attributes_of, is_local
from nb_durable.observe.hooking import quiet
from nb_durable.patterns import regex
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import known
from nb_durable.secrets.recognise import is_secret_name

Digest = Callable[[bytes], str]

ALL_NAMES = "*"  # the code went through the whole environment, so a new variable is a change; it may follow a prefix
USER = ""  # in place of a library's name
_VARIABLE_NAME = regex(r"[A-Z][A-Z0-9_]{1,60}")
_LOOKED_UP = regex(r"""env\w*(?:\.get|\.setdefault)?[(\[]\s*["']([A-Z][A-Z0-9_]+)["']""").findall
_ON_IMPORT = "@import"  # after a library's name

# These tell one kernel, login or job from the next. They are inputs only where the user's code asks for them by name.
VOLATILE = regex(
    r"(JPY|JUPYTER|JUPYTERHUB|NB_DURABLE|PAPERMILL|VSCODE|PYDEVD|PYTEST|SSH|TMUX|XDG|DBUS|ITERM|KMP|GITHUB_RUN|"
    r"SLURM_JOB|SLURM_STEP|CI_JOB|SYSTEMD)(_.*)?|KERNEL_(ID|LAUNCH_TIMEOUT)|TERM(_PROGRAM\w*|_SESSION_ID)?|"
    r"RUNNER_(NAME|TEMP|TRACKING_ID)|ACTIONS_(RUNTIME|ID_TOKEN|CACHE|RESULTS)_\w+|_|SHLVL|OLDPWD|PWD|PYTHONHASHSEED|"
    r"COLUMNS|LINES|WINDOWID|DISPLAY|STY|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|SECURITYSESSIONID|GPG_TTY"
)
# With those, these describe the machine, the login or the job. A library's look-up of one is no input.
_SURROUNDINGS = regex(
    # Schedulers, launchers and CI
    r"(SLURMD?|SBATCH|SRUN|PBS|LSB|LSF|SGE|JSM|COBALT|_CONDOR|OMPI|PMIX?|MPI|I_MPI|MV2|TORCHELASTIC|KUBERNETES|"
    r"FLUX_(JOB|TASK|URI|KVS|PMI)|POD_(NAME|NAMESPACE|IP|UID)|AWS_BATCH|COLAB|KAGGLE_KERNEL|GITLAB_CI|BUILDKITE|CIRCLE|"
    r"CI_(BUILD|COMMIT|PIPELINE|PROJECT|RUNNER|SERVER)|RUNNER_(OS|ARCH|DEBUG|WORKSPACE)|TRAVIS|JENKINS)(_.*)?|CI|"
    r"GITHUB_(ACTIONS?|JOB|WORKFLOW|WORKSPACE|ENV|OUTPUT|PATH|STATE|STEP_SUMMARY)|(JOB|BUILD)_(ID|NAME|NUMBER)|NSLOTS|"
    r"((LOCAL|GROUP|NODE|ROLE)_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|_X_AMZN_TRACE_ID|"
    # Processors
    r"\w+_VISIBLE_DEVICES|\w+_(NUM|MAX|MAXIMUM)_THREADS|LOKY_MAX_CPU_COUNT|(NCCL|GLOO|OMP)_\w+|CUDA_(HOME|PATH)|"
    # Folders and programs
    r"HOME|HOME(DRIVE|PATH)|USERPROFILE|(LOCAL)?APPDATA|TMP|TE?MP(DIR)?|\w+_(CACHE|CACHE_?DIR|TEMP_FOLDER|TMPDIR)|"
    r"(HF|TORCH|KERAS|JAVA)_HOME|(MPLCONFIG|IPYTHON)DIR|PATH|PATHEXT|(DY)?LD_\w+|PYTHON(PATH|HOME|USERBASE)|"
    r"VIRTUAL_ENV|CONDA_\w+|SHELL|COMSPEC|SYSTEMROOT|"
    # The login and its terminal
    r"USER|USERNAME|LOGNAME|LNAME|HOST|LANG|LANGUAGE|LC_\w+|(NO_|FORCE_|CLI)COLOR(_FORCE)?|COLORTERM|(GIT_)?PAGER|"
    r"WAYLAND_DISPLAY|MPLBACKEND|KRB5CCNAME|NETRC|AWS_(CONTAINER_\w+|WEB_IDENTITY_TOKEN_FILE|ROLE_SESSION_NAME)|"
    # The way to the network
    r"(?i:(HTTPS?|ALL|NO)_PROXY)|\w+_CA_BUNDLE|SSL_CERT_(FILE|DIR)"
)


@functools.lru_cache(maxsize=4096)
def describes_surroundings(name: str) -> bool:
    return bool(VOLATILE.fullmatch(name) or _SURROUNDINGS.fullmatch(name))


def counts_for_libraries(name: str) -> bool:
    """A secret that is not set yet would be a credential, since only a library asks for it."""
    return not describes_surroundings(name) and (not is_secret_name(name) or name in known.environment())


class _Assignment(NamedTuple):
    by: str  # a library, or USER
    before: str | None
    after: str | None


class EnvironmentHistory:
    """Who has set each variable in this process, and what each library has looked up."""

    def __init__(self) -> None:
        self._assignments: dict[str, _Assignment] = {}
        self._on_import: dict[str, dict[str, str | None]] = {}  # by library: the values that it found
        self._later: dict[str, dict[str, str]] = {}  # by library: the one that read each variable on its behalf
        self.unwatched: set[str] = set()  # the libraries that were imported before the hooks were there

    def note_assignment(self, name: str, by: str, value: str | None) -> None:
        self._assignments[name] = _Assignment(by, self.given_to(by, name), value)

    def note_import(self, libraries: Iterable[str], name: str, reader: str) -> None:
        for library in libraries:
            self._on_import.setdefault(library, {}).setdefault(name, self.given_to(reader, name))

    def note_lookup(self, libraries: Iterable[str], name: str, reader: str) -> None:
        if name not in self._later.get(reader, ()):
            for library in {reader, *libraries}:
                self._later.setdefault(library, {})[name] = reader

    def given_to(self, reader: str, name: str) -> str | None:
        """The value, apart from what that library has set for itself."""
        library, value = reader.removesuffix(_ON_IMPORT), _value_of(name)
        # A credential is judged by its present value, which knows its predecessors.
        if library != reader and name in self._on_import.get(library, ()) and not known.has(name):
            return self._on_import[library][name]
        if name.endswith(ALL_NAMES):
            return " ".join(each for each in _matching(name) if self.given_to(reader, each) is not None) or None
        last = self._assignments.get(name)
        return last.before if last and library != USER and (last.by, last.after) == (library, value) else value

    def set_by_user(self) -> list[str]:
        return [name for name, last in self._assignments.items() if last.by == USER]

    def looked_up_by(self, library: str) -> dict[str, str]:
        """The reader of each variable, as its token names it."""
        if library in self.unwatched and not is_local(library):  # what a local module kept is an input already
            self.unwatched.discard(library)
            with quiet():
                for name in sought_in_copy(library, _names_in_source(library)):
                    self.note_lookup((), name, library)
        return self._later.get(library, {}) | dict.fromkeys(self._on_import.get(library, ()), library + _ON_IMPORT)


history = EnvironmentHistory()


class VariableLog:
    """The variables that one watch has seen read or set. Without a digest it keeps no inputs."""

    __slots__ = ("_assigned", "_digest", "_readers", "inputs")

    def __init__(self, digest: Digest | None = None) -> None:
        self._digest = digest
        self._readers: dict[str, str] = {}
        self._assigned: set[str] = set()
        self.inputs: Inputs = {}

    def read(self, name: str, reader: str) -> None:
        # The user's read overrides a library's, whose token accepts more.
        is_new = name not in self._readers or (reader == USER and self._readers[name] != USER)
        if is_new and self._digest and name not in self._assigned:
            self._readers[name] = reader
            token = _library_token(name, reader, self._digest) if reader else variable_token(name, self._digest)
            self.inputs[InputKind.ENVIRONMENT.key(name)] = token

    def assigned(self, name: str, by: str) -> None:
        self._assigned.add(name)
        if self._digest and by != USER and self._readers.get(name) == by:
            key = InputKind.ENVIRONMENT.key(name)
            self.inputs[key] = " ".join([*self.inputs[key].split()[:3], variable_token(name, self._digest)])

    def remembered(self, inputs: Inputs) -> Inputs:
        """What the libraries among these inputs have looked up before. Many do so once, and keep the answer."""
        return {
            InputKind.ENVIRONMENT.key(name): _library_token(name, reader, self._digest)
            for library in (subject_of(key) for key in inputs if kind_of(key) is InputKind.LIBRARY)
            for name, reader in history.looked_up_by(library).items()
            if self._digest and name not in self._assigned
        }


def handed_to_program(named: Iterable[str]) -> list[str]:
    """What a program reads cannot be seen. It is taken to read what its source names, and what the notebook has set."""
    names = {*filter(_VARIABLE_NAME.fullmatch, named), *history.set_by_user()}
    return [name for name in names if counts_for_libraries(name) and not known.has(name)]


def sought_in_copy(library: str, texts: Iterable[str]) -> list[str]:
    """A look-up in a copy cannot be seen. These `texts` are at hand where it is made, and may be names or prefixes."""
    present, names = known.environment(), {f"{library.upper()}_{ALL_NAMES}"}
    for text in texts:
        if _VARIABLE_NAME.fullmatch(text) or ("_" in text and text.upper() in present):
            names.add(text.upper() + ALL_NAMES * text.endswith("_"))
    names.update(*[_matching(name) for name in names if name.endswith(ALL_NAMES)])
    return sorted(name for name in names if counts_for_libraries(name) and not known.has(name))


def _names_in_source(library: str) -> Iterator[str]:
    """The variables that its loaded modules can be seen to look up."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == library and (file := str(attributes_of(module).get("__file__"))).endswith(".py"):
            with suppress(OSError):
                yield from _LOOKED_UP(Path(file).read_text("latin-1"))


def _matching(pattern: str) -> list[str]:
    names = (name for name in known.environment() if name.startswith(pattern.removesuffix(ALL_NAMES)))
    return sorted(name for name in names if counts_for_libraries(name) and not known.has(name))


def _value_of(name: str) -> str | None:
    """For a prefix, the names that have it."""
    return (" ".join(_matching(name)) or None) if name.endswith(ALL_NAMES) else known.environment().get(name)


def variable_token(name: str, digest: Digest) -> str:
    if name == ALL_NAMES:
        return digest(os.fsencode("\0".join(sorted(key for key in os.environ if not VOLATILE.fullmatch(key)))))
    return _value_token(name, known.environment().get(name), digest)


def variable_holds(name: str, token: str, digest: Digest) -> bool:
    reader, *accepted = token.split()
    if not accepted:
        return variable_token(name, digest) == token
    return _value_token(name, history.given_to(reader, name), digest) in accepted


def _library_token(name: str, reader: str, digest: Digest) -> str:
    given = history.given_to(reader, name)
    # A replay sets again what the library set for itself, and then nothing tells who chose that value.
    values = [given] if reader.endswith(_ON_IMPORT) else dict.fromkeys([given, _value_of(name)])
    return " ".join([reader, *(_value_token(name, value, digest) for value in values)])


def _value_token(name: str, value: str | None, digest: Digest) -> str:
    if value is None:
        return "absent"
    if (secret := known.secrets().get(name)) and secret.text in value:
        value = f"\0{keyring().identity(secret)}\0".join(secret.around)
    return digest(os.fsencode(f"{name}={value}"))


def is_superseded_token(key: InputKey, token: str) -> bool:
    """Of a secret, the first release recorded only that it was set. That cannot tell whether it has changed."""
    return token == "present" and kind_of(key) is InputKind.ENVIRONMENT and subject_of(key) in known.environment()
