"""Stored link tables, which let further queries on the same reports skip opening and sorting.

A table's id comes from the digest that all three helpers agreed on for the run that made it.
It is found only by its binding: the collector, paying site, provider and report list. It
carries its dropped set, from which each reuse derives the fan-out and the charge afresh.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from helper.service.database import Database
from helper.service.queries import Query
from protos.errors import UploadAgain
from protos.payload import SharePair
from protos.private_files import private_directory
from protos.v1 import collector_pb2 as pb

# Beside the screening's arrays, the archive has each kept report's two shares.
_ROWS = "rows"
_SHARE_DTYPE = np.dtype("<u4")
_ROW_BYTES = 2 * _SHARE_DTYPE.itemsize


@dataclass(frozen=True)
class Screening:
    """What the helpers agreed to keep of a report list. All of it is public."""

    verdicts: NDArray[np.uint8]  # (helpers, tokens): 0, or the DropReason that the helper claimed
    kept: NDArray[np.bool_]  # for each report
    is_trigger: NDArray[np.bool_]  # for each kept report
    kept_counts: NDArray[np.int64]  # (groups, 2): sources and triggers

    @property
    def reports(self) -> int:
        """That were kept."""
        return len(self.is_trigger)

    def arrays(self) -> dict[str, NDArray[np.generic]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class LinkTables:
    def __init__(
        self,
        database: Database,
        directory: Path,
        clock: Callable[[], float],
        oldest_epoch: Callable[[], int],
    ) -> None:
        private_directory(directory)
        self._database = database
        self._directory = directory
        self._clock = clock
        self._oldest_epoch = oldest_epoch

    def live_ids(self, collector: str, request: pb.CreateQueryRequest) -> list[str]:
        """The tables that this query could use, newest first."""
        rows = self._database.execute(
            "SELECT id FROM link_tables WHERE binding = ? AND expires > ? AND oldest_epoch >= ?"
            " ORDER BY rowid DESC",
            _binding(collector, request),
            self._clock(),
            self._oldest_epoch(),
        )
        return [link_id for (link_id,) in rows if self._path(link_id).exists()]

    def check_live(self, query: Query, link_id: str) -> None:
        if link_id not in self.live_ids(query.collector, query.request):
            raise UploadAgain("there is no such link table for these reports; upload them again")

    def save(
        self,
        query: Query,
        link_id: str,
        screening: Screening,
        table: Iterable[SharePair],
        expires: float,
        oldest_epoch: int,
    ) -> None:
        arrays = screening.arrays()
        # The row comes first, so that no file is ever without one to expire it.
        self._database.execute(
            "INSERT INTO link_tables VALUES (?, ?, ?, ?, ?, ?)",
            link_id,
            _binding(query.collector, query.request),
            expires,
            oldest_epoch,
            query.collector,
            sum(array.nbytes for array in arrays.values()) + _ROW_BYTES * screening.reports,
        )
        partial = self._path(link_id).with_suffix(".partial")
        partial.touch(0o600)
        with partial.open("wb") as file:
            _write(file, arrays, table)
            file.flush()
            os.fsync(file)
        partial.replace(self._path(link_id))

    def screening(self, query: Query, link_id: str) -> Screening:
        self.check_live(query, link_id)
        with self._reading(link_id), ZipFile(self._path(link_id)) as file:
            return Screening(
                np.frombuffer(file.read("verdicts"), np.uint8).reshape(3, -1),
                np.frombuffer(file.read("kept"), np.bool_),
                np.frombuffer(file.read("is_trigger"), np.bool_),
                np.frombuffer(file.read("kept_counts"), np.int64).reshape(-1, 2),
            )

    def parts(self, link_id: str, sizes: Iterable[int]) -> Iterator[SharePair]:
        with self._reading(link_id), ZipFile(self._path(link_id)) as file, file.open(_ROWS) as rows:
            for size in sizes:
                shares = np.frombuffer(rows.read(size * _ROW_BYTES), _SHARE_DTYPE).reshape(size, 2)
                yield SharePair(shares[:, :1].astype(np.uint64), shares[:, 1:].astype(np.uint64))

    @contextmanager
    def _reading(self, link_id: str) -> Iterator[None]:
        try:
            yield
        except (BadZipFile, ValueError, EOFError, KeyError, FileNotFoundError):
            self.delete(link_id)
            raise UploadAgain(
                "the stored link table is damaged or gone; upload the reports again"
            ) from None

    def stored_bytes(self, collector: str) -> int:
        statement = "SELECT total(bytes) FROM link_tables WHERE collector = ?"
        return int(self._database.value(statement, collector))

    def delete(self, link_id: str) -> None:
        for path in self._directory.glob(f"{link_id}.*"):
            path.unlink(missing_ok=True)
        self._database.execute("DELETE FROM link_tables WHERE id = ?", link_id)

    def delete_expired(self) -> None:
        for (link_id,) in self._database.execute(
            "SELECT id FROM link_tables WHERE expires <= ? OR oldest_epoch < ?",
            self._clock(),
            self._oldest_epoch(),
        ):
            self.delete(link_id)

    def _path(self, link_id: str) -> Path:
        return self._directory / f"{link_id}.zip"


def _write(
    file: BinaryIO, arrays: Mapping[str, NDArray[np.generic]], table: Iterable[SharePair]
) -> None:
    """Bare arrays: NumPy reads its own headers with a parser that isn't thread-safe in 3.11."""
    with ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(name, array.tobytes())
        with archive.open(_ROWS, "w", force_zip64=True) as rows:
            for part in table:
                rows.write(np.hstack([part.left, part.right]).astype(_SHARE_DTYPE).tobytes())


def _binding(collector: str, request: pb.CreateQueryRequest) -> bytes:
    # A reuse uploads no list to check the groups against, so they are bound beside its digest.
    bound = pb.CreateQueryRequest(
        parameters=pb.Parameters(
            site=request.parameters.site, provider=request.parameters.provider
        ),
        groups=request.groups,
        list_digest=request.list_digest,
    )
    owner = sha256(collector.encode()).digest()
    return sha256(owner + bound.SerializeToString(deterministic=True)).digest()
