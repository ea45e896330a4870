"""Arrow works out the count of nulls only when it is asked for, which must not show in a fingerprint."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.bare import Session, assert_resumes


@pytest.mark.parametrize("items", [[1, None, 3, 4] * 50, [1, 2, 3, 4] * 50], ids=["nulls", "none"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda array: array,
        lambda array: pa.StructArray.from_arrays([array], ["x"]),
        lambda array: pa.table([array], ["x"]),
    ],
    ids=["array", "child", "table"],
)
def test_counting_the_nulls_of_an_array_changes_no_fingerprint(items, wrap):
    array = pc.add(pa.array(items), pa.array(items))
    with Session() as session:
        uncounted = session.scope.fingerprint(wrap(array))
        assert array.null_count == items.count(None)
        assert session.scope.fingerprint(wrap(array)) == uncounted


def test_an_unused_bitmap_comes_back_but_is_no_input():
    cells = "import pyarrow as pa\n---\n#step a\narray = pa.array([1, 2, None])[:2]\n---\nprint(array.nbytes)"
    assert_resumes(cells)
    with Session() as session:
        assert session.scope.fingerprint(pa.array([1, 2, None])[:2]) == session.scope.fingerprint(pa.array([1, 2]))
