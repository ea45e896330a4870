"""The credentials that an execution used, so that its replay can say which have changed."""

from __future__ import annotations

from nb_durable.inputs import InputKind
from nb_durable.observe import Seen
from nb_durable.runs.recording import Recording
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import PARAMETER, Use, known
from nb_durable.secrets.released import released_secrets


def used_in(seen: Seen) -> dict[str, str]:
    """Digests by name: of the secrets that it read and, if it talked to a server, of those that a client may hold."""
    return {
        name: keyring().digest(secret)
        for name, secret in known.secrets().items()
        if InputKind.ENVIRONMENT.key(name) in seen.inputs
        or (seen.remote and known.uses.get(name, Use.NONE) & (Use.LOGIN | Use.LIBRARY))
    }


def remarks(recording: Recording) -> list[str]:
    """For the line under a step that replays."""
    names = [
        f"`{name.removeprefix(PARAMETER)}`" if name.startswith(PARAMETER) else f"${name}"
        for name, digest in recording.secrets.items()
        if (secret := known.secrets().get(name)) and keyring().digest(secret) != digest
        if keyring().is_credential(name)
    ]
    return [f"the credential has changed ({', '.join(names)})"] if names else []


def vouch_for(recording: Recording) -> None:
    """`keep` takes today's values for the secrets that the first release left out of a record.

    Only those that the step or this kernel has read: any other was a word in the data that a secret happened to spell.
    """
    for name, text in released_secrets().items():
        if InputKind.ENVIRONMENT.key(name) in recording.inputs or known.uses.get(name, Use.NONE) > Use.SEEN:
            keyring().vouch(name, text)
