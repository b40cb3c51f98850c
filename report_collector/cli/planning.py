"""Looking before spending."""

import sys
from typing import Annotated

from typer import Option

from report_collector.cli.common import (
    Config,
    ListAs,
    ListFormat,
    open_collector,
    terminal_progress,
)
from report_collector.cli.query_options import Given, all_options, check_needed, with_options
from report_collector.cli.saved_queries import Save, Saved, save_query, with_saved


@with_options(all_options)
def plan(
    config: Config,
    given: Given,
    target_error: Annotated[
        str | None,
        Option(metavar="AMOUNT or N%", help="Recommend a cap and epsilon for this error in a row."),
    ] = None,
    every: Annotated[
        str | None, Option(metavar="DURATION", help="Find the epsilon for a query run this often.")
    ] = None,
    lookback: Annotated[
        str | None,
        Option(
            metavar="DURATION",
            help="With --every: how far back each run reaches.",
            show_default="from --since, or the reports' span",
        ),
    ] = None,
    saved: Saved = None,
    save: Save = None,
    output_format: ListAs = ListFormat.table,
) -> None:
    """Show for free what a query would use, drop, spend and take. Cap and epsilon are optional."""
    from report_collector.plan_output import write_plan, write_plan_json

    given = with_saved(saved, given)
    check_needed(given, optional=("cap", "epsilon"))
    with terminal_progress() as progress:
        made = open_collector(config).plan(
            progress, target_error=target_error, every=every, lookback=lookback, **given
        )
    (write_plan_json if output_format == "json" else write_plan)(made, sys.stdout)
    if save:
        save_query(save, given | made.chosen)
