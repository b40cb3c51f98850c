"""A result as a table, JSON or CSV. Amounts are exact, and labels stay text."""

import csv
import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from decimal import Decimal
from itertools import chain, repeat
from typing import TextIO

import numpy as np
from rich.cells import cell_len

from protos.command_line import printable
from protos.epochs import epoch_start
from protos.token import DEVICE_PROVIDER
from report_collector.figures import NOISE, Analysis
from report_collector.inquiries import Budget, Status
from report_collector.past_results import PastResult
from report_collector.result import Result
from report_collector.summaries import (
    capped_text,
    charge_text,
    drop_table,
    lift_table,
    margin_text,
    parts_table,
)

JSON_FORMAT_VERSION = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_table(result: Result, out: TextIO) -> None:
    if lifts := result.lifts:
        write_columns(*lift_table(lifts), 1, out)
    else:
        _write_ranking(result, out)
    if result.capped:
        print(f"\n{capped_text(result)}", file=out)


def _write_ranking(result: Result, out: TextIO) -> None:
    analysis = Analysis(result)
    columns = analysis.readable_columns(analysis.order)
    if analysis.mostly_noise.any():
        columns.append(
            ("note", np.where(analysis.mostly_noise[analysis.order], NOISE, "").tolist())
        )
    header, cells = zip(*columns, strict=True)
    labels = analysis.labels(analysis.order)
    _write_aligned([*result.columns, *header], [*labels, *cells], len(labels), out)


def write_csv(result: Result, out: TextIO) -> None:
    # Naming both line ends as the terminator makes the writer quote a label that has either.
    writer = csv.writer(out, lineterminator="\r\n")
    if lifts := list(map(asdict, result.lifts)):
        writer.writerow(lifts[0])
        writer.writerows(
            [f"{v:f}" if isinstance(v, Decimal) else v for v in lift.values()] for lift in lifts
        )
        return
    columns = _plain_columns(result, missing="")
    # A breakdown column may itself be called `value` or `spend`.
    names = [f"by_{name}" if name.lower() in columns else name for name in result.columns]
    writer.writerow([*map(_inert, names), *columns])
    labels = (map(_inert, column) for column in result.labels)
    writer.writerows(zip(*labels, *columns.values(), strict=True))


def _plain_columns(result: Result, missing: str) -> dict[str, list[str]]:
    analysis, columns = Analysis(result), {}
    # Whatever the first measure is, a program finds it under `value` too.
    first = replace(analysis.figures[0], name="value")
    for figure in ({"value": first} | {each.name: each for each in analysis.figures}).values():
        prefix = "" if figure.name == "value" else f"{figure.name}_"
        names = figure.name, f"{prefix}low", f"{prefix}high"
        for name, part in zip(names, figure.parts(), strict=False):
            columns[name] = figure.plain(part, missing)
    columns["rank"] = list(map(str, (np.argsort(analysis.order) + 1).tolist()))
    columns["mostly_noise"] = np.where(analysis.mostly_noise, "true", "false").tolist()
    return columns


def write_json(result: Result, out: TextIO) -> None:
    seconds = {
        stage: round(time, 4) if math.isfinite(time) else None
        for stage, time in result.cost.seconds.items()
    }
    fields: dict[str, object] = {
        "format": JSON_FORMAT_VERSION,
        "query_id": result.query_id,
        "site": result.site,
        "finished": result.finished.isoformat(timespec="seconds"),
        "measure": result.measure,
        "cap": result.cap,
        "resolution": result.resolution,
        "epsilon": result.epsilon,
        "charged_epochs": result.charged_epochs,
        "reports": {
            "used": result.used,
            "dropped": result.dropped,
            "drops": [asdict(drop) for drop in result.drops],
        },
        "link_reused": result.link_reused,
        "cost": asdict(result.cost) | {"seconds": seconds},
    }
    if len(result.released) > 1:
        fields["figures"] = [
            {"name": m.name, "cap": m.cap, "epsilon": m.epsilon, "margin": m.margin}
            for m in result.released
        ]
    if people := result.reached_cap:
        fields["reached_cap"] = {"people": people.value, "low": people.low, "high": people.high}
    if lifts := result.lifts:
        fields["lift"] = list(map(asdict, lifts))
    out.write("{\n")
    out.writelines(f'  "{name}": {_json(value)},\n' for name, value in fields.items())
    out.write('  "rows": [')
    columns = _plain_columns(result, missing="null")
    breakdown, figures = (
        ", ".join(f"{json.dumps(name).replace('%', '%%')}: %s" for name in names)
        for names in (result.columns, columns)
    )
    row = f'%s\n    {{"breakdown": {{{breakdown}}}, {figures}}}'
    labels = (map(json.dumps, column) for column in result.labels)
    commas = chain([""], repeat(","))
    out.writelines(row % cells for cells in zip(commas, *labels, *columns.values(), strict=False))
    out.write("\n  ]\n}\n")


def _json(value: object) -> str:
    """The json module can write an amount only as a float, which would round large ones."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(k)}: {_json(v)}' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_json, value))}]"
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value)


def write_html(result: Result, out: TextIO) -> None:
    from report_collector import html_report  # only now, so that other formats start sooner

    html_report.write_html(result, out)


WRITERS: dict[str, Callable[[Result, TextIO], None]] = {
    "table": write_table,
    "json": write_json,
    "csv": write_csv,
    "html": write_html,
}


def write_summary(result: Result, out: TextIO) -> None:
    """What was used, dropped and spent."""
    print(charge_text(result), file=out)
    if len(result.released) > 1:
        write_columns(*parts_table(result.released), 1, out)
    elif result.arm_sizes is None:
        margin = margin_text(result.measures[0])
        print(f"Each total is within {margin} of the true one 95% of the time.", file=out)
    if result.arm_sizes is not None:
        print("The interval covers both sampling error and noise.", file=out)
    if result.drops:
        write_columns(*drop_table(result), 3, out)


def write_past_results(results: Sequence[PastResult], as_json: bool, out: TextIO) -> None:
    if as_json:
        rows = [asdict(kept) | {"finished": kept.finished.isoformat()} for kept in results]
        fields = {"format": JSON_FORMAT_VERSION, "results": rows}
        print(json.dumps(fields, indent=2, default="{:f}".format), file=out)
        return
    write_columns(
        ["id", "finished (UTC)", "site", "measure", "by", "rows", "epsilon"],
        (
            [
                kept.query_id,
                f"{kept.finished:%F %R}",
                kept.site,
                ", ".join(kept.measures),
                ", ".join(kept.columns),
                f"{kept.rows:,}",
                f"{kept.epsilon:f}",
            ]
            for kept in results
        ),
        5,
        out,
    )


def write_statuses(statuses: Sequence[Status], as_json: bool, out: TextIO) -> None:
    if as_json:
        queries = [{"state": status.state} | asdict(status) for status in statuses]
        print(json.dumps({"format": JSON_FORMAT_VERSION, "queries": queries}, indent=2), file=out)
        return
    for status in statuses:
        print(printable(f"{status.query_id} {status.state}  {status.refusal}").rstrip(), file=out)
        for helper in status.helpers if len(statuses) == 1 else ():
            detail = helper.cause or (helper.stage and f"{helper.stage} {helper.progress:.0%}")
            state = helper.state + ", charged" * helper.charged
            print(printable(f"  {helper.origin}  {state}  {detail}").rstrip(), file=out)


def write_budgets(budgets: Sequence[Budget], as_json: bool, out: TextIO) -> None:
    if as_json:
        # Epsilon is text here, as in the network file, since a float can't hold every amount.
        rows = [asdict(budget) | {"starts": budget.starts.isoformat()} for budget in budgets]
        fields = {"format": JSON_FORMAT_VERSION, "budgets": rows}
        print(json.dumps(fields, indent=2, default="{:f}".format), file=out)
        return
    write_columns(
        ["site", "epoch", "from", "provider", "total", "spent", "left for you"],
        (
            [
                budget.site,
                str(budget.epoch),
                f"{budget.starts:%F}",
                {None: "", DEVICE_PROVIDER: "devices"}.get(budget.provider, str(budget.provider)),
                f"{budget.total:f}",
                f"{budget.spent:f}" + "*" * (not budget.ledgers_agree),
                f"{budget.available:f}",
            ]
            for budget in budgets
        ),
        4,
        out,
    )
    if not all(budget.ledgers_agree for budget in budgets):
        print("* The helpers' ledgers differ, as they may while a query is unsettled.", file=out)
    if budgets:
        more = epoch_start(budgets[-1].epoch + 1)
        print(f"Reports made from {more:%F %R} UTC have a fresh budget.", file=out)


def write_columns(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int, out: TextIO
) -> None:
    """Align the first `text_columns` to the left, and the numbers after them to the right."""
    _write_aligned(header, list(zip(*rows, strict=True)) or [()] * len(header), text_columns, out)


def _write_aligned(
    header: Sequence[str], columns: Sequence[Sequence[str]], text_columns: int, out: TextIO
) -> None:
    aligned = []
    for number, (title, column) in enumerate(zip(header, columns, strict=True)):
        cells = [title, *column]
        pad = str.ljust if number < text_columns else str.rjust
        if (text := "".join(cells)).isascii() and text.isprintable():
            widest = max(map(len, cells))
            padded = list(map(pad, cells, repeat(widest)))
        else:
            cells = list(map(printable, cells))
            widest = max(widths := list(map(cell_len, cells)))
            padded = [pad(c, widest + len(c) - w) for c, w in zip(cells, widths, strict=True)]
        padded.insert(1, "-" * widest)
        aligned.append(padded)
    out.writelines("  ".join(cells) + "\n" for cells in zip(*aligned, strict=True))


def _inert(label: str) -> str:
    """Keep a spreadsheet from running a label as a formula."""
    return f"'{label}" if label.startswith(_FORMULA_STARTS) else label
