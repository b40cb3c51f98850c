"""A result as one web page, which has no script and loads nothing."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import TextIO

from protos.command_line import printable
from report_collector.figures import INTERVAL, NOISE, Analysis, Figure
from report_collector.query import FILE_FIELDS
from report_collector.result import Result
from report_collector.summaries import (
    capped_text,
    charge_text,
    drop_table,
    lift_table,
    margin_text,
    parts_table,
)

CHART_ROWS = 25
TABLE_ROWS = 2000
_SUBJECTS = {
    "value": "Conversion value",
    "count": "Conversions",
    "conversions": "Conversions",
    "people": "Converting people",
}


def write_html(result: Result, out: TextIO) -> None:
    by = f" by {' and '.join(result.columns)}" if result.columns else ""
    is_lift = result.arm_sizes is not None
    capped = f"<p>{_text(capped_text(result))}</p>" if result.capped else ""
    several = len(result.released) > 1
    page = _filled(
        "report.html",
        title=_text("Conversion lift" if is_lift else _SUBJECTS[result.measure] + by),
        site=_text(result.site),
        finished=f"{result.finished:%d %B %Y, %H:%M} UTC",
        findings=(_lift if is_lift else _attribution)(result, capped),
        charge=_text(charge_text(result)),
        parts=_table(*parts_table(result.released), 1) if several or is_lift else "",
        drops=_table(*drop_table(result), 3) if result.drops else "",
        asked="".join(
            f"<dt>{_text(name)}</dt><dd>{_text(text)}</dd>" for name, text in _options(result)
        ),
    )
    out.write(page)


def _filled(template: str, **markup: str) -> str:
    text = files(__package__).joinpath(template).read_text(encoding="utf-8")
    return Template(text).substitute(markup)


def _attribution(result: Result, capped: str) -> str:
    analysis = Analysis(result)
    rows = len(analysis.order)
    first, corrected, *others = analysis.figures
    return _filled(
        "report_ranking.html",
        clear=f"{rows - int(analysis.mostly_noise.sum()):,} of {rows:,}",
        margin=margin_text(result.measures[0]),
        cap=f"{result.cap:,f}",
        epsilon=f"{result.epsilon:f}",
        capped=capped,
        charts=_chart(analysis, _SUBJECTS[result.measure], first, corrected)
        + "".join(_chart(analysis, f.title.capitalize(), f) for f in others if f.interval),
        table=_ranking(analysis),
    )


def _lift(result: Result, capped: str) -> str:
    facts = "".join(
        f"<div><b>{lift.incremental:,f}</b>incremental {_SUBJECTS[lift.measure].lower()}, "
        f"{INTERVAL} {lift.low:,f} to {lift.high:,f}</div>"
        for lift in result.lifts
    )
    table = _table(*lift_table(result.lifts), 1)
    return _filled("report_lift.html", facts=facts, capped=capped, table=table)


def _chart(analysis: Analysis, title: str, figure: Figure, corrected: Figure | None = None) -> str:
    """A dot for each value, on a bar for its interval."""
    rows = analysis.order[:CHART_ROWS]
    scale = 100 if figure.percent else float(figure.unit or 1) / figure.denominator
    values, lows, highs = ((part[rows] * scale).tolist() for part in figure.parts())
    estimates = (corrected.values[rows] * scale).tolist() if corrected else []
    noisy = analysis.mostly_noise[rows].tolist()
    # A ratio that is mostly noise can be any size, and must not squeeze the others.
    spans = list(zip(values, lows, highs, strict=True))
    if corrected is None and not all(noisy):
        spans = [span for span, noise in zip(spans, noisy, strict=True) if not noise]
    shown = [x for span in [*spans, estimates] for x in span if math.isfinite(x)]
    if not shown:
        return ""
    start, end = min(0, *shown), max(0, *shown)
    end = end if end > start else start + 1
    ticks = _ticks(start, end)

    def at(number: float) -> float:
        return round(min(max((number - start) / (end - start), 0), 1) * 100, 2)

    def mark(kind: str, number: float) -> str:
        inside = start <= number <= end
        return f'<i class="{kind}" style="left:{at(number)}%"></i>' if inside else ""

    grid = "".join(mark("tick" if tick else "tick zero", tick) for tick in ticks)
    lines = []
    names, texts = _names(analysis, CHART_ROWS), figure.readable(figure.values[rows])
    for row, (low, high) in enumerate(zip(lows, highs, strict=True)):
        marks = mark("dot", values[row]) + (mark("diamond", estimates[row]) if corrected else "")
        if not math.isnan(low):
            cut = " before" * (low < start) + " beyond" * (high > end)
            place = f"left:{at(low)}%;right:{100 - at(high):.2f}%"
            marks = f'<i class="bar{cut}" style="{place}"></i>{marks}'
        lines.append(
            f'<div class="line{" noise" * noisy[row]}"><bdi title="{names[row]}">{names[row]}</bdi>'
            f'<span class="track">{grid}{marks}</span><span>{texts[row]}</span></div>'
        )
    axis = "".join(
        f'<b style="left:{at(tick)}%">{_short(tick)}{"%" * figure.percent}</b>' for tick in ticks
    )
    part = f" <small>top {CHART_ROWS} rows</small>" * (len(analysis.order) > CHART_ROWS)
    return (
        f'<h2>{_text(title)}{part}</h2><div class="chart">{"".join(lines)}'
        f'<div class="line axis"><span></span><span class="track">{axis}</span></div></div>'
    )


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers between `low` and `high`."""
    rough = (high - low) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _short(number: float) -> str:
    for size, suffix in (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if abs(number) >= size:
            return f"{number / size:g}{suffix}"
    return f"{number:g}"


def _names(analysis: Analysis, count: int) -> list[str]:
    rows = zip(*analysis.labels(analysis.order[:count]), strict=True)
    return [_text(" / ".join(label or "(blank)" for label in row)) for row in rows] or ["all"]


def _ranking(analysis: Analysis) -> str:
    rows = analysis.order[:TABLE_ROWS]
    noisy = analysis.mostly_noise[rows].tolist()
    header = ["rank", *analysis.result.columns]
    columns = [[f"{rank:,}" for rank in range(1, len(rows) + 1)], *analysis.labels(rows)]
    if any(noisy):
        header, columns = [*header, "note"], [*columns, [NOISE * noise for noise in noisy]]
    text_columns = len(header)
    for title, cells in analysis.readable_columns(rows):
        if title == INTERVAL:  # it goes under its value
            header[-1] += f"\n{title}"
            columns[-1] = list(map("\n".join, zip(columns[-1], cells, strict=True)))
        else:
            header.append(title)
            columns.append(cells)
    table = _table(header, zip(*columns, strict=True), text_columns)
    if len(analysis.order) > TABLE_ROWS:
        return (
            f"<p>The top {TABLE_ROWS:,} of {len(analysis.order):,} rows. For all of them, run "
            f"<code>ipa-collector result {_text(analysis.result.query_id)} --format csv</code>.</p>"
        ) + table
    return table


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        row = [
            f'<{tag} class="text"><bdi title="{text}">{text}</bdi></{tag}>'
            for text in map(_text, cells[:text_columns])
        ]
        for number, _, below in (cell.partition("\n") for cell in cells[text_columns:]):
            row.append(f"<{tag}>{_text(number)}<small>{_text(below)}</small></{tag}>")
        return f"<tr>{''.join(row)}</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="table"><table><thead>{line("th", header)}</thead>{body}</table></div>'


def _options(result: Result) -> Iterator[tuple[str, str]]:
    yield "id", result.query_id
    for name, value in result.asked.items():
        values = [str(item) for item in (value if isinstance(value, list | tuple) else [value])]
        if name in (*FILE_FIELDS, "store"):  # a page that is passed on shows no folders
            values = [PurePath(item).name for item in values]
        if value:
            yield name.replace("_", " "), ", ".join(values)


def _text(text: str) -> str:
    return escape(printable(text))
