"""Admission: what the three helpers settle before they compute on a query.

Each helper heard the query from the collector alone, so they first agree that they heard the
same. They then drop every token that failed anywhere, apply the rules to the reports that are
left, reserve the budget, and agree on the outcome. Only public facts are sent.
"""

from dataclasses import dataclass
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from helper.attribution.screen import screen_tokens
from helper.mpc.session import Session
from helper.service import rules
from helper.service.link_tables import Screening
from helper.service.queries import Query
from helper.service.state import HelperState
from helper.service.token_store import Names, places_in
from protos.drops import reason_name
from protos.errors import UploadAgain
from protos.payload import SharePair
from protos.report_list import ReportList
from protos.v1 import collector_pb2 as pb


@dataclass(frozen=True)
class Admission:
    digest: bytes
    epochs: list[int]
    drops: list[pb.Drop]


def agree_on_request(session: Session, query: Query, run_id: str, link_id: str) -> bytes:
    """The request holds the parameters, the groups, and the digest that the uploaded names and
    reports were checked against."""
    digest = sha256(f"ipa-request-1 {run_id} {link_id}\n".encode() + query.serialized_request)
    session.agree("the query's parameters, reports and link table", digest.digest())
    return digest.digest()


def screen(
    session: Session, state: HelperState, query: Query, reports: ReportList, unopened: Names
) -> tuple[Screening, SharePair, NDArray[np.uint32]]:
    """Returns what is kept, the kept tokens' match keys, and each kept report's index in them."""
    match_keys, own_reasons = _look_up(state, query, reports, unopened)
    verdicts = screen_tokens(session, match_keys, own_reasons)
    kept_tokens = verdicts.max(axis=0) == 0
    indexes = reports.token_indexes
    if kept_tokens.all():
        counts = rules.Groups(reports.groups).counts
        kept = np.ones(len(indexes), np.bool_)
        return Screening(verdicts, kept, reports.is_trigger, counts), match_keys, indexes
    kept = kept_tokens[indexes]
    screening = Screening(verdicts, kept, reports.is_trigger[kept], reports.count_by_group(kept))
    new_indexes = np.cumsum(kept_tokens, dtype=np.uint32) - np.uint32(1)
    return screening, match_keys[kept_tokens], new_indexes[indexes[kept]]


def admit(
    session: Session, state: HelperState, query: Query, request_digest: bytes, screening: Screening
) -> Admission:
    """Returns once all three helpers have reserved the budget for the same kept reports."""
    parameters, groups = query.parameters, rules.Groups(query.request.groups)
    collector = state.collectors.named(query.collector)
    drops = _drops(screening.verdicts)
    claims = (
        f"{reason_name(drop.reason)} ({len(drop.token_indexes):,} tokens at "
        f"{state.network.helpers[drop.helper].origin})"
        for drop in drops
    )
    rules.check_standing(state, collector, parameters)
    rules.check_drops(parameters, groups, screening.kept_counts, claims)
    rules.check_fan_out(parameters.site, groups, screening.kept_counts)
    epochs = groups.epochs(screening.kept_counts)
    state.queries.reserve(query, collector, epochs)

    digest = sha256(request_digest)
    for array in screening.arrays().values():
        digest.update(np.ascontiguousarray(array).reshape(-1).data)
    session.agree("the kept reports", digest.digest())
    return Admission(digest.digest(), epochs, drops)


def _look_up(
    state: HelperState, query: Query, reports: ReportList, unopened: Names
) -> tuple[SharePair, NDArray[np.uint8]]:
    """This helper's shares of each token's match key, and its own reason to drop it, or 0."""
    groups = rules.Groups(reports.groups)
    by_group = rules.label_reasons(state, groups.labels, query.parameters.provider)
    reasons = np.repeat(np.array(by_group, np.uint8), groups.tokens)
    left, right = np.zeros((2, len(reports.names), 1), np.uint64)
    stop = 0
    for labels, size, reason in zip(groups.labels, groups.tokens, by_group, strict=True):
        rows = slice(stop, stop := stop + size)
        if reason:
            continue
        names = reports.names[rows]
        found, shares = state.tokens.find(query.collector, labels, names)
        if not places_in(unopened, names[~found])[1].all():
            raise UploadAgain(f"some tokens of {labels.site} are not here; send them again")
        left[rows, 0], right[rows, 0] = shares.T
        reasons[rows][~found] = pb.DROP_REASON_NOT_DECRYPTABLE
    return SharePair(left, right), reasons


def _drops(verdicts: NDArray[np.uint8]) -> list[pb.Drop]:
    return [
        pb.Drop(
            helper=helper, reason=reason, token_indexes=np.flatnonzero(claimed == reason).tolist()
        )
        for helper, claimed in enumerate(verdicts)
        for reason in np.unique(claimed[claimed > 0]).tolist()
    ]
