import pytest
from scipy.stats import dlaplace

from report_collector.noise import noise_margin


@pytest.mark.parametrize("cap", [1, 2, 7, 10_000, 2**32 - 1])
@pytest.mark.parametrize("epsilon", [0.01, 1, 3.6, 3.7, 500])
def test_the_margin_is_the_least_that_covers_95_percent(cap, epsilon):
    margin, noise = noise_margin(cap, round(epsilon * 10**6)), dlaplace(epsilon / cap)
    assert 2 * noise.cdf(-margin - 1) <= 0.05
    assert margin == 0 or 2 * noise.cdf(-margin) > 0.05
