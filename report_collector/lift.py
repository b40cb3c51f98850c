"""What the ads caused: the test arm's total, less the control arm's scaled to the same size.

The interval is Newcombe's for a difference of proportions, with a continuity correction and with
the noise added. Each arm gets a score interval, whose variance is that at the interval's end and
not at the noised total, so it holds for small and even negative totals. A person's outcome is in
[0, cap], so if its mean is m its variance is at most m (cap - m).
"""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from typing import Self

from report_collector.totals import EXACT, HUNDREDTH, Measure

# Not 1.96: a score interval's coverage wavers about its level, and 95% is promised as a floor.
_Z_SQUARED = 2.0**2


@dataclass(frozen=True)
class Lift:
    """`low` to `high` holds the true effect at least 95% of the time."""

    measure: str
    test_size: int
    control_size: int
    test: Decimal  # each arm's noised total
    control: Decimal
    incremental: Decimal  # in the test arm
    low: Decimal
    high: Decimal

    @classmethod
    def of(cls, measure: Measure, control_size: int, test_size: int) -> Self:
        control, test = measure.totals.tolist()
        cap, weight = measure.sensitivity, test_size / control_size
        noise = measure.margin_in_sums / cap

        def error(sign: int) -> float:
            of_test = _reach(test / cap, test_size, noise, sign)
            of_control = _reach(control / cap, control_size, noise, -sign)
            return sign * cap * math.hypot(of_test, weight * of_control)

        effect = EXACT.subtract(test, EXACT.divide(control * test_size, control_size))

        def amount(shift: float, rounding: str) -> Decimal:
            exact = EXACT.multiply(EXACT.add(effect, Decimal(shift)), measure.unit)
            return EXACT.plus(exact.quantize(min(measure.unit, HUNDREDTH), rounding, EXACT))

        return cls(
            measure.name,
            test_size,
            control_size,
            measure.amount(test),
            measure.amount(control),
            amount(0, ROUND_HALF_UP),
            amount(error(-1), ROUND_FLOOR),
            amount(error(1), ROUND_CEILING),
        )


def _reach(total: float, people: int, noise: float, sign: int) -> float:
    """How far above (+1) or below (-1) an arm's total its expected one may be. All are in caps.

    That is the x for which (x - total)^2 = z^2 x (1 - x / people) + noise^2.
    """
    total = min(max(total + sign / 2, 0), people)
    square, middle = 1 + _Z_SQUARED / people, total + _Z_SQUARED / 2
    spread = _Z_SQUARED * (total * (1 - total / people) + _Z_SQUARED / 4) + square * noise**2
    end = min(max((middle + sign * math.sqrt(spread)) / square, 0), people)
    return math.sqrt(_Z_SQUARED * end * (1 - end / people) + noise**2) + 1 / 2
