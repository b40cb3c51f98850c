"""One released figure: its noised totals, kept exact, and what is known of their noise."""

import math
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import cached_property

from protos.epsilon import UNITS_PER_EPSILON, format_epsilon
from report_collector.noise import noise_margin
from report_collector.ranking import Integers, corrected_totals

# Wide enough for any 64-bit total in any unit, whatever the caller's own context is.
EXACT = Context(prec=60, rounding=ROUND_HALF_UP)
HUNDREDTH = Decimal("0.01")


def amount_of(parts: int, unit: Decimal, denominator: int = 1) -> Decimal:
    """Thirds have no decimal form, but a hundredth of a unit tells any two totals apart."""
    if denominator == 1:
        return EXACT.multiply(parts, unit)
    return EXACT.multiply(EXACT.quantize(EXACT.divide(parts, denominator), HUNDREDTH), unit)


@dataclass(frozen=True, eq=False)
class Measure:
    """One noised total for each row, in steps of `unit / denominator`."""

    name: str  # "value", "count", "conversions", "people" or "capped"
    unit: Decimal
    cap_steps: int  # in whole units
    epsilon_units: int
    totals: Integers
    denominator: int = 1

    @property
    def cap(self) -> Decimal:
        return amount_of(self.cap_steps, self.unit)

    @property
    def epsilon(self) -> Decimal:
        """This measure's part of the query's."""
        return Decimal(format_epsilon(self.epsilon_units))

    @property
    def step(self) -> Fraction:
        """What 1 in `totals` is worth, exactly."""
        return Fraction(self.unit) / self.denominator

    @property
    def sensitivity(self) -> int:
        return self.cap_steps * self.denominator

    @property
    def noise_scale(self) -> float:
        return self.sensitivity * UNITS_PER_EPSILON / self.epsilon_units

    @cached_property
    def margin_steps(self) -> int:
        return noise_margin(self.sensitivity, self.epsilon_units)

    @property
    def margin(self) -> Decimal:
        """The noise is within this, either way, 95% of the time."""
        return self.amount(self.margin_steps)

    @property
    def margin_in_sums(self) -> float:
        """For sums of independent errors, whose margins add in squares. Rounding a margin down
        to a whole step is safe only for noise that stands alone."""
        return max(self.margin_steps, self.noise_scale * math.log(20))

    @property
    def interval(self) -> tuple[Integers, Integers]:
        return self.totals - self.margin_steps, self.totals + self.margin_steps

    def amount(self, steps: int) -> Decimal:
        return amount_of(steps, self.unit, self.denominator)

    def corrected(self, impressions: Integers) -> Integers:
        if not self.margin_steps:  # next to no noise, so nothing to correct
            return self.totals
        return corrected_totals(self.totals, impressions, self.sensitivity, self.noise_scale)
