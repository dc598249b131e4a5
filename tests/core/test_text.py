"""A value that breaks a limit is printed so that it visibly does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from qcsvm.core.text import told_apart


def test_decimals_are_added_only_where_rounding_hides_the_excess():
    assert told_apart(60.2, 52.8) == ("60", "53")
    assert told_apart(53.2, 52.8) == ("53.2", "52.8")
    assert told_apart(104.88, 104.92, decimals=1) == ("104.88", "104.92")


@settings(max_examples=100, derandomize=True)
@given(st.floats(-300, 300), st.floats(1e-5, 10), st.integers(0, 1))
def test_the_printed_value_is_on_the_same_side_of_the_printed_limit(limit, excess, decimals):
    above, below = (map(float, told_apart(limit + x, limit, decimals)) for x in (excess, -excess))
    assert next(above) > next(above)
    assert next(below) < next(below)
