"""One helper's process: start, serve, keep house, stop."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from pathlib import Path

import grpc

from helper.mpc.memory import keep_freed_memory
from helper.service.gate import CALLS_PER_CALLER, Gate
from helper.service.intake import Intake
from helper.service.locks import one_goes_first, sole_use
from helper.service.logs import configure_logs
from helper.service.opener import Opener
from helper.service.scheduling import let_running_threads_finish
from helper.service.settings import Settings
from helper.service.sizing import check_memory_limit, openers
from helper.service.state import HelperState
from helper.service.watching import Watch
from protos.errors import InvalidInput
from protos.rpc import SERVER_OPTIONS
from protos.v1.collector_pb2_grpc import add_CollectorServicer_to_server
from protos.v1.peer_pb2_grpc import add_PeerServicer_to_server

# A call holds a thread, made when needed. One caller can take only a part of them.
_THREADS = 8 * CALLS_PER_CALLER
_FETCH_SECONDS = 2
_WATCHDOG_SECONDS = 0.5
_CLEANING_SECONDS = 60

log = logging.getLogger(__name__)


def serve(directory: Path, stop: threading.Event, on_ready: Callable[[str], None]) -> None:
    """Serve until `stop` is set. `on_ready` gets the address once nothing is left to warm up."""
    keep_freed_memory()
    let_running_threads_finish()
    with sole_use(directory), closing(Opener(openers(Settings.load(directory)))) as opener:
        state = HelperState(directory)
        check_memory_limit(state.settings)
        configure_logs(state.settings.log_format)
        watch = Watch(state, directory)
        _load_kernels(directory / state.settings.network)
        from helper.service.collector_service import CollectorService
        from helper.service.peer_service import PeerService
        from helper.service.recovery import Recovery
        from helper.service.runner import Runner
        from helper.service.workers.pools import pool_of

        opener.wait_until_warm()
        recovery = Recovery(state)
        runner = Runner(state, recovery, pool_of(state))
        runner.end_interrupted_runs()
        server = grpc.server(
            ThreadPoolExecutor(_THREADS, "call"), interceptors=[Gate(state)], options=SERVER_OPTIONS
        )
        add_CollectorServicer_to_server(
            CollectorService(state, Intake(state, opener), runner, recovery), server
        )
        add_PeerServicer_to_server(PeerService(state, runner, recovery), server)
        watch.add_to(server)
        address = state.settings.listen or state.card.address
        try:
            server.add_secure_port(address, _credentials(state))
        except RuntimeError:
            raise InvalidInput(f"can't listen on {address}; is the port in use?") from None
        server.start()
        threading.Thread(target=_keep_house, args=(state, stop), daemon=True).start()
        recovery.start()
        watch.serving(True)
        on_ready(address)
        while not stop.wait(_WATCHDOG_SECONDS):
            runner.check_deadlines()
        watch.serving(False)
        if runner.drain(state.settings.drain_seconds):
            time.sleep(_FETCH_SECONDS)  # for the collector to fetch the outcome
        server.stop(_FETCH_SECONDS).wait()


def _load_kernels(network_file: Path) -> None:
    """Of helpers that start together from one network file, one compiles for all."""
    import_module("numba")
    with one_goes_first(network_file):
        import_module("helper.attribution.jobs")


def _credentials(state: HelperState) -> grpc.ServerCredentials:
    """Each new connection gets the certificate, and the list of callers, of that moment."""

    def read() -> tuple[tuple[bytes, bytes], bytes]:
        state.reload()
        authorities = [card.certificate_authority.encode() for card in state.network.helpers]
        trusted = b"\n".join([*authorities, *state.collectors.certificates().values()])
        return state.keyring.tls_pair(), trusted

    current = read()

    def configuration_if_changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal current
        previous, current = current, read()
        return None if current == previous else configuration()

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([current[0]], current[1])

    return grpc.dynamic_ssl_server_credentials(
        configuration(),
        configuration_if_changed,  # type: ignore[arg-type]  # None is gRPC's "no change"
        require_client_authentication=True,
    )


def _keep_house(state: HelperState, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            state.delete_expired()
        except Exception:
            log.exception("could not delete what has expired")
        stop.wait(_CLEANING_SECONDS)
