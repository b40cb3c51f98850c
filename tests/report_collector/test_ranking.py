from decimal import Decimal

import numpy as np
import pytest

from report_collector.figures import Analysis
from report_collector.result import Measure
from tests.support.results import discrete_laplace, result_of

SCALE = 100  # of result_of's noise


def same_size(totals):
    return totals, np.full(len(totals), 5000)


def campaigns(chance, rows):
    impressions = np.ceil(chance.lognormal(3, 1, rows))
    return impressions * chance.gamma(4, 0.2, rows), impressions


WORLDS = {
    "nothing works": lambda chance, rows: same_size(np.zeros(rows)),
    "all are equal": lambda chance, rows: same_size(np.full(rows, 100 * SCALE)),
    "evenly spread": lambda chance, rows: same_size(chance.uniform(0, 4 * SCALE, rows)),
    "skewed": lambda chance, rows: same_size(chance.exponential(SCALE, rows)),
    "campaigns of many sizes": campaigns,
}


def noised(chance, truth, impressions):
    totals = truth + discrete_laplace(chance, SCALE, len(truth))
    return Analysis(result_of(totals, ["x"] * len(truth), impressions))


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("rows", [7, 100, pytest.param(5000, marks=pytest.mark.full)])
def test_the_corrected_top_row_has_at_most_half_the_raw_ones_bias(world, rows):
    chance, errors = np.random.default_rng(1), []
    for _ in range(120):
        truth, impressions = (part.astype(np.int64) for part in WORLDS[world](chance, rows))
        analysis = noised(chance, truth, impressions)
        top, totals = analysis.order[0], analysis.result.measures[0].totals
        errors.append([totals[top] - truth[top], analysis.corrected[top] - truth[top]])
    raw_bias, corrected_bias = np.mean(errors, axis=0)
    assert raw_bias > SCALE / 2
    assert abs(corrected_bias) <= raw_bias / 2


@pytest.mark.parametrize("measure", ["value", "count"])
@pytest.mark.parametrize(("cap", "epsilon"), [(100, 1), (5000, 0.25)])
def test_every_interval_covers_the_truth_95_times_in_100(measure, cap, epsilon):
    chance, rows = np.random.default_rng(2), 40_000
    truth = np.ceil(chance.exponential(5 * cap / epsilon, rows)).astype(np.int64)
    impressions, spend = chance.integers(10**3, 10**4, rows), chance.uniform(1, 500, rows)
    totals = truth + discrete_laplace(chance, cap / epsilon, rows)
    measures = (Measure(measure, Decimal("0.01"), cap, int(epsilon * 10**6), totals),)
    analysis = Analysis(result_of(totals, None, impressions, spend, measures=measures))
    amounts = truth * 0.01
    truths = {"value": truth} | (
        {"roas": amounts / spend}
        if measure == "value"
        else {"conversion_rate": amounts / impressions, "cost_per_conversion": spend / amounts}
    )
    intervals = {figure.name: figure.interval for figure in analysis.figures if figure.interval}
    assert intervals.keys() == truths.keys()
    for name, (low, high) in intervals.items():
        assert np.mean((low <= truths[name]) & (truths[name] <= high)) == pytest.approx(
            0.95, abs=0.004
        )


def test_rows_well_clear_of_each_other_keep_their_raw_totals():
    totals = [10**15 + 1, 50_021, 20_003]
    assert Analysis(result_of(totals, impressions=10**14)).corrected.tolist() == totals


def test_a_lucky_row_with_few_impressions_ranks_below_a_solid_one():
    analysis = Analysis(result_of([650, 600], impressions=[2, 1000]))
    assert analysis.order.tolist() == [1, 0]
    assert analysis.mostly_noise.tolist() == [True, False]


def test_among_many_empty_rows_only_the_real_one_escapes_the_noise_mark():
    truth = np.r_[30 * SCALE, np.zeros(2000, np.int64)]
    analysis = noised(np.random.default_rng(3), truth, 1000)
    assert (analysis.result.measures[0].interval[0] > 0).sum() > 30
    assert np.flatnonzero(~analysis.mostly_noise).tolist() == [0]


def test_without_noise_nothing_is_corrected_or_marked():
    measures = (Measure("value", Decimal(1), 100, 10**18, np.array([0, 5, 6])),)
    analysis = Analysis(result_of([0] * 3, measures=measures))
    assert analysis.corrected.tolist() == [0, 5, 6]
    assert not analysis.mostly_noise.any()
