"""SQL that reads times and amounts from text, exactly or not at all.

DuckDB's casts accept too much ('1e3', '0x10', 'epoch') and round, so a pattern decides first.
"""

from decimal import Decimal

from report_collector.database import literal

MOMENT = "DECIMAL(38, 18)"
MAX_RESOLUTION_PLACES = 9
# One more than a resolution has, so that cutting off further places can't change a rounding.
_PLACES = MAX_RESOLUTION_PLACES + 1

_ISO_8601 = (
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| UTC|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)?)?"
)


def moment(text: str) -> str:
    """Unix seconds at full precision, or NULL. A time without a zone is UTC."""
    # The cast keeps only microseconds, so the fraction is read from the text.
    whole = (
        f"epoch(date_trunc('second', make_timestamp(epoch_us(try_cast({text} AS TIMESTAMPTZ)))))"
    )
    fraction = rf"('0' || regexp_extract({text}, '\.\d{{1,18}}'))"
    return rf"""CASE
        WHEN regexp_full_match({text}, '-?\d{{1,11}}(\.\d+)?') THEN {text}::{MOMENT}
        WHEN regexp_full_match({text}, '{_ISO_8601}')
            THEN {whole}::BIGINT::{MOMENT} + {fraction}::{MOMENT}
        WHEN regexp_full_match({text}, '[1-3]\d{{12}}(\d{{3}}){{0,2}}')
            THEN (left({text}, 10) || '.' || substr({text}, 11))::{MOMENT}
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
    whole, fraction = (f"split_part({digits}, '{decimal_mark}', {part})" for part in (1, 2))
    # Too many digits give NULL, which `least` passes over in favour of the cap.
    scaled = f"({whole} || rpad({fraction}, {_PLACES}, '0'))"
    step = int(resolution.scaleb(_PLACES))
    return f"least(try(({scaled}::HUGEINT + {step // 2}) // {step}), {cap_steps})::BIGINT"
