"""Epsilon as a whole number of ledger units, so that what is charged is what sets the noise."""

from decimal import Decimal, InvalidOperation

from protos.errors import InvalidInput, LimitExceeded

UNITS_PER_EPSILON = 10**6
MAX_EPSILON = 10**12
MAX_EPSILON_UNITS = MAX_EPSILON * UNITS_PER_EPSILON
_UNIT = Decimal(1) / UNITS_PER_EPSILON


def epsilon_units(epsilon: str | float | Decimal) -> int:
    try:
        amount = Decimal(str(epsilon))
        positive = amount > 0
    except InvalidOperation:
        raise InvalidInput(f"epsilon must be a number such as 0.5, not {epsilon!r:.40}") from None
    if not positive:
        raise InvalidInput(f"epsilon must be above zero, not {epsilon!s:.40}")
    if amount > MAX_EPSILON:
        raise LimitExceeded(f"epsilon {epsilon!s:.40} is past the epsilon limit of {MAX_EPSILON:,}")
    if amount != amount.quantize(_UNIT):
        raise InvalidInput(f"epsilon must be a multiple of {_UNIT}, not {epsilon!s:.40}")
    return int(amount * UNITS_PER_EPSILON)


def format_epsilon(units: int) -> str:
    return f"{(units * _UNIT).normalize():f}"
