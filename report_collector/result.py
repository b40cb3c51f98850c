"""A query's result, and how it is put together from three answers that must agree."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Context, Decimal
from functools import cached_property

import numpy as np

from protos.answers import agreed_totals
from protos.drops import reason_name
from protos.epsilon import UNITS_PER_EPSILON, format_epsilon
from protos.report_list import NAME_DTYPE, ReportList
from protos.token import Labels
from protos.v1 import collector_pb2 as pb
from report_collector.noise import noise_margin
from report_collector.prepare import Legend
from report_collector.ranking import Floats, Integers, corrected_totals

MALFORMED = "malformed_token"
SPENT_EPOCH = "spent_epoch"
# Wide enough for any 64-bit total in any unit, whatever the caller's own context is.
EXACT = Context(prec=60)


@dataclass(frozen=True, slots=True)
class Row:
    """A noised total. `low` to `high` holds the true total 95% of the time."""

    breakdown: dict[str, str]
    value: Decimal
    low: Decimal
    high: Decimal


@dataclass(frozen=True)
class Drop:
    """Reports left out for one reason. The collector itself finds malformed tokens, which have
    no site and no helper."""

    reason: str
    helpers: tuple[str, ...]  # the origins of those that gave this reason
    site: str | None
    sources: int
    triggers: int


@dataclass(frozen=True)
class Cost:
    seconds: dict[str, float]  # wall time of decrypt, link and query at the slowest helper
    bytes_between_helpers: int
    rounds: int


@dataclass(frozen=True, eq=False)
class Measure:
    """One noised total for each row, in steps of `unit`."""

    name: str  # "value" or "count"
    unit: Decimal
    cap_steps: int
    epsilon_units: int
    totals: Integers

    @cached_property
    def margin_steps(self) -> int:
        return noise_margin(self.cap_steps, self.epsilon_units)

    @property
    def interval(self) -> tuple[Integers, Integers]:
        return self.totals - self.margin_steps, self.totals + self.margin_steps

    def amount(self, steps: int) -> Decimal:
        return EXACT.multiply(steps, self.unit)

    def corrected(self, impressions: Integers) -> Integers:
        scale = self.cap_steps * UNITS_PER_EPSILON / self.epsilon_units
        if not self.margin_steps:  # next to no noise, so nothing to correct
            return self.totals
        return corrected_totals(self.totals, impressions, self.cap_steps, scale)


@dataclass(frozen=True, eq=False)
class Result:
    """Every column is in the order of the labels. `rows`, `cap`, `resolution` and `margin` speak
    of the first measure."""

    query_id: str
    site: str
    columns: tuple[str, ...]
    labels: list[list[str]]  # for each of `columns`
    measures: tuple[Measure, ...]
    impressions: Integers
    spend: Floats | None  # NaN for a row whose spend is not known
    epsilon: Decimal
    charged_epochs: tuple[int, ...]
    used: int
    drops: list[Drop]
    link_reused: bool
    cost: Cost
    finished: datetime = field(default_factory=lambda: datetime.now(UTC))
    asked: Mapping[str, object] = field(default_factory=dict)  # the query's options

    def breakdowns(self) -> Iterable[tuple[str, ...]]:
        return zip(*self.labels, strict=True) if self.columns else [()] * len(self.impressions)

    @cached_property
    def rows(self) -> list[Row]:
        first = self.measures[0]
        amounts = (map(first.amount, part.tolist()) for part in (first.totals, *first.interval))
        return [
            Row(dict(zip(self.columns, breakdown, strict=True)), *row)
            for breakdown, *row in zip(self.breakdowns(), *amounts, strict=True)
        ]

    @property
    def measure(self) -> str:
        return self.measures[0].name

    @property
    def resolution(self) -> Decimal:
        return self.measures[0].unit

    @property
    def cap(self) -> Decimal:
        return self.measures[0].amount(self.measures[0].cap_steps)

    @property
    def margin(self) -> Decimal:
        """The noise is within this, either way, 95% of the time."""
        return self.measures[0].amount(self.measures[0].margin_steps)

    @property
    def dropped(self) -> dict[str, int]:
        """Dropped reports by reason."""
        counts: dict[str, int] = {}
        for drop in self.drops:
            counts[drop.reason] = counts.get(drop.reason, 0) + drop.sources + drop.triggers
        return counts


def combine(
    query_id: str,
    legend: Legend,
    answers: Sequence[pb.QueryResult],
    origins: Sequence[str],
    link_reused: bool,
) -> Result:
    parameters = legend.parameters
    totals = agreed_totals(answers, origins, parameters.breakdowns)
    name = "count" if legend.counts_triggers else "value"
    measure = Measure(name, legend.unit, parameters.cap, parameters.epsilon_units, totals)
    drops = _helpers_drops(legend, answers[0].drops, origins)
    used = len(legend.reports) - sum(drop.sources + drop.triggers for drop in drops)
    drops += [Drop(SPENT_EPOCH, (), *skipped) for skipped in legend.skipped]
    if any(legend.malformed):
        drops.insert(0, Drop(MALFORMED, (), None, *legend.malformed))
    costs = [answer.cost for answer in answers]
    return Result(
        query_id=query_id,
        site=parameters.site,
        columns=legend.columns,
        labels=legend.labels,
        measures=(measure,),
        impressions=np.array(legend.impressions, np.int64),
        spend=None if legend.costs is None else np.array(legend.costs, np.float64),
        epsilon=Decimal(format_epsilon(parameters.epsilon_units)),
        charged_epochs=tuple(answers[0].charged_epochs),
        used=used,
        drops=drops,
        link_reused=link_reused,
        cost=Cost(
            seconds={
                stage: max(getattr(cost, f"{stage}_seconds") for cost in costs)
                for stage in ("decrypt", "link", "query")
            },
            bytes_between_helpers=sum(cost.bytes_sent for cost in costs),
            rounds=max(cost.rounds for cost in costs),
        ),
    )


def _helpers_drops(legend: Legend, claims: Sequence[pb.Drop], origins: Sequence[str]) -> list[Drop]:
    """Count each dropped report once, under the lowest reason claimed for its token."""
    if not claims:
        return []
    reports = ReportList(legend.groups, np.empty(0, NAME_DTYPE), legend.reports)
    reasons = np.zeros(len(reports.group_of_token), np.uint8)
    claimants = np.zeros_like(reasons)  # a bit for each helper
    for claim in sorted(claims, key=lambda claim: claim.reason):
        indexes = np.array(claim.token_indexes, np.int64)
        indexes = indexes[np.isin(reasons[indexes], (0, claim.reason))]
        reasons[indexes] = claim.reason
        claimants[indexes] |= 1 << claim.helper

    group_sites = [Labels.parse(group.labels).site for group in legend.groups]
    sites, site_of_group = np.unique(group_sites, return_inverse=True)
    drops = []
    dropped = reasons > 0
    for reason, helpers in np.unique([reasons[dropped], claimants[dropped]], axis=1).T.tolist():
        tokens = (reasons == reason) & (claimants == helpers)
        counts = np.zeros((len(sites), 2), np.int64)
        np.add.at(counts, site_of_group, reports.count_by_group(tokens[reports.token_indexes]))
        name = reason_name(reason)
        by = tuple(origin for position, origin in enumerate(origins) if helpers >> position & 1)
        drops += [
            Drop(name, by, site, sources, triggers)
            for site, (sources, triggers) in zip(sites.tolist(), counts.tolist(), strict=True)
            if sources or triggers
        ]
    return drops
