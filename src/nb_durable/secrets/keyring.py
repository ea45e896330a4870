"""A run's memory of its secrets. Wherever a secret would be hashed or stored, its identity stands in its place.

An identity is a keyed digest of the value, so a changed secret is a changed input. A credential that is rotated takes
over the identity of its predecessor, and with it every record that was made with that one.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field

from nb_durable.errors import Refusal
from nb_durable.secrets.known import Secret, Use, known
from nb_durable.secrets.recognise import is_secret_name


@dataclass
class Entry:
    uses: int = 0  # over all attempts
    digest: str = ""  # of the latest value
    identity: str = ""  # empty for one that was a credential from the start
    shared: list[str] = field(default_factory=list)  # the identities that more than one value has had
    vouched: str = ""  # a digest of the value that the user has accepted for records of the first release


class Keyring:
    def __init__(
        self, digest: Callable[[bytes], str], stored: Iterable[bytes] = (), store: Callable[[bytes], None] | None = None
    ) -> None:
        self._digest, self._store = digest, store
        self.read_only = store is None
        latest = dict(map(json.loads, stored))
        self._entries = {name: Entry(**fields) for name, fields in latest.items() if isinstance(fields, dict)}
        self.spellings = {digest: text for digest, text in latest.items() if isinstance(text, str)}
        self._latest: dict[str, Secret] = {}
        self._unsaved: set[str] = set()
        self._version = -1
        self._lock = threading.RLock()

    def digest(self, secret: Secret) -> str:
        return self._digest(os.fsencode(f"secret {secret.name}={secret.text}"))

    def is_credential(self, name: str) -> bool:
        """Whether it is only used to log in, so that results do not depend on its value."""
        uses = known.uses.get(name, Use.NONE) | self._entry(name).uses
        if Use.STORED in uses:
            return False
        only_libraries = Use.LIBRARY in uses and Use.USER not in uses
        if Use.OTHER in uses:  # a client may put its own API key in a query, but TOKEN_ADDRESS there is data
            return only_libraries and is_secret_name(name)
        return only_libraries or Use.LOGIN in uses

    def identity(self, secret: Secret) -> str:
        with self._lock:
            entry = self._entry(secret.name)
            if self._latest.get(secret.name) is not secret and entry.digest != (digest := self.digest(secret)):
                if not self.is_credential(secret.name):
                    entry.identity = digest
                    while entry.identity in entry.shared:  # other values made records under it
                        entry.identity = self._digest(entry.identity.encode())
                elif entry.identity not in entry.shared:
                    entry.shared.append(entry.identity)
                entry.digest = digest
                self._unsaved.add(secret.name)
            self._latest[secret.name] = secret
            return entry.identity

    def vouch(self, name: str, text: str) -> None:
        """The first release left only a name in a secret's place. The user says that this value is the one."""
        self._entry(name).vouched = self.digest(Secret(name, text))
        self._unsaved.add(name)

    def is_vouched(self, name: str, text: str) -> bool:
        return self._entry(name).vouched == self.digest(Secret(name, text))

    def keep_spelling(self, digest: str, text: str) -> None:
        """Keep how a write's argument was spelt when it held a secret by chance, so its key outlives a rotation."""
        self.spellings[digest] = text
        if self._store:
            self._store(json.dumps([digest, text]).encode())

    def save(self) -> None:
        """Call before storing what rests on it. Hooks do not: their thread may be one that the journal waits for."""
        if not self._store or (self._version == known.version and not self._unsaved):
            return
        with self._lock:
            self._version = known.version
            for name, use in list(known.uses.items()):
                if (entry := self._entry(name)).uses | use != entry.uses:
                    entry.uses = int(entry.uses | use)
                    self._unsaved.add(name)
            changed, self._unsaved = [(name, asdict(self._entries[name])) for name in self._unsaved], set()
        with suppress(Refusal):  # then nothing else is stored either, and the next record says why
            for each in changed:
                self._store(json.dumps(each).encode())

    def adopt(self) -> None:
        """This process has joined the keyring's run."""
        global _joined
        _joined = self

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """While this thread or task looks at the keyring's run."""
        token = _looked_at.set(self)
        try:
            yield
        finally:
            _looked_at.reset(token)

    def _entry(self, name: str) -> Entry:
        return self._entries.setdefault(name, Entry())


_joined = Keyring(lambda data: hashlib.sha256(data).hexdigest()[:32])
_looked_at: ContextVar[Keyring | None] = ContextVar("nb_durable_keyring", default=None)


def keyring() -> Keyring:
    return _looked_at.get() or _joined
