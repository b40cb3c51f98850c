"""The columns of a result: the noised measures, and all that follows from them for free.

Impressions and spend are known exactly, so a ratio with one of them takes its interval straight
from the measure's, and misses exactly when that one does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from report_collector.ranking import Floats
from report_collector.result import EXACT, Result

Numbers = NDArray[Any]
Rows = NDArray[np.intp] | slice

NOISE, INTERVAL = "mostly noise", "95% interval"
_NO_SPAN = ("n/a", "unbounded")


@dataclass(frozen=True)
class Figure:
    """One number for each row. NaN is one that doesn't exist, and infinity is no bound."""

    name: str  # in CSV and JSON
    title: str  # for people
    values: Numbers
    interval: tuple[Numbers, Numbers] | None = None  # 95%
    unit: Decimal | None = None  # if set, the numbers are exact multiples of it
    percent: bool = False

    def parts(self) -> list[Numbers]:
        return [self.values, *(self.interval or ())]

    def plain(self, numbers: Numbers, missing: str) -> list[str]:
        """For programs."""
        if (unit := self.unit) is not None:
            return _each(numbers, lambda steps: f"{EXACT.multiply(steps, unit):f}")
        digits = 15 if self.interval is None else 6
        return _each(numbers, lambda x: f"{x:.{digits}g}" if abs(x) < np.inf else missing)

    def readable(self, numbers: Numbers) -> list[str]:
        """For people."""
        if (unit := self.unit) is not None:
            return _each(numbers, lambda steps: f"{EXACT.multiply(steps, unit):,f}")
        return _each(numbers, self._rounded)

    def _rounded(self, number: float) -> str:
        if not abs(number) < np.inf:
            return "unbounded" if number == np.inf else "n/a"
        number, sign = (100 * number, "%") if self.percent else (number, "")
        return f"{number:.2g}{sign}" if 0 < abs(number) < 0.01 else f"{number:,.2f}{sign}"


class Analysis:
    """A result's figures, its ranking, and which of its rows can't be told from nothing."""

    def __init__(self, result: Result) -> None:
        self.result = result
        # Rows are ranked and marked by the first measure.
        self.corrected = result.measures[0].corrected(result.impressions)

    @cached_property
    def order(self) -> NDArray[np.intp]:
        """Best first; equal rows stay in the order of their labels."""
        return np.lexsort((-self.result.measures[0].totals, -self.corrected))

    @cached_property
    def mostly_noise(self) -> NDArray[np.bool_]:
        """Noise alone could have given the total, or, among this many rows, probably did."""
        measure = self.result.measures[0]
        margin = measure.margin_steps
        return (np.minimum(measure.totals, self.corrected) <= margin) & (margin > 0)

    @cached_property
    def figures(self) -> list[Figure]:
        result = self.result
        measures = [
            Figure("value" if number == 0 else m.name, m.name, m.totals, m.interval, m.unit)
            for number, m in enumerate(result.measures)
        ]
        measures.insert(1, Figure("corrected", "corrected", self.corrected, None, measures[0].unit))
        known = [Figure("impressions", "impressions", result.impressions, unit=Decimal(1))]
        if result.spend is not None:
            known.append(Figure("spend", "spend", result.spend))
        ratios = []
        for measure in result.measures:
            amounts = [part * float(measure.unit) for part in (measure.totals, *measure.interval)]
            if measure.name == "count":
                rate = _over(amounts, result.impressions)
                ratios.append(Figure("conversion_rate", "conversion rate", *rate, percent=True))
                if result.spend is not None:
                    cost = _under(result.spend, amounts)
                    ratios.append(Figure("cost_per_conversion", "cost per conversion", *cost))
            elif measure.name == "value" and result.spend is not None:
                ratios.append(Figure("roas", "return on spend", *_over(amounts, result.spend)))
        return [*measures, *known, *ratios]

    def labels(self, rows: Rows) -> list[list[str]]:
        return [np.array(column, object)[rows].tolist() for column in self.result.labels]

    def readable_columns(self, rows: Rows) -> list[tuple[str, list[str]]]:
        columns = []
        for figure in self.figures:
            values, *bounds = (figure.readable(part[rows]) for part in figure.parts())
            columns.append((figure.title, values))
            if bounds:
                ends = zip(*bounds, strict=True)
                spans = [low if low in _NO_SPAN else f"{low} to {high}" for low, high in ends]
                columns.append((INTERVAL, spans))
        return columns


def charge_text(result: Result) -> str:
    epochs = ", ".join(map(str, result.charged_epochs))
    which = "each of the epochs" if len(result.charged_epochs) > 1 else "epoch"
    charge = f"epsilon {result.epsilon:f} for {which} {epochs}" if epochs else "nothing"
    return (
        f"Used {result.used:,} reports and dropped {sum(result.dropped.values()):,}. "
        f"Charged {result.site} {charge}."
    )


def drop_table(result: Result) -> tuple[list[str], list[list[str]]]:
    return ["dropped as", "by", "site", "sources", "triggers"], [
        [
            drop.reason,
            "all helpers" if len(drop.helpers) == 3 else ", ".join(drop.helpers) or "collector",
            drop.site or "unknown",
            f"{drop.sources:,}",
            f"{drop.triggers:,}",
        ]
        for drop in result.drops
    ]


def _over(amounts: list[Numbers], known: Numbers) -> tuple[Floats, tuple[Floats, Floats]]:
    """A measure and its bounds over something known."""
    value, low, high = (part / np.where(known > 0, known, np.nan) for part in amounts)
    return value, (low, high)


def _under(known: Floats, amounts: list[Numbers]) -> tuple[Floats, tuple[Floats, Floats]]:
    """Something known over a measure, which may truly be zero."""
    nothing = np.where(np.isnan(known), np.nan, np.inf)
    value, high, low = (np.divide(known, x, out=nothing.copy(), where=x > 0) for x in amounts)
    return np.where(value == np.inf, np.nan, value), (low, high)


def _each(numbers: Numbers, text: Callable[[Any], str]) -> list[str]:
    """Most numbers repeat in a long column, and each is written out once."""
    distinct, places = np.unique(numbers, return_inverse=True)
    texts: list[str] = np.array(list(map(text, distinct.tolist())), object)[places].tolist()
    return texts
