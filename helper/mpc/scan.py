"""Running totals down a table, for any associative way of combining rows. Opens nothing."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from helper.mpc.bit_kernels import Indexes
from helper.mpc.circuits import add, any_bit, carry_save, equal
from helper.mpc.crossing import end_to_end, row_above, tell_all, total_rows, upside_down
from helper.mpc.planes import in_order, write_rows
from helper.mpc.shares import Shares, join
from protos.payload import SharePair

Combine = Callable[[Shares, Shares], Shares]
Steps = Iterator[tuple[Indexes, Indexes]]  # earlier rows, and the later rows that take them in

# With this share of a round's worth of gates in rows, spare gates are cheaper than more levels.
_FEW_ROWS_PER_ROUND_GATE = 1 / 100
# Below this many, a sum is cheaper as two numbers whose carries are settled once, at the end.
_CARRY_SAVE_ROWS_PER_ROUND_GATE = 2


def scan(column: Shares, combine: Combine) -> Shares:
    """Row i becomes row 0 + ... + row i, where earlier + later is `combine(earlier, later)`.

    Brent and Kung's two steps a row while rows are many, and Sklansky's few levels at the top.
    There the shard's last row holds its total, and the shards before it send their carry.
    """
    session, width, rows, table = column.session, column.width, column.rows, column.to_table()
    del column
    levels = [range(rows)]
    while len(levels[-1]) > max(session.costs.round_gates * _FEW_ROWS_PER_ROUND_GATE, 2):
        levels.append(_pairs(levels[-1])[1])

    def take(table: SharePair, steps: Steps) -> None:
        for earlier, later in steps:
            total = combine(*(session.gather(table, width, each) for each in (earlier, later)))
            write_rows(table.left, later, total.left)
            write_rows(table.right, later, total.right)

    take(table, _upwards(levels))
    last, aside = (
        table[_indexes(levels[0][-1:])],
        session.shards.set_aside([table.left, table.right]),
    )
    del table
    totals = tell_all(session, last.left, last.right)[: session.shards.index]
    # Their totals go below this shard's rows, where the last becomes the carry.
    table = SharePair(*(np.require(s, requirements="W") for s in end_to_end([aside(), *totals])))
    carry = range(rows, len(table))
    take(table, chain(_sklansky(carry), _downwards(levels, carry[-1:])))
    return session.gather(table, width, in_order(rows))


def _pairs(rows: range) -> tuple[range, range]:
    """Every other row, and those that follow them. The very first may be a follower too."""
    return rows[len(rows) % 2 :: 2], rows[1 - len(rows) % 2 :: 2]


def _upwards(levels: list[range]) -> Steps:
    for rows in levels[:-1]:
        firsts, seconds = _pairs(rows)
        yield _indexes(firsts), _indexes(seconds[len(rows) % 2 :])
    yield from _sklansky(levels[-1])


def _sklansky(rows: range) -> Steps:
    places, indexes = np.arange(len(rows)), _indexes(rows)
    for level in range(max(len(rows) - 1, 0).bit_length()):
        upper = np.flatnonzero(places >> level & 1)
        yield indexes[(upper >> level << level) - 1], indexes[upper]


def _downwards(levels: list[range], carry: range) -> Steps:
    """`carry` is one row, or none at the top of the whole table."""
    if carry:
        yield _indexes(carry).repeat(len(levels[-1])), _indexes(levels[-1])
    for rows in reversed(levels[:-1]):
        firsts, seconds = _pairs(rows)
        above = np.concatenate([_indexes(carry), _indexes(seconds[:-1])])[-len(firsts) :]
        yield above, _indexes(firsts[len(firsts) - len(above) :])


def _indexes(rows: range) -> Indexes:
    return np.arange(rows.start, rows.stop, rows.step, dtype=np.int32)


def same_as_row_above(column: Shares) -> Shares:
    """1 where a row equals the one before it. Always 0 in the first row."""
    marked = join(column, column.session.constant(1, 1, column.rows))
    return equal(marked, row_above(marked))


def carry_down(values: Shares, inherits: Shares) -> Shares:
    """A row that inherits gets the value of the nearest row above it that doesn't."""

    def combine(earlier: Shares, later: Shares) -> Shares:
        return later ^ (later[0] & (earlier ^ later))

    return scan(join(inherits, values), combine)[1:]


def last_in_run(values: Shares, continues: Shares) -> Shares:
    """Each row gets the value of its run's last row. A run starts wherever `continues` is 0."""
    flipped = upside_down(join(continues, values))
    return upside_down(carry_down(flipped[1:], inherits=row_above(flipped[0])))


def running_sum(values: Shares) -> Shares:
    """Modulo 2 ** width."""
    session, width = values.session, values.width
    rows_a_shard = total_rows(values) // session.shards.count  # all shards must choose alike
    if rows_a_shard > _CARRY_SAVE_ROWS_PER_ROUND_GATE * session.costs.round_gates:
        return scan(values, lambda earlier, later: add(earlier, later)[:-1])

    def combine(earlier: Shares, later: Shares) -> Shares:
        return join(*carry_save(*earlier.split(width, width), *later.split(width, width)))

    return add(*scan(values.resized(2 * width), combine).split(width, width))[:-1]


def running_sum_in_runs(values: Shares, continues: Shares) -> tuple[Shares, Shares]:
    """A sum that starts again wherever `continues` is 0, and whether it has overflowed."""

    def combine(earlier: Shares, later: Shares) -> Shares:
        carried = later[0] & earlier
        total = add(carried[2:], later[2:])
        return join(carried[0], any_bit(join(carried[1], later[1], total[-1])), total[:-1])

    sums = scan(join(continues.resized(2), values), combine)
    return sums[2:], sums[1]
