from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helper.mpc.scan import (
    carry_down,
    last_in_run,
    running_sum,
    running_sum_in_runs,
    same_as_row_above,
)
from helper.mpc.shares import join
from tests.support.shares import EDGE_ROWS, any_costs, column, compute


@pytest.mark.parametrize("rows", [*EDGE_ROWS, 2, 150])
@given(st.data(), st.sampled_from([1, 7, 32, 70]), any_costs)
def test_scans_match_clear_text(rows, data, width, costs):
    values = data.draw(column(width, rows))
    starts = data.draw(st.sets(st.integers(0, rows))) | {0}
    continues = [row not in starts for row in range(rows)]
    runs = [values[max(s for s in starts if s <= row) : row + 1] for row in range(rows)]

    def private(function):
        return compute(function, (values, width), (continues, 1), costs=costs)

    assert private(carry_down) == [run[0] for run in runs]
    ends = [min(s for s in starts | {rows} if s > row) for row in range(rows)]
    assert private(last_in_run) == [values[end - 1] for end in ends]
    assert private(lambda x, _: running_sum(x)) == [s % 2**width for s in accumulate(values)]
    assert private(lambda x, c: join(*running_sum_in_runs(x, c))) == [
        sum(run) % 2**width | (sum(run) >= 2**width) << width for run in runs
    ]
    assert private(lambda x, _: same_as_row_above(x)) == [
        row > 0 and values[row] == values[row - 1] for row in range(rows)
    ]
