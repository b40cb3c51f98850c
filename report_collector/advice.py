"""Choosing a cap and an epsilon, from what the collector knows already.

A row is off by its noise, which grows with the cap, and by what the cap cuts, which shrinks with
it. The collector can't see people, but it can see tokens: one person on one site in one epoch. So
each token's total stands in for a person's. Amounts here are in the units that helpers count.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from protos.epsilon import MAX_EPSILON_UNITS
from protos.errors import InvalidInput
from protos.parameters import MAX_AMOUNT
from report_collector.noise import noise_margin
from report_collector.option_values import Number, plain_number
from report_collector.spending import epsilon_of

# From a cap and a query's epsilon to the 95% noise in a row.
Margin = Callable[[int, int], Decimal | int]


class TokenTotals:
    """The sum of each token's triggers. With `tokens`, each sum stands for that many."""

    def __init__(
        self, totals: NDArray[np.float64], rows: int, tokens: NDArray[np.int64] | None = None
    ) -> None:
        order = np.argsort(totals)[np.count_nonzero(totals <= 0) :]
        self._ascending = totals[order]
        counts = np.ones(len(order), np.int64) if tokens is None else tokens[order]
        self._sum_from, self._tokens_from = (
            np.append(np.cumsum(terms[::-1])[::-1], 0)
            for terms in (self._ascending * counts, counts)
        )
        self.rows = max(rows, 1)
        self.total = float(self._sum_from[0])

    def cut(self, cap: int) -> float:
        first = int(np.searchsorted(self._ascending, cap))
        return float(self._sum_from[first] - cap * int(self._tokens_from[first]))

    def sensible_caps(self, smallest: int) -> list[int]:
        """Multiples of `smallest` with two significant digits, since helpers see the cap: from
        the first that leaves half the tokens whole to the first that leaves all."""
        if not self.total:
            return [smallest]
        middle = np.count_nonzero(self._tokens_from > self._tokens_from[0] // 2) - 1
        median, largest = self._ascending[middle], self._ascending[-1]
        caps = sorted(
            {smallest * digits * 10**power for digits in range(1, 100) for power in range(9)}
        )
        caps = [cap for cap in caps if cap <= MAX_AMOUNT] or [smallest]
        first, last = np.searchsorted(caps, [median, largest]).clip(max=len(caps) - 1)
        return caps[first : last + 1]


@dataclass(frozen=True)
class Setting:
    """A cap and an epsilon, and what they do to a result, in the user's own unit."""

    name: str  # "as given", "with your cap" or "recommended"
    cap: Decimal
    epsilon: Decimal
    margin: Decimal  # the noise of a row is within this, either way, 95% of the time
    cut: Decimal  # from all triggers together, if all are attributed and each token is a person


@dataclass(frozen=True)
class Advice:
    settings: list[Setting]  # the first is the one that the plan checks
    total: Decimal  # of all triggers, before the cap
    affordable_epsilon: Decimal
    target_error: Decimal | None
    epsilon_for_target: Decimal | None  # the least that meets it, affordable or not


@dataclass(frozen=True)
class Target:
    amount: Decimal
    is_percentage: bool  # of an average row


def parse_target(error: Number) -> Target:
    text = str(error).strip()
    amount = plain_number("the target error", text.removesuffix("%"))
    if amount <= 0:
        raise InvalidInput(f"the target error must be above zero, not {text}")
    return Target(amount, text.endswith("%"))


def advise(
    totals: TokenTotals,
    *,
    unit: Decimal,
    smallest_cap: int,
    cap: int | None,
    epsilon_units: int | None,
    affordable_units: int,
    target: Target | None,
    margin_of: Margin = noise_margin,
    cap_is_fixed: bool = False,
) -> Advice:
    def setting(name: str, cap: int, units: int) -> Setting:
        margin, cut = margin_of(cap, units), round(totals.cut(cap))
        return Setting(name, cap * unit, epsilon_of(units), margin * unit, cut * unit)

    caps = [smallest_cap] if cap_is_fixed else totals.sensible_caps(smallest_cap)
    settings, needed = [], None
    if cap and (epsilon_units or not target):
        name = "as given" if epsilon_units else "with your cap"
        settings.append(setting(name, cap, epsilon_units or affordable_units))
    if target is None:
        error = None
        units = epsilon_units or affordable_units
        if not (cap and epsilon_units):
            best = _most_accurate(totals, caps, units, margin_of)
            settings.append(setting("recommended", best, units))
    else:
        scale = totals.total / totals.rows / 100 if target.is_percentage else 1 / float(unit)
        error = int(target.amount * Decimal(str(scale)))
        if cap and (units := _least_epsilon(cap, error, margin_of)) <= affordable_units:
            settings.append(setting("with your cap", cap, units))
        best, needed = _cheapest(totals, caps, error, margin_of)
        if needed > affordable_units:
            best = _most_accurate(totals, caps, affordable_units, margin_of)
        settings.append(setting("recommended", best, min(needed, affordable_units)))
    return Advice(
        settings,
        total=round(totals.total) * unit,
        affordable_epsilon=epsilon_of(affordable_units),
        target_error=None if error is None else error * unit,
        epsilon_for_target=None if needed is None else epsilon_of(needed),
    )


def _most_accurate(totals: TokenTotals, caps: Sequence[int], units: int, margin_of: Margin) -> int:
    return min(caps, key=lambda cap: float(margin_of(cap, units)) + totals.cut(cap) / totals.rows)


def _cheapest(
    totals: TokenTotals, caps: Sequence[int], error: int, margin_of: Margin
) -> tuple[int, int]:
    """The cap and least epsilon at which the margin and an average row's cut fit in `error`."""
    rooms = {cap: error - math.ceil(totals.cut(cap) / totals.rows) for cap in caps}
    # A margin is in proportion to cap / epsilon, but for its rounding to a whole unit.
    cap = max(caps, key=lambda cap: (rooms[cap] + 0.5) / cap)
    return cap, _least_epsilon(cap, rooms[cap], margin_of)


def _least_epsilon(cap: int, margin: int, margin_of: Margin) -> int:
    candidates = range(1, MAX_EPSILON_UNITS)
    return 1 + bisect_left(candidates, True, key=lambda units: margin_of(cap, units) <= margin)
