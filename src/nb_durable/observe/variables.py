"""The token of an environment variable."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from nb_durable.inputs import InputKey, InputKind, kind_of, subject_of
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import known

Digest = Callable[[bytes], str]

ALL_NAMES = "*"  # the code went through the whole environment, so a new variable is a change

# These tell one kernel, login or job from the next. They are inputs only where the user's code asks for them by name.
VOLATILE = re.compile(
    r"(JPY|JUPYTER|JUPYTERHUB|NB_DURABLE|PAPERMILL|VSCODE|PYDEVD|PYTEST|SSH|TMUX|XDG|DBUS|ITERM|KMP|GITHUB_RUN|"
    r"SLURM_JOB|SLURM_STEP|CI_JOB|SYSTEMD)(_.*)?|KERNEL_(ID|LAUNCH_TIMEOUT)|TERM(_PROGRAM\w*|_SESSION_ID)?|"
    r"RUNNER_(NAME|TEMP|TRACKING_ID)|ACTIONS_(RUNTIME|ID_TOKEN|CACHE|RESULTS)_\w+|_|SHLVL|OLDPWD|PWD|PYTHONHASHSEED|"
    r"COLUMNS|LINES|WINDOWID|DISPLAY|STY|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|SECURITYSESSIONID|GPG_TTY"
)


def variable_token(name: str, digest: Digest) -> str:
    if name == ALL_NAMES:
        return digest(os.fsencode("\0".join(sorted(key for key in os.environ if not VOLATILE.fullmatch(key)))))
    value = os.environ.get(name)
    if value is None:
        return "absent"
    if secret := known.secrets().get(name):
        value = f"\0{keyring().identity(secret)}\0".join(secret.around)
    return digest(os.fsencode(f"{name}={value}"))


def is_superseded_token(key: InputKey, token: str) -> bool:
    """Of a secret, the first release recorded only that it was set. That cannot tell whether it has changed."""
    return token == "present" and kind_of(key) is InputKind.ENVIRONMENT and subject_of(key) in known.environment()
