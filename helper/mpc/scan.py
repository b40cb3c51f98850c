"""Running totals down a table, for any associative way of combining rows. Opens nothing."""

from collections.abc import Callable, Iterator

import numpy as np

from helper.mpc.bit_kernels import Indexes
from helper.mpc.circuits import add, any_bit, carry_save, equal
from helper.mpc.planes import write_rows
from helper.mpc.shares import Shares, join

Combine = Callable[[Shares, Shares], Shares]

# With this share of a round's worth of gates in rows, spare gates are cheaper than more levels.
_FEW_ROWS_PER_ROUND_GATE = 1 / 100
# Below this many, a sum is cheaper as two numbers whose carries are settled once, at the end.
_CARRY_SAVE_ROWS_PER_ROUND_GATE = 2


def scan(column: Shares, combine: Combine) -> Shares:
    """Row i becomes row 0 + ... + row i, where earlier + later is `combine(earlier, later)`."""
    session, width, table = column.session, column.width, column.to_table()
    few_rows = int(session.costs.round_gates * _FEW_ROWS_PER_ROUND_GATE)
    rows = np.arange(column.rows, dtype=np.int32)
    for earlier, later in _levels(rows, max(few_rows, 2)):
        total = combine(session.gather(table, width, earlier), session.gather(table, width, later))
        write_rows(table.left, later, total.left)
        write_rows(table.right, later, total.right)
    return session.gather(table, width, rows)


def _levels(rows: Indexes, few_rows: int) -> Iterator[tuple[Indexes, Indexes]]:
    """Brent and Kung's two steps a row while rows are many, Sklansky's few levels at the top."""
    if len(rows) > few_rows:
        evens, odds = rows[::2].copy(), rows[1::2].copy()
        yield evens[: len(odds)], odds
        yield from _levels(odds, few_rows)
        yield odds[: len(evens) - 1], evens[1:]
        return
    for level in range(max(len(rows) - 1, 0).bit_length()):
        upper = np.flatnonzero(np.arange(len(rows)) >> level & 1)
        yield rows[(upper >> level << level) - 1], rows[upper]


def same_as_row_above(column: Shares) -> Shares:
    """1 where a row equals the one before it. Always 0 in the first row."""
    marked = join(column, column.session.constant(1, 1, column.rows))
    return equal(marked, marked.row_above())


def carry_down(values: Shares, inherits: Shares) -> Shares:
    """A row that inherits gets the value of the nearest row above it that doesn't."""

    def combine(earlier: Shares, later: Shares) -> Shares:
        return later ^ (later[0] & (earlier ^ later))

    return scan(join(inherits, values), combine)[1:]


def last_in_run(values: Shares, continues: Shares) -> Shares:
    """Each row gets the value of its run's last row. A run starts wherever `continues` is 0."""
    return carry_down(values.upside_down(), continues.upside_down().row_above()).upside_down()


def running_sum(values: Shares) -> Shares:
    """Modulo 2 ** width."""
    width = values.width
    if values.rows > _CARRY_SAVE_ROWS_PER_ROUND_GATE * values.session.costs.round_gates:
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
