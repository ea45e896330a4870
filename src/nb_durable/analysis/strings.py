"""The words of a string that may name variables. Any library may look one up, as `df.query("a > @floor")` does."""

from __future__ import annotations

import keyword

from nb_durable.patterns import regex

words_in = regex(r"[^\W\d]\w*").findall
_phrases_in = regex(r"[^\W\d]\w*(?:,?[ \t]+[^\W\d]\w*)*").findall
_FILE_OR_URL = regex(
    r"https?://\S*|[\w./\\:~*-]*\.(csv|tsv|txt|parquet|feather|jsonl?|xlsx?|pkl|joblib|np[yz]|pth?|h5|png|pdf|zip|gz)"
)
_names_by_their_signs = regex(r"(?i)(?:\b(?:from|join)\s+|[@{]\s*)([^\W\d]\w*)").findall
_may_be_a_query = regex(r"[@{~]|[Ff](?:rom|ROM)\s").search
_is_sql_or_formula = regex(r"(?i)\s*(select\s|with\s+\w+\s+as\b)|[\w.()+ ]+~").match
_names_after_at_or_brace = regex(r"(?:(?<!\w)@|\{\s*)([^\W\d]\w*)").findall
_LONGEST_QUERY = 20_000
_BEFORE_A_NAME = frozenset(keyword.kwlist) | {"join", "table", "pivot", "unpivot", "describe", "summarize", "using"}


def names_in(text: str) -> list[str]:
    """Those of "data/train.csv" cannot."""
    return [] if _FILE_OR_URL.fullmatch(text) else words_in(text)


def names_in_file(path: str, text: str) -> list[str]:
    """Most files are data, so outside SQL a name counts only where a query or a template would put it."""
    return words_in(text) if path.endswith(".sql") else _names_by_their_signs(text)


def names_in_data(text: str) -> list[str]:
    """Of a string that a recorded call is given, which is most often a prompt: only a query or a formula names any."""
    if len(text) > _LONGEST_QUERY or not _may_be_a_query(text):
        return []
    return names_outside_prose(text) if _is_sql_or_formula(text) else _names_after_at_or_brace(text)


def names_outside_prose(text: str) -> list[str]:
    """Prompts and data are full of words that happen to name variables. In code, only a keyword stands by a name."""
    names = []
    for phrase in () if _FILE_OR_URL.fullmatch(text) else _phrases_in(text):
        clauses = [clause.split() for clause in phrase.split(",")]
        in_list = False  # of tables, as in `from orders o, customers c`
        for words in clauses:
            is_keyword = [word.lower() in _BEFORE_A_NAME for word in words]
            for place, word in enumerate(words):
                opens = place == 0 and (in_list or len(words) == 1 or is_keyword[1])
                if opens or (place and is_keyword[place - 1]):
                    names.append(word)
            in_list |= any(word.lower() == "from" for word in words)
    return names
