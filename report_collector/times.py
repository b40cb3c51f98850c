"""Timestamps, to their full precision and without a guess.

SQL reads Unix times and ISO 8601. It takes any other spelling apart, and Python resolves each
distinct quarter of an hour once, which is where all that can be ambiguous lies.
"""

import calendar
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from typing import NamedTuple

from report_collector.reading import Reading
from report_collector.sheet import Sheet

_UNIX_SECONDS = r"-?\d{1,11}|\d{1,11}\.\d+"
# Milliseconds, microseconds or nanoseconds, in the years 2001 to 2096.
_UNIX_FINER = r"[1-3]\d{12}(\d{3}){0,2}(\.\d+)?"
_ISO_DATE, _ISO_TIME = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_ISO_ZONE = r"(Z| UTC|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)"
_ANY_TIME = (
    r"^(.*?)(?:(?:t|,? +(?:at )?)(\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?"
    r" ?([ap]\.?m\.?)? ?(.*))?$"
)
# Numbers that would be Unix seconds of 1970, and what else they look like.
_LOOKALIKES = {
    "yyyymmdd": r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?",
    "spreadsheet": r"[45]\d{4}([.,]\d+)?",
}
_MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august"]
_MONTHS += ["september", "october", "november", "december"]
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? *"
_ORDERS = ("dmy", "mdy", "ymd")


class _Quarter(NamedTuple):
    row: int  # the first in it
    text: str
    day: str
    hour: int
    minute: int
    meridiem: str
    zone: str


def read_times(sheet: Sheet) -> None:
    """Make the table `times`, of second and fraction (in 10^-18 s), for the sheet's `timestamp`."""
    database, reading = sheet.database, sheet.file.reading
    _settle_numbers(sheet)
    create = "CREATE OR REPLACE TABLE times AS SELECT"
    if sheet.all(r"regexp_full_match(timestamp, '\d{1,11}')"):
        database.execute(f"{create} timestamp::BIGINT AS second, 0::BIGINT AS fraction FROM sheet")
        return
    iso = _ISO_DATE + _ISO_TIME + _ISO_ZONE
    if reading.zone() is UTC:
        iso = f"{_ISO_DATE}({_ISO_TIME}{_ISO_ZONE}?)?"
    # The cast keeps only microseconds, so the fraction is read from the text.
    instant = "make_timestamp(epoch_us(try_cast(timestamp AS TIMESTAMPTZ)))"
    database.execute(rf"""
        {create} CASE
            WHEN regexp_full_match(timestamp, '{iso}')
                THEN epoch(date_trunc('second', {instant}))::BIGINT
            WHEN regexp_full_match(timestamp, '{_UNIX_SECONDS}')
                THEN split_part(timestamp, '.', 1)::BIGINT
            WHEN regexp_full_match(timestamp, '{_UNIX_FINER}') THEN left(timestamp, 10)::BIGINT
        END AS second, rpad(CASE
            WHEN regexp_full_match(timestamp, '{_UNIX_FINER}')
                THEN replace(substr(timestamp, 11), '.', '')
            ELSE regexp_extract(timestamp, '\.(\d*)', 1)
        END, 18, '0')::BIGINT AS fraction FROM sheet""")
    if database.execute("SELECT 1 FROM times WHERE second IS NULL LIMIT 1").fetchone():
        _read_other_spellings(sheet)


def _settle_numbers(sheet: Sheet) -> None:
    """Spell out numbers that are dates."""
    meaning = sheet.file.reading.numeric_time
    if meaning == "yyyymmdd":
        digits = r"'^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)$', '\1-\2-\3 \4:\5:\6'"
        spelled = f"regexp_replace(rpad(timestamp, 14, '0'), {digits})"
        pattern = r"\d{8}(\d{4}|\d{6})?"
    elif meaning == "spreadsheet":
        # Days since 30 December 1899. Spreadsheets keep no more than milliseconds.
        days = "replace(timestamp, ',', '.')::DOUBLE - 25569"
        spelled = f"make_timestamp(round(({days}) * 86400000)::BIGINT * 1000)::VARCHAR"
        pattern = r"\d{1,5}([.,]\d+)?"
    else:
        # Only a fraction tells a spreadsheet's day from a small count of seconds.
        telling = r"strlen(timestamp) > 7"
        for other, pattern in _LOOKALIKES.items() if meaning is None else ():
            matches = f"regexp_full_match(timestamp, '{pattern}')"
            first = sheet.database.execute(f"SELECT {matches} FROM sheet LIMIT 1").fetchone()
            if first == (True,) and sheet.all(matches):
                sheet.refuse_first(
                    telling,
                    f"""format('the timestamp {{}} could be a date or Unix seconds; say which with '
                        || '--numeric-time {other} or --numeric-time unix', timestamp)""",
                )
        return
    # Tables are made anew here, since what an UPDATE changes is never spilled to disk.
    sheet.database.execute(f"""
        CREATE OR REPLACE TABLE sheet AS SELECT * REPLACE (
            CASE WHEN regexp_full_match(timestamp, '{pattern}') THEN {spelled} ELSE timestamp END
            AS timestamp
        ) FROM sheet""")


def _read_other_spellings(sheet: Sheet) -> None:
    database, reading = sheet.database, sheet.file.reading
    # Basic ISO 8601, such as 20270131T093000Z, gets its separators.
    text = r"""regexp_replace(regexp_replace(lower(timestamp), '\p{Zs}', ' ', 'g'),
        '^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)', '\1-\2-\3t\4:\5:\6')"""
    database.execute(f"""
        CREATE OR REPLACE TABLE parts AS
        SELECT row, timestamp, p.day, p.meridiem, p.zone, p.digits,
               ('0' || p.hour)::INTEGER AS hour, ('0' || p.minute)::INTEGER // 15 * 15 AS minute,
               ('0' || p.minute)::INTEGER % 15 * 60 + ('0' || p.seconds)::INTEGER AS rest
        FROM (
            SELECT sheet.rowid AS row, timestamp, regexp_extract({text}, '(?s){_ANY_TIME}',
                ['day', 'hour', 'minute', 'seconds', 'digits', 'meridiem', 'zone']) AS p
            FROM times JOIN sheet ON sheet.rowid = times.rowid WHERE second IS NULL
        )""")
    key = "day, hour, minute, meridiem, zone"
    found = database.execute(
        f"SELECT min(row), arg_min(timestamp, row), {key} FROM parts GROUP BY ALL ORDER BY 1"
    )
    quarters = [_Quarter(*row) for row in found.fetchall()]
    days, starts = _dates(sheet, quarters), []
    for quarter in quarters:
        try:
            starts.append(_start(quarter, days[quarter.day], reading))
        except ValueError as error:
            raise _refusal(sheet, quarter, str(error)) from None
    database.execute(
        f"""CREATE OR REPLACE TABLE times AS
        SELECT coalesce(start + rest, second) AS second,
               coalesce(rpad(digits, 18, '0')::BIGINT, fraction) AS fraction
        FROM times LEFT JOIN (parts JOIN (
            SELECT {key}, start FROM parts JOIN (
                SELECT unnest(string_split($rows, ','))::BIGINT AS row,
                       unnest(string_split($starts, ','))::BIGINT AS start
            ) USING (row)
        ) USING ({key})) ON times.rowid = parts.row ORDER BY times.rowid""",
        # One string binds far faster than a list.
        {"rows": ",".join(str(q.row) for q in quarters), "starts": ",".join(map(str, starts))},
    )
    database.execute("DROP TABLE parts")


def _dates(sheet: Sheet, quarters: list[_Quarter]) -> dict[str, date]:
    """A file writes all its dates in one order, so one 31/01/2027 settles every 01/02/2027."""
    chosen = sheet.file.reading.date_order
    orders = {chosen} if chosen else set(_ORDERS)
    meanings: dict[str, dict[str, date]] = {}
    for quarter in quarters:
        if quarter.day not in meanings:
            meanings[quarter.day] = readings = _readings(quarter.day)
            if not readings:
                hint = "is not a time such as 2027-01-31T09:30:00Z, or Unix seconds"
                raise _refusal(sheet, quarter, hint)
            orders &= readings.keys()
            if not orders:
                cause = f"--date-order {chosen}" if chosen else "the dates above it"
                raise _refusal(
                    sheet, quarter, f"has its day and month in another order than {cause}"
                )
    for quarter in quarters:
        readings = {order: meanings[quarter.day][order] for order in sorted(orders)}
        if len(set(readings.values())) > 1:
            choices = " or ".join(
                f"{day} (--date-order {order})" for order, day in readings.items()
            )
            raise _refusal(sheet, quarter, f"could be on {choices}")
    return {day: readings[min(orders)] for day, readings in meanings.items()}


def _readings(text: str) -> dict[str, date]:
    """The date under each order that allows it. One that speaks for itself suits all."""
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", re.sub(_WEEKDAY, "", text))
    words = re.fullmatch(r"(\w+)[-/., ]+(\w+)[-/., ]+(\w+)[.,]?", text, re.ASCII)
    if words is None:
        return {}
    plain = len(words[1]) == 4 and words[1].isdigit()
    readings = {}
    for order in _ORDERS:
        part = dict(zip(order, words.groups(), strict=True))
        named = [n for n, name in enumerate(_MONTHS, 1) if part["m"] in (name, name[:3], name[:4])]
        if len(part["d"]) <= 2 and len(part["y"]) in (2, 4):
            with suppress(ValueError, OverflowError):
                year = int(part["y"]) + 2000 * (len(part["y"]) == 2)
                readings[order] = date(year, named[0] if named else int(part["m"]), int(part["d"]))
                plain |= bool(named) and len(part["y"]) == 4
    return dict.fromkeys(_ORDERS, *readings.values()) if plain and readings else readings


def _start(quarter: _Quarter, day: date, reading: Reading) -> int:
    hour = quarter.hour
    if hour > (12 if quarter.meridiem else 23):
        raise ValueError("has no such hour")
    if quarter.meridiem:
        hour = hour % 12 + 12 * quarter.meridiem.startswith("p")
    zone = reading.zone()
    if quarter.zone:
        pattern = r"(z|utc|gmt)?(([+-])([01]?\d|2[0-3]):?([0-5]\d)?)?( utc| \(.*\))?"
        offset = re.fullmatch(pattern, quarter.zone)
        if offset is None:
            raise ValueError("ends in no zone that has one meaning; write an offset such as +02:00")
        size = timedelta(hours=int(offset[4] or 0), minutes=int(offset[5] or 0))
        zone = timezone(-size if offset[3] == "-" else size)
    local = datetime(day.year, day.month, day.day, hour, quarter.minute, tzinfo=zone)
    first, second = (
        calendar.timegm(local.timetuple())
        - int((local.replace(fold=fold).utcoffset() or timedelta()).total_seconds())
        for fold in (0, 1)
    )
    # Where clocks go forward at midnight, a bare date still means the start of its day.
    if first > second and ":" in quarter.text:
        raise ValueError(f"is in the hour that clocks skip in {zone}; check --timezone")
    if first < second and reading.repeated_hour is None:
        raise ValueError(f"occurs twice in {zone}; say which with --repeated-hour first or second")
    return second if first < second and reading.repeated_hour == "second" else first


def _refusal(sheet: Sheet, quarter: _Quarter, problem: str) -> Exception:
    return sheet.file.error_at(quarter.row, f'the timestamp "{quarter.text:.60}" {problem}')
