"""Giving each helper the tokens that it lacks, during a query or ahead of one."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from protos.errors import VerificationFailed
from protos.rpc import CHUNK_BYTES
from protos.token import NAME_BYTES, Labels, token_names
from protos.v1 import collector_pb2 as pb
from report_collector.database import Database, scratch_database, scratch_file
from report_collector.events import TOKEN, union
from report_collector.helpers import BULK_CALL_SECONDS, Helper, Helpers
from report_collector.reading import File, Files, Reading, expand
from report_collector.table_files import TableFile
from report_collector.token_table import CIPHERTEXT_DTYPE, TokenTable, read_tokens

_TOKENS_A_WINDOW = CHUNK_BYTES // NAME_BYTES


class Step(NamedTuple):
    """One message of tokens."""

    sent: int
    opened: int
    fraction: float  # of the whole table that is now dealt with


@dataclass(frozen=True)
class Sent:
    tokens: int  # distinct, well-formed and of an epoch in retention
    sent: tuple[int, ...]  # of those, how many each helper lacked
    opened: tuple[int, ...]  # and of those, how many it could open


class Sender:
    """Sends the tokens of some files and of a store. Used again, it passes over the store's
    segments that it has already sent."""

    def __init__(self, files: Files, store: File | None, reading: Reading | None) -> None:
        self._files, self._store, self._reading = files, store, reading
        self._sent_segments: set[str] = set()

    def send(self, helpers: Helpers, epochs: range) -> Sent:
        with scratch_database() as database:
            rows, segments = self._rows(database)
            tokens = _distinct(database, rows, epochs)

            def send_to(helper: Helper) -> tuple[int, int]:
                steps = list(send_missing(helper, tokens))
                return sum(step.sent for step in steps), sum(step.opened for step in steps)

            sent, opened = zip(*helpers.each(send_to), strict=True)
        self._sent_segments = segments
        return Sent(sum(tokens.sizes), sent, opened)

    def _rows(self, database: Database) -> tuple[str, set[str]]:
        from report_collector.event_store import EventStore

        queries, segments = [], set[str]()
        for number, path in enumerate(expand(self._files)):
            file = TableFile.open(path, [TOKEN], self._reading)
            file.load(
                database,
                f"CREATE TABLE file_{number} AS SELECT DISTINCT {file.text(TOKEN)} AS token",
            )
            queries.append(f"FROM file_{number}")
        if self._store is not None:
            with closing(EventStore(self._store)) as store:
                stored, segments = store.tokens_outside(database, self._sent_segments)
            queries.append(stored)
        return union(queries), segments


def _distinct(database: Database, rows: str, epochs: range) -> TokenTable:
    database.execute("CREATE TABLE events (key BIGINT)")
    labels = read_tokens(database, rows, key="row_number() OVER ()") or []
    database.execute(f"""
        INSERT INTO events SELECT key FROM tokens JOIN groups USING (labels)
        WHERE epoch >= {epochs.start} AND epoch < {epochs.stop}""")
    return TokenTable.of_events(database, labels, scratch_file(database, "."))


def send_missing(helper: Helper, tokens: TokenTable, query_id: str = "") -> Iterator[Step]:
    total = sum(tokens.sizes)
    for first in range(0, total, _TOKENS_A_WINDOW):
        missing = _missing_in_window(helper, tokens, first)
        messages = tokens.messages(first + np.flatnonzero(missing))
        requests = (
            pb.SendTokensRequest(query_id=query_id, batches=tokens.batches(indexes))
            for indexes in messages
        )
        answers = helper.call_each(
            helper.stub.SendTokens, requests, BULK_CALL_SECONDS, partial(_send_rest, helper)
        )
        for indexes, answer in zip(messages, answers, strict=True):
            yield Step(len(indexes), answer.opened, (int(indexes[-1]) + 1) / total)


def _missing_in_window(helper: Helper, tokens: TokenTable, first: int) -> NDArray[np.bool_]:
    names = tokens.names.read(first, _TOKENS_A_WINDOW)
    runs = list(tokens.runs(np.arange(first, first + len(names))))
    requests = (pb.FindTokensRequest(labels=text, names=names[run].tobytes()) for text, run in runs)
    answers = helper.call_each(helper.stub.FindTokens, requests, BULK_CALL_SECONDS)
    return np.concatenate(
        [
            _flags(helper, answer, run.stop - run.start)
            for (_, run), answer in zip(runs, answers, strict=True)
        ]
    )


def _send_rest(helper: Helper, request: pb.SendTokensRequest) -> pb.SendTokensResponse:
    """Of a message whose answer was lost, the tokens that the helper still lacks."""
    rest, held, total = pb.SendTokensRequest(query_id=request.query_id), 0, 0
    for batch in request.batches:
        names = token_names(Labels.parse(batch.labels), batch.ciphertexts)
        asking = pb.FindTokensRequest(labels=batch.labels, names=names)
        found = helper.call_once(helper.stub.FindTokens, asking, BULK_CALL_SECONDS)
        ciphertexts = np.frombuffer(batch.ciphertexts, CIPHERTEXT_DTYPE)
        missing = ciphertexts[_flags(helper, found, len(ciphertexts))]
        held += len(ciphertexts) - len(missing)
        total += len(ciphertexts)
        if len(missing):
            rest.batches.add(labels=batch.labels, ciphertexts=missing.tobytes())
    answer = helper.call_once(helper.stub.SendTokens, rest, BULK_CALL_SECONDS)
    return pb.SendTokensResponse(opened=min(held + answer.opened, total))


def _flags(helper: Helper, answer: pb.FindTokensResponse, count: int) -> NDArray[np.bool_]:
    if len(answer.missing) != -(-count // 8):
        raise VerificationFailed(f"{helper.card.origin} gave a malformed list of tokens")
    bits = np.frombuffer(answer.missing, np.uint8)
    return np.unpackbits(bits, count=count, bitorder="little").astype(np.bool_)
