"""SQL that reads times and amounts from text, exactly or not at all.

DuckDB's casts accept too much ('1e3', '0x10', 'epoch') and round, so a pattern decides first.
"""

from decimal import Decimal

from report_collector.database import literal

MAX_RESOLUTION_PLACES = 9
# One more than a resolution has, so that cutting off further places can't change a rounding.
_PLACES = MAX_RESOLUTION_PLACES + 1

_UNIX_SECONDS = r"-?\d{1,11}|\d{1,11}\.\d+"
# Milliseconds, microseconds or nanoseconds, in the years 2001 to 2096.
_UNIX_FINER = r"[1-3]\d{12}(\d{3}){0,2}"
_ISO_8601 = (
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| UTC|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)?)?"
)


def second(text: str) -> str:
    """Unix seconds, rounded down, or NULL if this is no time. One without a zone is UTC."""
    utc = f"make_timestamp(epoch_us(try_cast({text} AS TIMESTAMPTZ)))"
    return rf"""CASE
        WHEN regexp_full_match({text}, '{_UNIX_SECONDS}') THEN split_part({text}, '.', 1)::BIGINT
        WHEN regexp_full_match({text}, '{_ISO_8601}')
            THEN epoch(date_trunc('second', {utc}))::BIGINT
        WHEN regexp_full_match({text}, '{_UNIX_FINER}') THEN left({text}, 10)::BIGINT
    END"""


def fraction(text: str) -> str:
    """The rest of a time that `second` accepts, in units of 10^-18 seconds."""
    return rf"""CASE
        WHEN contains({text}, '.') THEN rpad(regexp_extract({text}, '\.(\d*)', 1), 18, '0')::BIGINT
        WHEN strlen({text}) > 12 AND regexp_full_match({text}, '{_UNIX_FINER}')
            THEN rpad(substr({text}, 11), 18, '0')::BIGINT
        ELSE 0
    END"""


def is_amount(text: str, decimal_mark: str) -> str:
    """Whether this is a number that is not negative, with or without groups of thousands."""
    separators = ("," if decimal_mark == "." else ".") + " '\u00a0\u202f\u2019"
    whole = rf"(\d+|[1-9]\d{{0,2}}([{separators}]\d{{3}})+)"
    pattern = rf"\+?({whole}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return f"regexp_full_match({text}, {literal(pattern)})"


def steps(text: str, decimal_mark: str, resolution: Decimal, cap_steps: int) -> str:
    """An amount in whole steps, a half rounded up, and at most the cap."""
    digits = f"regexp_replace({text}, '[^0-9{decimal_mark}]', '', 'g')"
    whole, decimals = (f"split_part({digits}, '{decimal_mark}', {part})" for part in (1, 2))
    # Too many digits give NULL, which `least` passes over in favour of the cap.
    scaled = f"({whole} || rpad({decimals}, {_PLACES}, '0'))"
    step = int(resolution.scaleb(_PLACES))
    return f"least(try(({scaled}::HUGEINT + {step // 2}) // {step}), {cap_steps})::BIGINT"
