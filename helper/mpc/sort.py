"""A stable sort by secret keys, after Hamada, Kikuchi, Ikarashi, Chida and Takahashi (ICISC 2012).

Each key is extended by its row's number, which makes the keys distinct, and the rows are shuffled.

Opens: the outcome of each comparison. For distinct keys in a secret, uniformly random order,
those outcomes describe a uniformly random permutation, whatever the keys are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import log2

import numpy as np
from numpy.typing import NDArray

from helper.mpc.bit_kernels import Indexes
from helper.mpc.circuits import greater
from helper.mpc.costs import Costs
from helper.mpc.crossing import deal, dealt, end_to_end, row_numbers, tell_all
from helper.mpc.planes import in_order, index_bits
from helper.mpc.sample_sort import places_among, sample_sort
from helper.mpc.session import Session
from helper.mpc.shards import Parcel
from helper.mpc.shares import Shares, join, widths
from helper.mpc.shuffle import place, shuffle
from protos.payload import SharePair

# About what one level of comparisons takes, with its proof and its opening.
_ROUNDS_PER_LEVEL = 20
_SHUFFLE_GATES_PER_ROW = 300
_SAMPLE_A_SHARD = 1024  # leaves the shards' sizes with a standard deviation of 3%


@dataclass(frozen=True)
class Sorted:
    keys: Shares
    values: Shares
    origins: Shares  # the row that each sorted row came from

    def put_back(self, column: Shares) -> Shares:
        """Return a column of the sorted rows to the order before the sort."""
        return place(column, self.origins)


def stable_sort(
    keys: Shares, values: Shares | None = None, progress: Callable[[float], None] | None = None
) -> Sorted:
    values = keys[:0] if values is None else values
    origins = row_numbers(keys)
    fields, key_width = widths([origins, keys, values]), origins.width + keys.width
    table = shuffle(join(origins, keys, values))
    del origins, keys, values
    if table.session.shards.count > 1:
        table = _in_ranges_of_keys(table, key_width)
    origins, keys, values = _sort_shard(table, key_width, progress).split(*fields)
    return Sorted(keys, values, origins)


def _in_ranges_of_keys(table: Shares, key_width: int) -> Shares:
    """The first partition, which gives each shard a bucket. Its pivots are evenly spaced in a
    sample, and in a shuffled table any rows are one."""
    session, count = table.session, table.session.shards.count
    sampled = in_order(min(table.rows, _SAMPLE_A_SHARD))
    _deal(table[:key_width].take(sampled), np.zeros_like(sampled))  # the first shard sorts it
    sample = _sort_shard(_dealt(session, key_width), key_width).to_table()
    own = sample[np.arange(1, count if len(sample) else 1) * len(sample) // count]
    pivots = end_to_end(tell_all(session, own.left, own.right))
    _deal(table, _places_among(pivots, table[:key_width]))
    return _dealt(session, table.width)


def _places_among(pivots: Parcel, keys: Shares) -> Indexes:
    rows, comparer = keys.to_table(), _Comparer(keys.session, keys.width)
    members = SharePair(*end_to_end([pivots, [rows.left, rows.right]]))
    is_greater = partial(comparer.is_greater, members)
    return places_among(len(pivots[0]), keys.rows, is_greater, comparer.level_cost)


def _deal(table: Shares, shard_of_row: Indexes) -> None:
    rows = table.to_table()
    deal(table.session, shard_of_row, rows.left, rows.right)


def _dealt(session: Session, width: int) -> Shares:
    rows = SharePair(*dealt(session))
    return session.gather(rows, width, in_order(len(rows)))


def _sort_shard(
    table: Shares, key_width: int, progress: Callable[[float], None] | None = None
) -> Shares:
    rows, comparer, compared = table.to_table(), _Comparer(table.session, key_width), 0

    def is_greater(members: SharePair, these: Indexes, those: Indexes) -> NDArray[np.bool_]:
        nonlocal compared
        outcomes = comparer.is_greater(members, these, those)
        compared += len(these)
        if progress is not None:
            progress(min(1.0, compared / (len(rows) * (log2(len(rows)) + 2))))
        return outcomes

    order = sample_sort(
        len(rows), lambda each: partial(is_greater, rows[each]), comparer.level_cost
    )
    return table.session.gather(rows, table.width, order)


@dataclass(frozen=True)
class _Comparer:
    session: Session
    key_width: int

    @property
    def level_cost(self) -> int:
        return _ROUNDS_PER_LEVEL * self.session.costs.round_gates // (2 * self.key_width)

    def is_greater(self, members: SharePair, these: Indexes, those: Indexes) -> NDArray[np.bool_]:
        session, outcomes = self.session, []
        pieces = -(-len(these) // session.costs.circuit_rows)
        for a, b in zip(np.array_split(these, pieces), np.array_split(those, pieces), strict=True):
            wins = greater(*(session.gather(members, self.key_width, chosen) for chosen in (a, b)))
            outcomes.append(session.open_flags("comparisons", wins))
        return np.concatenate(outcomes)


def sort_cost(rows: int, key_bits: int, costs: Costs) -> int:
    """Roughly what a sort and putting its rows back cost, in gates."""
    depth = index_bits(rows)
    comparisons, levels = rows * (depth + 2), depth * 3 // 2
    return costs.of(
        comparisons * (key_bits + depth) + rows * _SHUFFLE_GATES_PER_ROW, levels * _ROUNDS_PER_LEVEL
    )
