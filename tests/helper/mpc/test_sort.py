from collections import Counter
from functools import partial
from math import lgamma, log

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.stats import chisquare

from helper.audit.trio import NEARBY, trio_outcomes
from helper.audit.wiretap import tapped
from helper.mpc.sample_sort import sample_sort
from helper.mpc.shares import join
from helper.mpc.shuffle import keep, place, shuffle
from helper.mpc.sort import stable_sort
from protos.errors import VerificationFailed
from tests.support.shares import FEWEST_GATES, any_costs, as_job, column, compute, row_counts


def sort_in_the_clear(rows, level_cost, seed=0):
    keys, levels = np.random.default_rng(seed).permutation(rows), []

    def is_greater(members, these, those):
        levels.append(len(these))
        return keys[members[these]] > keys[members[those]]

    order = sample_sort(rows, lambda members: partial(is_greater, members), level_cost)
    assert np.array_equal(keys[order], np.arange(rows))
    return levels


@given(st.integers(0, 30_000), st.sampled_from([0, 100, 30_000, 1_000_000]), st.integers(0, 99))
def test_sample_sort_sorts(rows, level_cost, seed):
    assert all(sort_in_the_clear(rows, level_cost, seed))


def test_sample_sort_is_near_the_fewest_comparisons_in_few_levels():
    rows = 200_000
    levels = sort_in_the_clear(rows, 30_000)
    assert sum(levels) < 1.3 * lgamma(rows + 1) / log(2)
    assert len(levels) < 2 * log(rows, 2)


@given(row_counts.flatmap(lambda rows: column(64, rows)), any_costs)
@example([], NEARBY)
@example([7], NEARBY)
@example([2**64 - 1] * 63, FEWEST_GATES)
@example(list(range(64, 0, -1)), FEWEST_GATES)
@example([i % 3 << 62 for i in range(65)], NEARBY)
def test_stable_sort(keys, costs):
    def sort_and_put_back(keys, values):
        ordered = stable_sort(keys, values)
        return join(ordered.keys, ordered.values, ordered.put_back(ordered.keys))

    rows = range(len(keys))
    result = compute(sort_and_put_back, (keys, 64), (rows, 8), costs=costs)
    order = sorted(rows, key=keys.__getitem__)
    assert result == [keys[i] | i << 64 | keys[row] << 72 for row, i in enumerate(order)]


@given(row_counts.flatmap(lambda rows: column(70, rows)))
def test_shuffle_and_keep_lose_no_row(rows):
    assert sorted(compute(shuffle, (rows, 70))) == sorted(rows)
    odd = compute(lambda table: keep(table, table[0]), (rows, 70))
    assert sorted(odd) == sorted(row for row in rows if row & 1)


def test_shuffle_is_uniform():
    shuffles = compute(lambda rows: join(*(shuffle(rows) for _ in range(240))), ([0, 1, 2], 2))
    seen = Counter(tuple(row >> 2 * i & 3 for row in shuffles) for i in range(240))
    assert len(seen) == 6
    assert chisquare(list(seen.values())).pvalue > 1e-6


@pytest.mark.parametrize("positions", [[0, 0, 1], [0, 1, 3]])
def test_place_refuses_what_is_not_a_permutation(positions):
    with pytest.raises(VerificationFailed, match="not a permutation"):
        compute(place, ([1, 2, 3], 2), (positions, 2))


def test_each_helper_is_left_out_of_one_permutation():
    pairs = []

    def tap(sender, receiver, frame):
        if frame.step == "shuffle rows":
            pairs.append({sender, receiver})
        return [frame]

    trio_outcomes(as_job(shuffle, ([1, 2, 3], 2)), wrap=tapped(tap))
    assert pairs == [{0, 1}, {0, 1}, {1, 2}, {1, 2}, {2, 0}, {2, 0}]
