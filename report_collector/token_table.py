"""The distinct tokens among the events. Past this point a token is a number, not a string."""

from base64 import urlsafe_b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock
from typing import Self

import numpy as np
from numpy.typing import NDArray

from protos.errors import InvalidInput
from protos.report_list import NAME_DTYPE
from protos.token import PREFIX, SEALED_BYTES, Labels, token_text
from protos.v1.collector_pb2 import TokenBatch
from report_collector.database import Database, one_row

_CIPHERTEXTS = 3 * SEALED_BYTES * 4 // 3  # characters
_FIXED = len(token_text("", bytes(3 * SEALED_BYTES)))  # all but the labels
# Fits in one message even if every token has labels of its own, of the greatest length.
_TOKENS_A_MESSAGE = 4096

# SQL for the middle of `token`, or NULL if its form is wrong. Lengths are checked outside the
# pattern, which lets RE2 run it many times faster.
LABELS_OF_TOKEN = rf"""CASE
    WHEN regexp_full_match(token, '{PREFIX}\.[\w-]+\.[\w-]+')
        AND substr(token, strlen(token) - {_CIPHERTEXTS}, 1) = '.'
    THEN substr(token, {len(PREFIX) + 2}, strlen(token) - {_FIXED}) END"""


def number_groups(database: Database, table: str) -> list[Labels]:
    """Make the table `groups` (labels, token_group, site, epoch) of those labels in `table`
    that `Token.parse` would accept, in the order of sites and then of tokens' text."""
    groups = []
    texts = database.execute(f"SELECT DISTINCT labels FROM {table} WHERE labels IS NOT NULL")
    for (text,) in texts.fetchall():
        with suppress(InvalidInput):
            groups.append(Labels.parse(text))
    groups.sort(key=lambda group: (group.site, f"{group}."))
    database.execute(
        """CREATE OR REPLACE TABLE groups AS
        SELECT unnest($1::VARCHAR[]) AS labels, unnest($2::UINTEGER[]) AS token_group,
               unnest($3::VARCHAR[]) AS site, unnest($4::INTEGER[]) AS epoch""",
        [
            [str(group) for group in groups],
            list(range(len(groups))),
            [group.site for group in groups],
            [group.epoch for group in groups],
        ],
    )
    return groups


def read_tokens(database: Database, rows: str, key: str) -> list[Labels] | None:
    """Make the tables `tokens` and `groups`. Returns None if two tokens share a key."""
    database.execute(f"""
        CREATE OR REPLACE TABLE tokens AS
        SELECT token, {key} AS key, {LABELS_OF_TOKEN} AS labels,
               -- A random public key comes first, so this much settles the order of texts.
               substr(token, strlen(token) - {_CIPHERTEXTS - 1}, 12) AS head,
               ('0x' || left(digest, 16))::UBIGINT AS name_high,
               ('0x' || substr(digest, 17, 16))::UBIGINT AS name_low
        FROM (SELECT token, sha256(token) AS digest FROM (SELECT DISTINCT token FROM ({rows})))""")
    if one_row(database, "SELECT count(DISTINCT key) < count(*) FROM tokens")[0]:
        return None
    if one_row(database, "SELECT count(*) FROM events ANTI JOIN tokens USING (key)")[0]:
        raise InvalidInput("a file changed while it was being read; try again")
    return number_groups(database, "tokens")


@dataclass(frozen=True)
class TokenTable:
    """Describes the table `token_numbers`: key, token_index and tie_rank, which is a token's
    place by site and text."""

    database: Database
    labels: list[Labels]  # of each group
    sizes: list[int]
    names: NDArray[np.bytes_]
    _sorting: Lock = field(default_factory=Lock)

    @classmethod
    def of_events(cls, database: Database, labels: list[Labels]) -> Self:
        database.execute("""
            CREATE TABLE token_numbers AS
            SELECT key, token_group, name_high, name_low,
                (row_number() OVER (ORDER BY token_group, name_high, name_low) - 1)::UINTEGER
                    AS token_index,
                row_number() OVER (ORDER BY token_group, head, name_high, name_low)::UINTEGER
                    AS tie_rank
            FROM tokens JOIN groups USING (labels) WHERE key IN (SELECT key FROM events)""")
        found = database.execute(
            "SELECT token_index, token_group, name_high, name_low FROM token_numbers"
        ).fetchnumpy()
        indexes = np.asarray(found["token_index"])
        groups, sizes = np.unique(np.asarray(found["token_group"]), return_counts=True)
        names = np.empty((len(indexes), 2), ">u8")
        names[indexes, 0], names[indexes, 1] = found["name_high"], found["name_low"]
        used = [labels[group] for group in groups]
        return cls(database, used, sizes.tolist(), names.view(NAME_DTYPE).ravel())

    def batches(self, wanted: NDArray[np.bool_]) -> Iterator[list[TokenBatch]]:
        """The wanted tokens' ciphertexts in order, a message's worth at a time. Thread-safe."""
        indexes, ends = np.flatnonzero(wanted), np.cumsum(self.sizes)
        if not len(indexes):
            return
        # Messages never span a longer run of the table, which bounds what one query fetches.
        cuts = np.flatnonzero(np.diff(indexes // _TOKENS_A_MESSAGE)) + 1
        with self.database.cursor() as cursor:
            with self._sorting:  # only now, since many queries send no token
                cursor.execute(f"""
                    CREATE TABLE IF NOT EXISTS ciphertexts AS
                    SELECT substr(token, strlen(token) - {_CIPHERTEXTS - 1}) AS text
                    FROM tokens JOIN token_numbers USING (key) ORDER BY token_index""")
            for chosen in np.split(indexes, cuts):
                texts = cursor.execute(
                    f"FROM ciphertexts WHERE rowid BETWEEN {chosen[0]} AND {chosen[-1]}"
                ).fetchnumpy()["text"][chosen - chosen[0]]
                groups = np.searchsorted(ends, chosen, side="right")
                yield [
                    TokenBatch(
                        labels=str(self.labels[group]),
                        ciphertexts=urlsafe_b64decode("".join(texts[groups == group])),
                    )
                    for group in np.unique(groups)
                ]
