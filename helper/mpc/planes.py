"""Two layouts of the same bits.

A *table* is (rows, limbs): each row's bits in little-endian 64-bit limbs. Rows move in this form.
*Planes* are (width, words): one array for each bit, with one lane of a word for each row. One
XOR or AND on a plane then serves every row.
"""

import numpy as np

from helper.mpc.bit_kernels import Indexes, gather_planes, scatter_planes
from protos.keystream import Words

ALL_LANES = np.uint64(2**64 - 1)


def words_for(bits: int) -> int:
    return -(-bits // 64)


def index_bits(rows: int) -> int:
    """The width that numbers this many rows."""
    return max(rows - 1, 1).bit_length()


def in_order(rows: int) -> Indexes:
    return np.arange(rows, dtype=np.int32)


def to_planes(table: Words, width: int, rows: Indexes | None = None) -> Words:
    """The low `width` bits of the chosen rows, by default all."""
    rows = in_order(len(table)) if rows is None else rows
    _check_bounds(table, width, rows)
    planes = np.empty((width, words_for(len(rows))), np.uint64)
    gather_planes(np.ascontiguousarray(table), rows, planes)
    return planes


def write_rows(table: Words, rows: Indexes, planes: Words) -> None:
    _check_bounds(table, len(planes), rows)
    if planes.shape[1] != words_for(len(rows)):
        raise ValueError(f"{planes.shape[1]} words can't hold {len(rows)} rows")
    scatter_planes(np.ascontiguousarray(planes), rows, table)


def to_table(planes: Words, rows: int) -> Words:
    table = np.empty((rows, words_for(len(planes))), np.uint64)
    write_rows(table, in_order(rows), planes)
    return table


def without_unused_lanes(planes: Words, rows: int) -> Words:
    cleared = planes.copy()
    cleared[:, -1:] &= ALL_LANES >> np.uint64(-rows % 64)
    return cleared


def _check_bounds(table: Words, width: int, rows: Indexes) -> None:
    past_the_end = len(rows) and rows.view(np.uint32).max() >= len(table)
    if past_the_end or width > 64 * table.shape[1]:
        raise IndexError(f"rows or bits outside a table of shape {table.shape}")
