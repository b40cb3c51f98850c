"""One run of one query, from admission to release, over any links."""

import time

from helper.attribution.link import link
from helper.attribution.query import run_query
from helper.mpc.link import Link
from helper.mpc.memory import release_memory
from helper.mpc.session import Session
from helper.service import admission
from helper.service.admission import Admission
from helper.service.link_tables import Screening
from helper.service.queries import Query
from helper.service.release import release
from helper.service.state import HelperState
from protos.epochs import EPOCH_SECONDS, MAX_EPOCH
from protos.errors import VerificationFailed
from protos.payload import SharePair
from protos.v1 import collector_pb2 as pb


def execute(state: HelperState, query_id: str, run_id: str, left: Link, right: Link) -> None:
    def progress(stage: str, fraction: float) -> None:
        state.queries.report_progress(query_id, stage, fraction)

    state.queries.run(query_id, run_id)
    progress("admit", 0)
    query = state.queries.get(query_id)
    upload = state.spool.of(query)
    started = time.perf_counter() - (upload.working.seconds - upload.opening.seconds)
    link_id = upload.submission().link_id
    session = Session.start(state.position, left, right, bytes.fromhex(query_id + run_id))
    request_digest = admission.agree_on_request(session, query, run_id, link_id)

    if link_id:
        screening, table = state.link_tables.load(query, link_id)
        admitted = admission.admit(session, state, query, request_digest, screening)
        linked = started
    else:
        screening, match_keys, indexes = admission.screen(
            session, state, query, upload.report_list(), upload.unopened()
        )
        admitted = admission.admit(session, state, query, request_digest, screening)
        release_memory()  # what the upload freed is too scattered to reuse
        table = link(session, match_keys, indexes, progress)
        del match_keys, indexes
        link_id = _keep(state, query, admitted, screening, table)
        linked = time.perf_counter()

    payload = upload.payload()
    if admitted.drops:
        payload = payload[screening.kept]
    try:
        totals = run_query(
            session, query.parameters, table, screening.is_trigger, payload, progress
        )
    except VerificationFailed:
        state.link_tables.delete(link_id)  # in case it is the table that is wrong
        raise

    result = pb.QueryResult(
        digest=admitted.digest,
        left_share=totals.left.astype("<u8").tobytes(),
        right_share=totals.right.astype("<u8").tobytes(),
        drops=admitted.drops,
        charged_epochs=admitted.epochs,
        cost=pb.Cost(
            decrypt_seconds=upload.opening.seconds,
            link_seconds=linked - started,
            query_seconds=time.perf_counter() - linked,
            bytes_sent=session.traffic.bytes_sent,
            rounds=session.traffic.rounds,
        ),
    )
    progress("release", 0)
    release(session, state, query_id, run_id, result)


def _keep(
    state: HelperState, query: Query, admitted: Admission, screening: Screening, table: SharePair
) -> str:
    link_id = admitted.digest[:16].hex()
    expires = state.clock() + state.settings.limits.link_table_seconds
    if any(drop.reason == pb.DROP_REASON_FUTURE_EPOCH for drop in admitted.drops):
        # Those reports may be good in the next epoch.
        expires = min(expires, state.retained_epochs().stop * EPOCH_SECONDS)
    oldest_epoch = min(admitted.epochs, default=MAX_EPOCH)
    state.link_tables.save(query, link_id, screening, table, expires, oldest_epoch)
    return link_id
