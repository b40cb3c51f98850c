"""Reading an option's value, with an error that names the option."""

import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

from protos.errors import InvalidInput

Number = Decimal | int | float | str


def option(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def check_choice(field: str, given: str | None, choices: Sequence[str]) -> None:
    if given is not None and given not in choices:
        raise InvalidInput(f"{option(field)} is one of {', '.join(choices)}, not {given!r}")


def whole_number(field: str, given: Number) -> int:
    digits = re.fullmatch(r"0*([1-9][0-9]{0,17})(\.0*)?", str(given).strip())
    if digits is None:
        raise InvalidInput(f"{option(field)} must be a whole number from 1 up, not {given!r}")
    return int(digits[1])


def plain_number(name: str, number: Number) -> Decimal:
    try:
        amount = Decimal(str(number))
    except InvalidOperation:
        amount = Decimal("NaN")
    if not amount.is_finite() or abs(amount.adjusted()) > 100:
        raise InvalidInput(f"{name} must be a plain number such as 49.99, not {number!r}")
    return amount
