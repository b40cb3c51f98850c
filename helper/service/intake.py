"""What a helper takes from a collector before a run: the query, its tokens and its upload."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from helper.service.collectors import Collector
from helper.service.opener import Opener
from helper.service.queries import Phase, Query
from helper.service.rules import MAX_GROUPS, label_reasons, refuse_if_hopeless
from helper.service.spool import Stopwatch, part_sizes
from helper.service.state import HelperState
from helper.service.token_store import BATCH_BYTES, TOKEN_BYTES, Names
from protos.errors import InvalidInput, IpaError
from protos.parameters import QueryParameters, check_limit
from protos.report_list import NAME_DTYPE
from protos.token import NAME_BYTES, SEALED_BYTES, Labels, token_names
from protos.v1 import collector_pb2 as pb

_SENT_BYTES = 3 * SEALED_BYTES


class Intake:
    def __init__(self, state: HelperState, opener: Opener) -> None:
        self._state = state
        self._opener = opener
        self._taking_room = threading.Lock()

    def create(self, collector: Collector, request: pb.CreateQueryRequest) -> Query:
        state, limits = self._state, self._state.settings.limits
        request.DiscardUnknownFields()
        # A repeat is not judged again: it may have spent the last of the budget itself.
        if state.queries.find(request.query_id) is None:
            size = self._judge(collector, request, if_all_open=False)
            with self._room_for(collector, size):
                if state.queries.find(request.query_id) is None:
                    state.queries.create(request, collector, limits.open_queries, size)
        query = state.queries.get(request.query_id)
        if query.collector != collector.name or query.request != request:
            raise InvalidInput(f"query id {query.id} was used with other inputs; choose a new id")
        return query

    def check(self, collector: Collector, request: pb.CreateQueryRequest) -> pb.CheckQueryResponse:
        state = self._state
        check_limit("token groups", len(request.groups), MAX_GROUPS)
        labels = (Labels.parse(group.labels) for group in request.groups)
        answer = pb.CheckQueryResponse(
            group_reasons=label_reasons(state, labels, request.parameters.provider),
            link_id=next(iter(state.link_tables.live_ids(collector.name, request)), ""),
            round_trip_milliseconds=state.round_trip_milliseconds,
        )
        try:
            self._check_room(collector, self._judge(collector, request, if_all_open=True))
        except IpaError as refusal:
            answer.refusal.kind, answer.refusal.message = refusal.kind, str(refusal)
        return answer

    def missing_tokens(self, collector: Collector, labels: str, packed: bytes) -> NDArray[np.bool_]:
        if len(packed) % NAME_BYTES:
            raise InvalidInput(f"a token name has {NAME_BYTES} bytes")
        names = np.frombuffer(packed, NAME_DTYPE)
        if (names[1:] <= names[:-1]).any():
            raise InvalidInput("token names must be distinct and ascending")
        found, _ = self._state.tokens.find(collector.name, Labels.parse(labels), names)
        return ~found

    def open_tokens(
        self, collector: Collector, query_id: str, batches: Sequence[pb.TokenBatch]
    ) -> int:
        """Keep the shares of the tokens that open, and return how many did."""
        if not query_id:
            return self._open(collector, batches, Stopwatch())[0]
        query = self._state.queries.get(query_id, collector)
        if query.failure:
            raise query.failure
        if query.phase > Phase.UPLOADING:
            return 0
        upload = self._state.spool.of(query)
        with upload.working.running():
            opened, unopened = self._open(collector, batches, upload.opening)
            if len(unopened):
                upload.note_unopened(unopened)
        return opened

    def upload(self, collector: Collector, piece: pb.UploadRequest) -> int:
        query = self._state.queries.get(piece.query_id, collector)
        if query.failure:
            raise query.failure
        if query.phase > Phase.UPLOADING:
            return piece.offset + len(piece.data)
        upload = self._state.spool.of(query)
        with upload.working.running():
            return upload.append(piece.part, piece.offset, piece.data)

    def submit(self, collector: Collector, submission: pb.SubmitQueryRequest) -> None:
        state = self._state
        digest = sha256(submission.SerializeToString(deterministic=True)).digest()
        query = state.queries.get(submission.query_id, collector)
        if query.phase == Phase.UPLOADING:
            upload = state.spool.of(query)
            with upload.lock, upload.working.running():
                if state.queries.get(query.id).phase == Phase.UPLOADING:
                    if submission.link_id:
                        state.link_tables.check_live(query, submission.link_id)
                    upload.seal(submission)
                    state.queries.submit(query.id, digest)
        if state.queries.get(query.id).submission_digest not in (None, digest):
            raise InvalidInput(f"query {query.id} was submitted with other inputs")

    def _judge(
        self, collector: Collector, request: pb.CreateQueryRequest, *, if_all_open: bool
    ) -> int:
        """Refuse a new query, or return the most bytes that it may come to take."""
        state = self._state
        state.queries.record_failures()
        refuse_if_hopeless(state, collector, request, if_all_open=if_all_open)
        upload_bytes = sum(part_sizes(request, state.position).values())
        check_limit("upload bytes", upload_bytes, state.settings.limits.upload_bytes)
        return request.ByteSize() + upload_bytes + _most_kept(request)

    def _check_room(self, collector: Collector, size: int) -> None:
        state = self._state
        stores = state.queries, state.tokens, state.link_tables
        used = sum(store.stored_bytes(collector.name) for store in stores)
        check_limit("stored bytes", used + size, state.settings.limits.stored_bytes)

    @contextmanager
    def _room_for(self, collector: Collector, size: int) -> Iterator[None]:
        with self._taking_room:
            self._check_room(collector, size)
            yield

    def _open(
        self, collector: Collector, batches: Sequence[pb.TokenBatch], opening: Stopwatch
    ) -> tuple[int, Names]:
        state = self._state
        check_limit("token groups", len(batches), MAX_GROUPS)
        pending, jobs = [], []
        for batch in batches:
            labels = Labels.parse(batch.labels)
            # Such tokens are dropped on their labels, which each run looks at again.
            if any(label_reasons(state, [labels], labels.provider)):
                continue
            names, ciphertexts = self._new_tokens(collector, labels, batch.ciphertexts)
            key = state.sealing_keys[labels.key_ids[state.position]]
            info = labels.hpke_info(state.network.id, state.card.origin, state.position)
            pending.append((labels, names))
            jobs.append((key, info, ciphertexts))
        size = sum(BATCH_BYTES + TOKEN_BYTES * len(names) for _, names in pending if len(names))
        self._check_room(collector, size)
        with opening.running():
            outcomes = self._opener.open(jobs)
        opened, unopened = 0, [np.empty(0, NAME_DTYPE)]
        with self._room_for(collector, size):
            for (labels, names), outcome in zip(pending, outcomes, strict=True):
                succeeded = np.frombuffer(outcome.succeeded, np.bool_)
                state.tokens.add(collector.name, labels, names[succeeded], outcome.shares)
                opened += int(succeeded.sum())
                unopened.append(names[~succeeded])
        return opened, np.concatenate(unopened)

    def _new_tokens(self, collector: Collector, labels: Labels, sent: bytes) -> tuple[Names, bytes]:
        """The tokens not yet stored: their names, ascending, and this helper's ciphertexts."""
        if len(sent) % _SENT_BYTES:
            raise InvalidInput(f"a token's ciphertexts have {_SENT_BYTES} bytes")
        packed = token_names(labels, sent)
        names, rows = np.unique(np.frombuffer(packed, NAME_DTYPE), return_index=True)
        found, _ = self._state.tokens.find(collector.name, labels, names)
        ciphertexts = np.frombuffer(sent, np.uint8).reshape(-1, 3, SEALED_BYTES)
        return names[~found], ciphertexts[rows[~found], self._state.position].tobytes()


def _most_kept(request: pb.CreateQueryRequest) -> int:
    """A bound on the bytes of the link table and the result that a query leaves behind."""
    rows = sum(group.tokens + group.sources + group.triggers for group in request.groups)
    totals = QueryParameters.from_proto(request.parameters).result_size
    return 18 * rows + 16 * (totals + len(request.groups)) + 1024
