from decimal import Decimal
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protos.epsilon import MAX_EPSILON_UNITS, epsilon_units
from protos.errors import InvalidInput
from protos.parameters import QueryParameters
from report_collector import cost_model
from report_collector.advice import TokenTotals, advise, parse_target
from report_collector.noise import noise_margin


def advice_for(totals, rows=1, target=None, **changes):
    usual = {"cap": None, "epsilon_units": None, "affordable_units": MAX_EPSILON_UNITS}
    return advise(
        TokenTotals(np.array(totals, np.float64), rows),
        unit=Decimal(1),
        smallest_cap=1,
        target=target and parse_target(target),
        **usual | changes,
    )


@given(st.lists(st.integers(0, 10**6), max_size=30), st.integers(1, 9), st.integers(1, 10**6))
def test_a_recommendation_meets_its_target_and_no_less_epsilon_would(totals, rows, target):
    (best,) = advice_for(totals, rows, target).settings
    cut = sum(max(total - best.cap, 0) for total in totals)
    assert best.cut == cut
    assert best.margin + cut / Decimal(rows) <= target
    if less := epsilon_units(best.epsilon) - 1:
        assert noise_margin(int(best.cap), less) + cut / Decimal(rows) > target


def test_one_huge_buyer_is_cut_when_that_is_cheaper_than_the_noise():
    totals = [100] * 1000 + [10_000]
    assert advice_for(totals, rows=10, target=2000).settings[0].cap == 100
    assert advice_for(totals, rows=10, target=500).settings[0].cap == 10_000


def test_a_target_beyond_the_budget_is_not_met_by_cutting_the_data_away():
    advice = advice_for([100] * 1000, target="0.1%", affordable_units=10**6)
    assert advice.target_error == 100
    assert round(advice.epsilon_for_target) == 3
    assert [(s.cap, s.epsilon, s.margin) for s in advice.settings] == [(100, 1, 300)]


def test_what_the_user_gave_comes_first():
    def names(**given):
        return [setting.name for setting in advice_for([5], **given).settings]

    assert names(cap=9, epsilon_units=1) == ["as given"]
    assert names(cap=9, epsilon_units=1, target=3) == ["as given", "with your cap", "recommended"]
    assert names(cap=9) == ["with your cap", "recommended"]
    assert advice_for([5], epsilon_units=10**6).settings[0].epsilon == 1


@pytest.mark.parametrize("text", ["0", "-1%", "ten", "nan", "1e999"])
def test_a_senseless_target_is_refused(text):
    with pytest.raises(InvalidInput, match="target error"):
        parse_target(text)


def test_expected_cost_grows_with_the_job_and_falls_on_reuse():
    sizes = [0, 500, 10**5, 10**6, 10**7]
    asked = QueryParameters(site="a.example", epsilon_units=1, cap=9, breakdowns=10, value_bits=4)
    jobs = [cost_model.Job(events, events // 6, events // 10, asked) for events in sizes]
    first = [cost_model.first_query(job) for job in jobs]
    for smaller, larger in pairwise(first):
        assert smaller.seconds < larger.seconds
        assert smaller.bytes_between_helpers < larger.bytes_between_helpers
    assert cost_model.further_query(jobs[-1]).seconds < first[-1].seconds / 2
