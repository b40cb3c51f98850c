"""A result as a table, JSON or CSV. Amounts are exact, and labels stay text."""

import csv
import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from decimal import Decimal
from typing import TextIO

from rich.cells import cell_len

from protos.command_line import printable
from protos.epochs import epoch_start
from protos.token import DEVICE_PROVIDER
from report_collector.inquiries import Budget, Status
from report_collector.result import Result

JSON_FORMAT_VERSION = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_table(result: Result, out: TextIO) -> None:
    write_columns(
        [*result.columns, result.measure, "95% low", "95% high"],
        (
            [*row.breakdown.values(), f"{row.value:,f}", f"{row.low:,f}", f"{row.high:,f}"]
            for row in result.rows
        ),
        len(result.columns),
        out,
    )


def write_csv(result: Result, out: TextIO) -> None:
    # Naming both line ends as the terminator makes the writer quote a label that has either.
    writer = csv.writer(out, lineterminator="\r\n")
    writer.writerow([*map(_inert, result.columns), "value", "low", "high"])
    writer.writerows(
        [*map(_inert, row.breakdown.values()), f"{row.value:f}", f"{row.low:f}", f"{row.high:f}"]
        for row in result.rows
    )


def write_json(result: Result, out: TextIO) -> None:
    seconds = {
        stage: round(time, 4) if math.isfinite(time) else None
        for stage, time in result.cost.seconds.items()
    }
    fields = {
        "format": JSON_FORMAT_VERSION,
        "query_id": result.query_id,
        "site": result.site,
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
    # The json module can write an amount only as a float, which would round large ones.
    out.write("{\n")
    for name, value in fields.items():
        text = f"{value:f}" if isinstance(value, Decimal) else json.dumps(value)
        out.write(f'  "{name}": {text},\n')
    out.write('  "rows": [')
    out.writelines(
        f'{"," if number else ""}\n    {{"breakdown": {json.dumps(row.breakdown)}, '
        f'"value": {row.value:f}, "low": {row.low:f}, "high": {row.high:f}}}'
        for number, row in enumerate(result.rows)
    )
    out.write("\n  ]\n}\n")


WRITERS: dict[str, Callable[[Result, TextIO], None]] = {
    "table": write_table,
    "json": write_json,
    "csv": write_csv,
}


def write_summary(result: Result, out: TextIO) -> None:
    """What was used, dropped and spent."""
    epochs = ", ".join(map(str, result.charged_epochs))
    charge = f"epsilon {result.epsilon:f} for each of the epochs {epochs}" if epochs else "nothing"
    if len(result.charged_epochs) == 1:
        charge = f"epsilon {result.epsilon:f} for epoch {epochs}"
    print(
        f"Used {result.used:,} reports and dropped {sum(result.dropped.values()):,}. "
        f"Charged {result.site} {charge}.\n"
        f"Each total is within {result.margin:,f} of the true one 95% of the time.",
        file=out,
    )
    if result.drops:
        write_columns(
            ["dropped as", "by", "site", "sources", "triggers"],
            (
                [
                    drop.reason,
                    "all helpers"
                    if len(drop.helpers) == 3
                    else ", ".join(drop.helpers) or "collector",
                    drop.site or "unknown",
                    f"{drop.sources:,}",
                    f"{drop.triggers:,}",
                ]
                for drop in result.drops
            ),
            3,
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
    columns = []
    for number, column in enumerate(zip(header, *rows, strict=True)):
        cells = [printable(cell) for cell in column]
        widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        widest = max(widths)
        pad = str.ljust if number < text_columns else str.rjust
        padded = [pad(c, widest + len(c) - width) for c, width in zip(cells, widths, strict=True)]
        columns.append([padded[0], "-" * widest, *padded[1:]])
    out.writelines("  ".join(cells) + "\n" for cells in zip(*columns, strict=True))


def _inert(label: str) -> str:
    """Keep a spreadsheet from running a label as a formula."""
    return f"'{label}" if label.startswith(_FORMULA_STARTS) else label
