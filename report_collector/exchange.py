"""One query's calls to the helpers, in the order that collector.proto gives."""

import time
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from protos.errors import HelperUnavailable, VerificationFailed, error_of_kind
from protos.parameters import check_limit
from protos.payload import EXPLICIT_SHARE, shares_held, split_payload
from protos.rpc import CHUNK_BYTES
from protos.v1 import collector_pb2 as pb
from report_collector.helpers import BULK_CALL_SECONDS, QUICK_CALL_SECONDS, Helper, Helpers
from report_collector.inquiries import ask_to_cancel
from report_collector.prepare import Legend, Prepared
from report_collector.progress import Progress
from report_collector.sending import missing_tokens, send_tokens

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

    def upload(self, network_id: str, prepared: Prepared, *, reuse_link: bool) -> bool:
        """Give all three helpers what they need. Returns whether they reuse a link table."""
        report_list = prepared.report_list
        request = pb.CreateQueryRequest(
            query_id=self.query_id,
            network_id=network_id,
            parameters=prepared.legend.parameters.to_proto(),
            groups=report_list.groups,
            list_digest=report_list.digest(),
        )
        check_limit("sites and epochs (bytes of their labels)", request.ByteSize(), CHUNK_BYTES)
        self.progress.stage("upload", 0)
        links = self.helpers.each(lambda h: h.call(h.stub.CreateQuery, request).link_id)
        link_id = links[0] if reuse_link and len(set(links)) == 1 else ""
        if link_id:
            self.progress.note("The helpers have linked these reports before, and reuse that work.")
        first, second, explicit = split_payload(prepared.payload)
        seeds = (first, second, b"")

        def upload_to(helper: Helper) -> None:
            if not link_id:
                self._send_part(helper, pb.PART_TOKEN_NAMES, report_list.names)
                self._send_part(helper, pb.PART_REPORTS, report_list.reports)
            left, right = shares_held(helper.position)
            if EXPLICIT_SHARE in (left, right):
                self._send_part(helper, pb.PART_PAYLOAD_SHARE, explicit)
            if not link_id:
                self._send_tokens(helper, prepared)
            whole = pb.SubmitQueryRequest(
                query_id=self.query_id,
                link_id=link_id,
                left_seed=seeds[left],
                right_seed=seeds[right],
            )
            self._check(helper, helper.call(helper.stub.SubmitQuery, whole, BULK_CALL_SECONDS))

        self.helpers.each(upload_to)
        return bool(link_id)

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

    def _send_part(
        self, helper: Helper, part: pb.Part.ValueType, array: NDArray[np.generic]
    ) -> None:
        data = array.reshape(-1).view(np.uint8)
        for offset in range(0, len(data), CHUNK_BYTES):
            piece = data[offset : offset + CHUNK_BYTES].tobytes()
            request = pb.UploadRequest(query_id=self.query_id, part=part, offset=offset, data=piece)
            helper.call(helper.stub.Upload, request, BULK_CALL_SECONDS)

    def _send_tokens(self, helper: Helper, prepared: Prepared) -> None:
        missing = missing_tokens(helper, prepared.tokens)
        total, opened = int(missing.sum()), 0
        for count in send_tokens(helper, prepared.tokens, missing, self.query_id):
            opened += count
            self._report(helper, "decrypt", opened / total)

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
