"""From events in their order to the secret fields of their reports, and the public parameters.

Field widths follow from the query alone, so they tell the helpers nothing about the data. The
one exception is a span of more than 2^23 seconds (97 days), which widens the times.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from protos.epsilon import epsilon_units
from protos.keystream import Words
from protos.parameters import MAX_AMOUNT, MAX_CONSTRAINTS, QueryParameters, check_limit
from protos.payload import PayloadLayout
from protos.sites import registrable_domain
from report_collector.models import MAX_SECONDS
from report_collector.query import Query

MIN_TIME_BITS = 23

Columns = Mapping[str, NDArray[Any]]


class Times(NamedTuple):
    """Counted from the earliest report."""

    bits: int
    times: Words
    expiries: Words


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


def times_of(query: Query, rows: Columns) -> Times:
    """To the helpers a trigger of no value is still a conversion. So where they count those, a
    trigger that a filter excludes gets a time of its own, after every expiry."""
    seconds, spare = rows["second"], int(query.counts_beside_values)
    click, view = query.click_and_view_seconds
    unlimited = click is None and view is None
    times = expiries = np.broadcast_to(np.uint64(0), len(seconds))
    bits = spare if unlimited else MIN_TIME_BITS
    if len(seconds) and not unlimited:
        times = (seconds - seconds.min()).view(np.uint64)
        span = int(times.max())
        check_limit("time span (in seconds)", span, MAX_SECONDS - spare)
        bits = max(bits, (span + spare).bit_length())
        for_clicks, for_views = (np.uint64(MAX_SECONDS if w is None else w) for w in (click, view))
        windows = np.where(rows["click"], for_clicks, for_views) if query.kind else for_views
        # No trigger is later than the largest time, so a clamped expiry admits the same ones.
        expiries = np.minimum(times + windows, np.uint64(2**bits - 1 - spare))
    if spare:
        times = np.where(rows["active"], times, np.uint64(2**bits - 1))
    return Times(bits, times, expiries)


def pack(
    query: Query,
    parameters: QueryParameters,
    is_trigger: NDArray[np.bool_],
    rows: Columns,
    times: Times,
) -> Words:
    def words(**columns: str) -> dict[str, Words]:
        return {
            field: rows[name].astype(np.uint64) for field, name in columns.items() if name in rows
        }

    both = words(constraint="constraint_key")
    source = words(breakdown="breakdown_key", active="active", click="click")
    trigger = words(breakdown="trigger_key") | {"value": _values(query, rows["steps"])}
    return PayloadLayout.of(parameters).pack(
        is_trigger,
        source=both | source | {"expiry": times.expiries},
        trigger=both | trigger | {"time": times.times},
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
