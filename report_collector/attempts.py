"""A query's way from its events, or from wherever it was cut off, to its result."""

import secrets
from contextlib import suppress
from dataclasses import dataclass

from protos.errors import HelperUnavailable, IpaError, UploadAgain
from protos.network import Network
from protos.sites import registrable_domain
from report_collector.database import scratch_database
from report_collector.exchange import Exchange
from report_collector.helpers import Helpers
from report_collector.inquiries import ask_budget, ask_to_cancel
from report_collector.journal import Entry, Started
from report_collector.prepare import read_and_prepare
from report_collector.progress import Progress
from report_collector.query import Query
from report_collector.result import Result, combine
from report_collector.spending import spent_epochs
from report_collector.upload import Upload

MAX_UPLOADS = 3


def new_id() -> str:
    return secrets.token_hex(16)


class _NeedsUpload(UploadAgain):
    """A helper lacked something, and it is certain that the attempt has cost nothing."""


@dataclass(frozen=True)
class Run:
    """A query as the user sees it. At the helpers an id names one attempt for ever, so a
    further upload gets an id of its own, which the journal files under the first."""

    network: Network
    helpers: Helpers
    query_id: str
    progress: Progress
    deadline: float

    def from_events(self, entry: Entry, query: Query, attempt_id: str) -> Result:
        for retry in range(MAX_UPLOADS - 1):
            with suppress(_NeedsUpload):
                return self.from_start(self._read(entry, query, attempt_id, reuse_link=not retry))
            self.progress.note("A helper no longer has all that it was sent. Uploading again.")
            attempt_id = new_id()
        return self.from_start(self._read(entry, query, attempt_id, reuse_link=False))

    def from_journal(self, entry: Entry) -> Result:
        with suppress(_NeedsUpload):
            if started := entry.started():
                return self.from_start(started)
            if kept := Upload.kept(entry.upload_folder):
                self.progress.note("Going on with the upload from where it stopped.")
                upload, link_id = kept
                return self.from_start(self._send(entry, upload, kept_link_id=link_id))
        self.progress.note("This query has spent nothing so far. Reading its files again.")
        ask_to_cancel(self.helpers, self.query_id, entry.attempt_id())
        return self.from_events(entry, entry.query(), new_id())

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

    def _read(self, entry: Entry, query: Query, attempt_id: str, *, reuse_link: bool) -> Started:
        """Read and upload. The database's memory is free again before the helpers need theirs."""
        skipped: set[int] = set()
        if query.skip_spent_epochs:
            budgets = ask_budget(self.helpers, registrable_domain(query.site))
            skipped = spent_epochs(budgets, query.epsilon)
        with scratch_database() as database:
            folder = entry.empty_upload_folder()
            upload = read_and_prepare(database, query, self.progress, skipped, folder)
            entry.record_attempt(attempt_id, query)
            if attempt_id == self.query_id:
                self.progress.query_id(self.query_id)
            return self._send(entry, upload, reuse_link=reuse_link)

    def _send(
        self,
        entry: Entry,
        upload: Upload,
        *,
        reuse_link: bool = False,
        kept_link_id: str | None = None,
    ) -> Started:
        exchange = Exchange(self.helpers, entry.attempt_id(), self.progress)
        try:
            offered = exchange.create(self.network.id, upload)
            link_id = kept_link_id
            if link_id is None:
                link_id = offered if reuse_link else ""
                upload.keep(link_id)
            exchange.upload(upload, link_id, resumed=kept_link_id is not None)
            return entry.record_start(upload.legend, bool(link_id))
        except BaseException as error:
            # An outage, or a signal to end, is no reason to throw away what has been sent.
            if Upload.is_kept(entry.upload_folder) and not exchange.ended:
                if isinstance(error, SystemExit):
                    raise
                if isinstance(error, HelperUnavailable):
                    raise HelperUnavailable(
                        f"{error}\nNothing was spent. Go on with the upload by "
                        f"`query --resume {self.query_id}`, or drop it by `cancel {self.query_id}`"
                    ) from None
            entry.remove_upload()
            exchange.cancel()
            if isinstance(error, UploadAgain):
                raise _NeedsUpload(str(error)) from None
            if isinstance(error, IpaError):
                entry.record_refusal(str(error))
            raise
