"""Moves a waiting shard's shares out of memory. Each comes back when it is next used."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from helper.mpc.shards import Parcel
from helper.mpc.shares import Shares


class Store(Protocol):
    """Holds parcels where all of one helper's workers can reach them."""

    def put(self, parcel: Parcel) -> Any:
        """Returns a receipt, which may be sent to another worker."""

    def get(self, receipt: Any) -> Parcel:
        """The arrays may be read-only."""

    def drop(self, receipt: Any) -> None: ...


class Ticket(NamedTuple):
    """A small parcel itself, or the receipt for a large one."""

    parcel: Parcel | None
    receipt: Any = None


class Depot:
    """Without a store, every parcel stays in this process's memory."""

    def __init__(self, store: Store | None = None, small_bytes: int = 0) -> None:
        self._store, self._small_bytes = store, small_bytes

    def put(self, parcel: Parcel) -> Ticket:
        if self._store is None:
            return Ticket(parcel)
        if sum(array.nbytes for array in parcel) < self._small_bytes:
            return Ticket([array.copy() for array in parcel])  # a view would hold all its base
        return Ticket(None, self._store.put(parcel))

    def get(self, ticket: Ticket) -> Parcel:
        if self._store is None or ticket.parcel is not None:
            return list(ticket.parcel or ())
        return self._store.get(ticket.receipt)

    def drop(self, ticket: Ticket) -> None:
        if self._store is not None and ticket.parcel is None:
            self._store.drop(ticket.receipt)

    def take(self, ticket: Ticket) -> Parcel:
        parcel = self.get(ticket)
        self.drop(ticket)
        return parcel

    def lend(self, parcel: Parcel) -> Callable[[], Parcel]:
        """A function that fetches the parcel, which is kept for as long as the function is."""
        ticket = self.put(parcel)

        def fetch() -> Parcel:
            return self.get(ticket)

        weakref.finalize(fetch, self.drop, ticket)
        return fetch


class _Parked(Shares):
    __slots__ = ()

    @property
    def width(self) -> int:
        return _copies[self].width

    def __getattr__(self, name: str) -> Any:
        if name not in ("left", "right"):
            raise AttributeError(name)
        self.left, self.right = _copies[self].fetch()
        # A change would be lost, since shares are written out only once.
        self.left.flags.writeable = self.right.flags.writeable = False
        return getattr(self, name)


class _Copy(NamedTuple):
    width: int
    fetch: Callable[[], Parcel]


_copies: weakref.WeakKeyDictionary[Shares, _Copy] = weakref.WeakKeyDictionary()


def park(shares: Shares, depot: Depot) -> None:
    if shares not in _copies:
        _copies[shares] = _Copy(shares.width, depot.lend([shares.left, shares.right]))
        shares.__class__ = _Parked
    with suppress(AttributeError):  # it has not been used since it was last parked
        del shares.left, shares.right
