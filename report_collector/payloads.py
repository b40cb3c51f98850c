"""From events in their order to the secret fields of their reports, and the public parameters.

Field widths follow from the query alone, so they tell the helpers nothing about the data. The
one exception is a span of more than 2^23 seconds (97 days), which widens the times.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from protos.epsilon import epsilon_units
from protos.keystream import Words
from protos.parameters import MAX_AMOUNT, MAX_CONSTRAINTS, QueryParameters, check_limit
from protos.payload import PayloadLayout
from protos.sites import registrable_domain
from report_collector.database import Columns
from report_collector.models import MAX_SECONDS
from report_collector.query import Query

MIN_TIME_BITS = 23


class Clock(NamedTuple):
    """How the payload counts time.

    To the helpers a trigger of no value is still a conversion. So where they count those, a
    trigger that a filter excludes gets a spare time of its own, after every expiry.
    """

    origin: int  # the earliest report's second
    bits: int
    spare: int

    @classmethod
    def of(cls, query: Query, earliest: int, latest: int) -> Self:
        spare = int(query.counts_beside_values)
        if query.click_and_view_seconds == (None, None):
            return cls(earliest, spare, spare)
        check_limit("time span (in seconds)", latest - earliest, MAX_SECONDS - spare)
        return cls(earliest, max(MIN_TIME_BITS, (latest - earliest + spare).bit_length()), spare)


def asked_parameters(query: Query) -> dict[str, Any]:
    """Those that don't depend on the reports."""
    units, cap = epsilon_units(query.epsilon), query.cap_steps // query.coarsening
    _, *further = query.epsilon_parts(units).items()
    return {
        "site": registrable_domain(query.site),
        "epsilon_units": units,
        "cap": cap,
        "value_bits": (MAX_AMOUNT if query.proportional else cap).bit_length(),
        "constraint_bits": 0 if query.constraint is None else (MAX_CONSTRAINTS - 1).bit_length(),
        "first_touch": query.model == "first-touch",
        "touches": query.touch_count,
        "clicks_first": bool(query.kind),
        "proportional": query.proportional,
        "conversions_cap": query.most_conversions if query.first_measure == "value" else 1,
    } | {f"{name}_epsilon_units": part for name, part in further}


def _times(query: Query, clock: Clock, rows: Columns) -> tuple[Words, Words]:
    """Each report's time and expiry."""
    click, view = query.click_and_view_seconds
    times = expiries = np.broadcast_to(np.uint64(0), len(rows["second"]))
    if (click, view) != (None, None):
        times = (rows["second"] - clock.origin).view(np.uint64)
        for_clicks, for_views = (np.uint64(MAX_SECONDS if w is None else w) for w in (click, view))
        windows = np.where(rows["click"], for_clicks, for_views) if query.kind else for_views
        # No trigger is later than the largest time, so a clamped expiry admits the same ones.
        expiries = np.minimum(times + windows, np.uint64(2**clock.bits - 1 - clock.spare))
    if clock.spare:
        times = np.where(rows["active"], times, np.uint64(2**clock.bits - 1))
    return times, expiries


def pack(query: Query, parameters: QueryParameters, clock: Clock, rows: Columns) -> Words:
    def words(**columns: str) -> dict[str, Words]:
        return {
            field: rows[name].astype(np.uint64) for field, name in columns.items() if name in rows
        }

    times, expiries = _times(query, clock, rows)
    both = words(constraint="constraint_key")
    source = words(breakdown="breakdown_key", active="active", click="click")
    trigger = words(breakdown="trigger_key") | {"value": _values(query, rows["steps"])}
    return PayloadLayout.of(parameters).pack(
        (rows["report"] & 1).astype(np.bool_),
        source=both | source | {"expiry": expiries},
        trigger=both | trigger | {"time": times},
    )


def _values(query: Query, steps: NDArray[np.int64]) -> Words:
    values = steps.astype(np.uint64)
    if not query.proportional:
        np.minimum(values, np.uint64(query.cap_steps), out=values)
    if query.coarsening > 1:
        values, lost = np.divmod(values, np.uint64(query.coarsening))
        if lost.any():
            raise query.cap_past_limit()
    return values
