"""What a query would use, drop, spend and take, found out for free.

The files are read as for the query. The helpers are told only what the query would first tell
them: its parameters, and how many reports and tokens each site and epoch has.
"""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from decimal import Decimal
from functools import partial
from statistics import median_low
from typing import Any

import numpy as np

from protos.drops import reason_name
from protos.epochs import EPOCH_SECONDS
from protos.epsilon import epsilon_units, format_epsilon
from protos.errors import (
    HelperUnavailable,
    InvalidInput,
    LimitExceeded,
    TooManyDropped,
    VerificationFailed,
)
from protos.parameters import MAX_AMOUNT, QueryParameters
from protos.sites import registrable_domain
from protos.token import Labels
from protos.v1 import collector_pb2 as pb
from report_collector import cost_model
from report_collector.advice import Advice, TokenTotals, advise, parse_target
from report_collector.database import Database, one_row, scratch_database
from report_collector.helpers import Helpers
from report_collector.inquiries import Budget, ask_budget
from report_collector.legend import Legend
from report_collector.measures import CAP_FIELDS, MeasureOptions
from report_collector.noise import noise_margin
from report_collector.option_values import Number, plain_number
from report_collector.payloads import asked_parameters
from report_collector.prepare import drops_left, read_and_prepare
from report_collector.progress import Progress
from report_collector.query import DEFAULT_RESOLUTION, Query
from report_collector.result import MALFORMED, SPENT_EPOCH, measures_of
from report_collector.selection import duration_seconds
from report_collector.spending import Recurrence, recurrence, spent_epochs, units_of
from report_collector.totals import Measure, amount_of

Duration = str | timedelta
_DAY = 86_400


@dataclass(frozen=True)
class Reports:
    """Those of one site and epoch that share a fate. Malformed tokens have neither."""

    site: str | None
    epoch: int | None
    dropped_as: str | None
    sources: int
    triggers: int


@dataclass(frozen=True)
class PlannedFigure:
    name: str
    cap: Decimal
    epsilon: Decimal  # its part
    margin: Decimal

    @classmethod
    def of(cls, measure: Measure) -> "PlannedFigure":
        return cls(measure.name, measure.cap, measure.epsilon, measure.margin)


@dataclass(frozen=True)
class Plan:
    site: str
    measure: str  # the one that the advice is for: "value", "count", "conversions" or "people"
    breakdowns: int  # rows of the result
    reports: list[Reports]
    budgets: list[Budget]  # of the epochs that would be charged
    advice: Advice
    chosen: dict[str, str]  # `advice.settings[0]` as options of the query
    figures: list[PlannedFigure]  # what it would release
    recurrence: Recurrence | None
    round_trip_milliseconds: int | None  # between the helpers, once they have run a query
    first_query: cost_model.Estimate
    further_query: cost_model.Estimate
    link_reusable: bool
    refusal: str | None  # why the query would not run with `advice.settings[0]`


def make_plan(
    helpers: Helpers,
    network_id: str,
    options: Mapping[str, Any],
    progress: Progress | None,
    target_error: Number | None = None,
    every: Duration | None = None,
    lookback: Duration | None = None,
) -> Plan:
    """`options` are the fields of a Query, of which cap and epsilon may be missing."""
    options = {name: value for name, value in options.items() if value is not None}
    query, cap_field = _with_stand_ins(options)
    target = None if target_error is None else parse_target(target_error)
    period, reach = (None if d is None else duration_seconds(d) for d in (every, lookback))
    if period == 0 or (period is None and reach is not None):
        raise InvalidInput("--lookback goes with --every, which must be a second or more")
    budgets = ask_budget(helpers, registrable_domain(query.site))
    if not budgets:
        raise HelperUnavailable("the helpers have no epoch in common; their clocks must be wrong")

    # With the values uncut and no limit on drops, so as to show what the real ones would do.
    widest = replace(query, model=None, touches=None, max_dropped="100%")
    if cap_field:
        uncut: dict[str, Any] = {cap_field: MAX_AMOUNT * query.coarsening * query.step}
        widest = replace(widest, **uncut)
    with scratch_database() as database:
        upload = read_and_prepare(database, widest, progress)
        legend = upload.legend
        labels = upload.tokens.labels
        request = pb.CreateQueryRequest(
            network_id=network_id,
            parameters=legend.parameters.to_proto(),
            groups=legend.groups,
            list_digest=upload.list_digest,
        )
        answers = _check(helpers, request)
        fates, round_trip = _fates(answers, len(labels)), _round_trip(answers)
        skipped: set[int] = set()
        if query.skip_spent_epochs:
            skipped = spent_epochs(budgets, options.get("epsilon", format_epsilon(1)))
            fates = [
                SPENT_EPOCH if g.epoch in skipped else f for g, f in zip(labels, fates, strict=True)
            ]
        used = [group for group, fate in zip(labels, fates, strict=True) if fate is None]
        token_totals = _token_totals(database, widest, used, legend.parameters.rows)
        (span,) = one_row(
            database, "SELECT max(second) - min(second) FROM events JOIN token_numbers USING (key)"
        )
    epochs = {group.epoch for group in used}
    charged = [budget for budget in budgets if budget.epoch in epochs]

    recurring = None
    if period:
        reach = _lookback(query, span or 0, epochs) if reach is None else reach
        counted = [b for b in budgets[:-1] if b.epoch not in skipped] + budgets[-1:]
        recurring = recurrence(counted, period, reach, time.time())
    advice = advise(
        token_totals,
        unit=legend.unit,
        smallest_cap=max(int(1 / legend.unit), 1) if legend.first_measure == "count" else 1,
        cap=query.cap_steps // query.coarsening if cap_field in (None, *options) else None,
        epsilon_units=epsilon_units(query.epsilon) if "epsilon" in options else None,
        affordable_units=max(
            _affordable(charged or budgets[-1:], recurring), query.fewest_epsilon_units
        ),
        target=target,
        margin_of=partial(_margin, query),
        cap_is_fixed=cap_field is None,
    )
    setting = advice.settings[0]
    chosen: dict[str, Any] = {cap_field: f"{setting.cap:f}"} if cap_field else {}
    chosen["epsilon"] = f"{setting.epsilon:f}"

    if skipped & {group.epoch for group in labels}:
        del request.groups[:]
        request.groups.extend(
            g for g, f in zip(legend.groups, fates, strict=True) if f != SPENT_EPOCH
        )
    parameters, figures = legend.parameters, []
    refusal: str | None
    try:
        real = Query(**options | chosen)
        parameters = _real_parameters(real, legend, request.groups)
    except (LimitExceeded, TooManyDropped) as error:
        refusal, link_reusable = str(error), False
    else:
        request.parameters.CopyFrom(parameters.to_proto())
        refusal, link_reusable = _verdict(helpers, request, legend)
        figures = _figures(real, legend, parameters)
    kept = [group for group, fate in zip(legend.groups, fates, strict=True) if fate is None]
    job = cost_model.Job.of(kept, parameters, round_trip or 0)
    return Plan(
        site=legend.parameters.site,
        measure=legend.first_measure,
        breakdowns=parameters.rows,
        reports=_reports(legend, labels, fates),
        budgets=charged,
        advice=advice,
        chosen=chosen,
        figures=figures,
        recurrence=recurring,
        round_trip_milliseconds=round_trip,
        first_query=cost_model.first_query(job),
        further_query=cost_model.further_query(job),
        link_reusable=link_reusable,
        refusal=refusal,
    )


def _with_stand_ins(options: Mapping[str, Any]) -> tuple[Query, str | None]:
    """The query, whatever it lacks of cap and epsilon, and the field of its first measure's cap."""
    names = {field.name for field in fields(MeasureOptions)} & options.keys()
    cap_field = CAP_FIELDS.get(MeasureOptions(**{n: options[n] for n in names}).first_measure)
    step = plain_number("the resolution", options.get("resolution") or DEFAULT_RESOLUTION)
    least: dict[str, Any] = {"epsilon": 1}
    if cap_field:
        least[cap_field] = step if cap_field == "cap" else 1
    return Query(**least | dict(options)), cap_field


def _margin(query: Query, cap: int, units: int) -> Decimal:
    """Of the first measure, if the whole query spends these units of epsilon."""
    if units < query.fewest_epsilon_units:
        return Decimal("Infinity")
    part, parts = query.epsilon_parts(units)[query.first_measure], query.denominator
    return amount_of(noise_margin(cap * parts, part), Decimal(1), parts)


def _figures(query: Query, legend: Legend, parameters: QueryParameters) -> list[PlannedFigure]:
    nothing = np.zeros(parameters.result_size, np.int64)
    measures = measures_of(replace(legend, unit=query.unit), parameters, nothing)
    return list(map(PlannedFigure.of, measures))


def _check(helpers: Helpers, request: pb.CreateQueryRequest) -> list[pb.CheckQueryResponse]:
    return helpers.each(lambda helper: helper.call(helper.stub.CheckQuery, request))


def _round_trip(answers: Sequence[pb.CheckQueryResponse]) -> int | None:
    known = [a.round_trip_milliseconds for a in answers if a.HasField("round_trip_milliseconds")]
    return median_low(known) if known else None


def _fates(answers: Sequence[pb.CheckQueryResponse], groups: int) -> list[str | None]:
    """For each group, the lowest reason for which any helper would drop it."""
    known = set(pb.DropReason.values())
    if any(len(a.group_reasons) != groups or not known >= set(a.group_reasons) for a in answers):
        raise VerificationFailed("a helper gave a malformed list of reasons to drop reports")
    claims = zip(*(answer.group_reasons for answer in answers), strict=True)
    return [reason_name(min(filter(None, claim))) if any(claim) else None for claim in claims]


def _real_parameters(
    query: Query, legend: Legend, groups: Sequence[pb.TokenGroup]
) -> QueryParameters:
    """Raises what the query would raise before it called a helper."""
    sources, triggers = sum(g.sources for g in groups), sum(g.triggers for g in groups)
    drops = {
        f"max_dropped_{kind}": drops_left(query, kind, malformed + whole, malformed)
        for kind, whole, malformed in zip(
            ("sources", "triggers"), (sources, triggers), legend.malformed, strict=True
        )
    }
    asked = legend.parameters.model_dump() | asked_parameters(query) | drops
    parameters = QueryParameters.checked(asked, "the query")
    parameters.check_totals_fit(triggers)
    return parameters


def _verdict(
    helpers: Helpers, request: pb.CreateQueryRequest, legend: Legend
) -> tuple[str | None, bool]:
    """Why the query would be refused, if it would, and whether its reports are linked already."""
    if legend.groups and not request.groups:
        return "every report is from an epoch whose budget is spent", False
    answers = _check(helpers, request)
    refusals = [answer.refusal.message for answer in answers if answer.HasField("refusal")]
    links = {answer.link_id for answer in answers}
    return refusals[0] if refusals else None, len(links) == 1 and links != {""}


def _reports(
    legend: Legend, labels: Sequence[Labels], fates: Sequence[str | None]
) -> list[Reports]:
    counts: dict[tuple[str, int, str], list[int]] = defaultdict(lambda: [0, 0])
    for group, label, fate in zip(legend.groups, labels, fates, strict=True):
        cell = counts[label.site, label.epoch, fate or ""]
        cell[0] += group.sources
        cell[1] += group.triggers
    rows = [
        Reports(site, epoch, fate or None, *cell)
        for (site, epoch, fate), cell in sorted(counts.items())
    ]
    return rows + [Reports(None, None, MALFORMED, *legend.malformed)] * any(legend.malformed)


def _token_totals(
    database: Database, widest: Query, used: Sequence[Labels], rows: int
) -> TokenTotals:
    total = f"sum(least(steps, {widest.cap_steps}) // {widest.coarsening})::DOUBLE"
    found = database.execute(
        f"""SELECT total, count(*) AS tokens FROM (
            SELECT {f"least({total}, 1)" if widest.first_measure == "people" else total} AS total
            FROM events JOIN token_numbers USING (key) JOIN groups USING (token_group)
            WHERE is_trigger AND labels IN (SELECT unnest($1::VARCHAR[])) GROUP BY key
        ) GROUP BY total""",
        [list(map(str, used))],
    ).fetchnumpy()
    return TokenTotals(np.asarray(found["total"]), rows, np.asarray(found["tokens"]))


def _lookback(query: Query, span_seconds: int, epochs: set[int]) -> int:
    """The query's range, or else as far as its timestamps or its tokens reach, in whole days."""
    since, until = query.time_range()
    if since is not None:
        hours = round(((until or time.time()) - since) / 3600)
        return max(-(-hours // 24), 1) * _DAY
    between = (max(epochs) - min(epochs) - 1) * EPOCH_SECONDS if epochs else 0
    return -(-max(span_seconds, between, 1) // _DAY) * _DAY


def _affordable(charged: Sequence[Budget], recurring: Recurrence | None) -> int:
    """The most epsilon to advise. If there is none now, the advice is for a fresh budget."""
    if recurring:
        return max(units_of(recurring.epsilon_from_now or recurring.epsilon), 1)
    return max(units_of(min(b.available for b in charged) or charged[-1].allowance), 1)
