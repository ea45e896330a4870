"""spaCy. A vocabulary is native, and remembers every word that it has met. Those words change no result."""

from __future__ import annotations

from typing import Any

from spacy.attrs import IS_STOP

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import objects
from nb_durable.state.describers.caches import AsPickled, make_as_pickled
from nb_durable.state.values import atoms
from nb_durable.state.values.leaves import Data
from nb_durable.state.values.shape import Description, Shape


def fill_vocabulary(vocabulary: Any, *strings: str) -> None:
    for each in strings:
        vocabulary.strings.add(each)


def _describe_vocabulary(vocabulary: Any) -> Shape:
    vectors = vocabulary.vectors
    content = Data(vectors.to_bytes(exclude=["strings"])).digest(), Data(vocabulary.lookups.to_bytes()).digest()
    is_stop = vocabulary.lex_attr_getters.get(IS_STOP, lambda word: False)
    stops = tuple(sorted(getattr(is_stop, "keywords", {}).get("stops", ())))
    marked = tuple(sorted(each.text for each in vocabulary if each.is_stop != is_stop(each.text)))
    args = ((vocabulary.lang, *content, atoms.digest((stops, marked))),)
    return Shape(
        make_as_pickled, args, fill_vocabulary, tuple(vocabulary.strings), key=args, hints=(AsPickled(vocabulary),)
    )


def _describe_document(document: Any) -> Description:
    """Its bytes list its words in the order of a set, which differs in every kernel."""
    shape = objects.by_pickling(document)
    if type(shape) is Shape:
        shape.key = *shape.args[:-1], document.to_bytes(exclude=["vocab", "user_data", "user_hooks", "strings"])
    return shape


ADAPTER = Adapter(values={"Vocab": _describe_vocabulary, "Doc": _describe_document})
