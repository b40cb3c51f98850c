from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import dlaplace

from helper.audit.clear_text import ClearQuery
from protos.answers import by_figure
from protos.epsilon import epsilon_units
from protos.parameters import MAX_AMOUNT, QueryParameters
from protos.payload import PayloadLayout
from tests.support.clear_queries import PART, any_options, exact, private_totals, queries
from tests.support.shares import any_costs, row_counts

OPTIONS = {
    "first touch": {"first_touch": True},
    "two touches": {"touches": 2},
    "five touches": {"touches": 5},
    "clicks and views": {"clicks_first": True},
    "conversions": {"conversions_epsilon_units": PART, "conversions_cap": 3},
    "people": {"people_epsilon_units": PART},
    "trigger breakdowns": {"trigger_breakdowns": 3},
    "proportional": {"proportional": True},
    "capped people": {"capped_epsilon_units": PART},
}


def private_figures(query):
    totals = by_figure(np.array(private_totals(query), np.int64), query.parameters)
    return {name: rows.tolist() for name, rows in totals.items()}


@pytest.mark.parametrize("name", OPTIONS)
@given(st.data(), any_costs)
def test_each_option_matches_clear_text(name, data, costs):
    query = data.draw(queries(70, **OPTIONS[name]))
    assert private_totals(query, costs) == query.totals()


@given(st.data(), any_options(), row_counts, any_costs)
def test_combinations_match_clear_text(data, options, rows, costs):
    query = data.draw(queries(rows, **options))
    assert private_totals(query, costs) == query.totals()


@given(st.data(), any_options())
def test_one_person_moves_no_figure_by_more_than_its_sensitivity(data, options):
    query = data.draw(queries(100, most_people=3, **options))
    others = query.match_keys[query.token_indexes] != query.match_keys[query.token_indexes[0]]
    without = replace(
        query,
        token_indexes=query.token_indexes[others],
        is_trigger=query.is_trigger[others],
        payload=query.payload[others],
    )
    more, less = private_figures(query), private_figures(without)
    for figure in query.parameters.figures:
        change = np.subtract(more[figure.name], less[figure.name])
        assert np.abs(change).sum() <= figure.sensitivity


def ad(key, expiry=9, click=0):
    return {"breakdown": key, "expiry": expiry, "click": click, "active": 1}


def sale(value, time=5, key=0):
    return {"value": value, "time": time, "breakdown": key}


def one_person(events, **options):
    parameters = exact(**{"cap": 10, "breakdowns": 3, "value_bits": 32, "time_bits": 4} | options)
    layout, is_trigger = PayloadLayout.of(parameters), np.array(["value" in e for e in events])
    columns = {
        name: np.array([event.get(name, 0) for event in events], np.uint64)
        for name in {*layout.source, *layout.trigger}
    }
    payload = layout.pack(is_trigger, columns, columns)
    tokens = np.zeros(len(events), np.int32)
    return ClearQuery(parameters, np.ones(1, np.uint64), tokens, is_trigger, payload)


@pytest.mark.parametrize(
    ("events", "options", "totals"),
    [
        ([sale(1), ad(0), ad(1), sale(4)], {"first_touch": True}, [4, 0, 0]),
        ([ad(0, expiry=4), ad(1), sale(4)], {"first_touch": True}, [0, 0, 0]),
        ([ad(0), ad(1, expiry=4), ad(2), ad(2), ad(0), sale(99)], {"touches": 4}, [40, 0, 80]),
        ([ad(0, click=1), ad(1), sale(4)], {"clicks_first": True}, [4, 0, 0]),
        ([ad(0, 4, click=1), ad(1), sale(4)], {"clicks_first": True}, [0, 4, 0]),
        ([ad(0), sale(20), ad(1), sale(10)], {"proportional": True}, [6, 3, 0]),
        ([ad(0), sale(7), ad(1), sale(3)], {"proportional": True}, [7, 3, 0]),
        ([ad(1), sale(2, key=1), sale(3)], {"trigger_breakdowns": 2}, [0, 0, 3, 2, 0, 0]),
        ([sale(1), ad(1), sale(0), ad(2), sale(9)], OPTIONS["people"], [0, 0, 9, 0, 1, 0]),
        (
            [ad(0), sale(1), sale(1), ad(2), sale(1), sale(1)],
            OPTIONS["conversions"],
            [2, 0, 2, 2, 0, 1],
        ),
        ([ad(0), sale(9)], OPTIONS["capped people"], [9, 0, 0, 0]),
        ([ad(0), sale(9), sale(1), sale(5)], OPTIONS["capped people"], [10, 0, 0, 1]),
        (
            [ad(0), sale(MAX_AMOUNT), ad(1), sale(MAX_AMOUNT)],
            {"proportional": True, "cap": MAX_AMOUNT},
            [MAX_AMOUNT // 2, MAX_AMOUNT // 2, 0],
        ),
    ],
)
def test_worked_examples(events, options, totals):
    query = one_person(events, **options)
    assert private_totals(query) == query.totals() == totals


def test_each_figure_has_the_noise_of_its_own_sensitivity_and_part():
    query = one_person([ad(0)], breakdowns=5000, touches=3, conversions_cap=2)
    parts = {"epsilon_units": epsilon_units(4), "conversions_epsilon_units": epsilon_units(1)}
    parameters = QueryParameters(**query.parameters.model_dump() | parts)
    noise = private_figures(replace(query, parameters=parameters))
    for name, scale in (("value", 6 * 10 / 3), ("conversions", 6 * 2 / 1)):
        assert np.std(noise[name]) == pytest.approx(dlaplace.std(1 / scale), rel=0.1)
