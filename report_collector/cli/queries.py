"""Running a query, and following it afterwards."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from protos.errors import HelperUnavailable, InvalidInput, NotAuthorised, UnknownQuery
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
from report_collector.cli.query_options import (
    Given,
    lift_options,
    query_from,
    query_options,
    with_options,
)
from report_collector.cli.results import SpendFile, print_result, read_spend
from report_collector.cli.saved_queries import Save, Saved, save_query, with_saved
from report_collector.progress import TerminalProgress

if TYPE_CHECKING:
    from report_collector import Result, Spend, Status


Resume = Annotated[
    str | None, Option(metavar="ID", help="Take up an earlier query at no further charge.")
]


@with_options(query_options)
def query(
    config: Config,
    given: Given,
    saved: Saved = None,
    save: Save = None,
    resume: Resume = None,
    spend: SpendFile = None,
    timeout: Timeout = None,
    output_format: ResultAs = Format.table,
) -> None:
    """Credit each conversion to the ads before it, and print the noised totals."""
    print_result(
        *_run(config, with_saved(saved, given), save, resume, timeout, spend), output_format
    )


@with_options(lift_options)
def lift(
    config: Config,
    given: Given,
    saved: Saved = None,
    save: Save = None,
    resume: Resume = None,
    timeout: Timeout = None,
    output_format: ResultAs = Format.table,
) -> None:
    """Compare the arms of a randomised experiment, and print what the ads caused."""
    given = with_saved(saved, given)
    print_result(*_run(config, given, save, resume, timeout, lift=True), output_format)


def _run(
    config: Path,
    given: Given,
    save: Path | None,
    resume: str | None,
    timeout: str | None,
    spend: Path | None = None,
    *,
    lift: bool = False,
) -> tuple["Result", "Spend | None"]:
    with terminal_progress() as progress:
        if resume is not None:
            if given or save:
                raise InvalidInput("a query can't be changed: --resume takes none of its options")
            result = open_collector(config).resume(resume, progress, timeout=timeout)
            return result, read_spend(spend, result.source_columns, None)
        asked = query_from(given, lift=lift)
        if spend and asked.is_lift:
            raise InvalidInput("--spend doesn't go with a lift study")
        if spend and asked.cost_column:
            raise InvalidInput("give either --spend or --cost-column")
        costs = read_spend(spend, asked.breakdown_columns, asked)  # before any budget is spent
        if save:
            save_query(save, given)
        return open_collector(config).run(asked, progress, timeout=timeout), costs


def status(
    config: Config,
    query_id: Annotated[str | None, Argument(metavar="[ID]", show_default="the last ten")] = None,
    output_format: ListAs = ListFormat.table,
) -> None:
    """Show where a query stands at each helper."""
    from report_collector.output import write_statuses

    collector = open_collector(config)
    statuses = collector.recent() if query_id is None else [collector.status(query_id)]
    write_statuses(statuses, output_format == "json", sys.stdout)
    if query_id is not None:
        _check_known(statuses[0])
    elif not statuses:
        TerminalProgress().note("This account has run no query on this network lately.")


def cancel(config: Config, query_id: QueryId) -> None:
    """End a query at all three helpers, and get its budget back."""
    from report_collector.output import write_statuses

    after = open_collector(config).cancel(query_id)
    write_statuses([after], False, sys.stdout)
    if after.state not in ("cancelled", "failed"):
        _check_known(after)
        raise InvalidInput(f"too late: the result is stored; fetch it with `result {query_id}`")


def budget(
    config: Config,
    site: Annotated[
        list[str] | None, Option(help="Can be repeated.", show_default="those in collector.toml")
    ] = None,
    output_format: ListAs = ListFormat.table,
) -> None:
    """Show the epsilon that is spent and left in each epoch."""
    from report_collector.output import write_budgets

    collector = open_collector(config)
    if not (sites := site or collector.sites):
        raise InvalidInput(f"{config} names no sites; give --site")
    budgets = [row for name in sites for row in collector.budget(name)]
    write_budgets(budgets, output_format == "json", sys.stdout)


def _check_known(status: "Status") -> None:
    if status.state == "refused":
        raise NotAuthorised("a helper refuses your certificate; ask its operator to add it")
    if status.state == "unreachable":
        raise HelperUnavailable("not all three helpers answered; try again")
    if status.state == "unknown":
        raise UnknownQuery(f"not all three helpers know of a query {status.query_id} of yours")
