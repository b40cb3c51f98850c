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
from helper.mpc.planes import index_bits
from helper.mpc.sample_sort import sample_sort
from helper.mpc.shares import Shares, join
from helper.mpc.shuffle import place, shuffle
from protos.payload import SharePair

# About what one level of comparisons takes, with its proof and its opening.
_ROUNDS_PER_LEVEL = 20
_SHUFFLE_GATES_PER_ROW = 300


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
    session, rows = keys.session, keys.rows
    values = keys[:0] if values is None else values
    origins = session.row_numbers(rows)
    table = shuffle(join(origins, keys, values)).to_table()
    key_width = origins.width + keys.width
    compared = 0

    def is_greater(members: SharePair, these: Indexes, those: Indexes) -> NDArray[np.bool_]:
        nonlocal compared
        pieces, outcomes = -(-len(these) // session.costs.circuit_rows), []
        for a, b in zip(np.array_split(these, pieces), np.array_split(those, pieces), strict=True):
            wins = greater(*(session.gather(members, key_width, chosen) for chosen in (a, b)))
            outcomes.append(session.open_flags("comparisons", wins))
        compared += len(these)
        if progress is not None:
            progress(min(1.0, compared / (rows * (log2(rows) + 2))))
        return np.concatenate(outcomes)

    level_cost = _ROUNDS_PER_LEVEL * session.costs.round_gates // (2 * key_width)
    order = sample_sort(rows, lambda members: partial(is_greater, table[members]), level_cost)
    ordered = session.gather(table, key_width + values.width, order)
    origins, keys, values = ordered.split(origins.width, keys.width, values.width)
    return Sorted(keys, values, origins)


def sort_cost(rows: int, key_bits: int, costs: Costs) -> int:
    """Roughly what a sort and putting its rows back cost, in gates."""
    depth = index_bits(rows)
    comparisons, levels = rows * (depth + 2), depth * 3 // 2
    return costs.of(
        comparisons * (key_bits + depth) + rows * _SHUFFLE_GATES_PER_ROW, levels * _ROUNDS_PER_LEVEL
    )
