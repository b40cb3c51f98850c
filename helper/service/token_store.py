"""Opened match key shares, so that a token is opened once however many queries use it.

Shares are as secret as the key that opened them. They are found only by the collector that sent
the token, under its labels, and go when their epoch leaves retention. No verdict is stored.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from helper.service.database import Database
from protos.keystream import Words
from protos.report_list import NAME_DTYPE
from protos.token import Labels

Names = NDArray[np.bytes_]

TOKEN_BYTES = 32  # a name and two shares
BATCH_BYTES = 256  # a batch's labels and index entries, roughly
FULL_BATCH_TOKENS = 8192  # smaller batches are merged

# A row is a batch in ascending order of name. Its first and last let a search pass it by.
_SCHEMA = (
    """
    CREATE TABLE batches (
        id INTEGER PRIMARY KEY AUTOINCREMENT, collector TEXT NOT NULL, labels TEXT NOT NULL,
        epoch INTEGER NOT NULL, first BLOB NOT NULL, last BLOB NOT NULL,
        names BLOB NOT NULL, shares BLOB NOT NULL
    );
    CREATE INDEX batches_by_labels ON batches (collector, labels, first, last);
    CREATE INDEX batches_by_size ON batches (collector, length(names));
    CREATE INDEX batches_by_epoch ON batches (epoch);
    """,
)


def places_in(ascending: Names, names: Names) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Where each name would stand in an ascending list, and whether it is there."""
    places = np.searchsorted(ascending, names)
    if not len(ascending):
        return places, np.zeros(len(names), np.bool_)
    return places, ascending.take(places, mode="clip") == names


class TokenStore:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, _SCHEMA)
        # A batch lost in a power cut costs only another upload.
        self._database.execute("PRAGMA synchronous = NORMAL")

    def add(self, collector: str, labels: Labels, names: Names, shares: bytes) -> None:
        """Keep the plaintexts of tokens whose names are ascending."""
        if not len(names):
            return
        with self._database.transaction():
            if merged := self._take_small_batches(collector, labels, len(names)):
                all_names, all_shares = map(
                    b"".join, zip((names.tobytes(), shares), *merged, strict=True)
                )
                names, rows = np.unique(np.frombuffer(all_names, NAME_DTYPE), return_index=True)
                shares = np.frombuffer(all_shares, np.uint64).reshape(-1, 2)[rows].tobytes()
            self._database.execute(
                "INSERT INTO batches VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                collector,
                str(labels),
                labels.epoch,
                names[:1].tobytes(),
                names[-1:].tobytes(),
                names.tobytes(),
                shares,
            )

    def find(self, collector: str, labels: Labels, names: Names) -> tuple[NDArray[np.bool_], Words]:
        """For ascending names: which are here, and their two shares as (names, 2)."""
        found, shares = np.zeros(len(names), np.bool_), np.zeros((len(names), 2), np.uint64)
        database = self._database
        with database.transaction():  # so that no merge moves a token past the search
            for (batch,) in database.execute(
                "SELECT id FROM batches"
                " WHERE collector = ? AND labels = ? AND last >= ? AND first <= ?",
                collector,
                str(labels),
                names[:1].tobytes(),
                names[-1:].tobytes(),
            ):
                packed = database.value("SELECT names FROM batches WHERE id = ?", batch)
                rows, stored_rows = _in_common(names, np.frombuffer(packed, NAME_DTYPE))
                if len(rows):
                    held = database.value("SELECT shares FROM batches WHERE id = ?", batch)
                    found[rows] = True
                    shares[rows] = np.frombuffer(held, ">u8").reshape(-1, 2)[stored_rows]
        return found, shares

    def stored_bytes(self, collector: str) -> int:
        statement = "SELECT total(2 * length(names) + ?) FROM batches WHERE collector = ?"
        return int(self._database.value(statement, BATCH_BYTES, collector))

    def delete_before(self, epoch: int) -> None:
        if self._database.execute("DELETE FROM batches WHERE epoch < ? RETURNING id", epoch):
            self._database.erase_deleted()

    def close(self) -> None:
        self._database.close()

    def _take_small_batches(
        self, collector: str, labels: Labels, tokens: int
    ) -> list[tuple[bytes, bytes]]:
        """Remove the batches that a new one should absorb. None is over twice its size, so a
        trickle leaves few batches and a token is rewritten few times."""
        taken = []
        for batch, size in self._database.execute(
            "SELECT id, length(names) / ? FROM batches"
            " WHERE collector = ? AND labels = ? ORDER BY 2",
            NAME_DTYPE.itemsize,
            collector,
            str(labels),
        ):
            if size > 2 * tokens or max(size, tokens) >= FULL_BATCH_TOKENS:
                break
            tokens += size
            statement = "DELETE FROM batches WHERE id = ? RETURNING names, shares"
            taken += self._database.execute(statement, batch)
        return taken


def _in_common(names: Names, stored: Names) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows of each ascending list that hold the names that are in both."""
    start = np.searchsorted(names, stored[:1])[0]
    near = names[start : np.searchsorted(names, stored[-1:], "right")[0]]
    if near.tobytes() == stored.tobytes():  # as when they were sent for this query
        return start + np.arange(len(near)), np.arange(len(near))
    if len(near) < len(stored):
        places, present = places_in(stored, near)
        return start + np.flatnonzero(present), places[present]
    places, present = places_in(near, stored)
    return start + places[present], np.flatnonzero(present)
