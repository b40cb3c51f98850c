"""A column of secret numbers, one for each row, as one helper holds it.

`^`, `~`, `&` and `|` work bit by bit on all rows at once, and `x[i]` selects bits, least
significant first. A one-bit operand meets every bit of the other. Only `&` and `|` communicate.

A public value is shared as x1 = x2 = x3 = x, so no operation depends on the helper's position.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from helper.mpc.bit_kernels import Indexes
from helper.mpc.planes import to_table
from protos.keystream import Words
from protos.payload import SharePair

if TYPE_CHECKING:
    from helper.mpc.session import Session


@dataclass(slots=True, weakref_slot=True, eq=False)
class Shares:
    session: "Session" = field(repr=False)
    left: Words = field(repr=False)  # planes; lanes past the last row hold anything
    right: Words = field(repr=False)
    rows: int  # in this shard

    def __post_init__(self) -> None:
        self.session.shards.track(self)

    @property
    def width(self) -> int:
        return len(self.left)

    def __xor__(self, other: "Shares") -> "Shares":
        return Shares(self.session, self.left ^ other.left, self.right ^ other.right, self.rows)

    def __invert__(self) -> "Shares":
        return Shares(self.session, ~self.left, ~self.right, self.rows)

    def __and__(self, other: "Shares") -> "Shares":
        return and_each((self, other))[0]

    def __or__(self, other: "Shares") -> "Shares":
        return self ^ other ^ (self & other)

    def __getitem__(self, bits: int | slice | list[int]) -> "Shares":
        chosen = slice(bits, bits + 1 or None) if isinstance(bits, int) else bits
        return Shares(self.session, self.left[chosen], self.right[chosen], self.rows)

    def __bool__(self) -> bool:
        raise TypeError("a secret can't decide a branch")

    def split(self, *widths: int) -> list["Shares"]:
        """Fields of these widths, the inverse of `join`."""
        return [self[start:end] for start, end in pairwise(accumulate(widths, initial=0))]

    def resized(self, width: int) -> "Shares":
        """The low bits, or the same number with zeros above it."""
        if width <= self.width:
            return self[:width]
        return join(self, self.session.constant(0, width - self.width, self.rows))

    def take(self, rows: Indexes) -> "Shares":
        """Rows of this shard."""
        return self.session.gather(self.to_table(), self.width, rows)

    def to_table(self) -> SharePair:
        return SharePair(to_table(self.left, self.rows), to_table(self.right, self.rows))


def join(*fields: Shares) -> Shares:
    """Fields side by side, the first in the lowest bits."""
    left = np.concatenate([shares.left for shares in fields])
    right = np.concatenate([shares.right for shares in fields])
    return Shares(fields[0].session, left, right, fields[0].rows)


def widths(fields: Iterable[Shares]) -> list[int]:
    return [shares.width for shares in fields]


def and_each(*pairs: tuple[Shares, Shares]) -> list[Shares]:
    """Several ANDs in a single round."""
    ordered = [(y, x) if y.width == 1 else (x, y) for x, y in pairs]
    session, rows = ordered[0][0].session, ordered[0][0].rows
    products = session.gates.multiply([(x.left, y.left, x.right, y.right) for x, y in ordered])
    return Shares(session, *products, rows).split(*(y.width for _, y in ordered))
