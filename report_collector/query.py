"""What a collector asks, in its own words and units."""

import re
from dataclasses import dataclass, fields
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from protos.epsilon import epsilon_units
from protos.errors import InvalidInput, LimitExceeded
from protos.parameters import MAX_AMOUNT
from protos.sites import registrable_domain
from report_collector.amounts import MAX_RESOLUTION_PLACES
from report_collector.experiment import ARM, ExperimentOptions
from report_collector.measures import MeasureOptions
from report_collector.models import WINDOWS, ModelOptions
from report_collector.option_values import Number, plain_number
from report_collector.reading import File, Files, Reading, Texts, listed, paths_of, plain_name
from report_collector.selection import Filter, Moment, duration_seconds, second_of

DEFAULT_RESOLUTION = Decimal("0.01")
MAX_RESOLUTION = 10**9
FILE_FIELDS = ("sources", "triggers", "test", "control")


@dataclass(frozen=True, kw_only=True)
class Query(Reading, ModelOptions, MeasureOptions, ExperimentOptions):
    """Each field is the option of that name in docs/commands.md or docs/models.md.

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
    epsilon: Number
    by: Texts = ()
    trigger_by: Texts = ()
    constraint: str | None = None
    cost_column: str | None = None
    skip_spent_epochs: bool = False
    max_dropped: int | str = "1%"
    provider: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        registrable_domain(self.site)
        Filter([*listed(self.where), *listed(self.trigger_where)])
        self.time_range()
        self.allowed_drops(0)
        self._check_experiment()
        self._check_model()
        self._check_measures()
        self.epsilon_parts(epsilon_units(self.epsilon))
        if self.model == "equal" and "people" in self.shares:
            raise InvalidInput(
                "--measure people counts a person in one row, so it doesn't go with --model equal"
            )
        if self.test and (self.sources or self.store is not None):
            raise InvalidInput(
                "--test and --control are the sources; with --sources or --store, give --arm"
            )
        for name, files in (("sources", self.source_files), ("triggers", self.trigger_files)):
            if self.store is None and not files:
                raise InvalidInput(f"a query needs at least one file of {name}, or a store")
            if self.store is not None and files:
                raise InvalidInput(f"a query reads a store or files; ingest the {name} first")
        for name, columns in (("--by", listed(self.by)), ("--trigger-by", self.trigger_columns)):
            if len(set(columns)) < len(columns):
                raise InvalidInput(f"a breakdown column is named twice in {name}")
        if self.cap_steps < 1:
            raise InvalidInput(f"the cap must be at least one step of {self.step}, not {self.cap}")
        if self.cap_steps % self.coarsening or self.cap_steps // self.coarsening > MAX_AMOUNT:
            raise self.cap_past_limit()

    @property
    def source_files(self) -> list[Path]:
        return [*paths_of(self.sources), *paths_of(self.control), *paths_of(self.test)]

    @property
    def trigger_files(self) -> list[Path]:
        return paths_of(self.triggers)

    @property
    def breakdown_columns(self) -> tuple[str, ...]:
        return tuple(listed(self.by))

    @property
    def trigger_columns(self) -> tuple[str, ...]:
        return tuple(listed(self.trigger_by))

    @property
    def result_columns(self) -> tuple[str, ...]:
        """The sources' and then the triggers', which get a prefix where a name is taken."""
        names = [ARM] if self.is_lift else list(self.breakdown_columns)
        for name in self.trigger_columns:
            while plain_name(name) in map(plain_name, names):
                name = f"trigger_{name}"
            names.append(name)
        return tuple(names)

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
    def step(self) -> Decimal:
        """What values and the cap are rounded to."""
        if self.first_measure != "value":
            return Decimal(1)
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
        """The first measure's cap."""
        if self.cap is None:
            return self.most_conversions
        return int(
            Fraction(plain_number("the cap", self.cap)) / Fraction(self.step) + Fraction(1, 2)
        )

    @property
    def coarsening(self) -> int:
        """Steps in each unit that the helpers count. A cap too large for the default resolution
        is counted in whole numbers instead, provided that no amount loses anything by it."""
        too_fine = self.resolution is None and self.cap_steps > MAX_AMOUNT
        return int(1 / DEFAULT_RESOLUTION) if too_fine else 1

    @property
    def unit(self) -> Decimal:
        """What the helpers' 1 is worth."""
        return self.step if self.coarsening == 1 else Decimal(1)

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
        numbers = ("cap", "epsilon", "resolution", "count_capped", "touches", "conversions_cap")
        for name in (*numbers, "test_size", "control_size", "since", "until"):
            plain[name] = None if plain[name] is None else str(plain[name])
        for name in ("by", "trigger_by", "measure", "columns", "where", "trigger_where"):
            plain[name] = listed(plain[name])
        for name in FILE_FIELDS:
            plain[name] = [str(file.absolute()) for file in paths_of(plain[name])]
        for name in WINDOWS:
            if isinstance(plain[name], timedelta):
                plain[name] = f"{duration_seconds(plain[name])}s"
        plain["store"] = None if self.store is None else str(Path(self.store).absolute())
        return {name: value for name, value in plain.items() if value not in (None, [])}
