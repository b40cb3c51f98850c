"""A query's result, and how it is put together from three answers that must agree."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property

import numpy as np

from protos.answers import agreed_totals, by_figure
from protos.drops import reason_name
from protos.epsilon import format_epsilon
from protos.errors import InvalidInput
from protos.parameters import QueryParameters
from protos.token import Labels
from protos.v1 import collector_pb2 as pb
from report_collector.legend import Legend
from report_collector.lift import Lift
from report_collector.measures import CAPPED
from report_collector.ranking import Floats, Integers
from report_collector.totals import Measure

MALFORMED = "malformed_token"
SPENT_EPOCH = "spent_epoch"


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
class Result:
    """Every column is in the order of the labels. `rows`, `cap`, `resolution` and `margin` speak
    of the first measure.

    `impressions` and `spend` have an entry for each breakdown of the sources. That is one for
    each row, unless the triggers' columns divide it into `rows_a_source` rows.
    """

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
    trigger_columns: tuple[str, ...] = ()  # the last of `columns`
    capped: Measure | None = None  # one total: the people who reached the first measure's cap
    arm_sizes: tuple[int, int] | None = None  # of a lift study: control and test

    def breakdowns(self) -> Iterable[tuple[str, ...]]:
        return zip(*self.labels, strict=True) if self.columns else [()] * len(self.impressions)

    @property
    def source_columns(self) -> tuple[str, ...]:
        return self.columns[: len(self.columns) - len(self.trigger_columns)]

    @property
    def rows_a_source(self) -> int:
        return max(len(self.measures[0].totals), 1) // max(len(self.impressions), 1)

    @cached_property
    def rows(self) -> list[Row]:
        return self.rows_of(self.measure)

    def rows_of(self, name: str) -> list[Row]:
        """The rows of any one measure."""
        by_name = {measure.name: measure for measure in self.measures}
        if (found := by_name.get(name)) is None:
            raise InvalidInput(f"this result measures {' and '.join(by_name)}, not {name!r}")
        amounts = (map(found.amount, part.tolist()) for part in (found.totals, *found.interval))
        return [
            Row(dict(zip(self.columns, breakdown, strict=True)), *row)
            for breakdown, *row in zip(self.breakdowns(), *amounts, strict=True)
        ]

    @property
    def released(self) -> tuple[Measure, ...]:
        """Every noised figure. Their parts of epsilon add up to the charge."""
        return self.measures if self.capped is None else (*self.measures, self.capped)

    @property
    def reached_cap(self) -> Row | None:
        """How many people reached the cap, if the query asked."""
        if (capped := self.capped) is None:
            return None
        return Row({}, *(Decimal(part.item()) for part in (capped.totals, *capped.interval)))

    @property
    def lifts(self) -> list[Lift]:
        """One for each measure of a lift study."""
        sizes = self.arm_sizes
        return [] if sizes is None else [Lift.of(measure, *sizes) for measure in self.measures]

    @property
    def measure(self) -> str:
        return self.measures[0].name

    @property
    def resolution(self) -> Decimal:
        return self.measures[0].unit

    @property
    def cap(self) -> Decimal:
        return self.measures[0].cap

    @property
    def margin(self) -> Decimal:
        """The noise is within this, either way, 95% of the time."""
        return self.measures[0].margin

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
    totals = agreed_totals(answers, origins, parameters.result_size)
    measures = measures_of(legend, parameters, totals)
    capped = measures.pop() if measures[-1].name == CAPPED else None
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
        labels=_row_labels(legend),
        measures=tuple(measures),
        trigger_columns=legend.columns[len(legend.labels) :],
        capped=capped,
        arm_sizes=legend.arm_sizes,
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


def measures_of(legend: Legend, parameters: QueryParameters, totals: Integers) -> list[Measure]:
    """The helpers' figures in the user's words and units."""
    measures, split = [], by_figure(totals, parameters)
    for figure in parameters.figures:
        is_first = figure.name == "value"
        name, unit = (legend.first_measure, legend.unit) if is_first else (figure.name, Decimal(1))
        parts = 1 if figure.name == CAPPED else parameters.denominator
        cap = figure.sensitivity // parts
        measures.append(Measure(name, unit, cap, figure.epsilon_units, split[figure.name], parts))
    return measures


def _row_labels(legend: Legend) -> list[list[str]]:
    if not legend.trigger_labels:
        return legend.labels
    each = range(legend.parameters.trigger_breakdowns)
    return [
        *([label for label in column for _ in each] for column in legend.labels),
        *(column * legend.parameters.breakdowns for column in legend.trigger_labels),
    ]


def _helpers_drops(legend: Legend, claims: Sequence[pb.Drop], origins: Sequence[str]) -> list[Drop]:
    """Count each dropped report once, under the lowest reason claimed for its token."""
    if not any(claim.token_indexes for claim in claims):
        return []
    named = [np.array(claim.token_indexes, np.int64) for claim in claims]
    tokens = np.unique(np.concatenate(named))
    reasons, claimants = np.zeros((2, len(tokens)), np.uint8)  # a bit for each claimant
    for claim, indexes in sorted(zip(claims, named, strict=True), key=lambda pair: pair[0].reason):
        places = np.searchsorted(tokens, indexes)
        places = places[np.isin(reasons[places], (0, claim.reason))]
        reasons[places] = claim.reason
        claimants[places] |= 1 << claim.helper

    group_sites = [Labels.parse(group.labels).site for group in legend.groups]
    sites, site_of_group = np.unique(group_sites, return_inverse=True)
    ends = np.cumsum([group.tokens for group in legend.groups])
    site_of_token = site_of_group[np.searchsorted(ends, tokens, side="right")]
    reports = _reports_of(legend, tokens)
    drops = []
    for reason, helpers in np.unique([reasons, claimants], axis=1).T.tolist():
        chosen = (reasons == reason) & (claimants == helpers)
        counts = np.zeros((len(sites), 2), np.int64)
        np.add.at(counts, site_of_token[chosen], reports[chosen])
        name = reason_name(reason)
        by = tuple(origin for position, origin in enumerate(origins) if helpers >> position & 1)
        drops += [
            Drop(name, by, site, sources, triggers)
            for site, (sources, triggers) in zip(sites.tolist(), counts.tolist(), strict=True)
            if sources or triggers
        ]
    return drops


def _reports_of(legend: Legend, tokens: Integers) -> Integers:
    """The sources and triggers of each of these ascending token indexes."""
    counts = np.zeros((len(tokens), 2), np.int64)
    for reports in legend.reports.pieces():
        places = np.searchsorted(tokens, reports >> 1).clip(max=len(tokens) - 1)
        found = tokens[places] == reports >> 1
        np.add.at(counts, (places[found], reports[found] & 1), 1)
    return counts
