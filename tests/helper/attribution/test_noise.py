from fractions import Fraction
from math import ceil, exp, log, log2

import numpy as np
import pytest
from scipy.stats import chisquare, dlaplace

from helper.attribution.noise import Coins, add_noise
from helper.audit.clear_text import ClearQuery, SharedQuery
from helper.audit.trio import reconstruct, run_trio
from protos.errors import VerificationFailed
from protos.parameters import MAX_AMOUNT, MAX_BREAKDOWNS, QueryParameters
from tests.support.shares import FEWEST_GATES, as_job


def noised_empty_histogram(cap, epsilon_units, buckets):
    parameters = QueryParameters(
        site="shop.example", epsilon_units=epsilon_units, cap=cap, breakdowns=buckets, value_bits=1
    )
    none = np.zeros(0, np.int32)
    query = ClearQuery(
        parameters, none.astype(np.uint64), none, none.astype(bool), np.zeros((0, 1), np.uint64)
    )
    return reconstruct(run_trio(SharedQuery(query)))[:, 0].view(np.int64)


def fit(noise, scale):
    law = dlaplace(1 / scale)
    edges = np.unique(np.round(np.linspace(-5, 5, 41) * scale))
    observed = np.bincount(np.searchsorted(edges, noise), minlength=len(edges) + 1)
    return chisquare(observed, np.diff([0, *law.cdf(edges), 1]) * len(noise)).pvalue


@pytest.mark.parametrize(
    ("cap", "epsilon"), [(1, 2), (1, 1), (3, 0.5), (5000, 1), (MAX_AMOUNT, 0.01)]
)
def test_empty_buckets_get_discrete_laplace_noise(cap, epsilon):
    noise = noised_empty_histogram(cap, int(epsilon * 10**6), 20_000)
    assert noise.min() < 0 < noise.max()
    assert fit(noise, cap / epsilon) > 1e-6
    assert fit(noise, 1.2 * cap / epsilon) < 1e-6


@pytest.mark.parametrize("total", [1, 2**62 - 1])
def test_noise_is_added_to_the_total(total):
    job = as_job(lambda x: add_noise(x, Fraction(10), 5000), ([total] * 5000, total.bit_length()))
    noised = reconstruct(run_trio(job, FEWEST_GATES))[:, 0].view(np.int64)
    assert fit(noised - total, 10) > 1e-6


@pytest.mark.parametrize("buckets", [1, 256, MAX_BREAKDOWNS])
@pytest.mark.parametrize("scale", [Fraction(1, 40), Fraction(5000), Fraction(MAX_AMOUNT * 10**6)])
def test_coins_have_the_digits_and_precision_that_the_bound_needs(scale, buckets):
    coins = Coins.for_noise(scale, buckets)
    digits = ceil(log2(scale * log(2) * (65 + log2(2 * buckets))))
    assert len(coins.thresholds) == digits + 1 < 62
    assert coins.precision == 65 + ceil(log2(2 * buckets * digits))
    q = exp(-1 / scale)
    assert coins.thresholds[0] / 2**coins.precision == pytest.approx(2 * q / (1 + q), rel=1e-3)


def test_negligible_noise_needs_no_coins():
    assert Coins.for_noise(Fraction(1, 47), 1).thresholds == ()
    assert Coins.for_noise(Fraction(1, 45), 1).thresholds != ()


def test_helpers_must_agree_on_the_coins():
    job = as_job(lambda x: add_noise(x, Fraction(10 + x.session.position // 2), 1), ([1], 1))
    with pytest.raises(VerificationFailed, match="differs on the noise"):
        run_trio(job)
