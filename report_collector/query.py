"""What a collector asks, in its own words and units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any

from protos.epsilon import epsilon_units
from protos.errors import InvalidInput, LimitExceeded
from protos.parameters import MAX_AMOUNT, MAX_TIME_BITS, check_limit
from protos.sites import registrable_domain
from report_collector.cells import MAX_RESOLUTION_PLACES

Number = Decimal | int | float | str
File = str | PathLike[str]

DEFAULT_RESOLUTION = Decimal("0.01")
MAX_RESOLUTION = 10**9
MAX_SECONDS = 2**MAX_TIME_BITS - 1
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@dataclass(frozen=True, kw_only=True)
class Query:
    """A last-touch query. Each field is the option of that name in docs/commands.md.

    Raises InvalidInput or LimitExceeded as soon as it is made, before any file is read.
    """

    site: str
    sources: File | Sequence[File]
    triggers: File | Sequence[File]
    cap: Number
    epsilon: Number
    by: str | Sequence[str] = ()
    constraint: str | None = None
    window: str | timedelta | None = None
    count: bool = False
    resolution: Number | None = None
    decimal_mark: str | None = None
    max_dropped: int | str = "1%"
    provider: str | None = None

    def __post_init__(self) -> None:
        registrable_domain(self.site)
        epsilon_units(self.epsilon)
        self.allowed_drops(0)
        check_limit("window (in seconds)", self.window_seconds or 0, MAX_SECONDS)
        for name, files in (("sources", self.source_files), ("triggers", self.trigger_files)):
            if not files:
                raise InvalidInput(f"a query needs at least one file of {name}")
            if len({file.resolve() for file in files}) < len(files):
                raise InvalidInput(f"a file of {name} is named twice, which would count it twice")
        if len(set(self.breakdown_columns)) < len(self.breakdown_columns):
            raise InvalidInput("a breakdown column is named twice")
        if self.decimal_mark not in (None, ".", ","):
            raise InvalidInput(f"the decimal mark must be '.' or ',', not {self.decimal_mark!r}")
        if self.cap_steps < 1:
            raise InvalidInput(f"the cap must be at least one step of {self.step}, not {self.cap}")
        if self.cap_steps % self.coarsening or self.cap_steps // self.coarsening > MAX_AMOUNT:
            raise self.cap_past_limit()

    @property
    def source_files(self) -> list[Path]:
        return _paths(self.sources)

    @property
    def trigger_files(self) -> list[Path]:
        return _paths(self.triggers)

    @property
    def breakdown_columns(self) -> tuple[str, ...]:
        return (self.by,) if isinstance(self.by, str) else tuple(self.by)

    @property
    def window_seconds(self) -> int | None:
        return None if self.window is None else duration_seconds(self.window)

    @property
    def step(self) -> Decimal:
        """What values and the cap are rounded to."""
        if self.resolution is None:
            return DEFAULT_RESOLUTION
        step = _number("the resolution", self.resolution)
        if not 0 < step <= MAX_RESOLUTION or step != round(step, MAX_RESOLUTION_PLACES):
            raise InvalidInput(
                f"the resolution must be above 0 and at most {MAX_RESOLUTION:,}, with at most "
                f"{MAX_RESOLUTION_PLACES} decimal places, not {self.resolution}"
            )
        return step

    @property
    def cap_steps(self) -> int:
        return int(Fraction(_number("the cap", self.cap)) / Fraction(self.step) + Fraction(1, 2))

    @property
    def coarsening(self) -> int:
        """Steps in each unit that the helpers count. A cap too large for the default resolution
        is counted in whole numbers instead, provided that no amount loses anything by it."""
        too_fine = self.resolution is None and self.cap_steps > MAX_AMOUNT
        return int(1 / DEFAULT_RESOLUTION) if too_fine else 1

    def cap_past_limit(self) -> LimitExceeded:
        return LimitExceeded(
            f"{self.cap} is past the cap limit of {MAX_AMOUNT:,} steps of {self.step}; "
            "choose a lower --cap or a coarser --resolution"
        )

    def allowed_drops(self, reports: int) -> int:
        """How many of this many sources, or triggers, may be dropped."""
        text = str(self.max_dropped).strip()
        if re.fullmatch(r"[0-9]{1,18}", text):
            return min(int(text), reports)
        percent = re.fullmatch(r"([0-9]{1,3}(\.[0-9]{1,18})?) ?%", text)
        if percent is None or Fraction(percent[1]) > 100:
            raise InvalidInput(
                f"--max-dropped must be a count such as 20 or a percentage such as 5%, not {text!r}"
            )
        return reports * Fraction(percent[1]) // 100

    def to_fields(self) -> dict[str, Any]:
        """Plain values from which `Query(**fields)` makes the same query in any folder."""
        plain = {field.name: getattr(self, field.name) for field in fields(self)} | {
            "sources": [str(file.absolute()) for file in self.source_files],
            "triggers": [str(file.absolute()) for file in self.trigger_files],
            "by": list(self.breakdown_columns),
            "cap": str(self.cap),
            "epsilon": str(self.epsilon),
            "window": None if self.window is None else f"{self.window_seconds}s",
            "resolution": None if self.resolution is None else str(self.resolution),
        }
        return {name: value for name, value in plain.items() if value is not None}


def duration_seconds(duration: str | timedelta) -> int:
    """Whole seconds, rounded down."""
    if isinstance(duration, timedelta):
        if duration >= timedelta():
            return duration // timedelta(seconds=1)
    elif parts := re.fullmatch(
        r"([0-9]{1,18}(?:\.[0-9]{1,18})?) ?([smhdw])", str(duration).strip()
    ):
        return int(Fraction(parts[1]) * _SECONDS_IN[parts[2]])
    raise InvalidInput(f"a duration is like 90s, 30m, 12h, 7d or 4w, not '{duration}'")


def _paths(files: File | Sequence[File]) -> list[Path]:
    return [Path(files)] if isinstance(files, str | PathLike) else [Path(file) for file in files]


def _number(name: str, number: Number) -> Decimal:
    try:
        amount = Decimal(str(number))
    except InvalidOperation:
        amount = Decimal("NaN")
    if not amount.is_finite() or abs(amount.adjusted()) > 100:
        raise InvalidInput(f"{name} must be a plain number such as 49.99, not {number!r}")
    return amount
