"""One query's calls to the helpers, in the order that collector.proto gives."""

import time
from dataclasses import dataclass
from functools import partial

from google.protobuf.message import DecodeError

from protos.errors import HelperUnavailable, UploadAgain, VerificationFailed, error_of_kind
from protos.parameters import check_limit
from protos.payload import EXPLICIT_SHARE, shares_held
from protos.rpc import CHUNK_BYTES
from protos.v1 import collector_pb2 as pb
from report_collector.array_file import ArrayFile
from report_collector.helpers import BULK_CALL_SECONDS, QUICK_CALL_SECONDS, Helper, Helpers
from report_collector.inquiries import ask_to_cancel
from report_collector.legend import Legend
from report_collector.progress import Progress
from report_collector.sending import send_missing
from report_collector.token_table import TokenTable
from report_collector.upload import Upload

_STATUS_WAIT_SECONDS = 5
# Helpers settle a release that was cut off within a second or so of all being up.
_SETTLING_SECONDS = 10
_ENDED_WITHOUT_RESULT = (pb.STATE_FAILED, pb.STATE_CANCELLED)


@dataclass
class Exchange:
    helpers: Helpers
    query_id: str
    progress: Progress
    deadline: float = float("inf")  # on the monotonic clock, for the wait for a result
    # Set once a helper has said that the query is over, as opposed to not answering.
    ended: bool = False

    def create(self, network_id: str, upload: Upload) -> str:
        """Open the query, unless it is open. Returns a link table that all three have, or ''."""
        request = pb.CreateQueryRequest(
            query_id=self.query_id,
            network_id=network_id,
            parameters=upload.legend.parameters.to_proto(),
            groups=upload.legend.groups,
            list_digest=upload.list_digest,
        )
        check_limit("sites and epochs (bytes of their labels)", request.ByteSize(), CHUNK_BYTES)
        self.progress.stage("upload", 0)
        links = self.helpers.each(lambda h: h.call(h.stub.CreateQuery, request).link_id)
        return str(links[0]) if len(set(links)) == 1 else ""

    def upload(self, upload: Upload, link_id: str, *, resumed: bool) -> None:
        """Give each helper what it still lacks."""
        if link_id:
            self.progress.note("The helpers have linked these reports before, and reuse that work.")
        seeds = (*upload.seeds, b"")

        def upload_to(helper: Helper) -> None:
            if resumed and self._has_all(helper):
                return
            if not link_id:
                self._send_tokens(helper, upload.tokens)
                self._send_part(helper, pb.PART_TOKEN_NAMES, upload.tokens.names, resumed)
                self._send_part(helper, pb.PART_REPORTS, upload.legend.reports, resumed)
            left, right = shares_held(helper.position)
            if EXPLICIT_SHARE in (left, right):
                self._send_part(helper, pb.PART_PAYLOAD_SHARE, upload.share, resumed)
            whole = pb.SubmitQueryRequest(
                query_id=self.query_id,
                link_id=link_id,
                left_seed=seeds[left],
                right_seed=seeds[right],
            )
            self._check(helper, helper.call(helper.stub.SubmitQuery, whole, BULK_CALL_SECONDS))

        self.helpers.each(upload_to)

    def finish(self, legend: Legend) -> list[pb.QueryResult]:
        """Start the query unless it has started, and wait for the three answers."""
        leader, reference = self.helpers.leader, pb.QueryRef(query_id=self.query_id)
        leader.call(leader.stub.StartQuery, reference)
        # Two shares of each total, and each helper's claim about each token.
        limit = 16 * legend.parameters.result_size + 15 * len(legend.reports) + CHUNK_BYTES

        def fetch(helper: Helper) -> pb.QueryResult:
            self._wait(helper)
            try:
                data = helper.read_stream(helper.stub.GetResult, reference, limit)
                return pb.QueryResult.FromString(data)
            except DecodeError:
                raise VerificationFailed(f"{helper.card.origin} sent a malformed result") from None

        return self.helpers.each(fetch)

    def cancel(self) -> bool:
        """Ask all three to drop the query. True if each confirms that it cost nothing."""
        return ask_to_cancel(self.helpers, self.query_id, self.query_id).ended_free

    def _has_all(self, helper: Helper) -> bool:
        status = helper.call(helper.stub.GetStatus, pb.GetStatusRequest(query_id=self.query_id))
        if status.state in _ENDED_WITHOUT_RESULT:
            raise UploadAgain(f"{helper.card.origin} has dropped the unfinished upload")
        return bool(status.state != pb.STATE_UPLOADING)

    def _send_part(
        self, helper: Helper, part: pb.Part.ValueType, array: ArrayFile, resumed: bool
    ) -> None:
        file = array.as_bytes()
        size = len(file)

        def send(offset: int, data: bytes) -> int:
            request = pb.UploadRequest(query_id=self.query_id, part=part, offset=offset, data=data)
            return int(helper.call_once(helper.stub.Upload, request, BULK_CALL_SECONDS).received)

        def piece_from(offset: int) -> int:
            if offset >= size:
                return size
            data = file.read(offset, CHUNK_BYTES).tobytes()
            send(offset, data)
            return offset + len(data)

        def piece_from_what_is_held() -> int:
            # A piece may have come though its answer didn't, and a crash may have lost some.
            return piece_from(send(0, b""))

        done = 0
        while done < size:
            first = piece_from_what_is_held if resumed and not done else partial(piece_from, done)
            done = helper.persist(first, piece_from_what_is_held)

    def _send_tokens(self, helper: Helper, tokens: TokenTable) -> None:
        for step in send_missing(helper, tokens, self.query_id):
            self._report(helper, "decrypt", step.fraction)

    def _wait(self, helper: Helper) -> None:
        status, settled_by = pb.QueryStatus(), float("inf")
        while True:
            wait = min(_STATUS_WAIT_SECONDS, max(self.deadline - time.monotonic(), 0))
            request = pb.GetStatusRequest(
                query_id=self.query_id,
                seen_revision=status.revision,
                wait_milliseconds=round(1000 * wait) if status.state else 0,
            )
            status = helper.call(helper.stub.GetStatus, request, wait + QUICK_CALL_SECONDS)
            self._check(helper, status)
            if status.state == pb.STATE_DONE:
                return
            stage = status.stage or "queued"
            if status.state == pb.STATE_SETTLING:
                stage, settled_by = "settle", min(settled_by, time.monotonic() + _SETTLING_SECONDS)
            self._report(helper, stage, status.progress)
            if time.monotonic() >= settled_by:
                raise HelperUnavailable(
                    f"{helper.card.origin}: {status.failure.message}\nOnce all three helpers are "
                    "up, they either release the result or refund the query"
                )
            if time.monotonic() >= self.deadline:
                raise HelperUnavailable(
                    f"the timeout ran out while {helper.card.origin} was at the stage {stage!r}; "
                    "the query goes on"
                )

    def _check(self, helper: Helper, status: pb.QueryStatus) -> None:
        if status.state in _ENDED_WITHOUT_RESULT:
            self.ended = True
            failure = status.failure
            message = failure.message or "the query was cancelled"
            raise error_of_kind(failure.kind or "cancelled", f"{helper.card.origin}: {message}")

    def _report(self, helper: Helper, stage: str, fraction: float) -> None:
        # The helpers move in step, so one speaks for all.
        if helper is self.helpers.leader:
            self.progress.stage(stage, fraction)
