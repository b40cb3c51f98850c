"""The distinct tokens among the events. Past this point a token is a number, not a string."""

from base64 import urlsafe_b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from protos.errors import InvalidInput
from protos.report_list import NAME_DTYPE
from protos.token import PREFIX, SEALED_BYTES, Labels, token_text
from protos.v1.collector_pb2 import TokenBatch
from report_collector.database import Database

_FIXED_CHARACTERS = len(token_text("", bytes(3 * SEALED_BYTES)))
# Fits in one message even if every token has labels of its own, of the greatest length.
_TOKENS_A_MESSAGE = 4096


@dataclass(frozen=True)
class TokenTable:
    """Describes the table `tokens`, whose rowid is the token index, and the view `ranked_tokens`:
    token, token_index and tie_rank, its place by site and text."""

    database: Database
    labels: list[Labels]  # of each group
    sizes: list[int]
    names: NDArray[np.bytes_]

    @classmethod
    def of_events(cls, database: Database) -> Self:
        """Index the tokens that `Token.parse` would accept."""
        labels = []
        middles = database.execute("SELECT DISTINCT split_part(token, '.', 2) FROM events")
        for (text,) in middles.fetchall():
            with suppress(InvalidInput):
                labels.append(Labels.parse(text))
        labels.sort(key=lambda group: (group.site, f"{group}."))
        # Counting characters outside the pattern lets RE2 run it many times faster, and the
        # CASE keeps DuckDB from running it on every event instead of every distinct token.
        database.execute(
            rf"""CREATE TABLE tokens AS
            WITH groups AS (
                SELECT unnest($labels::VARCHAR[]) AS labels,
                       unnest(range(len($labels::VARCHAR[])))::UINTEGER AS token_group
            ), digests AS (
                SELECT token, token_group, sha256(token) AS digest
                FROM (SELECT DISTINCT token FROM events)
                    JOIN groups ON labels = split_part(token, '.', 2)
                WHERE CASE WHEN regexp_full_match(token, '{PREFIX}\.[\w-]+\.[\w-]+')
                    THEN strlen(token) - strlen(labels) = {_FIXED_CHARACTERS} END
            )
            SELECT token, token_group, ('0x' || left(digest, 16))::UBIGINT AS name_high,
                   ('0x' || substr(digest, 17, 16))::UBIGINT AS name_low
            FROM digests ORDER BY token_group, name_high, name_low""",
            {"labels": [str(group) for group in labels]},
        )
        # A random public key starts the ciphertexts, so a few characters settle their order.
        database.execute("""
            CREATE OR REPLACE VIEW ranked_tokens AS
            SELECT token, token_index, tie_rank FROM tokens JOIN (
                SELECT rowid AS token_index, row_number() OVER (
                    ORDER BY token_group, left(split_part(token, '.', 3), 12), rowid) AS tie_rank
                FROM tokens
            ) ON token_index = tokens.rowid""")
        found = database.execute("SELECT token_group, name_high, name_low FROM tokens").fetchnumpy()
        groups, sizes = np.unique(np.asarray(found["token_group"]), return_counts=True)
        names = np.empty((sizes.sum(), 2), ">u8")
        names[:, 0], names[:, 1] = found["name_high"], found["name_low"]
        used = [labels[group] for group in groups]
        return cls(database, used, sizes.tolist(), names.view(NAME_DTYPE).ravel())

    def batches(self, wanted: NDArray[np.bool_]) -> Iterator[list[TokenBatch]]:
        """The wanted tokens' ciphertexts in order, a message's worth at a time. Thread-safe."""
        indexes, ends = np.flatnonzero(wanted), np.cumsum(self.sizes)
        # Messages never span a longer run of the table, which bounds what one query fetches.
        cuts = np.flatnonzero(np.diff(indexes // _TOKENS_A_MESSAGE)) + 1
        with self.database.cursor() as cursor:
            for chosen in filter(len, np.split(indexes, cuts)):
                texts = cursor.execute(
                    "SELECT split_part(token, '.', 3) AS text FROM tokens "
                    f"WHERE rowid BETWEEN {chosen[0]} AND {chosen[-1]}"
                ).fetchnumpy()["text"][chosen - chosen[0]]
                groups = np.searchsorted(ends, chosen, side="right")
                yield [
                    TokenBatch(
                        labels=str(self.labels[group]),
                        ciphertexts=urlsafe_b64decode("".join(texts[groups == group])),
                    )
                    for group in np.unique(groups)
                ]
