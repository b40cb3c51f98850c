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
from protos.token import PREFIX, SEALED_BYTES, Labels
from protos.v1.collector_pb2 import TokenBatch
from report_collector.database import Database

_CIPHERTEXT_CHARACTERS = 3 * SEALED_BYTES * 4 // 3
# Fits in one message even if every token has labels of its own, of the greatest length.
_TOKENS_A_MESSAGE = 4096


@dataclass(frozen=True)
class TokenTable:
    """Describes the tables `tokens` (token) and `token_numbers` (token_row, which is a rowid
    in `tokens`; token_index; and tie_rank, its place by site and text)."""

    database: Database
    labels: list[Labels]  # of each group
    group_of_token: NDArray[np.uint32]
    names: NDArray[np.bytes_]
    index_of_row: NDArray[np.int64]  # -1 where the labels don't parse

    @classmethod
    def of_events(cls, database: Database) -> Self:
        """Index the tokens that `Token.parse` would accept."""
        # Counting characters outside the pattern lets RE2 run it many times faster.
        database.execute(rf"""
            CREATE TABLE tokens AS
            SELECT token, split_part(token, '.', 2) AS labels,
                   -- A random public key comes first, so this much settles the order of texts.
                   substr(split_part(token, '.', 3), 1, 12) AS head
            FROM (SELECT DISTINCT token FROM events)
            WHERE regexp_full_match(token, '{PREFIX}\.[\w-]+\.[\w-]+')
                AND strlen(split_part(token, '.', 3)) = {_CIPHERTEXT_CHARACTERS}""")
        labels = []
        for (text,) in database.execute("SELECT DISTINCT labels FROM tokens").fetchall():
            with suppress(InvalidInput):
                labels.append(Labels.parse(text))
        labels.sort(key=lambda group: (group.site, f"{group}."))
        database.execute(
            """CREATE TABLE token_numbers AS
            WITH groups AS (
                SELECT unnest($labels::VARCHAR[]) AS labels,
                       unnest(range(len($labels::VARCHAR[])))::UINTEGER AS token_group
            ), digests AS MATERIALIZED (
                SELECT tokens.rowid AS token_row, token_group, head, sha256(token) AS digest
                FROM tokens JOIN groups USING (labels)
            )
            SELECT token_row, token_group,
                ('0x' || digest[1:16])::UBIGINT AS name_high,
                ('0x' || digest[17:32])::UBIGINT AS name_low,
                row_number() OVER (ORDER BY token_group, name_high, name_low) - 1 AS token_index,
                row_number() OVER (ORDER BY token_group, head, name_high, name_low) AS tie_rank
            FROM digests""",
            {"labels": [str(group) for group in labels]},
        )
        found = database.execute(
            "SELECT token_row, token_group, name_high, name_low FROM token_numbers "
            "ORDER BY token_index"
        ).fetchnumpy()
        rows = np.asarray(found["token_row"])
        index_of_row = np.full(rows.max(initial=-1) + 1, -1)
        index_of_row[rows] = np.arange(len(rows))
        names = np.empty((len(rows), 2), ">u8")
        names[:, 0], names[:, 1] = found["name_high"], found["name_low"]
        groups = np.asarray(found["token_group"])
        return cls(database, labels, groups, names.view(NAME_DTYPE).ravel(), index_of_row)

    def batches(self, wanted: NDArray[np.bool_]) -> Iterator[list[TokenBatch]]:
        """The ciphertexts of the wanted tokens, a message's worth at a time. Thread-safe."""
        with self.database.cursor() as cursor:
            for start in range(0, len(self.index_of_row), _TOKENS_A_MESSAGE):
                indexes = self.index_of_row[start : start + _TOKENS_A_MESSAGE]
                chosen = (indexes >= 0) & wanted[indexes]
                if not chosen.any():
                    continue
                texts = cursor.execute(
                    "SELECT split_part(token, '.', 3) AS text FROM tokens "
                    f"WHERE rowid >= {start} AND rowid < {start + len(indexes)}"
                ).fetchnumpy()["text"][chosen]
                groups = self.group_of_token[indexes[chosen]]
                yield [
                    TokenBatch(
                        labels=str(self.labels[group]),
                        ciphertexts=urlsafe_b64decode("".join(texts[groups == group])),
                    )
                    for group in np.unique(groups)
                ]
