"""The public list of a query's reports: a table of distinct tokens, and for each report only
its token's index and its type."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from protos.errors import InvalidInput
from protos.token import NAME_BYTES
from protos.v1.collector_pb2 import TokenGroup

NAME_DTYPE = np.dtype(f"S{NAME_BYTES}")
REPORT_DTYPE = np.dtype("<u4")
_BLOCK_ROWS = 1 << 20


@dataclass(frozen=True)
class ReportList:
    groups: Sequence[TokenGroup]
    names: NDArray[np.bytes_]  # group after group, ascending within a group
    reports: NDArray[np.uint32]  # token index * 2, plus 1 for a trigger

    @cached_property
    def token_indexes(self) -> NDArray[np.uint32]:
        return self.reports >> np.uint32(1)

    @cached_property
    def is_trigger(self) -> NDArray[np.bool_]:
        return (self.reports & 1).astype(np.bool_)

    @cached_property
    def group_of_token(self) -> NDArray[np.int32]:
        sizes = np.array([group.tokens for group in self.groups], np.int64)
        return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)

    def count_by_group(self, chosen: NDArray[np.bool_] | None = None) -> NDArray[np.int64]:
        """Sources and triggers among the chosen reports, as an array of (groups, 2)."""
        counts = np.zeros(2 * len(self.groups), np.int64)
        for start in range(0, len(self.reports), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            reports = self.reports[block] if chosen is None else self.reports[block][chosen[block]]
            cells = 2 * self.group_of_token[reports >> 1] + (reports & 1)
            counts += np.bincount(cells, minlength=len(counts))
        return counts.reshape(-1, 2)

    def digest(self) -> bytes:
        return list_digest(self.groups, (self.names, self.reports))

    def check(self) -> None:
        """Refuse a list that isn't what its groups say."""
        if len(self.names) != sum(group.tokens for group in self.groups):
            raise InvalidInput("the token names don't match the groups' sizes")
        if len(self.reports) and self.reports.max() >> 1 >= len(self.names):
            raise InvalidInput("a report points past the last token")
        same_group = self.group_of_token[1:] == self.group_of_token[:-1]
        if (same_group & (self.names[1:] <= self.names[:-1])).any():
            raise InvalidInput("the token names of a group must be distinct and ascending")
        if self.count_by_group().tolist() != [[g.sources, g.triggers] for g in self.groups]:
            raise InvalidInput("the reports don't match the groups' counts")


def list_digest(groups: Sequence[TokenGroup], pieces: Iterable[NDArray[np.generic]]) -> bytes:
    """The pieces are those of the names, then those of the reports."""
    digest = sha256(f"ipa-report-list-1 {len(groups)}\n".encode())
    for group in groups:
        digest.update(f"{group.labels} {group.tokens} {group.sources} {group.triggers}\n".encode())
    for piece in pieces:
        digest.update(np.ascontiguousarray(piece).data)
    return digest.digest()
