"""What an operator sees of a running helper: health, metrics, logs and the record of queries."""

import logging
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import grpc
from cryptography import x509

from helper.service import metrics
from helper.service.health import add_health
from helper.service.logs import running_query
from helper.service.peer_links import PROTOCOL_VERSION
from helper.service.probe import RELEASE
from helper.service.queries import Phase, Query
from helper.service.query_record import QueryRecord
from helper.service.state import HelperState
from protos.drops import reason_name
from protos.v1 import collector_pb2 as pb

_ENDED = (Phase.RELEASED, Phase.FAILED)

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, state: HelperState, directory: Path) -> None:
        self._state = state
        self._record = QueryRecord(directory)
        self._ready = False
        self._set_health: Callable[[bool], None] = lambda _: None
        state.queries.listeners.append(self._phase_changed)

        metrics.BUILD.labels(RELEASE, PROTOCOL_VERSION).set(1)
        metrics.READY.set_function(lambda: self._ready)
        metrics.NETWORK_SERIAL.set_function(lambda: state.network.serial)
        metrics.DISK_FREE.set_function(lambda: shutil.disk_usage(directory).free)
        for phase in set(Phase).difference(_ENDED):
            metrics.OPEN_QUERIES.labels(phase.name.lower()).set_function(
                partial(self._count, phase)
            )
        metrics.CERTIFICATE_EXPIRY.labels("tls").set_function(
            lambda: _expiry(state.keyring.tls_pair()[1])
        )
        metrics.CERTIFICATE_EXPIRY.labels("authority").set_function(
            lambda: _expiry(state.card.certificate_authority.encode())
        )
        if state.settings.metrics_listen:
            address = metrics.listen(state.settings.metrics_listen, lambda: self._ready)
            log.info("serving metrics", extra={"address": address})

    def add_to(self, server: grpc.Server) -> None:
        self._set_health = add_health(server)

    def serving(self, ready: bool) -> None:
        self._ready = ready
        self._set_health(ready)
        fields = {"origin": self._state.card.origin, "release": RELEASE}
        log.info("ready" if ready else "draining", extra=fields)

    def _count(self, phase: Phase) -> int:
        return len(self._state.queries.ids(phase, phase))

    def _phase_changed(self, query: Query) -> None:
        fields = {"query_id": query.id, "collector": query.collector, "site": query.parameters.site}
        if failure := query.failure:
            fields |= {"kind": failure.kind, "cause": str(failure)}
        level = logging.WARNING if failure else logging.INFO
        log.log(level, "query %s", query.phase.name.lower(), extra=fields)
        if query.phase == Phase.RUNNING:
            running_query.set(query.id)
            self._record.append(query, self._state.clock(), None)  # no record, no run
        elif query.phase in _ENDED:
            try:
                self._ended(query)
            except Exception:
                log.exception("could not record a query's end", extra={"query_id": query.id})
            running_query.set(None)

    def _ended(self, query: Query) -> None:
        metrics.ENDED_QUERIES.labels(query.failure.kind if query.failure else "done").inc()
        result = None
        if query.phase == Phase.RELEASED:
            result = pb.QueryResult.FromString(self._state.queries.result(query))
            metrics.REPORTS.inc(query.reports)
            metrics.SENT_BYTES.inc(result.cost.bytes_sent)
            for stage in ("decrypt", "link", "query"):
                seconds = getattr(result.cost, f"{stage}_seconds")
                metrics.STAGE_SECONDS.labels(stage).inc(max(seconds, 0))
            for drop in result.drops:
                reason = reason_name(drop.reason)
                metrics.DROPPED_TOKENS.labels(drop.helper, reason).inc(len(drop.token_indexes))
        self._record.append(query, self._state.clock(), result)


def _expiry(pem: bytes) -> float:
    return x509.load_pem_x509_certificate(pem).not_valid_after_utc.timestamp()
