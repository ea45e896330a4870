"""Long containers are stored a chunk at a time, which must not show in what a replay gives."""

import pytest
from support.bare import assert_resumes

from nb_durable.state.values.chunks import CHUNK, MANY

CLASSES = """
import collections, dataclasses, weakref, pydantic
@dataclasses.dataclass
class Review:
    stars: list
@dataclasses.dataclass(slots=True)
class Slotted:
    stars: list
class Model(pydantic.BaseModel):
    stars: list
Named = collections.namedtuple("Named", "stars")
---
"""


@pytest.mark.parametrize("length", [MANY - 1, MANY, CHUNK + 1])
@pytest.mark.parametrize("kind", ["Review", "Slotted", "Model", "Named"])
def test_a_change_to_the_objects_in_a_replayed_list_is_replayed(kind, length):
    assert_resumes(f"""{CLASSES}#step load
reviews = [{kind}(stars=[n]) for n in range({length})]
---
#step label
for review in reviews[::100]:
    review.stars.append(1)
---
print(reviews, review is reviews[::100][-1])
""")


def test_an_object_taken_from_a_replayed_list_is_still_the_one_in_the_list():
    assert_resumes(
        f"""{CLASSES}#step load
reviews = [Review(n) for n in range(200)]
---
#step pick
best = reviews[5]
---
print(best.stars, any(each is best for each in reviews))
""",
        edit=("[5]", "[7]"),
        reruns=["pick"],
    )


def test_a_weak_reference_into_a_long_list_still_finds_its_object():
    assert_resumes(f"""{CLASSES}#step load
reviews = [Review(n) for n in range(200)]
watched = dict(latest=[weakref.ref(reviews[3])])
---
print(watched["latest"][0]() is reviews[3])
""")


@pytest.mark.parametrize("change", ["rows.append(rows[3])", "rows.append(1); first = rows[3]", "first = rows.pop(3)"])
def test_a_row_stays_shared_when_its_list_is_changed(change):
    assert_resumes(f"""
rows = [{{"k": [n]}} for n in range({CHUNK + 200})]
---
#step change
first = None; {change}; inner = rows[3]["k"]
---
print(rows[-1] is rows[3], first is rows[3], first, inner is rows[3]["k"], len(rows))
""")
