"""Showing a result, now or later."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from report_collector.cli.common import (
    Config,
    Format,
    ListAs,
    ListFormat,
    QueryId,
    ResultAs,
    Timeout,
    open_collector,
    terminal_progress,
)
from report_collector.cli.query_options import Given, reading_options, with_options
from report_collector.progress import TerminalProgress

if TYPE_CHECKING:
    from report_collector import Result, Spend
    from report_collector.reading import Reading

SpendFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="The --by columns and `spend`: adds costs and returns."),
]


@with_options(reading_options)
def result(
    config: Config,
    query_id: QueryId,
    given: Given,
    spend: SpendFile = None,
    timeout: Timeout = None,
    output_format: ResultAs = Format.table,
) -> None:
    """Print an earlier query's result, waiting for it if need be. It costs nothing more."""
    from report_collector.reading import Reading

    with terminal_progress() as progress:
        fetched = open_collector(config).result(query_id, progress, timeout=timeout)
    print_result(
        fetched, read_spend(spend, fetched.source_columns, Reading(**given)), output_format
    )


def results(config: Config, output_format: ListAs = ListFormat.table) -> None:
    """List the results that this account has kept, newest first."""
    from report_collector.output import write_past_results

    kept = open_collector(config).past_results()
    write_past_results(kept, output_format == "json", sys.stdout)


def read_spend(path: Path | None, by: Sequence[str], reading: "Reading | None") -> "Spend | None":
    if path is None:
        return None
    from report_collector.spend import Spend

    return Spend.read(path, by, reading)


def print_result(result: "Result", spend: "Spend | None", output_format: Format) -> None:
    from report_collector.output import WRITERS, write_summary
    from report_collector.summaries import capped_text

    if spend is not None:
        result = spend.added_to(result, TerminalProgress())
    WRITERS[output_format](result, sys.stdout)
    sys.stdout.flush()
    if output_format == Format.csv and result.capped:  # it belongs to no row
        print(capped_text(result), file=sys.stderr)
    write_summary(result, sys.stderr)
