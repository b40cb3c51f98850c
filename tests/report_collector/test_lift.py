from decimal import Decimal

import numpy as np
import pytest

from report_collector import Lift, Measure
from tests.support.results import discrete_laplace

STUDIES = 8000


def lift_of(control, test, sizes, cap=1, epsilon=1):
    totals = np.array([control, test], np.int64)
    return Lift.of(Measure("conversions", Decimal(1), cap, int(epsilon * 10**6), totals), *sizes)


@pytest.mark.parametrize(
    ("sizes", "rates", "cap", "each", "epsilon"),
    [
        pytest.param((50_000, 50_000), (0.02, 0.025), 1, 1, 1, id="sampling dominates"),
        pytest.param((2000, 2000), (0.02, 0.03), 1, 1, 0.02, id="noise dominates"),
        pytest.param((5000, 5000), (0.04, 0.05), 1, 1, 0.1, id="both alike"),
        pytest.param((1000, 19_000), (0.01, 0.012), 1, 1, 0.3, id="small holdout"),
        pytest.param((300, 300), (0.002, 0.01), 1, 1, 5, id="rare"),
        pytest.param((1000, 1000), (0.5, 0.5), 1, 1, 50, id="no effect"),
        pytest.param((8000, 8000), (0.03, 0.04), 5, 5, 1, id="all at the cap"),
        pytest.param((8000, 8000), (0.03, 0.04), 5, 2, 1, id="below the cap"),
    ],
)
def test_the_interval_covers_a_known_effect(sizes, rates, cap, each, epsilon):
    chance = np.random.default_rng(7)
    totals = each * chance.binomial(sizes, rates, (STUDIES, 2))
    totals += discrete_laplace(chance, cap / epsilon, 2 * STUDIES).reshape(-1, 2)
    effect = each * sizes[1] * (rates[1] - rates[0])
    lifts = [lift_of(*pair, sizes, cap, epsilon) for pair in totals.tolist()]
    assert np.mean([lift.low <= effect <= lift.high for lift in lifts]) >= 0.95

    # Nor is it much wider than it has to be.
    estimates = np.array([float(lift.incremental) for lift in lifts])
    assert estimates.mean() == pytest.approx(effect, abs=4 * estimates.std() / STUDIES**0.5)
    widths = [float(lift.high - lift.low) for lift in lifts]
    assert np.median(widths) < 2 * 1.96 * estimates.std() * 1.7


def test_totals_that_noise_made_impossible_still_get_an_interval():
    lift = lift_of(-40, 500, (10, 20), epsilon=0.01)
    assert lift.incremental == 580
    assert lift.low < 0 < lift.high
