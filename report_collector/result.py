"""A query's result, and how it is put together from three answers that must agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context, Decimal

import numpy as np
from numpy.typing import NDArray

from protos.epsilon import format_epsilon
from protos.errors import VerificationFailed
from protos.report_list import NAME_DTYPE, ReportList
from protos.token import Labels
from protos.v1 import collector_pb2 as pb
from report_collector.noise import noise_margin
from report_collector.prepare import Legend

MALFORMED = "malformed_token"
# Wide enough for any 64-bit total in any unit, whatever the caller's own context is.
_EXACT = Context(prec=60)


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


@dataclass(frozen=True)
class Result:
    query_id: str
    site: str
    measure: str  # "value" or "count"
    columns: tuple[str, ...]
    rows: list[Row]  # in the order of their labels
    cap: Decimal
    resolution: Decimal
    margin: Decimal  # the noise is within this, either way, 95% of the time
    epsilon: Decimal
    charged_epochs: tuple[int, ...]
    used: int
    drops: list[Drop]
    link_reused: bool
    cost: Cost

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
    parameters, unit = legend.parameters, legend.unit
    totals = _agreed_totals(answers, origins, parameters.breakdowns)
    margin = noise_margin(parameters.cap, parameters.epsilon_units)
    labels = zip(*legend.labels, strict=True) if legend.columns else [()] * len(totals)
    amount = _EXACT.multiply
    rows = [
        Row(
            dict(zip(legend.columns, breakdown, strict=True)),
            amount(total, unit),
            amount(total - margin, unit),
            amount(total + margin, unit),
        )
        for breakdown, total in zip(labels, totals.tolist(), strict=True)
    ]
    drops = _helpers_drops(legend, answers[0].drops, origins)
    used = len(legend.reports) - sum(drop.sources + drop.triggers for drop in drops)
    if any(legend.malformed):
        drops.insert(0, Drop(MALFORMED, (), None, *legend.malformed))
    costs = [answer.cost for answer in answers]
    return Result(
        query_id=query_id,
        site=parameters.site,
        measure="count" if legend.counts_triggers else "value",
        columns=legend.columns,
        rows=rows,
        cap=amount(parameters.cap, unit),
        resolution=unit,
        margin=amount(margin, unit),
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


def _agreed_totals(
    answers: Sequence[pb.QueryResult], origins: Sequence[str], breakdowns: int
) -> NDArray[np.int64]:
    """Two helpers hold each share, so no one helper can change a total unnoticed."""
    totals = np.zeros(breakdowns, "<i8")
    for position, answer in enumerate(answers):
        following = (position + 1) % 3
        other = answers[following]
        for subject, agree in (
            ("what the query was", answer.digest == other.digest),
            ("which reports were dropped", answer.drops == other.drops),
            ("which epochs were charged", answer.charged_epochs == other.charged_epochs),
            ("their common share of the result", answer.right_share == other.left_share),
            ("the number of breakdowns", len(answer.left_share) == totals.nbytes),
        ):
            if not agree:
                raise VerificationFailed(
                    f"{origins[position]} and {origins[following]} disagree about {subject}, "
                    "so the result can't be trusted; tell all three operators"
                )
        totals ^= np.frombuffer(answer.left_share, totals.dtype)
    return totals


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
        name = pb.DropReason.Name(reason).removeprefix("DROP_REASON_").lower()
        by = tuple(origin for position, origin in enumerate(origins) if helpers >> position & 1)
        drops += [
            Drop(name, by, site, sources, triggers)
            for site, (sources, triggers) in zip(sites.tolist(), counts.tolist(), strict=True)
            if sources or triggers
        ]
    return drops
