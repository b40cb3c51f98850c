import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helper.attribution.cap import cap_each_person
from helper.attribution.link import link
from helper.attribution.query import run_query
from helper.audit.clear_text import ClearQuery
from helper.audit.trio import deal, run_trio
from protos.errors import VerificationFailed
from protos.parameters import MAX_AMOUNT
from protos.payload import PayloadLayout
from tests.support.clear_queries import exact, private_totals, queries
from tests.support.shares import (
    EDGE_ROWS,
    FEWEST_GATES,
    any_costs,
    as_integers,
    as_table,
    column,
    compute,
)


@pytest.mark.parametrize("rows", [*EDGE_ROWS, 300])
@given(st.data(), any_costs)
def test_queries_match_clear_text(rows, data, costs):
    query = data.draw(queries(rows))
    totals = private_totals(query, costs)
    assert totals == query.totals()
    assert sum(totals) <= query.parameters.cap * len(set(query.match_keys))


@pytest.mark.parametrize("people", [1, 1000])
def test_the_largest_of_everything(people):
    parameters = exact(
        cap=MAX_AMOUNT, breakdowns=2, value_bits=32, time_bits=23, constraint_bits=16
    )
    rows, ninety_days = 3000, 90 * 86400
    is_trigger = np.arange(rows) >= 1000

    def each(value):
        return np.full(rows, value, np.uint64)

    source = {"expiry": each(ninety_days), "breakdown": each(1), "active": each(1)}
    trigger = {"time": each(ninety_days), "value": each(MAX_AMOUNT)}
    constraint = {"constraint": each(65535)}
    payload = PayloadLayout.of(parameters).pack(
        is_trigger, source | constraint, trigger | constraint
    )
    keys = ~np.arange(people, dtype=np.uint64)
    tokens = np.arange(rows, dtype=np.int32) % people
    query = ClearQuery(parameters, keys, tokens, is_trigger, payload)
    assert private_totals(query) == [0, people * MAX_AMOUNT]


@given(column(9, 65), st.sets(st.integers(1, 64)), st.integers(1, 2000), any_costs)
def test_cap(values, starts, cap, costs):
    same_person = [row not in starts and row > 0 for row in range(65)]
    expected, left = [], 0
    for value, same in zip(values, same_person, strict=True):
        left = left if same else cap
        expected.append(min(value, left))
        left -= expected[-1]
    columns = (values, 9), (same_person, 1)
    assert compute(lambda v, s: cap_each_person(v, s, cap), *columns, costs=costs) == expected


@pytest.mark.parametrize(("tokens", "stages"), [(40, {"match", "sort"}), (2000, {"sort"})])
def test_link_table_with_and_without_numbering_people(tokens, stages):
    random, seen = np.random.default_rng(0), set()
    keys = random.integers(0, 2**64, 25, np.uint64)[random.integers(0, 25, tokens)]
    indexes = random.permutation(2000) % tokens
    shares = deal(keys.reshape(-1, 1))
    table = run_trio(
        lambda s: link(s, shares[s.position], indexes, lambda stage, _: seen.add(stage)),
        FEWEST_GATES,
    )
    order = np.argsort(keys[indexes], kind="stable")
    ordered = keys[indexes][order]
    same = np.append(False, ordered[1:] == ordered[:-1])
    assert np.array_equal(np.array(as_integers(table))[order], np.arange(2000) << 1 | same)
    assert seen == stages


def test_a_report_must_point_at_one_token_for_all_helpers():
    shares = deal(as_table([1, 2], 64))
    with pytest.raises(VerificationFailed, match="each report's token"):
        run_trio(lambda s: link(s, shares[s.position], np.array([0, s.position % 2])))


@pytest.mark.parametrize(("other_cap", "other_type"), [(6, False), (5, True)])
def test_helpers_must_agree_on_the_query(other_cap, other_type):
    shares = deal(as_table([0], 64))

    def job(session):
        cap, is_trigger = (other_cap, other_type) if session.position == 1 else (5, False)
        parameters, table = exact(cap=cap, breakdowns=1, value_bits=3), shares[session.position]
        return run_query(session, parameters, table, np.array([is_trigger]), table)

    with pytest.raises(VerificationFailed, match="differs on the query"):
        run_trio(job)
