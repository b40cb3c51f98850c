"""SQL that reads amounts of money from text, exactly or not at all.

DuckDB's casts accept too much ('0x10', '1_000') and round, so a pattern decides first.
"""

from decimal import ROUND_DOWN, Context, Decimal

from report_collector.database import literal

MAX_RESOLUTION_PLACES = 9
# One more than a resolution has, so that cutting off further places can't change a rounding.
_PLACES = MAX_RESOLUTION_PLACES + 1
AMOUNT = f"DECIMAL(38, {_PLACES})"
# Past any cap, so that a larger amount can be stored as this one.
_LARGEST = 10**20

_SPACE = r"[\s\p{Zs}]"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|[A-Z]{3}|kr\.?|zł|Kč"
_CODES = "MAP {'$': 'USD', 'US$': 'USD', '€': 'EUR', '£': 'GBP'}"


def currency(text: str) -> str:
    """The sign or code before or after the number, or ''."""
    found = f"regexp_extract({text}, '^({_CURRENCY})|({_CURRENCY})$')"
    return f"coalesce({_CODES}[{found}], {found})"


def number(text: str) -> str:
    """The text without that."""
    return f"regexp_replace({text}, '^({_CURRENCY}){_SPACE}*|{_SPACE}*({_CURRENCY})$', '')"


def is_amount(text: str, decimal_mark: str) -> str:
    """Whether this is a number that is not negative, with or without groups of thousands."""
    other = "," if decimal_mark == "." else "."
    separator = rf"([{other}'\x{{2019}}]|{_SPACE})"
    # In threes, or in the Indian manner: 1,23,456.
    grouped = rf"[1-9]\d{{0,2}}({separator}\d{{3}})+|[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}}"
    decimals = rf"[{decimal_mark}]\d"
    pattern = rf"\+?((\d+|{grouped})({decimals}*)?|{decimals}+|\d+({decimals}+)?[eE][+-]?\d\d?)"
    return f"regexp_full_match({text}, {literal(pattern)})"


def amount(text: str, decimal_mark: str) -> str:
    """The value of a text that `is_amount`."""
    digits = f"replace(regexp_replace({text}, '[^0-9eE{decimal_mark}-]', '', 'g'), ',', '.')"
    cut = rf"regexp_replace({digits}, '(\.\d{{{_PLACES}}})\d+$', '\1')"
    # Too many digits give NULL, which `least` passes over.
    return f"least(try_cast({cut} AS {AMOUNT}), {_LARGEST})"


def storable(value: Decimal | float | str) -> str:
    """What `amount` would make of a number that is not negative."""
    bounded = min(Decimal(str(value)).copy_abs(), Decimal(_LARGEST))
    return f"{bounded.quantize(Decimal(f'1e-{_PLACES}'), ROUND_DOWN, Context(prec=38)):f}"


def steps(amount: str, resolution: Decimal, cap_steps: int) -> str:
    """An amount in whole steps, a half rounded up, and at most the cap."""
    scaled = f"replace({amount}::{AMOUNT}::VARCHAR, '.', '')::HUGEINT"
    step = int(resolution.scaleb(_PLACES))
    return f"least(({scaled} + {step // 2}) // {step}, {cap_steps})::BIGINT"
