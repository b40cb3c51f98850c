"""The columns of a result: the noised measures, and all that follows from them for free.

Impressions and spend are known exactly, so a ratio with one of them takes its interval straight
from the measure's, and misses exactly when that one does. Average order value has noise on both
sides, and takes Fieller's interval.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from report_collector.ranking import Floats
from report_collector.result import Result
from report_collector.totals import EXACT, HUNDREDTH, Measure, amount_of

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
    denominator: int = 1  # or of this part of it
    percent: bool = False

    def parts(self) -> list[Numbers]:
        return [self.values, *(self.interval or ())]

    def plain(self, numbers: Numbers, missing: str) -> list[str]:
        """For programs."""
        if (unit := self.unit) is not None:
            return _each(numbers, lambda steps: f"{amount_of(steps, unit, self.denominator):f}")
        digits = 15 if self.interval is None else 6
        return _each(numbers, lambda x: f"{x:.{digits}g}" if abs(x) < np.inf else missing)

    def readable(self, numbers: Numbers) -> list[str]:
        """For people."""
        if (unit := self.unit) is not None:
            return _each(numbers, lambda steps: readable_amount(steps, unit, self.denominator))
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
        self._impressions = result.impressions.repeat(result.rows_a_source)
        # Rows are ranked and marked by the first measure.
        self.corrected = result.measures[0].corrected(self._impressions)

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
        result, first = self.result, self.result.measures[0]
        measures = [
            Figure(
                "value" if m.name == "count" else m.name,
                m.name,
                m.totals,
                m.interval,
                m.unit,
                m.denominator,
            )
            for m in result.measures
        ]
        corrected = Figure(
            "corrected", "corrected", self.corrected, None, first.unit, first.denominator
        )
        known = [Figure("impressions", "impressions", result.impressions, unit=Decimal(1))]
        if result.spend is not None:
            known.append(Figure("spend", "spend", result.spend))
        if result.trigger_columns:  # several rows share these, so a column would add up wrongly
            known = []
        return [measures[0], corrected, *measures[1:], *known, *self._ratios()]

    def _ratios(self) -> Iterator[Figure]:
        result = self.result
        if result.arm_sizes is not None:
            return
        spend = None if result.spend is None else result.spend.repeat(result.rows_a_source)
        for measure in result.measures:
            amounts = [part * float(measure.step) for part in (measure.totals, *measure.interval)]
            if measure.name in ("count", "conversions"):
                rate = _over(amounts, self._impressions)
                yield Figure("conversion_rate", "conversion rate", *rate, percent=True)
                # Rows that share their sources would each be charged the whole spend.
                if spend is not None and not result.trigger_columns:
                    cost = _under(spend, amounts)
                    yield Figure("cost_per_conversion", "cost per conversion", *cost)
            elif measure.name == "value" and spend is not None:
                yield Figure("roas", "return on spend", *_over(amounts, spend))
        if [measure.name for measure in result.measures[:2]] == ["value", "conversions"]:
            average = _quotient(*result.measures[:2])
            yield Figure("average_order_value", "average order value", *average)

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


def readable_amount(steps: int, unit: Decimal, denominator: int) -> str:
    """A part of a step is shown only as far as a hundredth."""
    if denominator == 1:
        return f"{EXACT.multiply(steps, unit):,f}"
    amount = EXACT.divide(EXACT.multiply(steps, unit), denominator)
    return f"{EXACT.plus(EXACT.quantize(amount, min(unit, HUNDREDTH))):,f}"


def _over(amounts: list[Numbers], known: Numbers) -> tuple[Floats, tuple[Floats, Floats]]:
    """A measure and its bounds over something known."""
    value, low, high = (part / np.where(known > 0, known, np.nan) for part in amounts)
    return value, (low, high)


def _under(known: Floats, amounts: list[Numbers]) -> tuple[Floats, tuple[Floats, Floats]]:
    """Something known over a measure, which may truly be zero."""
    nothing = np.where(np.isnan(known), np.nan, np.inf)
    value, high, low = (np.divide(known, x, out=nothing.copy(), where=x > 0) for x in amounts)
    return np.where(value == np.inf, np.nan, value), (low, high)


def _quotient(top: Measure, bottom: Measure) -> tuple[Floats, tuple[Floats, Floats]]:
    """The ratios r for which `top - r * bottom` is within its noise of zero. They have no bounds
    if the bottom may be nothing, and then there is no ratio either."""
    above, below = top.margin_in_sums, bottom.margin_in_sums
    x = top.totals.astype(np.float64)
    y = np.where(bottom.totals > below, bottom.totals, np.nan)
    room = y**2 - below**2
    reach = np.sqrt((x * below) ** 2 + above**2 * room)
    unit = float(top.step / bottom.step)
    return unit * x / y, (unit * (x * y - reach) / room, unit * (x * y + reach) / room)


def _each(numbers: Numbers, text: Callable[[Any], str]) -> list[str]:
    """Most numbers repeat in a long column, and each is written out once."""
    distinct, places = np.unique(numbers, return_inverse=True)
    texts: list[str] = np.array(list(map(text, distinct.tolist())), object)[places].tolist()
    return texts
