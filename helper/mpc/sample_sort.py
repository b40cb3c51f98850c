"""A sample sort that asks for its comparisons in a few large batches, called levels.

It sees only row numbers and outcomes, which are public. The rows are already in random order, so
the first few of a bucket serve as its pivots. They are ranked by comparing all pairs, the other
rows find their place among them by binary search, and the same is then done in all the new
buckets at once.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from helper.mpc.bit_kernels import Indexes
from helper.mpc.planes import in_order

Comparison = Callable[[Indexes, Indexes], NDArray[np.bool_]]

_ALWAYS_BY_ALL_PAIRS = 5
_LEVELS_SAVED_BY_FINISHING = 3


def sample_sort(
    rows: int, comparison_among: Callable[[Indexes], Comparison], level_cost: int
) -> Indexes:
    """The rows in ascending order. A level costs as much as `level_cost` more comparisons.

    `comparison_among(members)` compares rows by their places in `members`. It can copy them out
    in that order once, and many levels then read memory in sequence.
    """
    order = in_order(rows)
    starts, sizes = np.zeros(1, np.int32), np.full(1, rows, np.int32)
    while (unsorted := np.count_nonzero(sizes > 1)) > 0:
        largest_first = np.argsort(-sizes, kind="stable")[:unsorted]
        starts, sizes = starts[largest_first], sizes[largest_first]
        places = _ranges(starts, sizes)
        members = order[places]
        moves, cuts = _partition(sizes, comparison_among(members), level_cost)
        order[places] = members[moves]
        starts, sizes = places[cuts], np.diff(cuts, append=len(places)).astype(np.int32)
    return order


def places_among(pivots: int, rows: int, is_greater: Comparison, level_cost: int) -> Indexes:
    """The first rows are ascending pivots. For each row after them, how many it is above."""
    full_tree = np.minimum(in_order(2 ** pivots.bit_length() - 1), pivots - 1)  # repeats the last
    low, counts = np.zeros(rows, np.int32), np.full(rows, len(full_tree), np.int32)
    places = _search(pivots + in_order(rows), low, counts, full_tree, is_greater, level_cost)
    return np.minimum(places, pivots)


def _partition(
    sizes: Indexes, is_greater: Comparison, level_cost: int
) -> tuple[Indexes, NDArray[np.intp]]:
    """Split consecutive buckets. Returns the new order, and where each new bucket starts."""
    counts = _pivot_counts(sizes, level_cost)
    starts, first_pivots = _starts(sizes), _starts(counts)
    pivots = _rank_by_all_pairs(_ranges(starts, counts), counts, is_greater)
    others = _ranges(starts + counts, sizes - counts)
    bucket_of_other = np.repeat(in_order(len(sizes)), sizes - counts)
    next_pivot = _search(
        others,
        first_pivots[bucket_of_other],
        counts[bucket_of_other],
        pivots,
        is_greater,
        level_cost,
    )
    # Gaps and pivots take slots in turn. A bucket's last gap stays apart from the next one's first.
    gap_slots = 2 * (next_pivot + bucket_of_other).astype(np.int64)
    pivot_slots = 2 * (np.arange(len(pivots)) + np.repeat(in_order(len(sizes)), counts)) + 1
    # Distinct numbers sort alike at all helpers, whichever algorithm their NumPy picks.
    packed = np.concatenate([gap_slots << 31 | others, pivot_slots << 31 | pivots])
    packed.sort()
    cuts = np.flatnonzero(np.diff(packed >> 31, prepend=-1))
    return (packed & (2**31 - 1)).astype(np.int32), cuts


def _pivot_counts(sizes: Indexes, level_cost: int) -> Indexes:
    """All the rows of a small bucket. Otherwise about the square root of its size, one short of
    a power of two, and more when rows are so few that levels cost more than comparisons."""
    spare = level_cost / int(sizes.sum())  # comparisons a row
    powers = 1 << np.arange(2, 31)
    first_size_for_power = np.ceil(powers[1:] ** 2 / (2 * max(1.0, 2 * spare)))
    counts = powers[np.searchsorted(first_size_for_power, sizes, side="right")] - 1
    is_small = sizes <= max(_ALWAYS_BY_ALL_PAIRS, 2 * _LEVELS_SAVED_BY_FINISHING * spare)
    return np.where(is_small, sizes, np.minimum(counts, sizes)).astype(np.int32)


def _rank_by_all_pairs(rows: Indexes, counts: Indexes, is_greater: Comparison) -> Indexes:
    """Sort consecutive groups of these sizes, in one level."""
    group_start = np.repeat(_starts(counts), counts)
    predecessors = in_order(len(rows)) - group_start
    later, earlier = (
        np.repeat(in_order(len(rows)), predecessors),
        _ranges(group_start, predecessors),
    )
    winners = np.where(is_greater(rows[later], rows[earlier]), later, earlier)
    ranked = np.empty_like(rows)
    ranked[group_start + np.bincount(winners, minlength=len(rows))] = rows
    return ranked


def _search(
    rows: Indexes,
    low: Indexes,
    counts: Indexes,
    pivots: Indexes,
    is_greater: Comparison,
    level_cost: int,
) -> Indexes:
    """Each row's place among its `counts` pivots from `low`. The counts descend, so the rows with
    a pivot at some distance are always the first ones. A level may settle several bits."""
    negated_counts = -counts
    bits_left = int(counts.max(initial=0)).bit_length()
    while bits_left:
        bits = _bits_to_settle(bits_left, len(rows), level_cost)
        bits_left -= bits
        distances = np.arange(1, 1 << bits, dtype=np.int32) << bits_left
        reaches = np.searchsorted(negated_counts, -distances, side="right")
        probes = [pivots[d - 1 :].take(low[:n]) for d, n in zip(distances, reaches, strict=True)]
        outcomes = is_greater(np.concatenate([rows[:n] for n in reaches]), np.concatenate(probes))
        for passed in np.split(outcomes, np.cumsum(reaches[:-1])):
            low[: len(passed)] += passed * np.int32(1 << bits_left)
    return low


def _bits_to_settle(bits_left: int, rows: int, level_cost: int) -> int:
    def cost_of_finishing(bits: int) -> int:
        return -(-bits_left // bits) * (level_cost + rows * ((1 << bits) - 1))

    return min(range(1, bits_left + 1), key=cost_of_finishing)


def _starts(sizes: Indexes) -> Indexes:
    return np.cumsum(sizes, dtype=np.int32) - sizes


def _ranges(starts: Indexes, sizes: Indexes) -> Indexes:
    """range(start, start + size) for each pair, end to end."""
    return np.repeat(starts - _starts(sizes), sizes) + in_order(int(sizes.sum()))
