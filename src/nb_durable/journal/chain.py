"""The chain of records and its head, as bytes. No I/O.

1. Each line's HMAC covers the one before it, under a key bound to the run id.
2. The head holds the line being appended, and is in place before the append begins.
3. So the journal is level with its head or one record short. Anything else is a cut, or an old head.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nb_durable.errors import DurableStop, Problem
from nb_durable.journal.faults import refusal
from nb_durable.journal.keys import Keys
from nb_durable.journal.meta import Meta
from nb_durable.journal.signed import mac_of, sign, unverified, verified

Record = dict[str, Any]

JOURNAL = "journal.ndjson"
HEAD = "head.json"
MAX_RECORD = 16 << 20


class Seal(NamedTuple):
    """The side log as a record vouches for it."""

    name: str
    size: int
    sha256: str


class Tip(NamedTuple):
    """Where the next line goes."""

    seq: int = 0
    offset: int = 0
    mac: bytes = b""

    def after(self, line: bytes) -> Tip:
        return Tip(self.seq + 1, self.offset + len(line) + 1, mac_of(line))


@dataclass
class Chain:
    records: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tip: Tip = field(default_factory=Tip)
    last_line: bytes = b""
    seal: Seal = field(default_factory=lambda: Seal("", 0, ""))

    def extend(self, keys: Keys, line: bytes, where: str) -> bool:
        fields = verified(keys, "record", line, where, self.tip.mac)
        if fields is None:
            return False
        if not fields.get("again"):
            self.records.append(fields["record"])
        self.tip, self.last_line, self.seal = self.tip.after(line), line, Seal(*fields["log"])
        return True


def make_line(keys: Keys, tip: Tip, seal: Seal, record: Record, *, again: bool = False) -> bytes:
    """With `again`, the line only moves the seal. It repeats the last record so that the head still shows it."""
    repeated = {"again": True} if again else {}
    line = sign(keys, "record", {"seq": tip.seq, **repeated, "record": record, "log": seal}, tip.mac)
    if len(line) > MAX_RECORD and not again:
        message = f"a record of {len(line):,} bytes is over the limit of {MAX_RECORD:,}. Pass large data in a file."
        raise DurableStop(Problem.UNWRITABLE, message)
    return line


def make_head(keys: Keys, seq: int, line: bytes, meta: Meta) -> bytes:
    """It has a key of its own, or a cut journal's last line would do as its head.

    The copy of meta lets a run whose meta.json was damaged be found, and refused, by its notebook.
    """
    return sign(keys, "head", {"seq": seq, "line": line.decode(), "meta": meta.fields()})


def read_head(keys: Keys, head: bytes | None, folder: str) -> tuple[int, bytes]:
    where = f"{HEAD} in {folder}"
    if head is None:
        raise refusal(Problem.ROLLED_BACK, f"{where} is missing")
    fields = verified(keys, "head", head, where)
    if fields is None:
        raise refusal(Problem.ROLLED_BACK, f"{where} was edited, or belongs to another run")
    return fields["seq"], fields["line"].encode()


def read_chain(keys: Keys, journal: bytes, head: bytes | None, folder: str, *, growing: bool = False) -> Chain:
    """With `growing`, the owner has appended since the head was read, and later lines are left unread."""
    chain = Chain()
    lines = journal.removesuffix(b"\n").split(b"\n") if journal else []
    if growing:
        del lines[read_head(keys, head, folder)[0] + 1 :]
    for number, line in enumerate(lines, 1):
        where = f"line {number} of {JOURNAL} in {folder}"
        if chain.extend(keys, line, where):
            continue
        if unverified(line) is not None or line.strip() == b"null":
            raise refusal(Problem.FORGED, f"{where} was edited, moved, or belongs to another run")
        if number < len(lines):
            raise refusal(Problem.DAMAGED, f"{where} is not JSON")
        chain.notes.append("The journal's last record was cut short, and was dropped.")

    seq, line = read_head(keys, head, folder)
    if chain.tip.seq == seq and chain.extend(keys, line, f"{HEAD} in {folder}"):
        chain.notes.append("The journal was one record short of its head, and that record was restored.")
    if line != chain.last_line:
        cause = f"{JOURNAL} in {folder} ends after {chain.tip.seq} records, but its head is that of record {seq + 1}"
        raise refusal(Problem.ROLLED_BACK, cause)
    return chain
