import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helper.audit.clear_text import ClearQuery
from protos.payload import PayloadLayout
from tests.support.clear_queries import any_options, exact, private_totals, queries
from tests.support.shares import any_costs, row_counts

SHARDS = [1, 2, 3, 7]


@pytest.mark.parametrize("shards", SHARDS)
@settings(max_examples=settings().max_examples // 3)
@given(st.data(), row_counts | st.integers(2, 6), st.just({}) | any_options(), any_costs)
def test_any_query_is_exact_on_any_shards(shards, data, rows, options, costs):
    query = data.draw(queries(rows, **options))
    assert private_totals(query, costs, shards) == query.totals()


@pytest.mark.parametrize("shards", SHARDS)
@pytest.mark.parametrize(("rows", "proportional"), [(3, False), (701, False), (701, True)])
def test_one_person_in_every_shard_has_one_cap(shards, rows, proportional):
    parameters = exact(cap=1400, breakdowns=2, value_bits=10, proportional=proportional)
    is_trigger, ones = np.arange(rows) > 0, np.ones(rows, np.uint64)
    payload = PayloadLayout.of(parameters).pack(
        is_trigger, {"breakdown": ones, "active": ones}, {"value": 900 * ones}
    )
    query = ClearQuery(parameters, 7 * ones, np.arange(rows, dtype=np.int32), is_trigger, payload)
    assert private_totals(query, shards=shards) == [0, 1400]
