"""The distinct tokens among the events. Past this point a token is a number, not a string."""

from base64 import urlsafe_b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import Self

import numpy as np
from numpy.typing import NDArray

from protos.errors import InvalidInput, UploadAgain
from protos.report_list import NAME_DTYPE
from protos.token import PREFIX, SEALED_BYTES, Labels, token_text
from protos.v1.collector_pb2 import TokenBatch, TokenGroup
from report_collector.array_file import ArrayFile
from report_collector.database import Database, in_batches, make_large_table, one_row

Indexes = NDArray[np.int64]

CIPHERTEXT_DTYPE = np.dtype(f"V{3 * SEALED_BYTES}")
_CIPHERTEXTS = 3 * SEALED_BYTES * 4 // 3  # characters
_FIXED = len(token_text("", bytes(3 * SEALED_BYTES)))  # all but the labels
# Fits in one message even if every token has labels of its own, of the greatest length.
_TOKENS_A_MESSAGE = 4096
_TEXT_WEIGHT = 16  # a token as Python text, beside an event as arrays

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
    described = f"""
        SELECT token, {key} AS key, {LABELS_OF_TOKEN} AS labels,
               -- A random public key comes first, so this much settles the order of texts.
               substr(token, strlen(token) - {_CIPHERTEXTS - 1}, 12) AS head,
               ('0x' || left(digest, 16))::UBIGINT AS name_high,
               ('0x' || substr(digest, 17, 16))::UBIGINT AS name_low
        FROM (SELECT token, sha256(token) AS digest FROM (SELECT DISTINCT token FROM ({rows})))"""
    make_large_table(database, "tokens", described)
    if one_row(database, "SELECT count(DISTINCT key) < count(*) FROM tokens")[0]:
        return None
    if one_row(database, "SELECT count(*) FROM events ANTI JOIN tokens USING (key)")[0]:
        raise InvalidInput("a file changed while it was being read; try again")
    return number_groups(database, "tokens")


@dataclass(frozen=True)
class TokenTable:
    """Files of the tokens' names and ciphertexts, in the order of their indexes.

    The database, if there still is one, has the table `token_numbers`: key, token_group,
    token_index and tie_rank, which is a token's place by site and text.
    """

    folder: Path
    labels: list[Labels]  # of each group
    sizes: list[int]
    database: Database | None = None
    _writing: Lock = field(default_factory=Lock)

    @classmethod
    def of_events(cls, database: Database, labels: list[Labels], folder: Path) -> Self:
        database.execute("""
            CREATE TABLE token_numbers AS
            SELECT key, token_group, name_high, name_low,
                (row_number() OVER (ORDER BY token_group, name_high, name_low) - 1)::UINTEGER
                    AS token_index,
                row_number() OVER (ORDER BY token_group, head, name_high, name_low)::UINTEGER
                    AS tie_rank
            FROM tokens JOIN groups USING (labels) WHERE key IN (SELECT key FROM events)""")
        sizes = database.execute(
            "SELECT token_group, count(*) FROM token_numbers GROUP BY 1 ORDER BY 1"
        ).fetchall()
        table = cls(folder, [labels[group] for group, _ in sizes], [n for _, n in sizes], database)
        names = ArrayFile.create(table.names.path)
        in_order = "SELECT name_high, name_low FROM token_numbers ORDER BY token_index"
        for batch in in_batches(database, in_order, sum(table.sizes)):
            names.append(np.column_stack([*batch.values()]).astype(">u8"))
        return table

    @classmethod
    def kept(cls, folder: Path, groups: Sequence[TokenGroup]) -> Self:
        return cls(folder, [Labels.parse(g.labels) for g in groups], [g.tokens for g in groups])

    @property
    def names(self) -> ArrayFile:
        return ArrayFile(self.folder / "names", NAME_DTYPE)

    def runs(self, indexes: Indexes) -> Iterator[tuple[str, slice]]:
        """Each group's labels, and its part of these ascending indexes."""
        groups = np.searchsorted(self._ends, indexes, side="right")
        cuts = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(indexes)]
        for start, stop in pairwise(cuts):
            yield str(self.labels[groups[start]]), slice(start, stop)

    def messages(self, indexes: Indexes) -> list[Indexes]:
        """A message never spans a longer run of the table, which bounds what is read for it."""
        cuts = np.flatnonzero(np.diff(indexes // _TOKENS_A_MESSAGE)) + 1
        return np.split(indexes, cuts) if len(indexes) else []

    def batches(self, indexes: Indexes) -> list[TokenBatch]:
        """The ciphertexts for one of the `messages`. Thread-safe."""
        first, last = int(indexes[0]), int(indexes[-1])
        chosen = self._ciphertexts().read(first, last + 1 - first)[indexes - first]
        return [
            TokenBatch(labels=labels, ciphertexts=chosen[run].tobytes())
            for labels, run in self.runs(indexes)
        ]

    @cached_property
    def _ends(self) -> Indexes:
        return np.cumsum(self.sizes, dtype=np.int64)

    def _ciphertexts(self) -> ArrayFile:
        """Written only when first needed, since many queries send no token."""
        file, count = ArrayFile(self.folder / "ciphertexts", CIPHERTEXT_DTYPE), self._ends[-1]
        with self._writing:
            if file.path.exists() and len(file) == count:
                return file
            if self.database is None:
                raise UploadAgain("a helper lacks tokens that this upload has not kept")
            in_order = f"""
                SELECT substr(token, strlen(token) - {_CIPHERTEXTS - 1}) AS text
                FROM tokens JOIN token_numbers USING (key) ORDER BY token_index"""
            ArrayFile.create(file.path)
            for batch in in_batches(self.database, in_order, int(count), _TEXT_WEIGHT):
                file.append(np.frombuffer(urlsafe_b64decode("".join(batch["text"])), np.uint8))
        return file
