"""The wire protocols of Redis, MongoDB and PostgreSQL."""

from __future__ import annotations

import zlib

from nb_durable.observe.databases.statements import change_on_server
from nb_durable.observe.network.stream import LONGEST_HELD, Reads, SentBytes
from nb_durable.observe.places import Places
from nb_durable.patterns import regex

# Matched against a command and its first argument.
_REDIS_READS = regex(
    r"(AUTH|HELLO|PING|ECHO|SELECT|QUIT|RESET|READONLY|READWRITE|ASKING|MULTI|EXEC|DISCARD|(UN)?WATCH|WAIT|INFO|TIME|"
    r"ROLE|DBSIZE|LASTSAVE|COMMAND|PUBSUB|[PS]?(UN)?SUBSCRIBE|EXISTS|TYPE|KEYS|RANDOMKEY|DUMP|OBJECT|H?P?TTL|"
    r"H?P?EXPIRETIME|[HSZ]?SCAN|H?M?GET|GET(RANGE|BIT)|H?STRLEN|LCS|BIT(COUNT|POS)|H(GETALL|KEYS|VALS|EXISTS|RANDFIELD)|"
    r"[HLX]LEN|L(RANGE|INDEX|POS)|[SZ](CARD|INTER|INTERCARD|UNION|DIFF|RANDMEMBER)|S(MEMBERS|M?ISMEMBER)|"
    r"Z(REV)?(RANGE(BYSCORE|BYLEX)?|RANK)|Z(LEX)?COUNT|ZM?SCORE|X((REV)?RANGE|READ|INFO|PENDING)|PFCOUNT|"
    r"GEO(POS|DIST|HASH|SEARCH)|\w+_RO|JSON\.(M?GET|TYPE|OBJKEYS|(ARR|OBJ|STR)LEN)|FT\.(SEARCH|AGGREGATE|INFO|_LIST)|"
    r"TS\.(M?GET|M?(REV)?RANGE|INFO)|V(SIM|EMB|CARD|DIM)) "
    r"|CLIENT (SETINFO|SETNAME|GETNAME|ID|INFO|LIST|TRACKING|CACHING|MAINT_NOTIFICATIONS)$|CONFIG GET$|MEMORY USAGE$"
    r"|CLUSTER (SLOTS|SHARDS|NODES|INFO|KEYSLOT)$|SENTINEL (MASTERS?|SLAVES|REPLICAS|GET-MASTER)|SCRIPT (EXISTS|LOAD)$"
)
_LONGEST_WORD = 64

_MONGO_HANDSHAKE = regex(r"hello|ismaster|ping|sasl(start|continue)|authenticate|endsessions|killcursors")
_MONGO_READS = regex(
    r"find|getmore|aggregate|count|distinct|explain|list[a-z]+|(db|coll)stats|buildinfo|(server|connection)status|"
    r"(commit|abort)transaction"
)
_MONGO_WRITING_STAGE = regex(rb"[\x02\x03]\$(out|merge)\0")
_OP_QUERY, _OP_COMPRESSED = 2004, 2012
_ZLIB, _ZSTD = 2, 3

_POSTGRES_3 = b"\0\3"  # the major version in a start-up message; any other asks for encryption, or cancels


def read_redis(stream: SentBytes, places: Places) -> Reads[None]:
    words = [b"", b""]
    for index in range(int((yield from stream.read_until())[1:])):
        size = int((yield from stream.read_until())[1:])
        if index < len(words) and size <= _LONGEST_WORD:
            words[index] = yield from stream.read(size)
            size = 0
        yield from stream.skip(size + 2)
    line = b" ".join(words).upper().decode("latin-1")
    if line.startswith("SELECT "):
        stream.set_up.append(line)
    stream.requests.append(None if _REDIS_READS.match(line) else f"sent {line.partition(' ')[0]} to Redis")


def read_mongo(stream: SentBytes, places: Places) -> Reads[None]:
    header = yield from stream.read(16)
    size, operation = int.from_bytes(header[:4], "little") - 16, int.from_bytes(header[12:], "little")
    body = yield from stream.read(min(size, LONGEST_HELD))
    if operation == _OP_COMPRESSED:
        operation, body = int.from_bytes(body[:4], "little"), _decompress(body[8], body[9:])
    # The command is the first key of the first document. Before that stand flags and, in a query, a name and a range.
    document = body.index(b"\0", 4) + 9 if operation == _OP_QUERY else 5
    command = body[document + 5 : body.index(b"\0", document + 5)].decode()
    if not _MONGO_HANDSHAKE.fullmatch(command.lower()):
        reads = _MONGO_READS.fullmatch(command.lower()) and not _MONGO_WRITING_STAGE.search(body)
        stream.requests.append(None if reads else f"sent {command[:_LONGEST_WORD]} to MongoDB")
    yield from stream.skip(max(size - LONGEST_HELD, 0))


def _decompress(method: int, data: bytes) -> bytes:
    import zstandard

    if method not in (_ZLIB, _ZSTD):
        raise ValueError("an unknown compression")
    return (zlib.decompressobj() if method == _ZLIB else zstandard.ZstdDecompressor().decompressobj()).decompress(data)


def read_postgres(stream: SentBytes, places: Places) -> Reads[None]:
    opening = yield from stream.read(int.from_bytes((yield from stream.read(4))) - 4)
    prepared: dict[bytes, str | None] = {}  # what each statement changes, by its name
    while opening.startswith(_POSTGRES_3):
        head = yield from stream.read(5)
        kind, fields = head[:1], (yield from stream.read(int.from_bytes(head[1:]) - 4)).split(b"\0", 2)
        if kind == b"Q":  # a simple query
            stream.requests.append(change_on_server(fields[0].decode("latin-1")))
        elif kind == b"P":  # prepare
            prepared[fields[0]] = change_on_server(fields[1].decode("latin-1"))
        elif kind == b"B":  # bind, on the way to executing
            stream.requests.append(prepared[fields[1]])
        elif kind == b"C" and fields[0].startswith(b"S"):  # close a statement
            prepared.pop(fields[0][1:], None)
        elif kind in (b"d", b"F"):  # rows for COPY, or a function call
            stream.requests.append("ran COPY on a database server" if kind == b"d" else change_on_server("CALL"))
