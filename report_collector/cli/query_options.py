"""The options that describe a query, declared once for every command that takes one.

Each is named after its field of `Query` or `Reading`, which holds its default.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from protos.errors import InvalidInput
from report_collector.experiment import NOT_FOR_LIFT
from report_collector.option_values import option

if TYPE_CHECKING:
    from report_collector import Query

Given = dict[str, Any]
Command = Callable[..., None]


def _text(metavar: str, meaning: str, default: str | bool = False, panel: str | None = None) -> Any:
    typed = Option(metavar=metavar, help=meaning, show_default=default, rich_help_panel=panel)
    return Annotated[str | None, typed]


def _texts(metavar: str, meaning: str, *names: str, panel: str | None = None) -> Any:
    typed = Option(*names, metavar=metavar, help=f"{meaning} Repeatable.", rich_help_panel=panel)
    return Annotated[list[str] | None, typed]


def _flag(name: str, meaning: str) -> Any:
    return Annotated[bool | None, Option(name, help=meaning)]


_EVENTS, _FILES = "Which events", "How files are written"
_MODEL, _MEASURES, _ARMS = "Who gets the credit", "What is measured", "A lift study's arms"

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
    "model": _text("NAME", "last-touch, first-touch or equal.", "last-touch", _MODEL),
    "touches": _text("K", "With equal: share among the last K sources, up to 5.", panel=_MODEL),
    "kind": _text("COLUMN", "Says click or view. A click beats any view.", panel=_MODEL),
    "click_window": _text("DURATION", "How long a click counts.", "--window", _MODEL),
    "view_window": _text("DURATION", "How long a view counts.", "--window", _MODEL),
    "measure": _texts(
        "NAME[=SHARE]", "value, conversions or people, and its share of epsilon.", panel=_MEASURES
    ),
    "conversions_cap": _text("N", "The most conversions of one person.", panel=_MEASURES),
    "trigger_by": _texts("COLUMN", "The triggers' column to break down by.", panel=_MEASURES),
    "capping": _text("in-order|proportional", "How values meet the cap.", "in-order", _MEASURES),
    "count_capped": _text(
        "SHARE", "Spend this share of epsilon to count who reached the cap.", panel=_MEASURES
    ),
    "sources": _texts("FILE", "Impressions or clicks: a file or a quoted glob.", panel=_EVENTS),
    "triggers": _texts("FILE", "Conversions: a file or a quoted glob.", panel=_EVENTS),
    "store": _text("DIR", "Take the events from this store instead.", panel=_EVENTS),
    "since": _text("TIME", "From this date or time, or this long ago: 28d.", panel=_EVENTS),
    "until": _text("TIME", "To the end of this date, or up to this time.", panel=_EVENTS),
    "where": _texts("COLUMN=TEXT", "Only such sources; != for all others.", panel=_EVENTS),
    "trigger_where": _texts("COLUMN=TEXT", "Only such triggers.", panel=_EVENTS),
} | reading_options

_arm_options = {
    "test": _texts("FILE", "The test arm's exposures.", panel=_ARMS),
    "control": _texts("FILE", "The control arm's would-be exposures.", panel=_ARMS),
    "arm": _text("COLUMN", "Instead: the sources' column that says test or control.", panel=_ARMS),
    "test_size": _text("N", "People in the test arm.", panel=_ARMS),
    "control_size": _text("N", "People in the control arm.", panel=_ARMS),
}
all_options = query_options | _arm_options
lift_options = {name: kind for name, kind in all_options.items() if name not in NOT_FOR_LIFT}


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


def check_needed(given: Given, optional: Collection[str] = (), *, lift: bool = False) -> None:
    """Name at once all that is plainly missing. `Query` checks how the options go together."""
    needed = [
        "site",
        *([] if given.keys() & {"measure", "conversions_cap"} else ["cap"]),
        "epsilon",
    ]
    lift = lift or bool(given.keys() & _arm_options)
    if lift:
        needed += [*([] if "arm" in given else ["test", "control"]), "test_size", "control_size"]
    if "store" not in given:
        needed += ["triggers"] if lift and "arm" not in given else ["sources", "triggers"]
    elif lift:
        needed = [*(name for name in needed if name not in ("test", "control")), "arm"]
    if missing := [option(name) for name in needed if name not in (*given, *optional)]:
        text = ", ".join(missing).replace(
            "--cap", "--cap or --conversions-cap" if lift else "--cap"
        )
        raise InvalidInput(f"a {'lift study' if lift else 'query'} needs {text}; see --help")


def query_from(given: Given, *, lift: bool = False) -> "Query":
    from report_collector.query import Query

    check_needed(given, lift=lift)
    return Query(**given)
