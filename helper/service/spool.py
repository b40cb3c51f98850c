"""What a collector has uploaded for a query that has not yet run: one folder of files a query."""

import os
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from helper.service.queries import Query
from protos.errors import InvalidInput
from protos.keystream import SEED_BYTES, Keystream, Words
from protos.parameters import QueryParameters
from protos.payload import EXPLICIT_SHARE, PayloadLayout, SharePair, shares_held
from protos.private_files import private_directory, write_private
from protos.report_list import NAME_DTYPE, REPORT_DTYPE, ReportList
from protos.v1 import collector_pb2 as pb

_SHARE_DTYPE = np.dtype("<u8")
_LEAST_BLOCK_ROWS = 1 << 16


class Stopwatch:
    """The wall time during which at least one thread was inside `running`."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._lock = threading.Lock()
        self._threads = 0
        self._since = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            now = time.perf_counter()
            if self._threads:
                self.seconds += now - self._since
            self._threads += change
            self._since = now


def part_sizes(request: pb.CreateQueryRequest, position: int) -> dict[pb.Part.ValueType, int]:
    """The bytes of each part that a query's collector uploads to this helper."""
    tokens = sum(group.tokens for group in request.groups)
    reports = sum(group.sources + group.triggers for group in request.groups)
    limbs = PayloadLayout.of(QueryParameters.from_proto(request.parameters)).limbs
    holds_explicit = EXPLICIT_SHARE in shares_held(position)
    return {
        pb.PART_TOKEN_NAMES: tokens * NAME_DTYPE.itemsize,
        pb.PART_REPORTS: reports * REPORT_DTYPE.itemsize,
        pb.PART_PAYLOAD_SHARE: reports * limbs * _SHARE_DTYPE.itemsize * holds_explicit,
    }


class Upload:
    def __init__(self, directory: Path, query: Query, position: int) -> None:
        self.lock = threading.RLock()
        self.opening = Stopwatch()
        self.working = Stopwatch()  # all work before the run, opening included
        self._directory = directory
        self._request = query.request
        self._limbs = PayloadLayout.of(query.parameters).limbs
        self._shares = shares_held(position)
        self._sizes = part_sizes(query.request, position)

    def append(self, part: pb.Part.ValueType, offset: int, data: bytes) -> int:
        """Add a piece, and return how much of the part is now here."""
        if part not in self._sizes:
            raise InvalidInput(f"there is no part {part} to upload")
        name, size = pb.Part.Name(part), self._sizes[part]
        if offset + len(data) > size:
            raise InvalidInput(f"{name} has {size:,} bytes, and this piece goes past its end")
        with self.lock:
            received = self._received(name)
            if offset > received:
                raise InvalidInput(f"{name} continues at byte {received:,}, not {offset:,}")
            self._extend(name, data[received - offset :])
            return self._received(name)

    def note_unopened(self, names: NDArray[np.bytes_]) -> None:
        with self.lock:
            new = np.setdiff1d(names, self.unopened())
            if self._received("unopened") + new.nbytes > self._sizes[pb.PART_TOKEN_NAMES]:
                raise InvalidInput("more tokens were sent for this query than it has")
            self._extend("unopened", new.tobytes())

    def unopened(self) -> NDArray[np.bytes_]:
        """The names of this query's tokens that didn't open, ascending."""
        return np.sort(self._read("unopened", NAME_DTYPE))

    def seal(self, submission: pb.SubmitQueryRequest) -> None:
        """Check that the upload is whole and is what the query announced, and make it durable."""
        seeds = submission.left_seed, submission.right_seed
        for share, seed in zip(self._shares, seeds, strict=True):
            size = 0 if share == EXPLICIT_SHARE else SEED_BYTES
            if len(seed) != size:
                raise InvalidInput(f"the seed of share {share} has {len(seed)} bytes, not {size}")
        for part in [pb.PART_PAYLOAD_SHARE] if submission.link_id else self._sizes:
            name, size = pb.Part.Name(part), self._sizes[part]
            if self._received(name) != size:
                raise InvalidInput(
                    f"only {self._received(name):,} of {size:,} bytes of {name} came"
                )
        if not submission.link_id:
            reports = self.report_list()
            reports.check()
            if reports.digest() != self._request.list_digest:
                raise InvalidInput("the uploaded report list doesn't match its digest")
        private_directory(self._directory)
        for path in self._directory.iterdir():
            with path.open("rb") as file:
                os.fsync(file)
        write_private(self._directory / "submission", submission.SerializeToString())

    def submission(self) -> pb.SubmitQueryRequest:
        return pb.SubmitQueryRequest.FromString((self._directory / "submission").read_bytes())

    def report_list(self) -> ReportList:
        return ReportList(
            self._request.groups,
            self._read(pb.Part.Name(pb.PART_TOKEN_NAMES), NAME_DTYPE),
            self._read(pb.Part.Name(pb.PART_REPORTS), REPORT_DTYPE),
        )

    def payload(self, kept: NDArray[np.bool_], sizes: Sequence[int]) -> Iterator[SharePair]:
        """The kept reports' shares, in consecutive parts of these sizes."""
        submission, block_rows = self.submission(), max(*sizes, _LEAST_BLOCK_ROWS)
        left, right = (
            _in_parts(self._kept_blocks(seed, kept, block_rows), sizes)
            for seed in (submission.left_seed, submission.right_seed)
        )
        return map(SharePair, left, right)

    def _kept_blocks(self, seed: bytes, kept: NDArray[np.bool_], rows: int) -> Iterator[Words]:
        stream, limbs = Keystream(seed) if seed else None, self._limbs
        for start in range(0, len(kept) + 1, rows):
            wanted = kept[start : start + rows]
            if stream:
                block = stream.words(len(wanted), limbs)
            else:
                name = pb.Part.Name(pb.PART_PAYLOAD_SHARE)
                block = self._read(name, _SHARE_DTYPE, start * limbs, len(wanted) * limbs)
            block = block.reshape(-1, limbs)
            yield block if wanted.all() else block.compress(wanted, axis=0)

    def _received(self, name: str) -> int:
        path = self._directory / name
        return path.stat().st_size if path.exists() else 0

    def _extend(self, name: str, data: bytes) -> None:
        private_directory(self._directory)
        (self._directory / name).touch(0o600)
        with (self._directory / name).open("ab") as file:
            file.write(data)

    def _read(
        self, name: str, dtype: np.dtype[Any], start: int = 0, count: int = -1
    ) -> NDArray[Any]:
        path = self._directory / name
        if not path.exists():
            return np.empty(0, dtype)
        return np.fromfile(path, dtype, count, offset=start * dtype.itemsize)


def _in_parts(blocks: Iterator[Words], sizes: Sequence[int]) -> Iterator[Words]:
    held = next(blocks)
    for size in sizes:
        while len(held) < size:
            held = np.concatenate([held, next(blocks)])
        yield held[:size]
        held = held[size:]


class Spool:
    def __init__(self, directory: Path, position: int) -> None:
        private_directory(directory)
        self._directory = directory
        self._position = position
        self._uploads: dict[str, Upload] = {}

    def of(self, query: Query) -> Upload:
        return self._uploads.get(query.id) or self._uploads.setdefault(
            query.id, Upload(self._directory / query.id, query, self._position)
        )

    def query_ids(self) -> set[str]:
        return {path.name for path in self._directory.iterdir()} | set(self._uploads)

    def delete(self, query_id: str) -> None:
        self._uploads.pop(query_id, None)
        shutil.rmtree(self._directory / query_id, ignore_errors=True)
