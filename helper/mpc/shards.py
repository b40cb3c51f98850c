"""How one shard of a helper's table reaches the other shards of the same helper.

A table is cut into shards of consecutive rows. Every shard runs the same code in a session of its
own, with the same shard at the other two helpers. Where a step crosses shards, each posts a parcel
for every shard, and then waits for the parcels that are meant for it.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

if TYPE_CHECKING:
    from helper.mpc.shares import Shares

Parcel = list[NDArray[Any]]


class Shards(Protocol):
    index: int
    count: int

    def post(self, parcels: Iterable[Parcel]) -> None:
        """One for each shard, in order."""

    def collect(self) -> list[Parcel]:
        """One from each shard, once all have posted. Meanwhile this shard's `Shares` may leave
        memory, so a caller should hold no other large array."""

    def set_aside(self, parcel: Parcel) -> Callable[[], Parcel]:
        """Keep other arrays out of memory too. They may come back read-only."""

    def track(self, shares: "Shares") -> None:
        """Called for every `Shares` that this shard makes."""


class Alone:
    """The only shard."""

    index, count = 0, 1

    def __init__(self) -> None:
        self._posted: list[Parcel] = []

    def post(self, parcels: Iterable[Parcel]) -> None:
        self._posted = list(parcels)

    def collect(self) -> list[Parcel]:
        parcels, self._posted = self._posted, []
        return parcels

    def set_aside(self, parcel: Parcel) -> Callable[[], Parcel]:
        return lambda: parcel

    def track(self, shares: "Shares") -> None:
        pass


def rows_a_shard(rows: int, shards: int) -> int:
    return max(-(-rows // shards), 1)


def even_parts(rows: int, shards: int) -> list[slice]:
    """Each shard's rows, in a table that comes in or has just been placed."""
    size = rows_a_shard(rows, shards)
    return [slice(min(i * size, rows), min((i + 1) * size, rows)) for i in range(shards)]
