"""The rules that a query must meet, from public facts alone.

Until a token opens, its labels are only the collector's claim. So the rules bind the reports
that are kept, and a query is refused in advance only if no drops within its limit could save it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from helper.service.collectors import Collector
from helper.service.sizing import Size
from helper.service.state import HelperState
from protos.drops import reason_name
from protos.errors import InvalidInput, TooManyDropped, WrongFanOut
from protos.parameters import QueryParameters, check_limit
from protos.token import DEVICE_PROVIDER, Labels
from protos.v1 import collector_pb2 as pb

Counts = NDArray[np.int64]  # (groups, 2): sources and triggers
Reason: TypeAlias = pb.DropReason.ValueType
MAX_GROUPS = 2**16
_TYPES = ("sources", "triggers")


class Groups:
    """A query's token groups: their labels, and the reports that carry them."""

    def __init__(self, groups: Sequence[pb.TokenGroup]) -> None:
        self.labels = [Labels.parse(group.labels) for group in groups]
        self.tokens = np.array([group.tokens for group in groups], np.int64)
        self.counts = np.array([[g.sources, g.triggers] for g in groups], np.int64).reshape(-1, 2)

    def present(self, counts: Counts) -> list[Labels]:
        return [self.labels[group] for group in np.flatnonzero(counts.any(axis=1))]

    def epochs(self, counts: Counts) -> list[int]:
        return sorted({labels.epoch for labels in self.present(counts)})


def label_reasons(state: HelperState, groups: Iterable[Labels], provider: str) -> list[Reason]:
    """For each group, 0 or the DropReason that follows from its labels alone."""
    retained = state.retained_epochs()

    def reason(labels: Labels) -> Reason:
        if labels.provider != provider or not _is_approved(state, provider):
            return pb.DROP_REASON_WRONG_PROVIDER
        if labels.epoch >= retained.stop:
            return pb.DROP_REASON_FUTURE_EPOCH
        if labels.epoch < retained.start:
            return pb.DROP_REASON_EXPIRED_EPOCH
        if labels.key_ids[state.position] not in state.sealing_keys:
            return pb.DROP_REASON_UNKNOWN_KEY
        return pb.DROP_REASON_UNSPECIFIED

    return [reason(labels) for labels in groups]


def check_standing(state: HelperState, collector: Collector, parameters: QueryParameters) -> None:
    collector.check_acts_for(parameters.site)
    if not _is_approved(state, parameters.provider):
        raise InvalidInput(f"this network has not approved the provider {parameters.provider}")


def check_drops(
    parameters: QueryParameters, groups: Groups, kept: Counts, reasons: Iterable[str]
) -> None:
    dropped = groups.counts - kept
    for column, limit in enumerate(_drop_limits(parameters)):
        if dropped[:, column].sum() > limit:
            by_site: Counter[str] = Counter()
            for labels, count in zip(groups.labels, dropped[:, column].tolist(), strict=True):
                by_site[labels.site] += count
            sites = (f"{count:,} of {site}" for site, count in (+by_site).most_common(3))
            raise TooManyDropped(
                f"{by_site.total():,} of {groups.counts[:, column].sum():,} {_TYPES[column]} were "
                f"dropped ({', '.join(sites)}) and the query accepts {limit:,}. Reasons: "
                f"{', '.join(reasons)}. Nothing was spent; fix the reports or raise --max-dropped"
            )


def check_fan_out(site: str, groups: Groups, kept: Counts, spare: Counts | int = 0) -> None:
    """All sources or all triggers must be the site's own, but for `spare` that may yet drop."""
    is_foreign = np.array([labels.site != site for labels in groups.labels], np.bool_)
    foreign = kept * is_foreign[:, None]
    if (foreign.sum(axis=0) > spare).all():
        source, trigger = (groups.labels[group].site for group in foreign.argmax(axis=0))
        raise WrongFanOut(
            f"wrong fan-out: all sources or all triggers must come from {site}, the site that "
            f"pays, but there are sources from {source} and triggers from {trigger}"
        )


def refuse_if_hopeless(
    state: HelperState, collector: Collector, request: pb.CreateQueryRequest, *, if_all_open: bool
) -> None:
    """Refuse a query that could only end in a refusal, or that would if all its tokens opened."""
    if request.network_id != state.network.id:
        raise InvalidInput(
            f"this helper is of network {state.network.id}, not {request.network_id[:64]!r}"
        )
    if len(request.list_digest) != 32:
        raise InvalidInput("the report list's digest must have 32 bytes")
    check_limit("token groups", len(request.groups), MAX_GROUPS)
    parameters, groups = QueryParameters.from_proto(request.parameters), Groups(request.groups)
    check_standing(state, collector, parameters)
    check_limit("breakdowns", parameters.rows, state.settings.limits.breakdowns)
    parameters.check_totals_fit(int(groups.counts[:, 1].sum()))
    check_limit("reports", int(groups.counts.sum()), state.settings.limits.reports)
    check_limit("tokens", int(groups.tokens.sum()), state.settings.limits.reports)
    Size.of(request).shards_wanted(state.settings)
    if len(set(groups.labels)) < len(groups.labels):
        raise InvalidInput("two token groups have the same labels")

    reasons = np.array(label_reasons(state, groups.labels, parameters.provider), np.uint8)
    kept = groups.counts * (reasons == 0)[:, None]
    check_drops(parameters, groups, kept, map(reason_name, np.unique(reasons[reasons > 0])))
    spare = _drop_limits(parameters) - (groups.counts - kept).sum(axis=0)
    if if_all_open:
        spare[:] = 0
    check_fan_out(parameters.site, groups, kept, spare)

    refusals = {
        epoch: refusal
        for epoch in groups.epochs(kept)
        if (refusal := state.ledger.balance(collector, parameters.site, epoch).refusal(parameters))
    }
    unpaid = np.array([labels.epoch in refusals for labels in groups.labels], np.bool_)
    if (kept[unpaid].sum(axis=0) > spare).any():
        raise refusals[min(refusals)]


def _drop_limits(parameters: QueryParameters) -> Counts:
    return np.array([parameters.max_dropped_sources, parameters.max_dropped_triggers], np.int64)


def _is_approved(state: HelperState, provider: str) -> bool:
    return provider == DEVICE_PROVIDER or provider in state.network.providers
