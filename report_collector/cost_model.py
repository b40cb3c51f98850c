"""What a query should cost, from its public sizes. docs/sizing.md has the method.

Each stage is counted in a few kinds of work, whose prices were fitted to the benchmark's runs:
three helpers on one two-core machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log2
from typing import NamedTuple, Self

from protos.parameters import QueryParameters
from protos.payload import PayloadLayout
from protos.v1.collector_pb2 import TokenGroup

CORES_A_HELPER = 2 / 3  # on that machine
SECONDS_A_TOKEN = 40e-6 / CORES_A_HELPER
_MATCH_KEY_BITS = 64
_ROWS_A_SHARD = 4_000_000
# For each millisecond of the helpers' round trip.
_SPARE_BITS_A_MILLISECOND, _EVENTS_A_MILLISECOND_TO_NUMBER = 1e7, 190_000
# What each option adds, in plain further queries.
_A_FURTHER_TOUCH, _CLICKS_FIRST, _PROPORTIONAL, _A_FURTHER_FIGURE = 0.35, 0.1, 0.9, 0.1


class _Work(NamedTuple):
    steps: float = 0  # each costs some rounds, however few its rows
    root_of_rows: float = 0  # grows as the rounds do
    spare_gates: float = 0  # that a sort spends to save rounds
    compared_bits: float = 0
    sorted_rows: float = 0
    payload_bits: float = 0
    noise_bits: float = 0
    dealt_rows: float = 0  # between shards
    # The rest are for distant helpers alone.
    waits: float = 0  # round trips, in milliseconds
    root_of_waits: float = 0  # a larger sort has more rounds
    spare_pairs: float = 0  # bits that a sort compares beyond need, up to all pairs
    bits_in_trees: float = 0  # compared with more gates, in fewer rounds


_SECONDS = _Work(
    0.085, 4.8e-4, 2.4e-5, 3.9e-9, 3.1e-7, 2.3e-8, 4.4e-9, 7e-8, 0.0069, 0.0011, 8.4e-10, 1.7e-9
)
_BYTES = _Work(95_000, 26_000, 1300, 0.47, 47, 5.2, 0.38, 19, 0, 5300, 0.24, 0.67)


@dataclass(frozen=True)
class Job:
    events: int
    tokens: int
    triggers: int
    parameters: QueryParameters
    round_trip_milliseconds: int = 0  # between the helpers
    shards: int = 0  # 0 for the usual number

    @classmethod
    def of(cls, groups: Sequence[TokenGroup], parameters: QueryParameters, round_trip: int) -> Self:
        sources, triggers = sum(g.sources for g in groups), sum(g.triggers for g in groups)
        tokens = sum(g.tokens for g in groups)
        return cls(sources + triggers, tokens, triggers, parameters, round_trip)


@dataclass(frozen=True)
class Estimate:
    seconds: float
    bytes_between_helpers: int


def first_query(job: Job) -> Estimate:
    """On reports whose tokens the helpers have yet to open."""
    rest = link_and_query(job)
    return Estimate(rest.seconds + job.tokens * SECONDS_A_TOKEN, rest.bytes_between_helpers)


def link_and_query(job: Job) -> Estimate:
    return _priced(*_link_work(job), *_query_work(job))


def further_query(job: Job) -> Estimate:
    """On reports that the helpers have linked already."""
    return _priced(*_query_work(job))


def usual_shards(events: int) -> int:
    """About what helpers with default settings use."""
    return 1 + events // _ROWS_A_SHARD


def _link_work(job: Job) -> list[_Work]:
    """As the helpers do, it sorts the tokens first if that is cheaper."""
    direct = [_sort(job, job.events, _MATCH_KEY_BITS)]
    if job.events < _EVENTS_A_MILLISECOND_TO_NUMBER * job.round_trip_milliseconds:
        return direct
    numbered = [
        _sort(job, job.tokens, _MATCH_KEY_BITS),
        _sort(job, job.events, log2(job.tokens + 1)),
    ]
    return min(direct, numbered, key=lambda sorts: _priced(*sorts).bytes_between_helpers)


def _query_work(job: Job) -> list[_Work]:
    asked = job.parameters
    factor = (
        1
        + _A_FURTHER_TOUCH * (asked.touches - 1) * (1 + asked.clicks_first)
        + _CLICKS_FIRST * asked.clicks_first
        + _PROPORTIONAL * asked.proportional
        + _A_FURTHER_FIGURE * (len(asked.figures) - 1)
    )
    bits = PayloadLayout.of(asked).bits + asked.value_bits
    noise_bits = sum(f.rows * 80 * log2(1 + 50 * f.noise_scale) for f in asked.figures)
    return [
        _step(job, job.events)._replace(
            payload_bits=factor * bits * job.events, noise_bits=noise_bits
        ),
        _sort(job, job.triggers + asked.rows, log2(asked.rows + 1)),
    ]


def _sort(job: Job, rows: int, key_bits: float) -> _Work:
    depth, step, round_trip = log2(rows + 1), _step(job, rows), job.round_trip_milliseconds
    bits = key_bits + depth
    compared_bits = rows * (depth + 2) * bits
    return step._replace(
        spare_gates=step.root_of_rows * bits,
        compared_bits=compared_bits,
        sorted_rows=rows,
        root_of_waits=step.root_of_rows * round_trip**0.5,
        spare_pairs=min(rows**2 * bits, step.steps * round_trip * _SPARE_BITS_A_MILLISECOND),
        bits_in_trees=compared_bits if round_trip else 0,
    )


def _step(job: Job, rows: int) -> _Work:
    shards = job.shards or usual_shards(job.events)
    waits = shards * job.round_trip_milliseconds * log2(rows + 1)
    return _Work(shards, (rows * shards) ** 0.5, dealt_rows=rows * (shards > 1), waits=waits)


def _priced(*parts: _Work) -> Estimate:
    seconds, traffic = (
        sum(amount * price for work in parts for amount, price in zip(work, prices, strict=True))
        for prices in (_SECONDS, _BYTES)
    )
    return Estimate(seconds, round(traffic))
