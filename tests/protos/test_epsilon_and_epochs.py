from datetime import UTC, datetime

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from protos.epochs import epoch_at, epoch_start
from protos.epsilon import MAX_EPSILON_UNITS, epsilon_units, format_epsilon
from protos.errors import InvalidInput, LimitExceeded


@pytest.mark.parametrize(
    ("epsilon", "units"), [("1", 10**6), (0.1, 10**5), ("1e-6", 1), (" 2.50 ", 2_500_000)]
)
def test_epsilon_is_exact(epsilon, units):
    assert epsilon_units(epsilon) == units


@given(st.integers(1, MAX_EPSILON_UNITS))
@example(MAX_EPSILON_UNITS)
@example(MAX_EPSILON_UNITS - 1)
def test_a_printed_epsilon_reads_back(units):
    assert epsilon_units(format_epsilon(units)) == units
    assert "E" not in format_epsilon(units)


@pytest.mark.parametrize("epsilon", ["0", "-1", "nan", "", "0,5", "1.0000001", "1e-999999"])
def test_a_bad_epsilon_is_refused_and_never_rounded(epsilon):
    with pytest.raises(InvalidInput, match="epsilon must be"):
        epsilon_units(epsilon)


@pytest.mark.parametrize("epsilon", ["1000000000000.000001", "inf", "1e999999"])
def test_epsilon_has_a_limit(epsilon):
    with pytest.raises(LimitExceeded):
        epsilon_units(epsilon)


def test_an_epoch_turns_at_midnight_on_thursday():
    start = epoch_start(2974)
    assert start == datetime(2026, 12, 31, tzinfo=UTC)
    assert [epoch_at(start.timestamp() + step) for step in (-0.001, 0)] == [2973, 2974]
