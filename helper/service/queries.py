"""Query records, and the only changes that they can go through.

A record's phase only rises. Each change of phase shares one transaction with what it means
for the ledger, so no crash and no race can part a result from its debit.
"""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from helper.service.collectors import Collector
from helper.service.database import Database
from helper.service.ledger import Ledger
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
    FAILED = 7


_STATES = {
    Phase.UPLOADING: pb.STATE_UPLOADING,
    Phase.SUBMITTED: pb.STATE_QUEUED,
    Phase.STARTED: pb.STATE_QUEUED,
    Phase.RUNNING: pb.STATE_RUNNING,
    Phase.STORED: pb.STATE_RUNNING,
    Phase.RELEASED: pb.STATE_DONE,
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
    failure: IpaError | None
    serialized_request: bytes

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

    def find(self, query_id: str) -> Query | None:
        check_id("query", query_id)
        rows = self._database.execute(
            "SELECT collector, phase, submission_digest, failure_kind, failure_message, request"
            " FROM queries WHERE id = ?",
            query_id,
        )
        if not rows:
            return None
        collector, phase, submission, kind, message, request = rows[0]
        failure = error_of_kind(kind, message) if kind else None
        return Query(query_id, collector, Phase(phase), submission, failure, request)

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

    def create(self, request: pb.CreateQueryRequest, collector: Collector, limit: int) -> Query:
        """Open a record, or return the one that the same request opened before."""
        serialized = request.SerializeToString(deterministic=True)
        with self._database.transaction():
            if self.find(request.query_id) is None:
                already_open = self._database.value(
                    "SELECT count(*) FROM queries WHERE phase <= ? AND collector = ?",
                    Phase.RUNNING,
                    collector.name,
                )
                check_limit("open queries", already_open + 1, limit)
                self._database.execute(
                    "INSERT INTO queries (id, collector, phase, changed, request)"
                    " VALUES (?, ?, ?, ?, ?)",
                    request.query_id,
                    collector.name,
                    Phase.UPLOADING,
                    self._clock(),
                    serialized,
                )
            query = self.get(request.query_id)
        if (query.collector, query.serialized_request) != (collector.name, serialized):
            raise InvalidInput(f"query id {query.id} was used with other inputs; choose a new id")
        return query

    def submit(self, query_id: str, submission_digest: bytes) -> None:
        with self._change():
            self._advance(query_id, Phase.SUBMITTED, submission_digest=submission_digest)

    def start(self, query_id: str) -> bool:
        """Give a submitted query its turn. False if it has had one."""
        with self._change():
            if self.get(query_id).phase > Phase.SUBMITTED:
                return False
            self._advance(query_id, Phase.STARTED)
            return True

    def run(self, query_id: str, run_id: str) -> None:
        with self._change():
            self._advance(query_id, Phase.RUNNING, run_id=run_id)
            self._progress[query_id] = _Progress()

    def reserve(self, query: Query, collector: Collector, epochs: Iterable[int]) -> None:
        with self._database.transaction():
            self.get(query.id).check_phase(Phase.RUNNING)
            self._ledger.reserve(query.id, collector, query.parameters, epochs)

    def store(self, query_id: str, result: pb.QueryResult) -> None:
        with self._change():
            self._advance(query_id, Phase.STORED, digest=result.digest)
            self._ledger.debit(query_id)
            self._database.execute(
                "INSERT INTO results VALUES (?, ?, ?)",
                query_id,
                self._clock(),
                result.SerializeToString(),
            )

    def release(self, query_id: str) -> None:
        with self._change():
            self._advance(query_id, Phase.RELEASED, failure_kind=None, failure_message=None)
        self._progress.pop(query_id, None)

    def fail(self, query_id: str, error: IpaError) -> bool:
        """End and refund a query that has stored no result. False if it is past that."""
        with self._change():
            query = self.find(query_id)
            if query is None or query.phase >= Phase.STORED:
                return False
            self._ledger.refund_reservation(query_id)
            self._update(
                query_id, phase=Phase.FAILED, failure_kind=error.kind, failure_message=str(error)
            )
        self._progress.pop(query_id, None)
        return True

    def hold(self, query_id: str, error: IpaError) -> None:
        """Note why a stored result was not released. Its debit stands: a peer may have released."""
        with self._change():
            if self.get(query_id).phase == Phase.STORED:
                message = f"{error}; the result is stored and charged, but can't be released"
                self._update(query_id, failure_kind=error.kind, failure_message=message)
        self._progress.pop(query_id, None)

    def result(self, query: Query) -> bytes:
        query.check_phase(Phase.RELEASED)
        result = self._database.value("SELECT result FROM results WHERE query_id = ?", query.id)
        if result is None:
            raise UnknownQuery(f"the result of {query.id} was deleted after {RESULT_DAYS} days")
        return bytes(result)

    def delete_old_results(self) -> None:
        self._database.execute(
            "DELETE FROM results WHERE stored < ?"
            " AND (SELECT phase FROM queries WHERE id = query_id) = ?",
            self._clock() - RESULT_DAYS * 86_400,
            Phase.RELEASED,
        )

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
        revision = query.phase << 32
        if query.failure:
            cancelled = isinstance(query.failure, Cancelled)
            return pb.QueryStatus(
                state=pb.STATE_CANCELLED if cancelled else pb.STATE_FAILED,
                revision=revision + 1,
                failure=pb.Failure(kind=query.failure.kind, message=str(query.failure)),
            )
        status = pb.QueryStatus(state=_STATES[query.phase], revision=revision)
        if query.phase == Phase.STORED:
            status.stage = "release"
        elif query.phase == Phase.RUNNING and (progress := self._progress.get(query_id)):
            status.stage, status.progress = progress.stage, progress.fraction
            status.revision += progress.updates
        return status

    @contextmanager
    def _change(self) -> Iterator[None]:
        with self._changed, self._database.transaction():
            yield
            self._changed.notify_all()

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
