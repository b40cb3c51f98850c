"""The options that describe a query, declared once for every command that takes one.

Each is named after its field of `Query` or `Reading`, which holds its default.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from protos.errors import InvalidInput

if TYPE_CHECKING:
    from report_collector import Query

Given = dict[str, Any]
Command = Callable[..., None]


def _text(metavar: str, meaning: str, default: str | bool = False, panel: str | None = None) -> Any:
    option = Option(metavar=metavar, help=meaning, show_default=default, rich_help_panel=panel)
    return Annotated[str | None, option]


def _texts(metavar: str, meaning: str, *names: str, panel: str | None = None) -> Any:
    option = Option(*names, metavar=metavar, help=f"{meaning} Repeatable.", rich_help_panel=panel)
    return Annotated[list[str] | None, option]


def _flag(name: str, meaning: str) -> Any:
    return Annotated[bool | None, Option(name, help=meaning)]


_EVENTS, _FILES = "Which events", "How files are written"

reading_options = {
    "columns": _texts("NAME=HEADER", "What a file calls a column.", "--column", panel=_FILES),
    "timezone": _text("ZONE", "Of times that have none, such as Europe/Paris.", "UTC", _FILES),
    "repeated_hour": _text("first|second", "For times at which clocks go back.", panel=_FILES),
    "date_order": _text("dmy|mdy|ymd", "For dates such as 01/02/2027.", panel=_FILES),
    "numeric_time": _text("unix|spreadsheet|yyyymmdd", "What a number means.", panel=_FILES),
    "decimal_mark": _text(". or ,", "For amounts such as 1,234.", panel=_FILES),
    "encoding": _text("NAME", "Such as cp1252 or utf-16.", "utf-8", _FILES),
}

query_options = {
    "site": _text("SITE", "The site whose budget pays."),
    "by": _texts("COLUMN", "The sources' column to break down by."),
    "cap": _text("AMOUNT", "The most that one person adds in all."),
    "epsilon": _text("E", "Budget to spend. The noise has scale cap / epsilon."),
    "constraint": _text("COLUMN", "Match only events that agree in this column."),
    "window": _text("DURATION", "How long a source counts: 90s, 12h, 7d."),
    "count": _flag("--count", "Count each trigger as 1, whatever its value."),
    "resolution": _text("AMOUNT", "Round amounts to this.", "0.01"),
    "max_dropped": _text(
        "N or N%", "Spend nothing if more of the sources, or of the triggers, are dropped.", "1%"
    ),
    "cost_column": _text("COLUMN", "The sources' column of what each one cost."),
    "skip_spent_epochs": _flag(
        "--skip-spent-epochs", "Leave out the reports of epochs that have too little budget."
    ),
    "provider": _text("ORIGIN", "Whose match keys to use, if tokens differ."),
    "sources": _texts("FILE", "Impressions or clicks: a file or a quoted glob.", panel=_EVENTS),
    "triggers": _texts("FILE", "Conversions: a file or a quoted glob.", panel=_EVENTS),
    "store": _text("DIR", "Take the events from this store instead.", panel=_EVENTS),
    "since": _text("TIME", "From this date or time, or this long ago: 28d.", panel=_EVENTS),
    "until": _text("TIME", "To the end of this date, or up to this time.", panel=_EVENTS),
    "where": _texts("COLUMN=TEXT", "Only such sources; != for all others.", panel=_EVENTS),
    "trigger_where": _texts("COLUMN=TEXT", "Only such triggers.", panel=_EVENTS),
} | reading_options


def with_options(options: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Put `options` in place of a command's parameter `given`, which gets those that were."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**arguments: Any) -> None:
            values = {name: arguments.pop(name) for name in options}
            command(given={n: v for n, v in values.items() if v is not None}, **arguments)

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = []
        for own in inspect.signature(command).parameters.values():
            if own.name == "given":
                parameters += [
                    inspect.Parameter(name, keyword, default=None, annotation=annotation)
                    for name, annotation in options.items()
                ]
            else:
                parameters.append(own.replace(kind=keyword))
        gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathering.__annotations__ = {p.name: p.annotation for p in parameters}
        return gathering

    return decorate


def check_needed(given: Given, optional: Collection[str] = ()) -> None:
    needed = ["site", "cap", "epsilon", *([] if "store" in given else ["sources", "triggers"])]
    if missing := [f"--{name}" for name in needed if name not in (*given, *optional)]:
        raise InvalidInput(f"a query needs {', '.join(missing)}; see --help")


def query_from(given: Given) -> "Query":
    from report_collector.query import Query

    check_needed(given)
    return Query(**given)
