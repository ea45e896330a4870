"""Python 3.12 has type parameters, and 3.14 evaluates annotations on demand."""

import sys

import pytest
from support.bare import assert_resumes

EVERYWHERE = {
    "plain": "class Row:\n    Size = int\n    n: Size = 1\n    def __init__(self, n: Size): self.n = n",
    "dataclass": "@dataclasses.dataclass\nclass Row:\n    n: int\n    tags: list[str] | None = None",
    "slots": "@dataclasses.dataclass(slots=True, frozen=True)\nclass Row:\n    n: int",
    "named-tuple": "class Row(typing.NamedTuple):\n    n: int",
    "typed-dict": "class Row(typing.TypedDict):\n    n: int",
    "abstract": "class Row(abc.ABC):\n    n: int\n    def __init__(self, n: int): self.n = n",
    "pydantic": "class Row(pydantic.BaseModel):\n    n: typing.Annotated[int, pydantic.Field(gt=0)]",
    "added-later": "class Row(dict):\n    n: int\nRow.__annotations__['extra'] = str",
    "cached": "@functools.cache\ndef Row(n: int) -> int: return n",
}
FROM_3_12 = {
    "generic": "@dataclasses.dataclass\nclass Row[T: int]:\n    n: T",
    "alias": "type Size = int | None\n@dataclasses.dataclass\nclass Row:\n    n: Size",
    "generic-function": "def Row[T](n: T) -> T: return n",
}
FROM_3_14 = {
    "itself": "@dataclasses.dataclass\nclass Row:\n    n: int\n    parent: Row | None = None",
    "defined-later": "@dataclasses.dataclass\nclass Row:\n    n: int\n    more: list[Later] = ()",
    "function": "def Row(n: Later) -> int: return n",
    "conditional": "class Row(dict):\n    if True:\n        n: int\n    if False:\n        m: int",
    "pydantic-itself": "class Row(pydantic.BaseModel):\n    n: int\n    parent: Row | None = None",
}
DEFINITIONS = EVERYWHERE | (FROM_3_12 if sys.version_info >= (3, 12) else {})
DEFINITIONS |= FROM_3_14 if sys.version_info >= (3, 14) else {}


@pytest.mark.parametrize("header", ["", "#step define\n"], ids=["in-a-plain-cell", "in-a-step"])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_step_that_uses_annotated_code_replays(name, header):
    cells = [
        "import abc, dataclasses, functools, typing, pydantic",
        header + DEFINITIONS[name],
        "#step use\nrow = Row(n=2)",
        "Later = float\nprint(typing.get_type_hints(Row), getattr(row, 'n', row), getattr(Row, '__type_params__', 0))",
    ]
    first = assert_resumes("\n---\n".join(cells))
    assert not any([*first.live.values(), *first.obstacle.values()])


def test_an_edited_annotation_is_a_changed_input():
    text = "class Row:\n    n: int\n---\n#step use\nkinds = dict(Row.__annotations__)\n---\nprint(kinds)"
    assert_resumes(text, edit=("n: int", "n: str"), reruns=["use"])
