"""Arrow works out the count of nulls only when it is asked for, which must not show in a fingerprint."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.bare import Session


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
