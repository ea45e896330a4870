"""Tells which protocol a connection speaks from the start of each message, and follows it."""

from __future__ import annotations

import re
from collections.abc import Callable

from nb_durable.observe.network import databases, http
from nb_durable.observe.network.stream import Reads, SentBytes
from nb_durable.observe.places import Places
from nb_durable.patterns import regex

_PIECE = 1 << 20  # so that a large send is never copied whole
_MAIL_HANDSHAKE = regex(rb"(?i)(EHLO|HELO|AUTH|NOOP|RSET|QUIT)\b")
_FTP_SET_UP = regex(rb"(?i)(CWD|CDUP|OPTS UTF8|PROT)\b")
_FTP_READS = regex(
    rb"(?i)(USER|PASS|ACCT|PBSZ|PROT|SYST|FEAT|OPTS|TYPE|PASV|EPSV|PORT|EPRT|CWD|CDUP|PWD|LIST|NLST|MLS[DT]|SIZE|MDTM|"
    rb"STAT|REST|RETR|ABOR|NOOP|QUIT)\b"
)


def _read_tls_record(stream: SentBytes, places: Places) -> Reads[None]:
    """Its content was judged before it was encrypted."""
    yield from stream.skip(int.from_bytes((yield from stream.read(5))[3:]))


def _read_socks(stream: SentBytes, places: Places) -> Reads[None]:
    """A greeting, perhaps a login, and the address to connect to. Each waits for an answer, so each comes alone."""
    while not stream.unread.startswith(b"\5\1\0") or len(stream.unread) == 3:
        stream.unread.clear()
        yield
    stream.unread.clear()


def _read_mail(stream: SentBytes, places: Places) -> Reads[None]:
    while (line := (yield from stream.read_until())).upper() != b"STARTTLS":
        stream.requests.append(None if _MAIL_HANDSHAKE.match(line) else "sent mail")


def _read_ftp(stream: SentBytes, places: Places) -> Reads[None]:
    while not (line := (yield from stream.read_until())).startswith(b"AUTH "):
        if _FTP_SET_UP.match(line):
            stream.set_up.append(line.decode("latin-1"))
        stream.requests.append(None if _FTP_READS.match(line) else f"changed files on {stream.peer}")


# How each begins, and its reader. That returns after one message, or stays for as long as the protocol has state.
_PROTOCOLS: dict[bytes, Callable[[SentBytes, Places], Reads[None]]] = {
    rb"\*\d+\r\n\$": databases.read_redis,
    rb"[\x14-\x17]\x03[\0-\4][\0-\x48]": _read_tls_record,
    rb"PRI \* HTTP/2": http.read_http2,
    rb"[A-Z]+ \S+ HTTP/1\.[01]\r\n": http.read_request,
    rb"HTTP/1\.[01] \d{3}": http.read_responses,
    rb".{8}\0{4}[\xd4\xdc\xdd]\x07\0\0": databases.read_mongo,
    rb"\0\0..(?:\0\x03\0.[a-z_]+\0|\x04\xd2\x16[\x2e-\x30])": databases.read_postgres,
    rb"\x05(?:\x01[\0\2]|\x02[\0\2]{2})\Z": _read_socks,
    rb"(?i:EHLO|HELO) \S+\r\n": _read_mail,
    rb"USER \S+\r\n|AUTH (?:TLS|SSL)\r\n": _read_ftp,
}
_BEGINNINGS = regex(b"|".join(b"(%b)" % beginning for beginning in _PROTOCOLS), re.DOTALL)
_READERS = list(_PROTOCOLS.values())


class Conversation:
    """One connection's outgoing half."""

    def __init__(self, peer: str, places: Places) -> None:
        self.stream, self._places = SentBytes(peer), places
        self._reader = self._read()

    def follow(self, data: memoryview) -> bool:
        """Adds to `stream.requests`. Returns whether a known protocol accounts for all of these bytes."""
        try:
            for start in range(0, len(data), _PIECE):
                self.stream.unread += data[start : start + _PIECE]
                next(self._reader)
        except (StopIteration, ValueError, LookupError, ImportError):  # no reader, or one that cannot make sense of it
            self.start_over()
            return False
        return True

    def start_over(self) -> None:
        self.stream.unread.clear()
        self._reader = self._read()

    def _read(self) -> Reads[None]:
        while True:
            if not self.stream.unread:
                yield
            elif found := _BEGINNINGS.match(self.stream.unread):
                yield from _READERS[(found.lastindex or 0) - 1](self.stream, self._places)
            else:
                return
