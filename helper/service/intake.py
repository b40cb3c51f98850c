"""What a helper takes from a collector before a run: the query, its tokens and its upload."""

from collections.abc import Sequence
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from helper.service.collectors import Collector
from helper.service.opener import Opener
from helper.service.queries import Phase, Query
from helper.service.rules import label_reasons, refuse_if_hopeless
from helper.service.spool import Stopwatch
from helper.service.state import HelperState
from helper.service.token_store import Names
from protos.errors import InvalidInput
from protos.report_list import NAME_DTYPE
from protos.token import NAME_BYTES, SEALED_BYTES, Labels, token_name, token_text
from protos.v1 import collector_pb2 as pb

_TOKEN_BYTES = 3 * SEALED_BYTES


class Intake:
    def __init__(self, state: HelperState, opener: Opener) -> None:
        self._state = state
        self._opener = opener

    def create(self, collector: Collector, request: pb.CreateQueryRequest) -> Query:
        state = self._state
        request.DiscardUnknownFields()
        # A repeat is not judged again: it may have spent the last of the budget itself.
        if state.queries.find(request.query_id) is None:
            refuse_if_hopeless(state, collector, request)
        return state.queries.create(request, collector, state.settings.limits.open_queries)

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
        upload = state.spool.of(state.queries.get(submission.query_id, collector))
        with upload.lock, upload.working.running():
            query = state.queries.get(submission.query_id)
            if query.phase == Phase.UPLOADING:
                if submission.link_id:
                    state.link_tables.check_live(query, submission.link_id)
                upload.seal(submission)
                state.queries.submit(query.id, digest)
            elif query.submission_digest not in (None, digest):
                raise InvalidInput(f"query {query.id} was submitted with other inputs")

    def _open(
        self, collector: Collector, batches: Sequence[pb.TokenBatch], opening: Stopwatch
    ) -> tuple[int, Names]:
        state = self._state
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
        with opening.running():
            outcomes = self._opener.open(jobs)
        opened, unopened = 0, [np.empty(0, NAME_DTYPE)]
        for (labels, names), outcome in zip(pending, outcomes, strict=True):
            succeeded = np.frombuffer(outcome.succeeded, np.bool_)
            state.tokens.add(collector.name, labels, names[succeeded], outcome.shares)
            opened += int(succeeded.sum())
            unopened.append(names[~succeeded])
        return opened, np.concatenate(unopened)

    def _new_tokens(self, collector: Collector, labels: Labels, sent: bytes) -> tuple[Names, bytes]:
        """The tokens not yet stored: their names, ascending, and this helper's ciphertexts."""
        if len(sent) % _TOKEN_BYTES:
            raise InvalidInput(f"a token's ciphertexts have {_TOKEN_BYTES} bytes")
        text = str(labels)
        packed = b"".join(
            [
                token_name(token_text(text, sent[start : start + _TOKEN_BYTES]))
                for start in range(0, len(sent), _TOKEN_BYTES)
            ]
        )
        names, rows = np.unique(np.frombuffer(packed, NAME_DTYPE), return_index=True)
        found, _ = self._state.tokens.find(collector.name, labels, names)
        ciphertexts = np.frombuffer(sent, np.uint8).reshape(-1, 3, SEALED_BYTES)
        return names[~found], ciphertexts[rows[~found], self._state.position].tobytes()
