from fractions import Fraction

import numpy as np
import pytest

from helper.audit import noise_tests


@pytest.mark.parametrize("quick", [True, pytest.param(False, marks=pytest.mark.full)])
def test_the_noise_passes_and_every_planted_fault_is_found(quick):
    findings = list(noise_tests.findings(quick))
    assert [finding for finding in findings if not finding.passed] == []
    tests = [finding for finding in findings if not finding.name.startswith("planted")]
    assert 0 < len(tests) * noise_tests.LEVEL < 4e-4


@pytest.mark.parametrize(
    ("spoil", "passes"),
    [
        (lambda noise: noise, True),
        (abs, False),
        (lambda noise: noise | 1, False),
        (lambda noise: noise.clip(-30_000, 30_000), False),
        (lambda noise: noise * 9 // 10, False),
    ],
    ids=["sound", "one-sided", "stuck digit", "cut tails", "a tenth too narrow"],
)
def test_the_fit_judges_noise_from_an_independent_sampler(spoil, passes):
    ones, others = np.random.default_rng(1).geometric(-np.expm1(-1e-4), (2, 20_000))
    assert noise_tests._fit("", spoil(ones - others), Fraction(10**4)).passed == passes
