"""One helper's process: start, serve, keep house, stop."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from pathlib import Path

import grpc

from helper.mpc.memory import keep_freed_memory
from helper.service.intake import Intake
from helper.service.locks import one_goes_first, sole_use
from helper.service.opener import Opener
from helper.service.state import HelperState
from protos.errors import InvalidInput
from protos.rpc import KEEPALIVE_MILLISECONDS, KEEPALIVE_OPTIONS
from protos.v1.collector_pb2_grpc import add_CollectorServicer_to_server
from protos.v1.peer_pb2_grpc import add_PeerServicer_to_server

# Calls that wait for a status hold a thread each, and must leave some for the peers.
_THREADS = 512
_WATCHDOG_SECONDS = 0.5
_CLEANING_SECONDS = 60
_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MILLISECONDS // 2),
    ("grpc.keepalive_permit_without_calls", 1),
    *KEEPALIVE_OPTIONS,
)

log = logging.getLogger(__name__)


def serve(directory: Path, stop: threading.Event, on_ready: Callable[[str], None]) -> None:
    """Serve until `stop` is set. `on_ready` gets the address once nothing is left to warm up."""
    keep_freed_memory()
    with sole_use(directory), closing(Opener()) as opener:
        state = HelperState(directory)
        state.end_interrupted_runs()
        _load_kernels(directory / state.settings.network)
        from helper.service.collector_service import CollectorService
        from helper.service.peer_service import PeerService
        from helper.service.runner import Runner

        opener.wait_until_warm()
        runner = Runner(state)
        server = grpc.server(ThreadPoolExecutor(_THREADS, "call"), options=_OPTIONS)
        add_CollectorServicer_to_server(
            CollectorService(state, Intake(state, opener), runner), server
        )
        add_PeerServicer_to_server(PeerService(state, runner), server)
        address = state.settings.listen or state.card.address
        try:
            server.add_secure_port(address, _credentials(state))
        except RuntimeError:
            raise InvalidInput(f"can't listen on {address}; is the port in use?") from None
        server.start()
        threading.Thread(target=_keep_house, args=(state, stop), daemon=True).start()
        on_ready(address)
        while not stop.wait(_WATCHDOG_SECONDS):
            runner.check_deadlines()
        server.stop(None)


def _load_kernels(network_file: Path) -> None:
    """Of helpers that start together from one network file, one compiles for all."""
    import_module("numba")
    with one_goes_first(network_file):
        import_module("helper.attribution.query")


def _credentials(state: HelperState) -> grpc.ServerCredentials:
    authorities = [card.certificate_authority.encode() for card in state.network.helpers]
    trusted = b"\n".join(authorities + state.collectors.certificates())
    return grpc.ssl_server_credentials(
        [state.keyring.tls_pair()], trusted, require_client_auth=True
    )


def _keep_house(state: HelperState, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            state.delete_expired()
        except Exception:
            log.exception("could not delete what has expired")
        stop.wait(_CLEANING_SECONDS)
