"""The steps that cross shards. Every shard must take each of them, even one with no rows.

They move a helper's own shares between its own shards, by public row numbers. Opens nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from helper.mpc.bit_kernels import Indexes
from helper.mpc.planes import in_order, index_bits
from helper.mpc.session import Session
from helper.mpc.shards import Parcel, even_parts, rows_a_shard
from helper.mpc.shares import Shares
from protos.errors import VerificationFailed
from protos.keystream import Words
from protos.payload import SharePair

Numbers = NDArray[np.integer]


# Parcels.


def post(session: Session, parcels: Iterable[Parcel]) -> None:
    """No share leaves its shard before every gate is verified."""
    if session.shards.count > 1:
        session.gates.verify()
    session.shards.post(parcels)


def tell_all(session: Session, *arrays: NDArray[Any]) -> list[Parcel]:
    post(session, [list(arrays)] * session.shards.count)
    return session.shards.collect()


def meet(session: Session) -> None:
    """Go on only when every shard has come this far."""
    tell_all(session)


def deal(session: Session, shard_of_row: Numbers, *columns: NDArray[Any]) -> None:
    """Post each row to its shard. `dealt` then gives the rows that came."""
    if session.shards.count == 1:
        post(session, [list(columns)])
    else:
        groups = _rows_by_shard(shard_of_row, session.shards.count)
        post(session, ([column.take(rows, axis=0) for column in columns] for rows in groups))


def dealt(session: Session) -> Parcel:
    return end_to_end(session.shards.collect())


def end_to_end(parcels: Sequence[Parcel]) -> Parcel:
    if len(parcels) == 1:
        return parcels[0]
    return [np.concatenate(pieces) for pieces in zip(*parcels, strict=True)]


def _rows_by_shard(shard_of_row: Numbers, shards: int) -> list[NDArray[np.intp]]:
    order = np.argsort(shard_of_row.astype(np.uint16), kind="stable")
    return np.split(order, np.cumsum(np.bincount(shard_of_row, minlength=shards))[:-1])


# Counting rows.


def first_rows(session: Session, *sizes: int) -> NDArray[np.int64]:
    """For tables of which this shard has so many rows: where each shard starts, then the end."""
    told = [each for (each,) in tell_all(session, np.array(sizes))]
    return np.cumsum([np.zeros(len(sizes), np.int64), *told], axis=0).T


def total_rows(table: Shares) -> int:
    return int(first_rows(table.session, table.rows)[0, -1])


def row_numbers(table: Shares) -> Shares:
    session = table.session
    (starts,) = first_rows(session, table.rows)
    numbers = starts[session.shards.index] + in_order(table.rows)
    return session.public(numbers, index_bits(int(starts[-1])))


def public_column(session: Session, values: Numbers, width: int) -> Shares:
    """From values that every shard has."""
    own = even_parts(len(values), session.shards.count)[session.shards.index]
    return session.public(values[own], width)


# Reading rows of other shards.


def row_above(column: Shares) -> Shares:
    """Each row gets the value of the one before it. Only the whole table's first gets zero."""
    session, one = column.session, np.uint64(1)
    lane = np.uint64((column.rows - 1) % 64)
    told = tell_all(session, column.left[:, -1:] >> lane & one, column.right[:, -1:] >> lane & one)
    earlier = [parcel for parcel in told[: session.shards.index] if parcel[0].size]

    def shifted(planes: Words, side: int) -> Words:
        lower = planes << one
        lower[:, 1:] |= planes[:, :-1] >> np.uint64(63)
        if earlier:
            lower[:, :1] |= earlier[-1][side]
        return lower

    return Shares(session, shifted(column.left, 0), shifted(column.right, 1), column.rows)


def look_up(column: Shares, rows: Indexes) -> Shares:
    """Any rows of the whole column."""
    session, count = column.session, column.session.shards.count
    if count == 1:
        return column.take(rows)
    (starts,) = first_rows(session, column.rows)

    def holders() -> Numbers:
        return np.searchsorted(starts, rows, side="right") - 1

    def answers(questions: list[Parcel]) -> Iterator[Parcel]:
        table = column.to_table()
        for (asked,) in questions:
            found = table[asked - starts[session.shards.index]]
            yield [found.left, found.right]

    deal(session, holders(), rows)
    post(session, answers(session.shards.collect()))
    table = SharePair(*dealt(session))
    arrivals = np.empty(len(rows), np.int32)
    arrivals[np.concatenate(_rows_by_shard(holders(), count))] = in_order(len(rows))
    return session.gather(table, column.width, arrivals)


# Moving rows to new positions, in even parts.


def send_to(session: Session, table: SharePair, positions: Numbers, total: int) -> None:
    """Post each row to its position in a table of `total` rows. `arrived` then gives it."""
    if len(positions) and positions.max() >= total:
        raise VerificationFailed("a row's position is past the end, so they are not a permutation")
    holders = positions // rows_a_shard(total, session.shards.count)
    deal(session, holders, table.left, table.right, positions.astype(np.int32, copy=False))


def arrived(session: Session, width: int, total: int) -> Shares:
    left, right, positions = dealt(session)
    own = even_parts(total, session.shards.count)[session.shards.index]
    sources = np.full(own.stop - own.start, -1, np.int32)
    sources[positions - own.start] = in_order(len(positions))
    if (sources < 0).any():
        raise VerificationFailed("the rows' positions are not a permutation")
    return session.gather(SharePair(left, right), width, sources)


def stack(*tables: Shares) -> Shares:
    """Tables of one width, one below the other."""
    session, width = tables[0].session, tables[0].width
    starts = first_rows(session, *(table.rows for table in tables))
    tops, total = np.cumsum(starts[:, -1]) - starts[:, -1], int(starts[:, -1].sum())
    parts = zip(tables, tops + starts[:, session.shards.index], strict=True)
    left, right, positions = end_to_end([_numbered(table, first) for table, first in parts])
    send_to(session, SharePair(left, right), positions, total)
    del left, right, positions
    return arrived(session, width, total)


def _numbered(table: Shares, first: int) -> Parcel:
    pair = table.to_table()
    return [pair.left, pair.right, first + in_order(table.rows)]


def last_rows(table: Shares, count: int) -> Shares:
    session = table.session
    (starts,) = first_rows(session, table.rows)
    unwanted = int(starts[-1] - count - starts[session.shards.index])
    rows = np.arange(max(unwanted, 0), table.rows)
    send_to(session, table.to_table()[rows], rows - unwanted, count)
    return arrived(session, table.width, count)


def upside_down(table: Shares) -> Shares:
    session = table.session
    (starts,) = first_rows(session, table.rows)
    total, start = int(starts[-1]), int(starts[session.shards.index])
    send_to(session, table.to_table(), total - 1 - start - in_order(table.rows), total)
    return arrived(session, table.width, total)
