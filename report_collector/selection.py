"""Which events a query is about: a range of times, and filters on columns."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo
from fractions import Fraction
from unicodedata import normalize

from protos.errors import InvalidInput
from report_collector.database import literal
from report_collector.reading import Texts, listed

Moment = str | date | datetime

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?) ?([smhdw])")


def duration_seconds(duration: str | timedelta) -> int:
    """Whole seconds, rounded down."""
    if isinstance(duration, timedelta):
        if duration >= timedelta():
            return duration // timedelta(seconds=1)
    elif parts := _DURATION.fullmatch(str(duration).strip()):
        return int(Fraction(parts[1]) * _SECONDS_IN[parts[2]])
    raise InvalidInput(f"a duration is like 90s, 30m, 12h, 7d or 4w, not '{duration}'")


def second_of(moment: Moment, zone: tzinfo = UTC, *, end_of_day: bool = False) -> int:
    """Unix seconds of an ISO date or time, or of a duration ago."""
    text = str(moment).strip()
    if _DURATION.fullmatch(text):
        return int(time.time()) - duration_seconds(text)
    try:
        parsed = datetime.fromisoformat(text)
        if not re.match(r"\d{4}-\d\d-\d\d", text):
            raise ValueError(text)
        parsed += timedelta(days=end_of_day and len(text) == len("2027-01-31"))
        return int(parsed.replace(tzinfo=parsed.tzinfo or zone).timestamp() // 1)
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"a time is like 2027-01-31, 2027-01-31T09:30+01:00 or 28d (ago), not {text!r}"
        ) from None


class Filter:
    """COLUMN=TEXT and COLUMN!=TEXT. A column may equal any of its texts; all else must hold."""

    def __init__(self, conditions: Texts) -> None:
        self._texts: dict[tuple[str, str], list[str]] = defaultdict(list)
        for condition in listed(conditions):
            parts = re.fullmatch(r"(?s)([^=]+?)(!?=)(.*)", condition)
            if parts is None:
                raise InvalidInput(f"a filter is COLUMN=TEXT or COLUMN!=TEXT, not {condition!r}")
            self._texts[parts[1].strip(), parts[2]].append(
                literal(normalize("NFC", parts[3].strip(" ")))
            )
        self.columns = sorted({column for column, _ in self._texts})

    def sql(self, text_of: Callable[[str], str], only: Callable[[str], bool] = bool) -> str:
        return (
            " AND ".join(
                f"({text_of(column)}) {'NOT ' * (sign == '!=')}IN ({', '.join(texts)})"
                for (column, sign), texts in self._texts.items()
                if only(column)
            )
            or "true"
        )
