"""Each step that crosses shards, on shards of any sizes."""

import tracemalloc
from collections import Counter
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from helper.audit.trio import crew_of, run_trio, trio_outcomes
from helper.audit.wiretap import tapped, with_bit_flipped
from helper.mpc.crossing import last_rows, meet, row_above, row_numbers, stack
from helper.mpc.progress import unwatched
from helper.mpc.scan import carry_down, last_in_run, running_sum
from helper.mpc.shares import join
from helper.mpc.shuffle import keep, shuffle
from helper.mpc.sort import stable_sort
from helper.service.workers.spill import Spill
from tests.support.shares import any_costs, as_job, column, compute, cuts_in, row_counts

tables = row_counts.flatmap(lambda rows: st.tuples(column(9, rows), cuts_in(rows)))


@given(tables, st.sets(st.integers(1, 200)), any_costs)
def test_scans_carry_from_shard_to_shard(table, starts, costs):
    values, cuts = table
    rows, starts = range(len(values)), starts | {0, len(values)}

    def scans(x, continues):
        return join(
            row_above(x),
            carry_down(x, continues),
            running_sum(x),
            row_numbers(x).resized(9),
        )

    columns = (values, 9), ([row not in starts for row in rows], 1)
    firsts = [values[max(start for start in starts if start <= row)] for row in rows]
    expected = zip([0, *values], firsts, accumulate(values), rows, strict=False)
    assert compute(scans, *columns, costs=costs, cuts=cuts) == [
        above | first << 9 | total % 512 << 18 | row << 27 for above, first, total, row in expected
    ]
    lasts = [values[min(start for start in starts if start > row) - 1] for row in rows]
    assert compute(last_in_run, *columns, costs=costs, cuts=cuts) == lasts


@given(tables, any_costs)
def test_rows_are_sorted_kept_and_stacked_across_shards(table, costs):
    values, cuts = table

    def private(function):
        return compute(function, (values, 9), costs=costs, cuts=cuts)

    def sort_and_put_back(keys):
        ordered = stable_sort(keys)
        return stack(ordered.keys, ordered.put_back(ordered.keys))

    assert private(sort_and_put_back) == sorted(values) + values
    assert sorted(private(lambda x: keep(x, x[0]))) == sorted(v for v in values if v & 1)
    assert private(lambda x: last_rows(x, len(values) // 2)) == values[(len(values) + 1) // 2 :]


def test_a_shuffle_across_shards_is_uniform():
    shuffles = compute(lambda x: stack(*(shuffle(x) for _ in range(90))), ([0, 1, 2], 2), cuts=[1])
    seen = Counter(zip(shuffles[::3], shuffles[1::3], shuffles[2::3], strict=True))
    assert len(seen) == 6
    assert chisquare(list(seen.values())).pvalue > 1e-6


def test_no_two_shards_or_jobs_have_the_same_keys():
    def draw(session, inputs, progress):
        return [session.random(1, 64).left, session.random_in_all_shards(1, 64).left]

    def two_jobs(session):
        with crew_of(session, 3) as crew:
            return np.array([list(crew.run(draw, [[]] * 3, unwatched)) for _ in range(2)])

    for drawn in run_trio(two_jobs):
        assert len(np.unique(drawn[:, :, 0])) == 6
        assert [len(np.unique(each)) for each in (*drawn[:, :, 1], drawn[:, :, 1])] == [1, 1, 2]


def test_a_pass_has_one_barrier_and_one_verdict():
    steps = []

    def tap(sender, receiver, frame):
        if (sender, receiver) == (0, 1):
            steps.append(frame.step)
        return [frame]

    def shuffle_and_open(table):
        table = shuffle(table)
        table.session.open("next", table)
        return table

    trio_outcomes(as_job(shuffle_and_open, (range(9), 4), cuts=[3, 6]), wrap=tapped(tap))
    order = [
        s.split()[-1]
        for s in steps
        if s in ("shuffle barrier", "shuffle key", "shuffle check", "next")
    ]
    assert order == (["barrier"] * 3 + ["key", "check"] * 3) * 3 + ["next"] * 3


@pytest.mark.parametrize("cheat", [0, 1])
def test_the_third_helper_takes_a_size_only_from_both_of_the_pair(cheat):
    def tap(sender, receiver, frame):
        return [
            with_bit_flipped(frame, 24)
            if (sender, frame.step) == (cheat, "shuffle size")
            else frame
        ]

    outcomes = trio_outcomes(as_job(shuffle, (range(9), 4), cuts=[4]), wrap=tapped(tap))
    assert "differ on a size" in str(outcomes[2])


@pytest.mark.parametrize("shards", [2, 16])
def test_only_the_running_shard_is_in_memory(shards, tmp_path):
    shard_bytes = 2 * 64 * 2**16 // 8

    def hold_shares(session, inputs, progress):
        shares = session.random(64, 2**16)
        checksum = shares.left.sum()
        meet(session)
        assert shares.left.sum() == checksum
        return []

    def job(session):
        with (
            Spill(tmp_path / str(session.position)) as spill,
            crew_of(session, shards, spill) as crew,
        ):
            crew.run(hold_shares, [[]] * shards, unwatched)

    tracemalloc.start()
    try:
        run_trio(job)
        assert shard_bytes < tracemalloc.get_traced_memory()[1] < 3 * 2 * shard_bytes
    finally:
        tracemalloc.stop()
