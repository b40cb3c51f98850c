"""The collector: runs a query from files to result, or takes up one that was cut off."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from protos.epochs import epoch_at
from protos.errors import InvalidInput, IpaError, UploadAgain
from protos.network import Network
from protos.sites import registrable_domain
from report_collector.credentials import Credentials
from report_collector.database import Database, scratch_database
from report_collector.exchange import Exchange
from report_collector.helpers import Helpers
from report_collector.inquiries import Budget, Status, ask_budget, ask_status, ask_to_cancel
from report_collector.journal import Entry, Journal, Started
from report_collector.option_values import Number
from report_collector.past_results import PastResult, PastResults
from report_collector.plan import Duration, Plan, make_plan
from report_collector.prepare import Prepared, read_and_prepare
from report_collector.progress import Progress
from report_collector.query import Query
from report_collector.reading import File, Files, Reading
from report_collector.result import Result, combine
from report_collector.selection import duration_seconds
from report_collector.sending import Sender, Sent
from report_collector.spending import spent_epochs

MAX_UPLOADS = 3
Timeout = str | timedelta | None


class Collector:
    """Runs queries with the credentials in a collector.toml. Threads may share one.

    `data_directory` holds what is needed to take up a query; by default it is the user's own.
    A `timeout` bounds the wait for a result. The query then goes on, and can be taken up.
    """

    def __init__(
        self, config: str | PathLike[str], *, data_directory: str | PathLike[str] | None = None
    ) -> None:
        self._credentials = Credentials.load(config)
        self.network = self._credentials.network
        self.sites = self._credentials.sites
        data = Path(data_directory or user_data_path("ipa-attribution"))
        self._journal = Journal(data / "queries" / self.network.id)
        self._past = PastResults(data / "results" / self.network.id)

    def run(
        self, query: Query, progress: Progress | None = None, *, timeout: Timeout = None
    ) -> Result:
        """Run a new query, which spends its epsilon in every epoch among its reports."""
        query_id = _new_id()
        with scratch_database() as database, self._run(query_id, progress, timeout) as run:
            run.helpers.connect()
            prepared = run.read(database, query)
            with self._journal.new(query_id) as entry:
                entry.record_attempt(query_id, query)
                run.progress.query_id(query_id)
                return self._kept(run.from_upload(entry, query, prepared, query_id), run)

    def plan(
        self,
        progress: Progress | None = None,
        *,
        target_error: Number | None = None,
        every: Duration | None = None,
        lookback: Duration | None = None,
        **options: Any,
    ) -> Plan:
        """Look before spending. `options` are a Query's fields; cap and epsilon may be missing."""
        with closing(Helpers(self._credentials)) as helpers:
            return make_plan(
                helpers, self.network.id, options, progress, target_error, every, lookback
            )

    def send_ahead(
        self, files: Files = (), *, store: File | None = None, reading: Reading | None = None
    ) -> Sent:
        """Have the helpers open these tokens now, so that a query need not. It spends nothing."""
        return self.sender(files, store=store, reading=reading)()

    def sender(
        self, files: Files = (), *, store: File | None = None, reading: Reading | None = None
    ) -> Callable[[], Sent]:
        """`send_ahead` to call again and again, which reads only a store's newer events."""
        if not files and store is None:
            raise InvalidInput("name the files or the store whose tokens to send")
        sender = Sender(files, store, reading)

        def send() -> Sent:
            epoch = epoch_at(time.time())
            with closing(Helpers(self._credentials)) as helpers:
                return sender.send(helpers, range(self.network.oldest_epoch(epoch), epoch + 1))

        return send

    def resume(
        self, query_id: str, progress: Progress | None = None, *, timeout: Timeout = None
    ) -> Result:
        """Finish a query from wherever it was cut off. It is never charged twice."""
        with (
            self._journal.existing(query_id) as entry,
            self._run(query_id, progress, timeout) as run,
        ):
            if started := entry.started():
                with suppress(_NeedsUpload):
                    return self._kept(run.from_start(started), run)
            run.progress.note("This query has spent nothing so far. Reading its files again.")
            ask_to_cancel(run.helpers, query_id, entry.attempt_id())
            query = entry.query()
            with scratch_database() as database:
                prepared = run.read(database, query)
                attempt_id = _new_attempt(entry, query)
                return self._kept(run.from_upload(entry, query, prepared, attempt_id), run)

    def result(
        self, query_id: str, progress: Progress | None = None, *, timeout: Timeout = None
    ) -> Result:
        """Wait for a query that has started, or fetch its one result again."""
        if kept := self._past.find(query_id):
            return kept
        started = self._journal.read(query_id).started()
        if started is None:
            raise InvalidInput(
                f"query {query_id} has not started, and has spent nothing; "
                f"if it was cut off, take it up with `query --resume {query_id}`"
            )
        with self._run(query_id, progress, timeout) as run:
            return self._kept(run.from_start(started), run)

    def past_results(self) -> list[PastResult]:
        """The results that this account has kept, newest first. `result` gives any in full."""
        return self._past.newest_first()

    def status(self, query_id: str) -> Status:
        with closing(Helpers(self._credentials)) as helpers:
            return ask_status(helpers, query_id, *self._journal.attempt(query_id))

    def recent(self, count: int = 10) -> list[Status]:
        """The status of this account's latest queries, newest first."""
        with closing(Helpers(self._credentials)) as helpers:
            return [
                ask_status(helpers, query_id, *self._journal.attempt(query_id))
                for query_id in self._journal.recent_ids(count)
            ]

    def cancel(self, query_id: str) -> Status:
        """End a query at no cost, unless its result is already stored. Returns where it stands."""
        with closing(Helpers(self._credentials)) as helpers:
            return ask_to_cancel(helpers, query_id, *self._journal.attempt(query_id))

    def budget(self, site: str) -> list[Budget]:
        with closing(Helpers(self._credentials)) as helpers:
            return ask_budget(helpers, registrable_domain(site))

    def _kept(self, result: Result, run: "_Run") -> Result:
        """A result has been paid for, so it is returned even if it can't be kept."""
        try:
            result = replace(result, asked=self._journal.read(result.query_id).asked())
            self._past.keep(result)
        except OSError as error:
            run.progress.note(f"Could not keep a copy of this result: {error}")
        return result

    @contextmanager
    def _run(self, query_id: str, progress: Progress | None, timeout: Timeout) -> Iterator["_Run"]:
        seconds = float("inf") if timeout is None else duration_seconds(timeout)
        with closing(Helpers(self._credentials)) as helpers:
            deadline = time.monotonic() + seconds
            yield _Run(self.network, helpers, query_id, progress or Progress(), deadline)


class _NeedsUpload(UploadAgain):
    """A helper lacked something, and it is certain that the attempt has cost nothing."""


@dataclass(frozen=True)
class _Run:
    """A query as the user sees it. At the helpers an id names one attempt for ever, so a
    further upload gets an id of its own, which the journal files under the first."""

    network: Network
    helpers: Helpers
    query_id: str
    progress: Progress
    deadline: float

    def read(self, database: Database, query: Query) -> Prepared:
        skipped: set[int] = set()
        if query.skip_spent_epochs:
            budgets = ask_budget(self.helpers, registrable_domain(query.site))
            skipped = spent_epochs(budgets, query.epsilon)
        return read_and_prepare(database, query, self.progress, skipped)

    def from_upload(
        self, entry: Entry, query: Query, prepared: Prepared, attempt_id: str
    ) -> Result:
        for retry in range(MAX_UPLOADS - 1):
            with suppress(_NeedsUpload):
                return self._attempt(entry, prepared, attempt_id, reuse_link=not retry)
            self.progress.note("A helper no longer has all that it was sent. Uploading again.")
            attempt_id = _new_attempt(entry, query)
        return self._attempt(entry, prepared, attempt_id, reuse_link=False)

    def from_start(self, started: Started) -> Result:
        exchange = Exchange(self.helpers, started.attempt_id, self.progress, self.deadline)
        try:
            answers = exchange.finish(started.legend)
        except IpaError as error:
            if not exchange.ended:
                raise type(error)(
                    f"{error}\nTake the query up at no further charge with `result {self.query_id}`"
                ) from None
            # One helper's word is not enough: the others may have charged for a result.
            if not exchange.cancel():
                raise type(error)(f"{error}\n`status {self.query_id}` shows any charge") from None
            if isinstance(error, UploadAgain):
                raise _NeedsUpload(str(error)) from None
            raise type(error)(
                f"{error}\nAll three helpers confirm that nothing was spent"
            ) from None
        origins = [card.origin for card in self.network.helpers]
        return combine(self.query_id, started.legend, answers, origins, started.link_reused)

    def _attempt(
        self, entry: Entry, prepared: Prepared, attempt_id: str, *, reuse_link: bool
    ) -> Result:
        exchange = Exchange(self.helpers, attempt_id, self.progress)
        try:
            link_reused = exchange.upload(self.network.id, prepared, reuse_link=reuse_link)
            entry.record_start(prepared.legend, link_reused)
        except BaseException as error:
            exchange.cancel()
            if isinstance(error, UploadAgain):
                raise _NeedsUpload(str(error)) from None
            if isinstance(error, IpaError):
                entry.record_refusal(str(error))
            raise
        return self.from_start(Started(attempt_id, prepared.legend, link_reused))


def _new_attempt(entry: Entry, query: Query) -> str:
    attempt_id = _new_id()
    entry.record_attempt(attempt_id, query)
    return attempt_id


def _new_id() -> str:
    return secrets.token_hex(16)
