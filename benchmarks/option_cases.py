"""Each model and measure as a further query, beside a plain one on the same link table."""

import secrets
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import duckdb
import numpy as np

from benchmarks.workload import DAY, WINDOW, Population, Shape, Workload
from report_collector import Collector, Result
from tests.support.clear_models import Event, Rules, exact_totals, in_the_clear
from tests.support.local_network import LocalNetwork

_CLICKS_ONE_IN, _CATEGORIES = 5, 4
_NOISELESS_EPSILON = 10**9
_PLAIN_RUNS = 3
# The query's options, and the same in the words of the clear-text version.
_OPTIONS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "first touch": ({"model": "first-touch"}, {"first_touch": True}),
    "equal, 2": ({"model": "equal", "touches": 2}, {"touches": 2}),
    "equal, 5": ({"model": "equal", "touches": 5}, {"touches": 5}),
    "clicks": ({"kind": "kind", "view_window": "1d"}, {"view_window": DAY}),
    "measures": (
        {"measure": ["value", "conversions", "people"], "conversions_cap": 3},
        {"conversions_cap": 3},
    ),
    "trigger by": ({"trigger_by": "category"}, {}),
    "proportional": ({"capping": "proportional"}, {"proportional": True}),
    "count capped": ({"count_capped": "10%"}, {}),
    "lift": ({"by": (), "arm": "arm", "test_size": 10**7, "control_size": 10**7}, {}),
}


def options(network: LocalNetwork, population: Population, shape: Shape, folder: Path) -> None:
    workload = Workload(shape, population, folder, secrets.randbits(32))
    _add_columns(workload)
    collector = Collector(network.config_path)
    plain = replace(workload.query(), epsilon=_NOISELESS_EPSILON)
    collector.run(plain)  # links the reports
    runs = [collector.run(plain) for _ in range(_PLAIN_RUNS)]
    _check(runs[0], workload, {}, {})
    seconds = median(run.cost.seconds["query"] for run in runs)
    traffic = runs[0].cost.bytes_between_helpers
    print(f"  {'plain':14}{seconds:.2f} s, {traffic / shape.events:,.0f} B an event", flush=True)
    for name, (asked, rules) in _OPTIONS.items():
        result = collector.run(replace(plain, **asked))
        _check(result, workload, asked, rules)
        own = result.cost.seconds["query"]
        print(
            f"  {name:14}{own:.2f} s: {own / seconds:.2f} times the time, "
            f"{result.cost.bytes_between_helpers / traffic:.2f} times the bytes",
            flush=True,
        )


def _add_columns(workload: Workload) -> None:
    """They follow from the time, so that `_check` can work them out too."""
    kind = f"if(timestamp % {_CLICKS_ONE_IN} = 0, 'click', 'view') AS kind"
    for path, columns in (
        (workload.sources, f"{kind}, if(timestamp % 2 = 0, 'control', 'test') AS arm"),
        (workload.triggers, f"timestamp % {_CATEGORIES} AS category"),
    ):
        wider = path.with_suffix(".wider")
        with duckdb.connect() as database:
            database.read_csv(str(path)).select(f"*, {columns}").write_csv(str(wider))
        wider.replace(path)


def _check(
    result: Result, workload: Workload, asked: dict[str, Any], rules: dict[str, Any]
) -> None:
    def event(person: int, second: int, is_trigger: bool, campaign: int, value: int) -> Event:
        if is_trigger:
            label = str(second % _CATEGORIES) if "trigger_by" in asked else ""
        else:
            label = ("control", "test")[second % 2] if "arm" in asked else f"c{campaign:07}"
        click = "kind" in asked and second % _CLICKS_ONE_IN == 0
        return Event(person, second, is_trigger, label, value, click)

    columns = workload.events
    order = np.lexsort([columns[name] for name in ("value", "campaign", "is_trigger", "second")])
    events = map(event, *(column[order].tolist() for column in columns.values()))
    windows = {"click_window": WINDOW, "view_window": WINDOW}
    truth = in_the_clear(events, Rules(workload.shape.cap, **windows | rules))
    if not result.link_reused:
        raise SystemExit("the link table was not reused")
    for name, totals in exact_totals(result).items():
        if {row: total for row, total in totals.items() if total} != +truth[name]:
            raise SystemExit(f"the {name} totals differ from the clear-text answer")
