"""Running a query, and following it afterwards."""

import sys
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
from report_collector.cli.query_options import Given, query_from, query_options, with_options
from report_collector.progress import TerminalProgress

if TYPE_CHECKING:
    from report_collector import Result, Status


@with_options(query_options)
def query(
    config: Config,
    given: Given,
    resume: Annotated[
        str | None, Option(metavar="ID", help="Take up an earlier query at no further charge.")
    ] = None,
    timeout: Timeout = None,
    output_format: ResultAs = Format.table,
) -> None:
    """Credit each conversion to the last ad before it, and print the noised totals."""
    with terminal_progress() as progress:
        if resume is None:
            result = open_collector(config).run(query_from(given), progress, timeout=timeout)
        elif given:
            raise InvalidInput("a query can't be changed: --resume takes none of its options")
        else:
            result = open_collector(config).resume(resume, progress, timeout=timeout)
    _print_result(result, output_format)


def result(
    config: Config,
    query_id: QueryId,
    timeout: Timeout = None,
    output_format: ResultAs = Format.table,
) -> None:
    """Print an earlier query's result, waiting for it if need be. It costs nothing more."""
    with terminal_progress() as progress:
        fetched = open_collector(config).result(query_id, progress, timeout=timeout)
    _print_result(fetched, output_format)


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


def _print_result(result: "Result", output_format: Format) -> None:
    from report_collector.output import WRITERS, write_summary

    WRITERS[output_format](result, sys.stdout)
    sys.stdout.flush()
    write_summary(result, sys.stderr)


def _check_known(status: "Status") -> None:
    if status.state == "refused":
        raise NotAuthorised("a helper refuses your certificate; ask its operator to add it")
    if status.state == "unreachable":
        raise HelperUnavailable("not all three helpers answered; try again")
    if status.state == "unknown":
        raise UnknownQuery(f"not all three helpers know of a query {status.query_id} of yours")
