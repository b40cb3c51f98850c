"""The collector: runs a query from files to result, or takes up one that was cut off."""

import secrets
from contextlib import closing, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from platformdirs import user_data_path

from protos.errors import IpaError, UploadAgain
from protos.network import Network
from report_collector.credentials import Credentials
from report_collector.database import Database, scratch_database
from report_collector.events import read_events
from report_collector.exchange import Exchange
from report_collector.helpers import Helpers
from report_collector.journal import Entry, Journal, Started
from report_collector.prepare import Prepared, prepare
from report_collector.progress import Progress
from report_collector.query import Query
from report_collector.result import Result, combine

MAX_UPLOADS = 3


class Collector:
    """Runs queries with the credentials in a collector.toml. Threads may share one.

    `data_directory` holds what is needed to take up a query; by default it is the user's own.
    """

    def __init__(
        self, config: str | PathLike[str], *, data_directory: str | PathLike[str] | None = None
    ) -> None:
        self._credentials = Credentials.load(config)
        self.network = self._credentials.network
        data = Path(data_directory or user_data_path("ipa-attribution"))
        self._journal = Journal(data / "queries" / self.network.id)

    def run(self, query: Query, progress: Progress | None = None) -> Result:
        """Run a new query, which spends its epsilon in every epoch among its reports."""
        progress = progress or Progress()
        with scratch_database() as database, closing(Helpers(self._credentials)) as helpers:
            prepared = _read(database, query, progress)
            query_id = _new_id()
            with self._journal.new(query_id) as entry:
                entry.record_attempt(query_id, query)
                progress.query_id(query_id)
                run = _Run(self.network, helpers, entry, query_id, progress)
                return run.from_upload(query, prepared, query_id)

    def resume(self, query_id: str, progress: Progress | None = None) -> Result:
        """Finish a query, or fetch its result again. It is never charged twice."""
        progress = progress or Progress()
        with (
            self._journal.existing(query_id) as entry,
            closing(Helpers(self._credentials)) as helpers,
        ):
            run = _Run(self.network, helpers, entry, query_id, progress)
            if started := entry.started():
                with suppress(_NeedsUpload):
                    return run.from_start(started)
            attempt_id, query = entry.attempt()
            progress.note("This query has spent nothing so far. Reading its files again.")
            Exchange(helpers, attempt_id, progress).cancel()
            with scratch_database() as database:
                prepared = _read(database, query, progress)
                return run.from_upload(query, prepared, run.new_attempt(query))


class _NeedsUpload(UploadAgain):
    """A helper lacked something, and it is certain that the attempt has cost nothing."""


@dataclass(frozen=True)
class _Run:
    """A query as the user sees it. At the helpers an id names one attempt for ever, so a
    further upload gets an id of its own, which the journal files under the first."""

    network: Network
    helpers: Helpers
    entry: Entry
    query_id: str
    progress: Progress

    def new_attempt(self, query: Query) -> str:
        attempt_id = _new_id()
        self.entry.record_attempt(attempt_id, query)
        return attempt_id

    def from_upload(self, query: Query, prepared: Prepared, attempt_id: str) -> Result:
        for retry in range(MAX_UPLOADS - 1):
            with suppress(_NeedsUpload):
                return self._attempt(prepared, attempt_id, reuse_link=not retry)
            self.progress.note("A helper no longer has all that it was sent. Uploading again.")
            attempt_id = self.new_attempt(query)
        return self._attempt(prepared, attempt_id, reuse_link=False)

    def from_start(self, started: Started) -> Result:
        exchange = Exchange(self.helpers, started.attempt_id, self.progress)
        try:
            answers = exchange.finish(started.legend)
        except IpaError as error:
            if not exchange.ended:
                raise type(error)(
                    f"{error}\nTo take the query up at no further charge: --resume {self.query_id}"
                ) from None
            # One helper's word is not enough: the others may have charged for a result.
            if exchange.cancel() and isinstance(error, UploadAgain):
                raise _NeedsUpload(str(error)) from None
            raise
        origins = [card.origin for card in self.network.helpers]
        return combine(self.query_id, started.legend, answers, origins, started.link_reused)

    def _attempt(self, prepared: Prepared, attempt_id: str, *, reuse_link: bool) -> Result:
        exchange = Exchange(self.helpers, attempt_id, self.progress)
        try:
            link_reused = exchange.upload(self.network.id, prepared, reuse_link=reuse_link)
            self.entry.record_start(prepared.legend, link_reused)
        except BaseException as error:
            exchange.cancel()
            if isinstance(error, UploadAgain):
                raise _NeedsUpload(str(error)) from None
            raise
        return self.from_start(Started(attempt_id, prepared.legend, link_reused))


def _read(database: Database, query: Query, progress: Progress) -> Prepared:
    events = read_events(database, query, progress)
    progress.stage("order", 0)
    return prepare(database, query, events)


def _new_id() -> str:
    return secrets.token_hex(16)
