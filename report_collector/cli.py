"""The `ipa-collector` command. Each subcommand imports what it needs, so all start quickly."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from protos.command_line import run
from protos.errors import InvalidInput
from report_collector.progress import TerminalProgress

app = typer.Typer(
    help="Ask three helpers which ads led to conversions, without anyone learning who did what.",
    no_args_is_help=True,
    add_completion=False,
)

NetworkFile = Annotated[Path, Option(metavar="FILE", help="The network's network.toml.")]
People = Annotated[int, Option(min=1, help="How many people to make up.")]


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


@app.command()
def query(
    config: Annotated[Path, Option(metavar="FILE", help="Your collector.toml.")],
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
    output_format: Annotated[Format, Option("--format")] = Format.table,
) -> None:
    """Credit each conversion to the last ad before it, and print the noised totals."""
    from report_collector.collector import Collector
    from report_collector.output import WRITERS, write_summary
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
            result = Collector(config).run(Query(**given), progress)
        elif given:
            raise InvalidInput("a query can't be changed: give --resume only --config and --format")
        else:
            result = Collector(config).resume(resume, progress)
    WRITERS[output_format](result, sys.stdout)
    sys.stdout.flush()
    write_summary(result, sys.stderr)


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
