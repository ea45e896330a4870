"""A second reader of the journal, written from docs/format.md with none of the journal's code."""

import hashlib
import hmac
import json
import struct
from dataclasses import dataclass, field

import zstandard
from cryptography.hazmat.primitives.ciphers.aead import AESGCM


@dataclass
class Decoded:
    meta: dict
    records: list = field(default_factory=list)
    blobs: dict = field(default_factory=dict)
    logs: dict = field(default_factory=dict)  # by id
    plaintexts: list = field(default_factory=list)  # every frame and blob, dropped ones too


def derive(run, purpose):
    return hmac.digest((run / "key").read_bytes(), f"nb_durable 1 {purpose} {run.name}".encode(), "sha256")


def keyed_id(run, purpose, data):
    return hmac.digest(derive(run, purpose), data, "sha256")[:12]


def decode(run):
    def signed(purpose, line, previous=""):
        fields = json.loads(line)
        opening = line.rpartition(b',"mac":"')[0]
        assert fields["v"] in (1, 2, 3)
        assert fields["mac"] == hmac.digest(derive(run, purpose), previous.encode() + opening, "sha256").hex()
        return fields

    def opened(purpose, sealed, context):
        return AESGCM(derive(run, purpose)).decrypt(sealed[:12], sealed[12:], context)

    def chunk(name, pack, offset, stored, size):
        with (run / "blobs" / f"{pack.hex()}.pack").open("rb") as file:
            file.seek(offset)
            plain = opened("chunk", file.read(stored), name)
        plain = zstandard.decompress(plain) if len(plain) < size else plain
        assert name == AESGCM(derive(run, "chunk name")).encrypt(bytes(12), b"", plain)
        return plain

    found, fields = Decoded(signed("meta", (run / "meta.json").read_bytes())), {"mac": ""}
    for seq, line in enumerate((run / "journal.ndjson").read_bytes().splitlines()):
        fields = signed("record", line, fields["mac"])
        assert fields["seq"] == seq
        found.records += [] if fields.get("again") else [fields["record"]]
    assert signed("head", (run / "head.json").read_bytes())["line"] == line.decode()

    name, sealed_size, sha256 = fields["log"]
    log, offset = (run / "blobs" / name).read_bytes(), 0
    assert hashlib.sha256(name.encode() + log[:sealed_size]).hexdigest() == sha256
    while offset < len(log):
        size, kind, frame_id, link = struct.unpack_from("<IB12s8s", log, offset)
        assert offset < sealed_size or link == hashlib.sha256(name.encode() + log[:offset]).digest()[:8]
        plain = opened("frame", log[offset + 25 : offset + size], log[offset : offset + 25])
        if kind in (0, 1):
            found.logs.setdefault(frame_id, []).append(plain if kind == 0 else plain.decode())
        elif kind == 2:
            del found.logs[frame_id]
        elif kind == 3:
            assert frame_id == keyed_id(run, "inline blob", plain)
            found.blobs[frame_id.hex()] = plain
        else:
            listed = list(struct.iter_unpack("<16s8sIII", plain))
            assert frame_id == keyed_id(run, "chunked blob", b"".join(each[0] for each in listed))
            found.blobs[frame_id.hex()] = plain = b"".join(chunk(*each) for each in listed)
        found.plaintexts.append(plain)
        offset += size
    for entries in found.logs.values():
        entries[:] = [found.blobs[entry] if isinstance(entry, str) else entry for entry in entries]
    return found
