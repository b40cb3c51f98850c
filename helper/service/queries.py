"""Query records, and the only changes that they can go through.

A record's phase only rises. Each change of phase shares one transaction with what it means
for the ledger, so no crash and no race can part a result from its debit.
"""

import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

from helper.service.collectors import Collector
from helper.service.database import Database
from helper.service.ledger import UNKNOWN_COLLECTOR, Ledger
from protos.errors import Cancelled, InvalidInput, IpaError, UnknownQuery, error_of_kind
from protos.parameters import QueryParameters, check_limit
from protos.v1 import collector_pb2 as pb

RESULT_DAYS = 30
_PROGRESS_SECONDS = 0.1


class Phase(IntEnum):
    UPLOADING = 1
    SUBMITTED = 2
    STARTED = 3  # it has a place in the order
    RUNNING = 4
    STORED = 5  # the result and the debit are committed; the peers have yet to say the same
    RELEASED = 6
    ABANDONED = 7  # the result is deleted unreleased; the debit waits for the peers to say the same
    FAILED = 8


_STATES = {
    Phase.UPLOADING: pb.STATE_UPLOADING,
    Phase.SUBMITTED: pb.STATE_QUEUED,
    Phase.STARTED: pb.STATE_QUEUED,
    Phase.RUNNING: pb.STATE_RUNNING,
    Phase.STORED: pb.STATE_RUNNING,
    Phase.RELEASED: pb.STATE_DONE,
    Phase.ABANDONED: pb.STATE_SETTLING,
    Phase.FAILED: pb.STATE_FAILED,
}


def check_id(kind: str, text: str) -> None:
    if not re.fullmatch("[0-9a-f]{32}", text):
        raise InvalidInput(f"a {kind} id is 32 lower-case hex digits, not {text[:40]!r}")


@dataclass(frozen=True)
class Query:
    id: str
    collector: str
    phase: Phase
    submission_digest: bytes | None
    run_id: str  # empty until it runs
    digest: bytes  # empty until it is stored
    failure: IpaError | None
    serialized_request: bytes  # empty once the record is old, or if it was learnt from a peer

    @property
    def state(self) -> pb.State.ValueType:
        if self.phase == Phase.STORED and self.failure:
            return pb.STATE_SETTLING
        if self.phase == Phase.FAILED and isinstance(self.failure, Cancelled):
            return pb.STATE_CANCELLED
        return _STATES[self.phase]

    @cached_property
    def request(self) -> pb.CreateQueryRequest:
        return pb.CreateQueryRequest.FromString(self.serialized_request)

    @cached_property
    def parameters(self) -> QueryParameters:
        return QueryParameters.from_proto(self.request.parameters)

    @property
    def reports(self) -> int:
        return sum(group.sources + group.triggers for group in self.request.groups)

    def check_phase(self, expected: Phase) -> None:
        if self.phase != expected:
            raise self.failure or InvalidInput(
                f"query {self.id} is {self.phase.name.lower()}, not {expected.name.lower()}"
            )


@dataclass(frozen=True)
class _Progress:
    stage: str = ""
    fraction: float = 0
    updates: int = 0
    shown_at: float = 0


class Queries:
    def __init__(self, database: Database, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._database = database
        self._ledger = ledger
        self._clock = clock
        self._changed = threading.Condition()
        self._progress: dict[str, _Progress] = {}
        self._cut_off: dict[str, IpaError] = {}  # stored, and their run has ended
        self._unrecorded: dict[str, IpaError] = {}  # failed while the disk refused writes
        # Each is called after a change of phase is committed.
        self.listeners: list[Callable[[Query], None]] = []

    def find(self, query_id: str) -> Query | None:
        check_id("query", query_id)
        rows = self._database.execute(
            "SELECT collector, phase, submission_digest, run_id, digest, failure_kind,"
            " failure_message, request FROM queries WHERE id = ?",
            query_id,
        )
        if not rows:
            return None
        collector, phase, submission, run_id, digest, kind, message, request = rows[0]
        failure = error_of_kind(kind, message) if kind else None
        query = Query(
            query_id, collector, Phase(phase), submission, run_id, digest, failure, request
        )
        if phase == Phase.STORED:
            return replace(query, failure=copy(self._cut_off.get(query_id)))
        if phase < Phase.STORED and (unrecorded := self._unrecorded.get(query_id)):
            return replace(query, phase=Phase.FAILED, failure=copy(unrecorded))
        return query

    def get(self, query_id: str, owner: Collector | None = None) -> Query:
        """To a collector, another's query looks like no query."""
        query = self.find(query_id)
        if query is None or (owner is not None and owner.name != query.collector):
            raise UnknownQuery(f"there is no query {query_id} of this collector; check the id")
        return query

    def ids(self, first: Phase, last: Phase, unchanged_for: float | None = None) -> list[str]:
        """The queries in a range of phases, longest unchanged first."""
        before = float("inf") if unchanged_for is None else self._clock() - unchanged_for
        rows = self._database.execute(
            "SELECT id FROM queries WHERE phase BETWEEN ? AND ? AND changed < ? ORDER BY changed",
            first,
            last,
            before,
        )
        return [query_id for (query_id,) in rows]

    def stored_bytes(self, collector: str) -> int:
        """What the collector's records and results take, and what its open queries may."""
        statement = "SELECT total(bytes) FROM queries WHERE collector = ? AND bytes > 0"
        return int(self._database.value(statement, collector))

    def create(
        self, request: pb.CreateQueryRequest, collector: Collector, limit: int, size: int
    ) -> None:
        """Open a record that may come to take `size` bytes."""
        with self._change(request.query_id):
            already_open = self._database.value(
                "SELECT count(*) FROM queries WHERE phase <= ? AND collector = ?",
                Phase.RUNNING,
                collector.name,
            )
            check_limit("open queries", already_open + 1, limit)
            self._database.execute(
                "INSERT INTO queries (id, collector, phase, changed, bytes, request)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                request.query_id,
                collector.name,
                Phase.UPLOADING,
                self._clock(),
                size,
                request.SerializeToString(deterministic=True),
            )

    def submit(self, query_id: str, submission_digest: bytes) -> None:
        with self._change(query_id):
            self._advance(query_id, Phase.SUBMITTED, submission_digest=submission_digest)

    def start(self, query_id: str) -> bool:
        """Give a submitted query its turn. False if it has had one."""
        with self._change(query_id):
            if self.get(query_id).phase > Phase.SUBMITTED:
                return False
            self._advance(query_id, Phase.STARTED)
            return True

    def run(self, query_id: str, run_id: str) -> None:
        with self._change(query_id):
            self._advance(query_id, Phase.RUNNING, run_id=run_id)
            self._progress[query_id] = _Progress()

    def reserve(self, query: Query, collector: Collector, epochs: Iterable[int]) -> None:
        with self._change(query.id):
            self.get(query.id).check_phase(Phase.RUNNING)
            self._ledger.reserve(query.id, collector, query.parameters, epochs)

    def store(self, query_id: str, result: pb.QueryResult) -> None:
        with self._change(query_id):
            size = len(self.get(query_id).serialized_request) + result.ByteSize()
            self._advance(query_id, Phase.STORED, digest=result.digest, bytes=size)
            self._ledger.debit(query_id)
            self._database.execute(
                "INSERT INTO results VALUES (?, ?)", query_id, result.SerializeToString()
            )

    def release(self, query_id: str) -> None:
        """Only on both peers' word that they have stored theirs."""
        with self._change(query_id):
            self._advance(query_id, Phase.RELEASED)

    def fail(self, query_id: str, error: IpaError) -> bool:
        """End and refund a query that has stored no result. False if it is past that."""
        with self._changed:
            query = self.find(query_id)
            if query is None or query.phase >= Phase.STORED:
                return False
            # It fails here first, so that a full disk can't keep a query from ending.
            self._unrecorded[query_id] = copy(error)
            self._changed.notify_all()
        with suppress(sqlite3.OperationalError):
            self.record_failures()
        self._announce(query_id)
        return True

    def record_failures(self) -> None:
        """Returns once every failure so far is on disk, and its reservation is refunded."""
        with self._changed:
            for query_id, error in list(self._unrecorded.items()):
                with self._database.transaction():
                    self._ledger.refund(query_id)
                    self._end(query_id, Phase.FAILED, error)
                del self._unrecorded[query_id]

    def hold(self, query_id: str, error: IpaError) -> None:
        """Leave a stored result to be settled. Its debit stands, since a peer may have released."""
        with self._changed:
            if self.get(query_id).phase == Phase.STORED:
                self._cut_off[query_id] = copy(error)
                self._changed.notify_all()

    def unsettled(self) -> list[Query]:
        queries = map(self.get, [*self._cut_off, *self.ids(Phase.ABANDONED, Phase.ABANDONED)])
        return [query for query in queries if query.state == pb.STATE_SETTLING]

    def abandon(self, query_id: str, error: IpaError) -> None:
        """Delete a stored result for good. Refused if it has been released."""
        with self._change(query_id):
            self.get(query_id).check_phase(Phase.STORED)
            self._end(query_id, Phase.ABANDONED, error)
        self._database.erase_deleted()

    def close_abandoned(self, query_id: str, error: IpaError, *, refund: bool) -> None:
        """Refund only on both peers' word that they have abandoned it too."""
        with self._change(query_id):
            self.get(query_id).check_phase(Phase.ABANDONED)
            if refund:
                self._ledger.refund(query_id)
            self._end(query_id, Phase.FAILED, error)

    def disown_all(self, error: IpaError) -> int:
        """After a restore, any query may have gone further than its record says. End each with
        its charges standing, and forget its run. Returns how many results were discarded."""
        with self._changed, self._database.transaction():
            discarded = int(self._database.value("SELECT count(*) FROM results"))
            for query_id in self.ids(Phase.UPLOADING, Phase.ABANDONED):
                self._end(query_id, Phase.FAILED, error)
            self._database.execute("UPDATE queries SET run_id = '' WHERE run_id != ''")
            self._cut_off.clear()
            self._changed.notify_all()
        return discarded

    def mark_used(self, query_id: str) -> bool:
        """Keep an id that a peer knows from ever running here. False if it was known."""
        check_id("query", query_id)
        return bool(
            self._database.execute(
                "INSERT OR IGNORE INTO queries (id, collector, phase, changed, request)"
                " VALUES (?, ?, ?, ?, x'') RETURNING id",
                query_id,
                UNKNOWN_COLLECTOR,
                Phase.FAILED,
                self._clock(),
            )
        )

    def result(self, query: Query) -> bytes:
        query.check_phase(Phase.RELEASED)
        result = self._database.value("SELECT result FROM results WHERE query_id = ?", query.id)
        if result is None:
            raise UnknownQuery(f"the result of {query.id} was deleted after {RESULT_DAYS} days")
        return bytes(result)

    def delete_old_results(self) -> None:
        """Of an old query, little but the id is kept."""
        with self._database.transaction():
            for (query_id,) in self._database.execute(
                "UPDATE queries SET bytes = 0, request = x''"
                " WHERE bytes > 0 AND phase IN (?, ?) AND changed < ? RETURNING id",
                Phase.RELEASED,
                Phase.FAILED,
                self._clock() - RESULT_DAYS * 86_400,
            ):
                self._database.execute("DELETE FROM results WHERE query_id = ?", query_id)

    def stage(self, query_id: str) -> str:
        return self._progress.get(query_id, _Progress()).stage

    def report_progress(self, query_id: str, stage: str, fraction: float) -> None:
        now, last = time.monotonic(), self._progress.get(query_id)
        if last and (stage != last.stage or now - last.shown_at > _PROGRESS_SECONDS):
            with self._changed:
                if query_id in self._progress:
                    self._progress[query_id] = _Progress(stage, fraction, last.updates + 1, now)
                self._changed.notify_all()

    def status(self, query_id: str, seen_revision: int = 0, wait: float = 0) -> pb.QueryStatus:
        """The status, once it is newer than `seen_revision` or `wait` seconds have passed."""
        with self._changed:
            self._changed.wait_for(lambda: self._status(query_id).revision > seen_revision, wait)
            return self._status(query_id)

    def _status(self, query_id: str) -> pb.QueryStatus:
        query = self.get(query_id)
        # Phases only rise, so revisions rise across restarts too.
        status = pb.QueryStatus(state=query.state, revision=query.phase << 32)
        status.charged = self._ledger.is_debited(query_id)
        if query.failure:
            status.failure.kind, status.failure.message = query.failure.kind, str(query.failure)
            status.revision += 1
        elif query.phase == Phase.STORED:
            status.stage = "release"
        elif query.phase == Phase.RUNNING and (progress := self._progress.get(query_id)):
            status.stage, status.progress = progress.stage, progress.fraction
            status.revision += progress.updates
        return status

    @contextmanager
    def _change(self, query_id: str) -> Iterator[None]:
        with self._changed:
            self.record_failures()
            before = self.find(query_id)
            with self._database.transaction():
                yield
            changed = before is None or before.phase != self.get(query_id).phase
            self._changed.notify_all()
        if changed:
            self._announce(query_id)

    def _announce(self, query_id: str) -> None:
        query = self.get(query_id)
        if query.phase > Phase.STORED:
            with self._changed:
                self._progress.pop(query_id, None)
                self._cut_off.pop(query_id, None)
        for listener in self.listeners:
            listener(query)

    def _end(self, query_id: str, phase: Phase, error: IpaError) -> None:
        self._database.execute("DELETE FROM results WHERE query_id = ?", query_id)
        self._database.execute("UPDATE queries SET bytes = length(request) WHERE id = ?", query_id)
        self._update(query_id, phase=phase, failure_kind=error.kind, failure_message=str(error))

    def _advance(self, query_id: str, phase: Phase, **columns: object) -> None:
        self.get(query_id).check_phase(Phase(phase - 1))
        self._update(query_id, phase=phase, **columns)

    def _update(self, query_id: str, **columns: object) -> None:
        assignments = "".join(f"{name} = ?, " for name in columns)
        self._database.execute(
            f"UPDATE queries SET {assignments} changed = ? WHERE id = ?",
            *columns.values(),
            self._clock(),
            query_id,
        )
