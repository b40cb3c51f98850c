"""From a table of events to what the helpers are sent: parameters, report list and payload.

Field widths follow from the query alone, so they tell the helpers nothing about the data. The
one exception is a span of more than 2^23 seconds (97 days), which widens the times.
"""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from protos.epsilon import epsilon_units
from protos.errors import BudgetSpent, InvalidInput, TooManyDropped
from protos.keystream import Words
from protos.parameters import (
    MAX_BREAKDOWNS,
    MAX_CONSTRAINTS,
    MAX_REPORTS,
    QueryParameters,
    check_limit,
)
from protos.payload import PayloadLayout
from protos.report_list import REPORT_DTYPE, ReportList
from protos.sites import registrable_domain
from protos.token import DEVICE_PROVIDER, Labels
from protos.v1.collector_pb2 import TokenGroup
from report_collector.database import Database, one_row
from report_collector.events import TOKEN, Events, read_events
from report_collector.progress import Progress
from report_collector.query import MAX_SECONDS, Query
from report_collector.token_table import TokenTable, read_tokens

MIN_TIME_BITS = 23


@dataclass(frozen=True)
class Legend:
    """What the collector keeps to itself, and needs in order to read the helpers' answer."""

    parameters: QueryParameters
    unit: Decimal  # what the helpers' 1 is worth
    counts_triggers: bool
    columns: tuple[str, ...]
    labels: list[list[str]]  # for each column, the label of each breakdown key
    malformed: tuple[int, int]  # sources and triggers whose token doesn't parse
    groups: list[TokenGroup]
    reports: NDArray[np.uint32]
    impressions: list[int]  # active sources of each breakdown key
    costs: list[float] | None  # and the sum of their cost column
    skipped: list[tuple[str, int, int]]  # by site, sources and triggers from skipped epochs


@dataclass(frozen=True)
class Prepared:
    legend: Legend
    tokens: TokenTable
    report_list: ReportList
    payload: Words = field(repr=False)
    span_seconds: int  # from the earliest report to the latest


def read_and_prepare(
    database: Database,
    query: Query,
    progress: Progress | None = None,
    skip_epochs: Collection[int] = (),
) -> Prepared:
    """All that a collector does before it calls a helper, in a database of its own."""
    progress = progress or Progress()
    key = quick_key
    while True:
        try:
            events = read_events(database, query, progress, key)
            progress.stage("order", 0)
            groups = read_tokens(database, events.tokens, key("token"))
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            cause = str(error).splitlines()[0]  # such as a segment that was pruned meanwhile
            raise InvalidInput(f"can't read the events, and nothing was spent: {cause}") from None
        if groups is not None:
            return _prepare(database, query, events, groups, _skip(database, skip_epochs))
        key = partial(_salted_key, secrets.token_hex(16))


def quick_key(token: str) -> str:
    return f"hash({token})"


def _salted_key(salt: str, token: str) -> str:
    """For when two tokens share a quick key, by chance or because a site made them to."""
    return f"('0x' || left(sha256('{salt}' || {token}), 16))::UBIGINT"


def _skip(database: Database, epochs: Collection[int]) -> list[tuple[str, int, int]]:
    if not epochs:
        return []
    spent = f"tokens JOIN groups USING (labels) WHERE epoch IN ({', '.join(map(str, epochs))})"
    skipped = database.execute(f"""
        SELECT site, count(*) FILTER (NOT is_trigger), count(*) FILTER (is_trigger)
        FROM events JOIN (SELECT key, site FROM {spent}) USING (key) GROUP BY site ORDER BY site
        """).fetchall()
    database.execute(f"DELETE FROM events WHERE key IN (SELECT key FROM {spent})")
    if skipped and not one_row(database, "SELECT count(*) FROM events")[0]:
        raise BudgetSpent("every report is from an epoch whose budget is spent; lower --epsilon")
    return skipped


def _prepare(
    database: Database,
    query: Query,
    events: Events,
    groups: list[Labels],
    skipped: list[tuple[str, int, int]],
) -> Prepared:
    total, triggers = one_row(database, "SELECT count(*), count(*) FILTER (is_trigger) FROM events")
    check_limit("reports", total, MAX_REPORTS)
    breakdowns = _number_distinct(database, "breakdowns", events.labels, "active")
    check_limit("breakdowns", breakdowns, MAX_BREAKDOWNS)
    constraints = _number_distinct(database, "constraints", ["constraint_label"], "true")
    check_limit("constraints", constraints, MAX_CONSTRAINTS)

    tokens = TokenTable.of_events(database, groups)
    rows = _in_order(database, events)
    labels = database.execute("FROM breakdowns ORDER BY number").fetchnumpy()
    database.execute("DROP TABLE events")
    report_list = _report_list(tokens, rows["report"].astype(REPORT_DTYPE, copy=False))

    kept_triggers = int(report_list.is_trigger.sum())
    malformed = (total - triggers - len(rows["report"]) + kept_triggers, triggers - kept_triggers)
    values = rows["steps"].astype(np.uint64)
    if query.coarsening > 1:
        values, lost = np.divmod(values, np.uint64(query.coarsening))
        if lost.any():
            raise query.cap_past_limit()
    cap = query.cap_steps // query.coarsening
    time_bits, times, expiries = _times(rows["second"], query.window_seconds)
    providers = {group.provider for group in tokens.labels}
    parameters = QueryParameters.checked(
        {
            "site": registrable_domain(query.site),
            "provider": query.provider
            or (providers.pop() if len(providers) == 1 else DEVICE_PROVIDER),
            "epsilon_units": epsilon_units(query.epsilon),
            "cap": cap,
            "breakdowns": breakdowns,
            "value_bits": cap.bit_length(),
            "time_bits": time_bits,
            "constraint_bits": 0
            if query.constraint is None
            else (MAX_CONSTRAINTS - 1).bit_length(),
            "max_dropped_sources": drops_left(query, "sources", total - triggers, malformed[0]),
            "max_dropped_triggers": drops_left(query, "triggers", triggers, malformed[1]),
        },
        "the query",
    )
    constraint = rows["constraint_key"].astype(np.uint64)
    payload = PayloadLayout.of(parameters).pack(
        report_list.is_trigger,
        source={
            "constraint": constraint,
            "expiry": expiries,
            "breakdown": rows["breakdown_key"].astype(np.uint64),
            "active": rows["active"].astype(np.uint64),
        },
        trigger={"constraint": constraint, "time": times, "value": values},
    )
    legend = Legend(
        parameters=parameters,
        unit=query.step if query.coarsening == 1 else Decimal(1),
        counts_triggers=events.counts_triggers,
        columns=query.breakdown_columns,
        labels=[labels[name].tolist() for name in events.labels[: len(query.breakdown_columns)]],
        malformed=malformed,
        groups=list(report_list.groups),
        reports=report_list.reports,
        impressions=labels["events"].tolist(),
        costs=None if query.cost_column is None else labels["cost"].tolist(),
        skipped=skipped,
    )
    span = int(np.ptp(rows["second"])) if len(values) else 0
    return Prepared(legend, tokens, report_list, payload, span)


def _number_distinct(database: Database, table: str, columns: list[str], condition: str) -> int:
    """Make a table that gives each distinct value a `number`, in the order of their text."""
    names = ", ".join(columns)
    (count,) = one_row(
        database,
        f"""CREATE TABLE {table} AS
        SELECT {names}, (row_number() OVER (ORDER BY {names}) - 1)::UINTEGER AS number,
               count(*) AS events, sum(cost) AS cost
        FROM events WHERE {condition} GROUP BY {names}""",
    )
    return int(count)


def _in_order(database: Database, events: Events) -> dict[str, NDArray[Any]]:
    """The events whose tokens parse. Labels and values only order reports that look alike to
    the helpers, so the report list depends neither on them nor on the order of the files."""
    columns = database.execute(f"""
        SELECT (2 * token_index + is_trigger::INTEGER)::UINTEGER AS report,
               second, active, constraints.number AS constraint_key,
               coalesce(breakdowns.number, 0) AS breakdown_key, steps
        FROM events
            JOIN token_numbers USING (key)
            JOIN constraints USING (constraint_label)
            LEFT JOIN breakdowns USING ({", ".join(events.labels)})
        ORDER BY constraint_key, second, fraction, is_trigger, tie_rank, breakdown_key, steps
        """).fetchnumpy()
    return {name: np.asarray(column) for name, column in columns.items()}


def _report_list(tokens: TokenTable, reports: NDArray[np.uint32]) -> ReportList:
    groups = [
        TokenGroup(labels=str(labels), tokens=size)
        for labels, size in zip(tokens.labels, tokens.sizes, strict=True)
    ]
    report_list = ReportList(groups, tokens.names, reports)
    for group, counts in zip(groups, report_list.count_by_group().tolist(), strict=True):
        group.sources, group.triggers = counts
    return report_list


def _times(seconds: NDArray[np.int64], window: int | None) -> tuple[int, Words, Words]:
    """The width of a time, and each report's time and expiry, counted from the earliest."""
    if window is None or not len(seconds):
        unused = np.broadcast_to(np.uint64(0), len(seconds))
        return 0 if window is None else MIN_TIME_BITS, unused, unused
    times = (seconds - seconds.min()).view(np.uint64)
    span = int(times.max())
    check_limit("time span (in seconds)", span, MAX_SECONDS)
    bits = max(MIN_TIME_BITS, span.bit_length())
    # No trigger is later than the largest time, so a clamped expiry admits the same ones.
    return bits, times, np.minimum(times + np.uint64(window), np.uint64(2**bits - 1))


def drops_left(query: Query, kind: str, reports: int, malformed: int) -> int:
    allowed = query.allowed_drops(reports)
    if malformed > allowed:
        raise TooManyDropped(
            f"{malformed:,} of {reports:,} {kind} have no whole token in {TOKEN!r}, and "
            f"--max-dropped {query.max_dropped} allows {allowed:,}. Nothing was spent. "
            "Check that the export keeps tokens whole, or raise --max-dropped"
        )
    return allowed - malformed
