"""A worker in a process of its own. It serves its lanes on its own port, with its helper's
certificate, to the other two helpers alone."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from typing import Any

import grpc

from helper.mpc.memory import release_memory
from helper.mpc.parking import Depot
from helper.mpc.worker import Worker
from helper.service.callers import caller_certificate, position_among
from helper.service.failures import answering, explained
from helper.service.logs import configure_logs
from helper.service.peer_links import Links, Parties, PeerLink, check_version
from protos.errors import InvalidInput
from protos.rpc import SERVER_OPTIONS
from protos.v1 import peer_pb2 as pb

_WATCHDOG_SECONDS = 0.5
_REQUEST_BYTES = 4096


@dataclass(frozen=True)
class Order:
    parties: Parties
    own_lanes: Sequence[int]
    lanes: int
    depot: Depot
    spills: bool
    listen: str
    patience: float
    log_format: str


class Lanes:
    """A worker with its links. Lane n of a crew is lane n + 1 on the wire."""

    def __init__(self, links: Links, own_lanes: Sequence[int], depot: Depot, spills: bool) -> None:
        self._pairs: dict[int, tuple[PeerLink, PeerLink]] = {n: links.add(n + 1) for n in own_lanes}
        self.worker = Worker(self._pairs, depot, spills)

    def connect(self, addresses: Mapping[int, Sequence[str]]) -> None:
        for lane, pair in self._pairs.items():
            for link, address in zip(pair, addresses[lane], strict=True):
                link.connect(address, lanes_here=len(self._pairs))


class Station:
    """Takes one run after another. Everything is called through `call`."""

    def call(self, method: str, *arguments: Any) -> Any:
        """An error is returned, stripped of anything that could quote a share."""
        try:
            owner = self._lanes.worker if method in ("begin", "turn") else self
            return getattr(owner, method)(*arguments)
        except Exception as error:
            return copy(explained(error))

    def ready(self) -> None:
        """Answers once the kernels are loaded."""

    def open(self, order: Order) -> int:
        """Returns the port."""
        configure_logs(order.log_format)
        self._links, self._closed = Links(order.parties), threading.Event()
        self._links.lanes = order.lanes
        self._lanes = Lanes(self._links, order.own_lanes, order.depot, order.spills)
        self._server, port = _serve(self._links, order)
        watched = self._links, order.patience, self._closed
        threading.Thread(target=_watch, args=watched, daemon=True).start()
        return port

    def connect(self, addresses: Mapping[int, Sequence[str]]) -> None:
        self._lanes.connect(addresses)

    def close(self) -> None:
        self._closed.set()
        self._links.close()
        self._server.stop(None).wait()
        del self._links, self._lanes, self._server
        release_memory()


def _watch(links: Links, patience: float, closed: threading.Event) -> None:
    while not closed.wait(_WATCHDOG_SECONDS):
        links.check_deadlines(patience)


def _serve(links: Links, order: Order) -> tuple[grpc.Server, int]:
    peers = order.parties.peers

    def listen(request: pb.ListenRequest, context: grpc.ServicerContext) -> Iterator[pb.Frame]:
        with answering(context):
            peer = position_among(caller_certificate(context), peers)
            check_version(request.protocol_version)
            yield from links.frames_for(peer, request)

    handler = grpc.unary_stream_rpc_method_handler(
        listen, pb.ListenRequest.FromString, pb.Frame.SerializeToString
    )
    service = pb.DESCRIPTOR.services_by_name["Peer"].full_name
    calls = 4 * len(order.own_lanes)  # two for each lane, and as many to refuse
    server = grpc.server(
        ThreadPoolExecutor(calls, "lane"),
        [grpc.method_handlers_generic_handler(service, {"Listen": handler})],
        options=[*SERVER_OPTIONS, ("grpc.max_receive_message_length", _REQUEST_BYTES)],
        maximum_concurrent_rpcs=calls,
    )
    trusted = "\n".join(card.certificate_authority for card in peers.values()).encode()
    credentials = grpc.ssl_server_credentials([order.parties.tls_pair], trusted, True)
    try:
        port = server.add_secure_port(order.listen, credentials)
    except RuntimeError:
        raise InvalidInput(
            f"a worker can't listen on {order.listen}; is the port in use?"
        ) from None
    server.start()
    return server, port
