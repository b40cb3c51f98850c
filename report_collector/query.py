"""What a collector asks, in its own words and units."""

import re
from dataclasses import dataclass, fields
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from pathlib import Path
from typing import Any

from protos.epsilon import epsilon_units
from protos.errors import InvalidInput, LimitExceeded
from protos.parameters import MAX_AMOUNT, MAX_TIME_BITS, check_limit
from protos.sites import registrable_domain
from report_collector.amounts import MAX_RESOLUTION_PLACES
from report_collector.reading import File, Files, Reading, Texts, listed, paths_of
from report_collector.selection import Filter, Moment, second_of
from report_collector.selection import duration_seconds as duration_seconds

Number = Decimal | int | float | str

DEFAULT_RESOLUTION = Decimal("0.01")
MAX_RESOLUTION = 10**9
MAX_SECONDS = 2**MAX_TIME_BITS - 1


@dataclass(frozen=True, kw_only=True)
class Query(Reading):
    """A last-touch query. Each field is the option of that name in docs/commands.md.

    Raises InvalidInput or LimitExceeded as soon as it is made, before any file is read.
    """

    site: str
    sources: Files = ()
    triggers: Files = ()
    store: File | None = None
    since: Moment | None = None
    until: Moment | None = None
    where: Texts = ()
    trigger_where: Texts = ()
    cap: Number
    epsilon: Number
    by: Texts = ()
    constraint: str | None = None
    window: str | timedelta | None = None
    count: bool = False
    resolution: Number | None = None
    cost_column: str | None = None
    skip_spent_epochs: bool = False
    max_dropped: int | str = "1%"
    provider: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        registrable_domain(self.site)
        Filter([*listed(self.where), *listed(self.trigger_where)])
        self.time_range()
        epsilon_units(self.epsilon)
        self.allowed_drops(0)
        check_limit("window (in seconds)", self.window_seconds or 0, MAX_SECONDS)
        for name, files in (("sources", self.source_files), ("triggers", self.trigger_files)):
            if self.store is None and not files:
                raise InvalidInput(f"a query needs at least one file of {name}, or a store")
            if self.store is not None and files:
                raise InvalidInput(f"a query reads a store or files; ingest the {name} first")
        if len(set(self.breakdown_columns)) < len(self.breakdown_columns):
            raise InvalidInput("a breakdown column is named twice")
        if self.cap_steps < 1:
            raise InvalidInput(f"the cap must be at least one step of {self.step}, not {self.cap}")
        if self.cap_steps % self.coarsening or self.cap_steps // self.coarsening > MAX_AMOUNT:
            raise self.cap_past_limit()

    @property
    def source_files(self) -> list[Path]:
        return paths_of(self.sources)

    @property
    def trigger_files(self) -> list[Path]:
        return paths_of(self.triggers)

    @property
    def breakdown_columns(self) -> tuple[str, ...]:
        return tuple(listed(self.by))

    @property
    def source_filter(self) -> Filter:
        return Filter(self.where)

    @property
    def trigger_filter(self) -> Filter:
        return Filter(self.trigger_where)

    def time_range(self) -> tuple[int | None, int | None]:
        """The first Unix second of the range, and the first after it."""
        since = None if self.since is None else second_of(self.since, self.zone())
        until = None if self.until is None else second_of(self.until, self.zone(), end_of_day=True)
        if since is not None and until is not None and since >= until:
            raise InvalidInput(f"--since {self.since} is not before --until {self.until}")
        return since, until

    @property
    def window_seconds(self) -> int | None:
        return None if self.window is None else duration_seconds(self.window)

    @property
    def step(self) -> Decimal:
        """What values and the cap are rounded to."""
        if self.resolution is None:
            return DEFAULT_RESOLUTION
        step = plain_number("the resolution", self.resolution)
        if not 0 < step <= MAX_RESOLUTION or step != round(step, MAX_RESOLUTION_PLACES):
            raise InvalidInput(
                f"the resolution must be above 0 and at most {MAX_RESOLUTION:,}, with at most "
                f"{MAX_RESOLUTION_PLACES} decimal places, not {self.resolution}"
            )
        return step

    @property
    def cap_steps(self) -> int:
        return int(
            Fraction(plain_number("the cap", self.cap)) / Fraction(self.step) + Fraction(1, 2)
        )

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
        plain = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in ("cap", "epsilon", "resolution", "since", "until"):
            plain[name] = None if plain[name] is None else str(plain[name])
        plain |= {name: listed(plain[name]) for name in ("by", "columns", "where", "trigger_where")}
        plain |= {
            "sources": [str(file.absolute()) for file in self.source_files],
            "triggers": [str(file.absolute()) for file in self.trigger_files],
            "store": None if self.store is None else str(Path(self.store).absolute()),
            "window": (
                f"{self.window_seconds}s" if isinstance(self.window, timedelta) else self.window
            ),
        }
        return {name: value for name, value in plain.items() if value not in (None, [])}


def plain_number(name: str, number: Number) -> Decimal:
    try:
        amount = Decimal(str(number))
    except InvalidOperation:
        amount = Decimal("NaN")
    if not amount.is_finite() or abs(amount.adjusted()) > 100:
        raise InvalidInput(f"{name} must be a plain number such as 49.99, not {number!r}")
    return amount
