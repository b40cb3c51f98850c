"""The helper's Prometheus metrics, and the HTTP listener for them and for probes.

Everything here is public to the helper anyway. No label takes its value from a caller.
"""

import logging
import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from protos.errors import InvalidInput, IpaError

log = logging.getLogger(__name__)

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"ipa_{name}", meaning, labels, registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"ipa_{name}", meaning, labels, registry=REGISTRY)


BUILD = _gauge("build_info", "Always 1.", "release", "protocol")
READY = _gauge("ready", "1 while the helper takes queries.")
NETWORK_SERIAL = _gauge("network_serial", "The serial of the network file in use.")
CERTIFICATE_EXPIRY = _gauge(
    "certificate_expiry_timestamp_seconds", "When a certificate expires.", "certificate"
)
DISK_FREE = _gauge("disk_free_bytes", "Free space for the helper's folder.")
OPEN_QUERIES = _gauge("open_queries", "Queries that have not ended.", "phase")
ENDED_QUERIES = _counter("queries_ended", "Queries that ended, as done or by error.", "outcome")
REFUSED_CALLS = _counter("refused_calls", "Calls that ended with an error.", "kind")
REPORTS = _counter("reports", "Reports in finished queries.")
DROPPED_TOKENS = _counter(
    "dropped_tokens", "Tokens dropped from finished queries, by claimant.", "helper", "reason"
)
STAGE_SECONDS = _counter("stage_seconds", "Wall time of finished queries.", "stage")
SENT_BYTES = _counter("peer_sent_bytes", "Payload sent to peers in finished queries.")

# A series that appears only with its first event shows no increase, and would fire no alert.
ENDED_QUERIES.labels("done")
for _kind in (IpaError.kind, *(error.kind for error in IpaError.__subclasses__())):
    ENDED_QUERIES.labels(_kind)
    REFUSED_CALLS.labels(_kind)


def note_refusal(error: IpaError, peer: str) -> None:
    REFUSED_CALLS.labels(error.kind).inc()
    log.info("call refused", extra={"kind": error.kind, "cause": str(error)[:640], "peer": peer})


def listen(address: str, is_ready: Callable[[], bool]) -> str:
    """Serve /metrics, /livez and /readyz until the process ends. Returns the bound address."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path not in ("/metrics", "/livez", "/readyz"):
                self.send_error(HTTPStatus.NOT_FOUND)
            elif path == "/readyz" and not is_ready():
                self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
            else:
                body = generate_latest(REGISTRY) if path == "/metrics" else b"ok\n"
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if address.startswith("[") else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, request: object, client_address: object) -> None:
            log.warning("could not answer a scrape or probe", exc_info=True)

    host, _, port = address.rpartition(":")
    try:
        server = Server((host.strip("[]"), int(port)), Handler)
    except (OSError, OverflowError) as error:
        raise InvalidInput(
            f"can't serve metrics on {address} ({error}); set metrics_listen to a free address"
        ) from None
    threading.Thread(target=server.serve_forever, args=(60,), name="metrics", daemon=True).start()
    return f"{host}:{server.server_address[1]}"
