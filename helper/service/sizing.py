"""How many shards a query needs, to keep the workers busy and to stay within the memory limit.

The figures are upper bounds on what `python -m benchmarks` measures.
"""

import os
from dataclasses import dataclass
from math import isqrt
from typing import Self

from helper.service.settings import FEW_SHARDS, Settings
from protos.errors import InvalidInput, LimitExceeded
from protos.parameters import QueryParameters, check_limit
from protos.payload import PayloadLayout
from protos.v1 import collector_pb2 as pb

DEFAULT_BYTES_A_WORKER = 2 * 10**9
_MAX_ROWS = 2**31 - 1  # positions have 32 bits
_MAX_SHARDS = 512
# Each shard posts to every other, so they must not be many and small.
_LEAST_PARCEL_ROWS = 4000
_ROWS_WORTH_A_WORKER = 250_000

_PROCESS_BYTES = 260 * 10**6
_OPENER_BYTES = 35 * 10**6
_BYTES_A_BATCH_WORD = 200  # the log of gates, and its proof
_WORDS_OF_GATES_A_ROW = 100  # so a small query never fills a batch
# The helper's own process holds the public list, and each token's shares.
_LIST_BYTES_A_REPORT, _LIST_BYTES_A_TOKEN = 14, 70
_LINK_BYTES_A_REPORT, _LINK_BYTES_A_TOKEN = 300, 430
_BYTES_A_ROW_AND_BIT = 2.5


@dataclass(frozen=True)
class Size:
    rows: int  # of the longest table
    list_bytes: int
    table_bytes: int  # at the peak, in one shard

    @classmethod
    def of(cls, request: pb.CreateQueryRequest) -> Self:
        asked = QueryParameters.from_proto(request.parameters)
        tokens = sum(group.tokens for group in request.groups)
        triggers = sum(group.triggers for group in request.groups)
        reports = triggers + sum(group.sources for group in request.groups)
        credits = triggers * asked.touches + asked.rows
        return cls(
            max(reports, tokens, credits),
            _LIST_BYTES_A_REPORT * reports + _LIST_BYTES_A_TOKEN * tokens,
            max(
                _LINK_BYTES_A_REPORT * reports,
                _LINK_BYTES_A_TOKEN * tokens,
                int(_BYTES_A_ROW_AND_BIT * _event_bits(asked) * reports),
                int(_BYTES_A_ROW_AND_BIT * _credit_bits(asked) * credits),
            ),
        )

    @property
    def most_shards(self) -> int:
        """That any helper may ask for."""
        return min(max(FEW_SHARDS, isqrt(self.rows // _LEAST_PARCEL_ROWS)), _MAX_SHARDS)

    def shards_wanted(self, settings: Settings, batch_words: int = 0) -> int:
        check_limit("rows", self.rows, _MAX_ROWS)
        wanted = max(min(settings.workers, self.rows // _ROWS_WORTH_A_WORKER), settings.shards)
        if wanted == 1 and self.table_bytes <= self._room(settings, batch_words, at_once=1):
            return 1
        room = self.room_of_a_worker(settings, batch_words)
        needed = -(-self.table_bytes // max(room, 1))
        if room < 0 or needed > self.most_shards:
            raise LimitExceeded(
                f"a query of {self.rows:,} rows is past this helper's memory limit of "
                f"{_limit(settings):,} bytes; its operator can raise `memory_limit`"
            )
        if needed > settings.workers:
            needed += -needed % settings.workers
        return min(max(wanted, needed, 2), self.most_shards)

    def room_of_a_worker(self, settings: Settings, batch_words: int) -> int:
        """For its shards, in bytes."""
        if settings.cluster and self._room(settings, 0, at_once=1) >= 0:
            return _limit(settings) - _PROCESS_BYTES - self._proof_bytes(batch_words)
        return self._room(settings, batch_words, settings.workers)

    def _room(self, settings: Settings, batch_words: int, at_once: int) -> int:
        """For each of so many shards that compute at once on the helper's own machine."""
        workers_here = settings.workers if settings.workers > 1 and not settings.cluster else 0
        taken = (1 + workers_here) * _PROCESS_BYTES + openers(settings) * _OPENER_BYTES
        left = _limit(settings) - taken - self.list_bytes
        return left // at_once - self._proof_bytes(batch_words)

    def _proof_bytes(self, batch_words: int) -> int:
        return _BYTES_A_BATCH_WORD * min(batch_words, _WORDS_OF_GATES_A_ROW * self.rows)


def check_memory_limit(settings: Settings) -> None:
    """Refuse to start with a limit under which every query would be refused."""
    if Size(0, 0, 0).room_of_a_worker(settings, 0) <= 0:
        raise InvalidInput(
            f"a `memory_limit` of {_limit(settings):,} bytes is too little for a helper with "
            f"{settings.workers} worker(s); give it with a unit, such as {2 * settings.workers}GB"
        )


def openers(settings: Settings) -> int:
    """A process on each core opens tokens, unless they would take over a quarter of the memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(min(cores or 1, _limit(settings) // 4 // _OPENER_BYTES), 1)


def _limit(settings: Settings) -> int:
    sharing = 1 if settings.cluster else settings.workers
    return settings.memory_limit or DEFAULT_BYTES_A_WORKER * sharing


def _event_bits(asked: QueryParameters) -> int:
    """About the widest that a report's row gets while it is attributed and capped."""
    layout = PayloadLayout.of(asked)
    followed = asked.touches * (1 + asked.clicks_first) * (asked.breakdown_bits + asked.time_bits)
    totals = (asked.value_bits + asked.cap.bit_length()) * (1 + asked.proportional)
    return 64 + layout.bits + (followed + totals) // 2


def _credit_bits(asked: QueryParameters) -> int:
    """The same for a trigger's or a marker's row, while it is added up and noised."""
    return 96 + sum(32 + figure.sensitivity.bit_length() for figure in asked.figures)
