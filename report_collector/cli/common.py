"""What several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from report_collector.progress import TerminalProgress

if TYPE_CHECKING:
    from report_collector import Collector

Config = Annotated[
    Path, Option(metavar="FILE", envvar="IPA_COLLECTOR_CONFIG", help="Your collector.toml.")
]
QueryId = Annotated[str, Argument(metavar="ID", help="The id that `query` printed.")]
Timeout = Annotated[
    str | None,
    Option(metavar="DURATION", help="Stop waiting for the result after this. The query goes on."),
]
NetworkFile = Annotated[Path, Option(metavar="FILE", help="The network's network.toml.")]


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    html = "html"


class ListFormat(StrEnum):
    table = "table"
    json = "json"


ResultAs = Annotated[Format, Option("--format")]
ListAs = Annotated[ListFormat, Option("--format")]


def open_collector(config: Path) -> "Collector":
    from report_collector.collector import Collector

    return Collector(config)


@contextmanager
def terminal_progress() -> Iterator[TerminalProgress]:
    progress = TerminalProgress()
    try:
        yield progress
    finally:
        progress.finish()
