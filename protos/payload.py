"""What a collector tells the helpers about each report, in secret: its layout and its sharing.

A report's payload is a string of bits in little-endian 64-bit limbs. Sources and triggers lay
different fields over the same bits; the helpers know from the public type which ones apply.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from protos.keystream import SEED_BYTES, Keystream, Words
from protos.parameters import QueryParameters

# Shares 0 and 1 travel as seeds, and only this one in full.
EXPLICIT_SHARE = 2


@dataclass(frozen=True)
class PayloadLayout:
    source: Mapping[str, slice]
    trigger: Mapping[str, slice]

    @classmethod
    def of(cls, parameters: QueryParameters) -> Self:
        constraint, time = parameters.constraint_bits, parameters.time_bits
        return cls(
            source=_in_turn(
                constraint=constraint,
                expiry=time,
                breakdown=parameters.breakdown_bits,
                active=1,
                click=int(parameters.clicks_first),
            ),
            trigger=_in_turn(
                constraint=constraint,
                time=time,
                value=parameters.value_bits,
                breakdown=parameters.trigger_breakdown_bits,
            ),
        )

    @property
    def bits(self) -> int:
        return int(max(bits.stop for bits in [*self.source.values(), *self.trigger.values()]))

    @property
    def limbs(self) -> int:
        return -(-self.bits // 64)

    def pack(
        self,
        is_trigger: NDArray[np.bool_],
        source: Mapping[str, Words],
        trigger: Mapping[str, Words],
    ) -> Words:
        """Lay out one column for each field. Every column has an entry for every report, and
        those of the other type are ignored. Returns an array of (reports, limbs)."""
        payload = np.zeros((len(is_trigger), self.limbs), np.uint64)
        for fields, columns, applies in (
            (self.source, source, ~is_trigger),
            (self.trigger, trigger, is_trigger),
        ):
            for name, bits in fields.items():
                if bits.stop > bits.start:
                    _write_field(payload, name, bits, columns[name] * applies)
        return payload


def _in_turn(**widths: int) -> dict[str, slice]:
    fields, start = {}, 0
    for name, width in widths.items():
        fields[name] = slice(start, start + width)
        start += width
    return fields


def _write_field(payload: Words, name: str, bits: slice, column: Words) -> None:
    if int(column.max(initial=0)) >> (bits.stop - bits.start):
        raise OverflowError(f"a {name} does not fit in {bits.stop - bits.start} bits")
    limb, shift = divmod(bits.start, 64)
    payload[:, limb] |= column << np.uint64(shift)
    if bits.stop > 64 * (limb + 1):
        payload[:, limb + 1] |= column >> np.uint64(64 - shift)


@dataclass(frozen=True)
class SharePair:
    """Helper i's shares i and i + 1 of a table, each an array of (rows, limbs)."""

    left: Words = field(repr=False)
    right: Words = field(repr=False)

    def __len__(self) -> int:
        return len(self.left)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.integer] | slice) -> "SharePair":
        if isinstance(rows, slice):
            return SharePair(self.left[rows], self.right[rows])
        # `take` is several times faster than indexing, for rows this short.
        chosen = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return SharePair(self.left.take(chosen, axis=0), self.right.take(chosen, axis=0))


def shares_held(position: int) -> tuple[int, int]:
    return position, (position + 1) % 3


class PayloadSplitter:
    """Three XOR shares of one payload: two seeds, and the explicit share."""

    def __init__(self) -> None:
        self.seeds = secrets.token_bytes(SEED_BYTES), secrets.token_bytes(SEED_BYTES)
        self._first, self._second = map(Keystream, self.seeds)

    def explicit_share(self, next_rows: Words) -> Words:
        share = self._first.words(*next_rows.shape)
        share ^= self._second.words(*next_rows.shape)
        share ^= next_rows
        return share
