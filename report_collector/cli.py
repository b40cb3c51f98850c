"""The `ipa-collector` command. Each subcommand imports what it needs, so all start quickly."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from protos.command_line import run
from protos.errors import HelperUnavailable, InvalidInput, NotAuthorised, UnknownQuery
from report_collector.progress import TerminalProgress

if TYPE_CHECKING:
    from report_collector import Collector, Result, Status

app = typer.Typer(
    help="Ask three helpers which ads led to conversions, without anyone learning who did what.",
    no_args_is_help=True,
    add_completion=False,
)

Config = Annotated[
    Path, Option(metavar="FILE", envvar="IPA_COLLECTOR_CONFIG", help="Your collector.toml.")
]
QueryId = Annotated[str, Argument(metavar="ID", help="The id that `query` printed.")]
Timeout = Annotated[
    str | None,
    Option(metavar="DURATION", help="Stop waiting for the result after this. The query goes on."),
]
NetworkFile = Annotated[Path, Option(metavar="FILE", help="The network's network.toml.")]
People = Annotated[int, Option(min=1, help="How many people to make up.")]


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


class ListFormat(StrEnum):
    table = "table"
    json = "json"


ResultAs = Annotated[Format, Option("--format")]
ListAs = Annotated[ListFormat, Option("--format")]


@app.command()
def query(
    config: Config,
    site: Annotated[str | None, Option(help="The site whose budget pays.")] = None,
    sources: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Impressions or clicks. Can be repeated.")
    ] = None,
    triggers: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Conversions. Can be repeated.")
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The sources' column to break down by. Can be repeated."),
    ] = None,
    cap: Annotated[
        str | None, Option(metavar="AMOUNT", help="The most that one person adds in all.")
    ] = None,
    epsilon: Annotated[
        str | None, Option(metavar="E", help="Budget to spend. The noise has scale cap / epsilon.")
    ] = None,
    constraint: Annotated[
        str | None, Option(metavar="COLUMN", help="Match only events that agree in this column.")
    ] = None,
    window: Annotated[
        str | None, Option(metavar="DURATION", help="How long a source counts: 90s, 12h, 7d.")
    ] = None,
    count: Annotated[
        bool | None, Option("--count", help="Count each trigger as 1, whatever its value.")
    ] = None,
    resolution: Annotated[
        str | None, Option(metavar="AMOUNT", help="Round amounts to this.", show_default="0.01")
    ] = None,
    decimal_mark: Annotated[
        str | None, Option(metavar=". or ,", help="For files in which 1,234 could be either.")
    ] = None,
    max_dropped: Annotated[
        str | None,
        Option(
            metavar="N or N%",
            help="Spend nothing if more of the sources, or of the triggers, are dropped.",
            show_default="1%",
        ),
    ] = None,
    provider: Annotated[
        str | None, Option(metavar="ORIGIN", help="Whose match keys to use, if tokens differ.")
    ] = None,
    resume: Annotated[
        str | None, Option(metavar="ID", help="Take up an earlier query at no further charge.")
    ] = None,
    timeout: Timeout = None,
    output_format: ResultAs = Format.table,
) -> None:
    """Credit each conversion to the last ad before it, and print the noised totals."""
    from report_collector.query import Query

    needed = {
        "site": site,
        "sources": sources,
        "triggers": triggers,
        "cap": cap,
        "epsilon": epsilon,
    }
    options: dict[str, Any] = needed | {
        "by": by,
        "constraint": constraint,
        "window": window,
        "count": count,
        "resolution": resolution,
        "decimal_mark": decimal_mark,
        "max_dropped": max_dropped,
        "provider": provider,
    }
    given = {name: value for name, value in options.items() if value is not None}
    with _progress() as progress:
        if resume is None:
            if missing := [f"--{name}" for name in needed if name not in given]:
                raise InvalidInput(f"a query needs {', '.join(missing)}; see --help")
            result = _collector(config).run(Query(**given), progress, timeout=timeout)
        elif given:
            raise InvalidInput("a query can't be changed: --resume takes none of its options")
        else:
            result = _collector(config).resume(resume, progress, timeout=timeout)
    _print_result(result, output_format)


@app.command()
def result(
    config: Config,
    query_id: QueryId,
    timeout: Timeout = None,
    output_format: ResultAs = Format.table,
) -> None:
    """Print an earlier query's result, waiting for it if need be. It costs nothing more."""
    with _progress() as progress:
        fetched = _collector(config).result(query_id, progress, timeout=timeout)
    _print_result(fetched, output_format)


@app.command()
def status(
    config: Config,
    query_id: Annotated[str | None, Argument(metavar="[ID]", show_default="the last ten")] = None,
    output_format: ListAs = ListFormat.table,
) -> None:
    """Show where a query stands at each helper."""
    from report_collector.output import write_statuses

    collector = _collector(config)
    statuses = collector.recent() if query_id is None else [collector.status(query_id)]
    write_statuses(statuses, output_format == "json", sys.stdout)
    if query_id is not None:
        _check_known(statuses[0])
    elif not statuses:
        TerminalProgress().note("This account has run no query on this network lately.")


@app.command()
def cancel(config: Config, query_id: QueryId) -> None:
    """End a query at all three helpers, and get its budget back."""
    from report_collector.output import write_statuses

    after = _collector(config).cancel(query_id)
    write_statuses([after], False, sys.stdout)
    if after.state not in ("cancelled", "failed"):
        _check_known(after)
        raise InvalidInput(f"too late: the result is stored; fetch it with `result {query_id}`")


@app.command()
def budget(
    config: Config,
    site: Annotated[
        list[str] | None, Option(help="Can be repeated.", show_default="those in collector.toml")
    ] = None,
    output_format: ListAs = ListFormat.table,
) -> None:
    """Show the epsilon that is spent and left in each epoch."""
    from report_collector.output import write_budgets

    collector = _collector(config)
    if not (sites := site or collector.sites):
        raise InvalidInput(f"{config} names no sites; give --site")
    budgets = [row for name in sites for row in collector.budget(name)]
    write_budgets(budgets, output_format == "json", sys.stdout)


@app.command()
def init(
    directory: Annotated[Path, Option("--dir", help="A folder for your key and settings.")],
    name: Annotated[str, Option(help="Your name in the certificate.")],
    network: Annotated[str, Option(metavar="FILE or URL", help="The network file.")],
    fingerprint: Annotated[str, Option(help="The network's, as its operators publish it.")],
) -> None:
    """Make a collector's key, certificate and collector.toml."""
    from report_collector.setup import init_collector

    made = init_collector(directory, name, network, fingerprint)
    print(
        f"Wrote {made.config}. Send {made.certificate} to each of the three operators, "
        f"and confirm its fingerprint with them:\n{made.certificate_fingerprint}"
    )


@app.command()
def refresh(
    network: NetworkFile,
    source: Annotated[str, Option("--from", metavar="FILE or URL", help="The newer file.")],
) -> None:
    """Replace a network file by a newer one, if the same three helpers have signed it."""
    from protos.network_refresh import refresh_network

    newer = refresh_network(network, source)
    print(f"{network} has serial {newer.serial} and fingerprint {newer.fingerprint}")


@app.command()
def encrypt(
    network: NetworkFile,
    site: Annotated[str, Option(help="The site on which the events happened.")],
    input_file: Annotated[Path, Argument(metavar="IN.csv", help="A log with a column `user`.")],
    output_file: Annotated[Path, Argument(metavar="OUT.csv")],
    secret: Annotated[
        Path | None, Option(metavar="FILE", help="Derive match keys from this shared secret.")
    ] = None,
) -> None:
    """Replace plain user ids by the tokens that those users' devices would have made."""
    from protos.network import Network
    from report_collector.encrypt import encrypt_file

    done = encrypt_file(
        input_file, output_file, network=Network.load(network), site=site, secret_path=secret
    )
    if done.new_secret:
        TerminalProgress().note(
            f"Made a new secret at {done.new_secret}. Only files encrypted under one secret match."
        )
    TerminalProgress().note(f"Wrote {done.rows:,} rows of {done.users:,} users to {output_file}.")


@app.command()
def simulate(
    network: NetworkFile,
    directory: Annotated[Path, Option("--dir", help="Where to write the files.")],
    site: Annotated[str, Option(help="The advertiser.")] = "shop.example",
    people: People = 2000,
    epochs: Annotated[int, Option(min=1, help="How many weeks the traffic covers.")] = 3,
    seed: Annotated[int | None, Option(min=0, help="Make the same events again.")] = None,
) -> None:
    """Write made-up traffic from several publishers and a shop, with its true answer."""
    import shlex

    from protos.network import Network
    from report_collector.simulate import simulate_traffic

    traffic = simulate_traffic(
        Network.load(network), directory, people=people, epochs=epochs, site=site, seed=seed
    )
    command = ["ipa-collector", "query", "--config", network.with_name("collector.toml")]
    command += ["--site", traffic.site, "--triggers", traffic.triggers]
    command += [word for file in traffic.sources for word in ("--sources", file)]
    command += ["--by", traffic.by, "--cap", str(traffic.cap), "--epsilon", "1"]
    command += ["--window", f"{traffic.window_seconds}s"]
    TerminalProgress().note(
        f"Wrote {traffic.source_count:,} sources and {traffic.trigger_count:,} triggers. "
        f"{directory / 'truth.json'} holds the true answer to:"
    )
    print(shlex.join(map(str, command)))


@app.command()
def demo(people: People = 10_000) -> None:
    """Run the whole job on made-up traffic, with no set-up."""
    from report_collector.demo import run_demo

    with _progress() as progress:
        run_demo(people, progress, sys.stdout)


def _collector(config: Path) -> "Collector":
    from report_collector.collector import Collector

    return Collector(config)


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


@contextmanager
def _progress() -> Iterator[TerminalProgress]:
    progress = TerminalProgress()
    try:
        yield progress
    finally:
        progress.finish()


def main() -> None:
    # Unwind as for Ctrl-C, so that uploads are cancelled and nothing is left behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, TextIOWrapper):  # a paid-for result must print in any locale
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    run(app)
