"""One run of one query, from admission to release, over any links."""

import logging
import time
from collections.abc import Iterable
from contextlib import nullcontext

from helper.attribution.jobs import link_in_shards, query_in_shards
from helper.mpc.crew import Crew
from helper.mpc.link import Link
from helper.mpc.memory import release_memory
from helper.mpc.session import Session
from helper.mpc.shards import even_parts
from helper.service import admission
from helper.service.admission import Admission
from helper.service.link_tables import Screening
from helper.service.queries import Query
from helper.service.release import release
from helper.service.sharding import Hire, agree_on_sharding
from helper.service.sizing import Size
from helper.service.state import HelperState
from protos.epochs import EPOCH_SECONDS, MAX_EPOCH
from protos.errors import VerificationFailed
from protos.payload import SharePair
from protos.v1 import collector_pb2 as pb

log = logging.getLogger(__name__)


def execute(
    state: HelperState, query_id: str, run_id: str, left: Link, right: Link, hire: Hire
) -> None:
    def progress(stage: str, fraction: float) -> None:
        state.queries.report_progress(query_id, stage, fraction)

    state.queries.run(query_id, run_id)
    progress("admit", 0)
    query = state.queries.get(query_id)
    upload = state.spool.of(query)
    linked = started = time.perf_counter() - (upload.working.seconds - upload.opening.seconds)
    link_id = upload.submission().link_id
    session = Session.start(state.position, left, right, bytes.fromhex(query_id + run_id))
    state.round_trip_milliseconds = session.costs.round_trip_milliseconds
    request_digest = admission.agree_on_request(session, query, run_id, link_id)
    sharding = agree_on_sharding(session, state.settings, Size.of(query.request))

    if link_id:
        screening = state.link_tables.screening(query, link_id)
    else:
        screening, match_keys, indexes = admission.screen(
            session, state, query, upload.report_list(), upload.unopened()
        )
        release_memory()  # what the upload freed is too scattered to reuse
    admitted = admission.admit(session, state, query, request_digest, screening)
    sizes = [rows.stop - rows.start for rows in even_parts(screening.reports, sharding.shards)]

    with hire(session, sharding) if sharding.shards > 1 else nullcontext(Crew(session)) as crew:
        if link_id:
            table: Iterable[SharePair] = state.link_tables.parts(link_id, sizes)
        else:
            table = link_in_shards(crew, match_keys, indexes, progress)
            del match_keys, indexes
            link_id = _keep(state, query, admitted, screening, table)
            linked = time.perf_counter()
        payload = upload.payload(screening.kept, sizes)
        try:
            totals = query_in_shards(
                crew, query.parameters, table, screening.is_trigger, payload, progress
            )
        except VerificationFailed:
            state.link_tables.delete(link_id)  # in case it is the table that is wrong
            raise
    if sharding.shards > 1:
        log.info("ran in shards", extra={"cpu_seconds": crew.cpu_seconds, "bytes": crew.bytes_sent})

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
    state: HelperState,
    query: Query,
    admitted: Admission,
    screening: Screening,
    table: Iterable[SharePair],
) -> str:
    link_id = admitted.digest[:16].hex()
    expires = state.clock() + state.settings.limits.link_table_seconds
    if any(drop.reason == pb.DROP_REASON_FUTURE_EPOCH for drop in admitted.drops):
        # Those reports may be good in the next epoch.
        expires = min(expires, state.retained_epochs().stop * EPOCH_SECONDS)
    oldest_epoch = min(admitted.epochs, default=MAX_EPOCH)
    state.link_tables.save(query, link_id, screening, table, expires, oldest_epoch)
    return link_id
