"""A key that changes sends its write a second time, so these vectors must hold in every later release."""

import dataclasses
import datetime
import decimal
import enum
import functools
import pathlib
import threading
import uuid
from email.message import EmailMessage

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest

from nb_durable.inside.writes import keys


@dataclasses.dataclass
class Order:
    number: int


class Level(enum.Enum):
    HIGH = 1


class Note(pydantic.BaseModel):
    text: str
    added_later: int = 0


def spell(value):
    return keys.spell(value, is_live=lambda value: False, fingerprint=repr)


def mail():
    message = EmailMessage()
    message["To"] = "a@example.org"
    message.set_content("hi")
    message.add_alternative("<p>hi</p>", subtype="html")
    message.as_string()  # draws the boundary
    return message


VECTORS = [
    ([None, True, 1, 1.0, "é"], r'["list",null,true,1,1.0,"\u00e9"]'),
    ({"b": (1,), "a": {2, 1}}, '["dict",["a",["set",1,2]],["b",["list",1]]]'),
    (b"abc", '["bytes","hba7816bf8f01cfea414140de5dae2223"]'),
    (datetime.datetime(2020, 1, 2, 3, 4), '["time","2020-01-02T03:04:00"]'),
    (datetime.timedelta(minutes=1), '["seconds",60.0]'),
    (decimal.Decimal("1.50"), '["text","1.50"]'),
    (uuid.UUID(int=1), '["text","00000000-0000-0000-0000-000000000001"]'),
    (pathlib.PurePosixPath("a/b"), '["text","a/b"]'),
    (Level.HIGH, '["enum","HIGH"]'),
    (Order(7), '["Order",["dict",["number",7]]]'),
    (Note(text="a"), '["Note",["dict",["text","a"]]]'),
    (spell, '["named","spell"]'),
    ([httpx.Client(), threading.Lock()], '["list",["tool"],["tool"]]'),
    (np.array([0]), '["array",[1],"haf5570f5a1810b7af78caf4bc70a660f"]'),
    (pd.DataFrame({"t": ["a", None]}, index=["x", "y"]), '["frame",["list","x","y"],["t",["list","a",null]]]'),
    (pl.DataFrame({"n": [1]}), '["table",["dict",["n",["list",1]]]]'),
]


@pytest.mark.parametrize(("value", "text"), VECTORS)
def test_values_are_spelt_as_in_the_first_release(value, text):
    assert spell(value) == text


def test_a_whole_key_is_made_as_in_the_first_release():
    what = keys.digest(keys.text_of("send", [spell("a"), spell(1)]).encode())
    assert keys.key_material("notify", (what, 2)) == b"write notify 303895758556e1871da9a7e52b38b561 2"


def test_what_a_library_version_may_change_is_left_out():
    days = pd.to_datetime(["2020-01-01", None])
    assert spell(pd.Series(days.as_unit("ns"))) == spell(pd.Series(days.as_unit("s")))
    assert spell(pd.Series(["a", None], dtype=object)) == spell(pd.Series(["a", None], dtype="string"))
    assert spell([np.int32(1), np.float64(0.5), np.str_("a"), np.True_]) == spell([1, 0.5, "a", True])
    assert spell(np.arange(6, dtype="i4").reshape(2, 3).T) == spell(np.array([[0, 3], [1, 4], [2, 5]]))
    assert spell(mail()) == spell(mail())
    assert spell(np.array([1])) != spell(np.array([2]))


def test_rotating_a_token_makes_no_other_write(monkeypatch):
    for token in ("first-secret-value", "second-secret-value"):
        monkeypatch.setenv("API_TOKEN", token)
        assert spell(f"Bearer {token}") == '"Bearer $API_TOKEN"'


def test_arguments_count_by_position_under_any_decorator():
    def send(to, text, cc=None): ...

    decorated = functools.wraps(send)(lambda *args, **kwargs: None)
    for function in (send, decorated):
        assert keys.arguments_of(function, None, (), {"text": "hi", "to": "a"}) == ["a", "hi"]
    assert keys.arguments_of(functools.partial(send, "a"), None, ("hi",), {}) == ["a", "hi"]


def test_texts_are_alike_only_in_times_and_random_values():
    for first, second in [
        ("done 1798880000.25", "done 1798880063.5"),
        ("at 2027-01-02 09:15:34.1", "at 2027-01-03 10:00:00.25"),
        ("report_20270102_091534", "report_20270102_101010"),
        (str(uuid.UUID(int=1)), str(uuid.UUID(int=2**100))),
    ]:
        assert keys.likeness(first) == keys.likeness(second) != ""
    assert keys.likeness("order 17") == ""
    assert keys.likeness("order 17 at 09:15") != keys.likeness("order 18 at 09:15")
