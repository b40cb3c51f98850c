"""The collector: runs a query from files to result, or takes up one that was cut off."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_data_path

from protos.epochs import epoch_at
from protos.errors import InvalidInput
from protos.sites import registrable_domain
from report_collector.attempts import Run, new_id
from report_collector.credentials import Credentials
from report_collector.helpers import Helpers
from report_collector.inquiries import Budget, Status, ask_budget, ask_status, ask_to_cancel
from report_collector.journal import Journal
from report_collector.option_values import Number
from report_collector.past_results import PastResult, PastResults
from report_collector.progress import Progress
from report_collector.query import Query
from report_collector.reading import File, Files, Reading
from report_collector.result import Result
from report_collector.selection import duration_seconds
from report_collector.sending import Sender, Sent

if TYPE_CHECKING:
    from report_collector.plan import Plan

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
        query_id = new_id()
        with self._run(query_id, progress, timeout) as run, self._journal.new(query_id) as entry:
            run.helpers.connect()
            return self._kept(run.from_events(entry, query, query_id), run)

    def plan(
        self,
        progress: Progress | None = None,
        *,
        target_error: Number | None = None,
        every: str | timedelta | None = None,
        lookback: str | timedelta | None = None,
        **options: Any,
    ) -> "Plan":
        """Look before spending. `options` are a Query's fields; cap and epsilon may be missing."""
        from report_collector.plan import make_plan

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
            return self._kept(run.from_journal(entry), run)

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
            status = ask_to_cancel(helpers, query_id, *self._journal.attempt(query_id))
        self._journal.abandon_upload(query_id)
        return status

    def budget(self, site: str) -> list[Budget]:
        with closing(Helpers(self._credentials)) as helpers:
            return ask_budget(helpers, registrable_domain(site))

    def _kept(self, result: Result, run: Run) -> Result:
        """A result has been paid for, so it is returned even if it can't be kept."""
        try:
            result = replace(result, asked=self._journal.read(result.query_id).asked())
            with suppress(InvalidInput):  # a damaged copy is replaced
                if earlier := self._past.find(result.query_id):
                    result = replace(result, finished=earlier.finished)
            self._past.keep(result)
        except OSError as error:
            run.progress.note(f"Could not keep a copy of this result: {error}")
        return result

    @contextmanager
    def _run(self, query_id: str, progress: Progress | None, timeout: Timeout) -> Iterator[Run]:
        seconds = float("inf") if timeout is None else duration_seconds(timeout)
        with closing(Helpers(self._credentials)) as helpers:
            deadline = time.monotonic() + seconds
            yield Run(self.network, helpers, query_id, progress or Progress(), deadline)
