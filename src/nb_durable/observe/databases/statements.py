"""Whether a piece of SQL may change a database, from its text. What is not known to change nothing counts as a change.

A statement is harmless if it has one of the known forms and no other statement starts inside it. That can happen in
a `WITH`, and anywhere in Transact-SQL, which needs no semicolons.
"""

from __future__ import annotations

import functools
import re

from nb_durable.observe.databases.functions import unknown_function
from nb_durable.patterns import regex

_COMMENT = r"--[^\n]*|/\*(?!M?!).*?\*/"  # MySQL executes what stands in /*! */
_QUOTED = r"""'[^']*+(?:''[^']*+)*+'|"[^"]*"|`[^`]*`|(?<![\w$])\$(?P<tag>\w*)\$.*?\$(?P=tag)\$"""
_QUOTED_WITH_ESCAPES = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|`[^`]*`"""
_STANDARD = regex(f"{_COMMENT}|(?P<quoted>{_QUOTED})", re.DOTALL)
_MYSQL = regex(rf"{_COMMENT}|#[^\n]*|(?P<quoted>{_QUOTED_WITH_ESCAPES})", re.DOTALL)

# The patterns below read one statement in upper case, with single spaces, no comments, and "'" for each quoted piece.
_NAME = r"[\w.'\[\]]+"
_TRANSACTION_MODES = (
    "TRANSACTION|WORK|DEFERRED|IMMEDIATE|EXCLUSIVE|CONCURRENT|ISOLATION LEVEL|SERIALIZABLE|REPEATABLE|READ|COMMITTED|"
    rf"UNCOMMITTED|ONLY|WRITE|NOT DEFERRABLE|DEFERRABLE|WITH CONSISTENT SNAPSHOT|NAME {_NAME}"
)
# Those that describe the database, or set how it is stored and how this connection works with it.
_PRAGMAS = (
    r"\w+_(X?INFO|LIST|CHECK|SIZE|LIMIT|TIMEOUT)|SHOW|JOURNAL_MODE|SYNCHRONOUS|(DEFER_)?FOREIGN_KEYS|LOCKING_MODE|"
    r"TEMP_STORE\w*|WAL_\w+|CACHE_SPILL|QUERY_ONLY|READ_UNCOMMITTED|RECURSIVE_TRIGGERS|CASE_SENSITIVE_LIKE|THREADS|"
    "AUTOMATIC_INDEX|AUTO_VACUUM|INCREMENTAL_VACUUM|OPTIMIZE|ENCODING|SECURE_DELETE|TRUSTED_SCHEMA|FULLFSYNC|KEY"
)
# These only describe a statement, or a table, and execute nothing that they name.
_DESCRIBES = regex(rf"(SHOW|DESCRIBE|DESC|EXPLAIN)\b(?!.*\bANALY[SZ]E\b)|PRAGMA ({_NAME}$|(\w+\.)?({_PRAGMAS}) ?[=(])")
_HARMLESS = regex(
    r"(SELECT|WITH|FROM|VALUES|TABLE|SUMMARIZE|PIVOT|UNPIVOT|EXPLAIN|DESCRIBE|DESC|LIST|DECLARE|FETCH|MOVE|CLOSE|USE|"
    r"UNSET|DISCARD|LISTEN|UNLISTEN|DEALLOCATE|SAVEPOINT|RELEASE|ANALYZE|VACUUM|(FORCE )?CHECKPOINT|EXPORT DATABASE)\b"
    r"|(SET|RESET)\b(?!.*\b(GLOBAL|PERSIST\w*)\b| (PASSWORD|DEFAULT|STATEMENT|MASTER|SLAVE|REPLICA|BINARY|CLUSTER)\b)"
    rf"|(BEGIN|START TRANSACTION)(,? ({_TRANSACTION_MODES}))*$|BEGIN TRAN(SACTION)?\b"
    r"|(COMMIT|ROLLBACK|ABORT|END|PREPARE(?! TRANSACTION))\b(?! PREPARED)"
    r"|(ATTACH|DETACH)\b(?! (TABLE|VIEW|DICTIONARY)\b)"
    rf"|(LOAD|(FORCE )?INSTALL) {_NAME}( FROM {_NAME})?$"
    r"|ALTER SESSION (UN)?SET\b"
    r"|CREATE (OR REPLACE )?(LOCAL )?(TEMP|TEMPORARY|VOLATILE)\b"
    rf"|COPY ?(\(.*\)|{_NAME}( ?\([^()]*\))?) ?TO\b(?! PROGRAM)"
)
# A word is a column or an alias where no statement can start, or where what follows cannot go on with one.
_INNER_STATEMENT = regex(
    r"(?:[.,@#:=<>+/|\[-] ?|\b(?:SELECT|DISTINCT|AS|BY|FROM|JOIN|WHERE|AND|OR|FOR|KEY) )\w+"
    r"|\b(?P<verb>DELETE(?= ?[\w'\[#@])|EXEC(?:UTE)?(?= ?\()|INTO\b(?!$| ?[#@]| TEMP(?:ORARY)? )|"
    r"(?:INSERT|UPDATE|MERGE|EXEC|EXECUTE|CREATE|ALTER|DROP|TRUNCATE|GRANT|REVOKE|DENY|BACKUP|RESTORE|DBCC|KILL|"
    r"WRITETEXT|UPDATETEXT|SEND ON|(?:EN|DIS)ABLE TRIGGER)\b(?= ?[\w'\[#@])(?! (?:FROM|AS|IS|IN|ON|DESC|ASC)\b))"
)
# These last as long as the connection does. This pattern reads the whole text, less its comments.
_LASTING = regex(
    r"(?i)(?:^|;)\s*(?:SET(?!\s+(?:LOCAL|TRANSACTION)\b)|RESET|USE|ATTACH|ALTER\s+SESSION|"
    r"CREATE\s+(?:OR\s+REPLACE\s+)?(?:LOCAL\s+)?(?:TEMP|TEMPORARY|VOLATILE))\b"
)
_WORD = regex("[A-Z]+")
_LONGEST_CACHED = 2000


def change_made_by(sql: str, *, functions_write: bool = False) -> str | None:
    """The verb of the first statement that is not known to change nothing.

    `functions_write`: on this database a query can change data through a function that it calls.
    """
    return (_cached if len(sql) <= _LONGEST_CACHED else _change)(sql, functions_write)


def sets_up_connection(sql: str) -> bool:
    """Whether it bears on later statements over the same connection, as `SET search_path` does."""
    return bool(_LASTING.search(_STANDARD.sub(" ", sql)))


def change_on_server(sql: str) -> str | None:
    """In words, for a mark."""
    verb = change_made_by(sql, functions_write=True)
    return verb and f"ran {verb} on a database server"


def _change(sql: str, functions_write: bool) -> str | None:
    # Dialects disagree on where a string or a comment ends, so a statement may show in only one reading.
    for dialect in (_STANDARD, _MYSQL) if "\\" in sql or "#" in sql else (_STANDARD,):
        bare = dialect.sub(lambda match: " ' " if match["quoted"] else " ", sql)
        for statement in " ".join(bare.upper().split()).replace("' .", "'.").replace(". '", ".'").split(";"):
            if verb := _verb(statement.strip().lstrip("( "), functions_write):
                return verb
    return None


def _verb(statement: str, functions_write: bool) -> str | None:
    if not statement or _DESCRIBES.match(statement):
        return None
    first = _WORD.search(statement)
    if not (first and _HARMLESS.match(statement)):
        return first[0] if first else "SQL"
    inner = (match["verb"] for match in _INNER_STATEMENT.finditer(statement) if match.start())
    return next(filter(None, inner), None) or (unknown_function(statement) if functions_write else None)


_cached = functools.lru_cache(maxsize=512)(_change)
