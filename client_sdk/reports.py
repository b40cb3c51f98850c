"""What a site logs: a token beside an event, as a row that `ipa-collector query` reads."""

import csv
import io
import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from os import PathLike
from pathlib import Path

from protos.errors import InvalidInput
from protos.private_files import create_private_once
from protos.token import Token

_OWN_COLUMNS = frozenset({"encrypted_match_key", "timestamp", "id", "value"})
_MAX_VALUE_EXPONENT = 30


@dataclass(frozen=True)
class _Report:
    token: Token | str
    _: KW_ONLY
    labels: Mapping[str, str] = field(default_factory=dict)  # for --by and --constraint
    timestamp: datetime = field(default_factory=lambda: datetime.now(UTC))
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    def __post_init__(self) -> None:
        Token.parse(str(self.token))
        if not isinstance(self.timestamp, datetime) or self.timestamp.utcoffset() is None:
            raise InvalidInput("a timestamp is a datetime with a zone, such as datetime.now(UTC)")
        # The collector matches headers whatever their case and outer spaces.
        taken = {"", *_OWN_COLUMNS}
        for name in self.labels:
            if name.strip().lower() in taken:
                raise InvalidInput(f"a label can't be called {name!r}: it is blank or taken")
            taken.add(name.strip().lower())
        object.__setattr__(self, "labels", dict(self.labels))

    def row(self) -> dict[str, str]:
        return {
            "encrypted_match_key": str(self.token),
            "timestamp": self.timestamp.astimezone(UTC).isoformat(timespec="microseconds"),
            "id": self.id,
            **self.labels,
        }


@dataclass(frozen=True)
class SourceReport(_Report):
    """An impression or a click."""


@dataclass(frozen=True)
class TriggerReport(_Report):
    """A conversion. Its value is in the site's own unit, dollars say."""

    value: Decimal | float | str = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        _value_text(self.value)

    def row(self) -> dict[str, str]:
        return super().row() | {"value": _value_text(self.value)}


def append_reports(
    path: str | PathLike[str], reports: Iterable[SourceReport] | Iterable[TriggerReport]
) -> None:
    """Add reports to an owner-only CSV file, which several processes may write at once."""
    rows = [report.row() for report in reports]
    if not rows:
        return
    log = Path(path)
    if not log.exists():
        create_private_once(log, _csv([rows[0]]))
    with log.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        columns = next(csv.reader(text), [])
    header = b"" if columns else _csv([columns := list(rows[0])])
    for row in rows:
        if sorted(row) != sorted(columns):
            raise InvalidInput(
                f"{log} has the columns {columns} and a report has {list(row)}; "
                "keep one file for each type of report and set of labels"
            )
    lines = header + _csv([row[column] for column in columns] for row in rows)
    with log.open("a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # an editor or a crash left the last line open
                lines = b"\n" + lines
        file.write(lines)  # one write, so that other processes' rows don't land inside it


def _csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    # Minimal quoting misses a lone carriage return in some versions of Python.
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode()


def _value_text(value: Decimal | float | str) -> str:
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        amount = Decimal("NaN")
    if not amount.is_finite() or amount < 0 or abs(amount.adjusted()) > _MAX_VALUE_EXPONENT:
        raise InvalidInput(f"a value is zero or a positive amount such as 12.50, not {value!r}")
    return f"{amount.copy_abs():f}"
