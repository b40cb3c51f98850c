"""Giving each helper the tokens that it lacks, during a query or ahead of one."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from protos.errors import VerificationFailed
from protos.rpc import CHUNK_BYTES
from protos.token import NAME_BYTES
from protos.v1 import collector_pb2 as pb
from report_collector.database import Database, scratch_database
from report_collector.events import TOKEN, union
from report_collector.helpers import BULK_CALL_SECONDS, Helper, Helpers
from report_collector.reading import File, Files, Reading, expand
from report_collector.table_files import TableFile
from report_collector.token_table import TokenTable, read_tokens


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
                missing = missing_tokens(helper, tokens)
                return int(missing.sum()), sum(send_tokens(helper, tokens, missing))

            sent, opened = zip(*helpers.each(send_to), strict=True)
        self._sent_segments = segments
        return Sent(len(tokens.names), sent, opened)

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
    return TokenTable.of_events(database, labels)


def send_tokens(
    helper: Helper, tokens: TokenTable, wanted: NDArray[np.bool_], query_id: str = ""
) -> Iterator[int]:
    """Yields how many tokens of each message opened."""
    requests = (
        pb.SendTokensRequest(query_id=query_id, batches=batches)
        for batches in tokens.batches(wanted)
    )
    for answer in helper.call_each(helper.stub.SendTokens, requests, BULK_CALL_SECONDS):
        yield answer.opened


def missing_tokens(helper: Helper, tokens: TokenTable) -> NDArray[np.bool_]:
    pieces = list(_name_pieces(tokens))
    requests = (
        pb.FindTokensRequest(labels=labels, names=tokens.names[piece].tobytes())
        for labels, piece in pieces
    )
    missing = np.empty(len(tokens.names), np.bool_)
    answers = helper.call_each(helper.stub.FindTokens, requests, BULK_CALL_SECONDS)
    for (_, piece), answer in zip(pieces, answers, strict=True):
        count = piece.stop - piece.start
        if len(answer.missing) != -(-count // 8):
            raise VerificationFailed(f"{helper.card.origin} gave a malformed list of tokens")
        bits = np.frombuffer(answer.missing, np.uint8)
        missing[piece] = np.unpackbits(bits, count=count, bitorder="little")
    return missing


def _name_pieces(tokens: TokenTable) -> Iterator[tuple[str, slice]]:
    """Runs of token indexes that share their labels and fit in a message."""
    end, most = 0, CHUNK_BYTES // NAME_BYTES
    for labels, size in zip(tokens.labels, tokens.sizes, strict=True):
        start, end = end, end + size
        for first in range(start, end, most):
            yield str(labels), slice(first, min(first + most, end))
