"""From a table of events to what the helpers are sent: parameters, report list and payload.

DuckDB does all that needs every event at once, within its memory limit. The rest goes in batches.
"""

import secrets
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from protos.errors import BudgetSpent, InvalidInput, TooManyDropped
from protos.parameters import (
    MAX_BREAKDOWNS,
    MAX_CONSTRAINTS,
    MAX_REPORTS,
    QueryParameters,
    check_limit,
)
from protos.report_list import REPORT_DTYPE
from protos.token import DEVICE_PROVIDER, Labels
from protos.v1.collector_pb2 import TokenGroup
from report_collector.array_file import ArrayFile
from report_collector.database import Database, in_batches, one_row, scratch_file
from report_collector.event_columns import source_labels, trigger_labels
from report_collector.events import TOKEN, Events, read_events
from report_collector.experiment import ARMS
from report_collector.legend import Legend
from report_collector.payloads import Clock, asked_parameters, pack
from report_collector.progress import Progress
from report_collector.query import Query
from report_collector.token_table import TokenTable, read_tokens
from report_collector.upload import REPORTS, Upload


def read_and_prepare(
    database: Database,
    query: Query,
    progress: Progress | None = None,
    skip_epochs: Collection[int] = (),
    folder: Path | None = None,
) -> Upload:
    """All that a collector does before it calls a helper, in a database of its own. Without a
    `folder` for its files, the upload lasts only as long as the database."""
    progress, folder = progress or Progress(), folder or scratch_file(database, ".")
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
            return _prepare(database, query, events, groups, _skip(database, skip_epochs), folder)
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
    database.execute(f"""
        CREATE OR REPLACE TABLE events AS
        FROM events ANTI JOIN (SELECT key FROM {spent}) USING (key)""")
    if skipped and not one_row(database, "SELECT count(*) FROM events")[0]:
        raise BudgetSpent("every report is from an epoch whose budget is spent; lower --epsilon")
    return skipped


def _prepare(
    database: Database,
    query: Query,
    events: Events,
    groups: list[Labels],
    skipped: list[tuple[str, int, int]],
    folder: Path,
) -> Upload:
    total, triggers = one_row(database, "SELECT count(*), count(*) FILTER (is_trigger) FROM events")
    check_limit("reports", total, MAX_REPORTS)
    breakdowns, trigger_breakdowns = _number_breakdowns(database, query)
    constraints = _number_distinct(database, "constraints", ["constraint_label"], "true")
    check_limit("constraints", constraints, MAX_CONSTRAINTS)

    tokens = TokenTable.of_events(database, groups, folder)
    labels = _numbered(database, "breakdowns")
    of_triggers = _numbered(database, "trigger_breakdowns") if query.trigger_columns else {}
    counted, clock = _count_groups(database, query, tokens)
    kept_sources, kept_triggers = sum(g.sources for g in counted), sum(g.triggers for g in counted)
    malformed = (total - triggers - kept_sources, triggers - kept_triggers)
    providers = {group.provider for group in tokens.labels}
    parameters = QueryParameters.checked(
        asked_parameters(query)
        | {
            "provider": query.provider
            or (providers.pop() if len(providers) == 1 else DEVICE_PROVIDER),
            "breakdowns": breakdowns,
            "trigger_breakdowns": trigger_breakdowns,
            "time_bits": clock.bits,
            "max_dropped_sources": drops_left(query, "sources", total - triggers, malformed[0]),
            "max_dropped_triggers": drops_left(query, "triggers", triggers, malformed[1]),
        },
        "the query",
    )
    parameters.check_totals_fit(kept_triggers)
    source_columns = len(query.result_columns) - len(query.trigger_columns)
    legend = Legend(
        parameters=parameters,
        unit=query.unit,
        first_measure="count"
        if events.counts_triggers and query.first_measure == "value"
        else query.first_measure,
        columns=query.result_columns,
        labels=[labels[name].tolist() for name in source_labels(query)[:source_columns]],
        trigger_labels=[of_triggers[name].tolist() for name in trigger_labels(query)],
        arm_sizes=query.arm_sizes,
        malformed=malformed,
        groups=counted,
        reports=ArrayFile.create(folder / REPORTS, REPORT_DTYPE),
        impressions=labels["events"].tolist(),
        costs=None if query.cost_column is None else labels["cost"].tolist(),
        skipped=skipped,
    )
    batches = in_batches(database, _in_order(query), kept_sources + kept_triggers)
    packed = ((rows["report"], pack(query, parameters, clock, rows)) for rows in batches)
    return Upload.write(folder, legend, tokens, packed)


def _number_breakdowns(database: Database, query: Query) -> tuple[int, int]:
    """The sources' and the triggers'. Each pair is a row, so the rows tell nothing new."""
    sources = "active AND NOT is_trigger"
    breakdowns = _number_distinct(database, "breakdowns", source_labels(query), sources)
    check_limit("breakdowns", breakdowns, MAX_BREAKDOWNS)
    if query.is_lift and breakdowns < len(ARMS):
        (found,) = one_row(database, "SELECT max(label_0) FROM breakdowns")
        missing = " or the ".join(arm for arm in ARMS if arm != found)
        raise InvalidInput(f"no source is in the {missing} arm; nothing was spent")
    if not query.trigger_columns:
        return breakdowns, 1
    labels, triggers = trigger_labels(query), "active AND is_trigger"
    of_triggers = _number_distinct(database, "trigger_breakdowns", labels, triggers)
    if not of_triggers:
        raise InvalidInput("--trigger-by gives no rows, as no trigger is left; nothing was spent")
    name = f"breakdowns ({breakdowns:,} of --by times {of_triggers:,} of --trigger-by)"
    check_limit(name, breakdowns * of_triggers, MAX_BREAKDOWNS)
    return breakdowns, of_triggers


def _numbered(database: Database, table: str) -> Mapping[str, Any]:
    return database.execute(f"FROM {table} ORDER BY number").fetchnumpy()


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


def _in_order(query: Query) -> str:
    """SQL for the events whose tokens parse. Labels and values only order reports that look alike
    to the helpers, so the report list depends neither on them nor on the order of the files."""
    further, join = ({"click": "click"} if query.kind else {}), ""
    if query.trigger_columns:
        further["trigger_key"] = "coalesce(trigger_breakdowns.number, 0)"
        join = f"LEFT JOIN trigger_breakdowns USING ({', '.join(trigger_labels(query))})"
    return f"""
        SELECT (2 * token_index::BIGINT + is_trigger::INTEGER)::UINTEGER AS report,
               second, active, constraints.number AS constraint_key,
               coalesce(breakdowns.number, 0) AS breakdown_key, steps
               {"".join(f", {sql} AS {name}" for name, sql in further.items())}
        FROM events
            JOIN token_numbers USING (key)
            JOIN constraints USING (constraint_label)
            LEFT JOIN breakdowns USING ({", ".join(source_labels(query))}) {join}
        ORDER BY constraint_key, second, fraction, is_trigger, tie_rank, breakdown_key,
                 {", ".join(["steps", *further])}
        """


def _count_groups(
    database: Database, query: Query, tokens: TokenTable
) -> tuple[list[TokenGroup], Clock]:
    """What must be known of all the reports before the first is packed."""
    rows = database.execute("""
        SELECT count(*), count(*) FILTER (is_trigger), min(second), max(second)
        FROM events JOIN token_numbers USING (key) GROUP BY token_group ORDER BY token_group
        """).fetchall()
    groups = [
        TokenGroup(labels=str(labels), tokens=size, sources=reports - triggers, triggers=triggers)
        for labels, size, (reports, triggers, _, _) in zip(
            tokens.labels, tokens.sizes, rows, strict=True
        )
    ]
    seconds = [second for row in rows for second in row[2:]] or [0]
    return groups, Clock.of(query, min(seconds), max(seconds))


def drops_left(query: Query, kind: str, reports: int, malformed: int) -> int:
    allowed = query.allowed_drops(reports)
    if malformed > allowed:
        raise TooManyDropped(
            f"{malformed:,} of {reports:,} {kind} have no whole token in {TOKEN!r}, and "
            f"--max-dropped {query.max_dropped} allows {allowed:,}. Nothing was spent. "
            "Check that the export keeps tokens whole, or raise --max-dropped"
        )
    return allowed - malformed
