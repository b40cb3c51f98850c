"""Links to the other two helpers over gRPC, for one run.

Each direction is a server stream that its receiver opens. The computing thread reads its stream
itself, with no thread in between; it sends by queueing, for the handler of the neighbour's call.
Every run makes its own connections, so none is left idle for a middlebox to forget.
"""

import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import grpc
import grpc.experimental

from helper.mpc.link import Frame
from helper.service.state import HelperState
from protos.errors import (
    HelperUnavailable,
    IncompatibleVersion,
    InvalidInput,
    IpaError,
    UnknownQuery,
    VerificationFailed,
)
from protos.network import HelperCard
from protos.rpc import error_from_call, open_channel
from protos.v1 import peer_pb2 as pb
from protos.v1.peer_pb2_grpc import PeerStub

PROTOCOL_VERSION = 1
CALL_SECONDS = 10
OWN_LANE = 0  # shards use those after it
# A fixed window: wide enough for a distant peer from the first message, and a bound on what a peer
# can make this process hold. Its lanes share it.
_WINDOW_BYTES = 16 << 20
_MOST_PATIENCES = 8

_CHANNEL_OPTIONS = (
    (grpc.experimental.ChannelOptions.SingleThreadedUnaryStream, 1),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.max_frame_size", 1 << 20),
    ("grpc.enable_retries", 0),
)


def check_version(theirs: int) -> None:
    if theirs != PROTOCOL_VERSION:
        raise IncompatibleVersion(
            f"this helper speaks protocol {PROTOCOL_VERSION} and its caller speaks {theirs}; "
            "upgrade the older one"
        )


def peer_card(state: HelperState, position: int) -> HelperCard:
    """A peer's card, with the address at which this helper reaches it."""
    card = state.network.helpers[position]
    address = state.settings.peer_addresses.get(card.origin, card.address)
    return card.model_copy(update={"address": address})


def peer_channel(state: HelperState, card: HelperCard) -> grpc.Channel:
    return _channel(card, state.keyring.tls_pair(), _WINDOW_BYTES)


def _channel(card: HelperCard, tls_pair: tuple[bytes, bytes], window_bytes: int) -> grpc.Channel:
    window = "grpc.http2.lookahead_bytes", window_bytes
    return open_channel(card, *tls_pair, [*_CHANNEL_OPTIONS, window])


@contextmanager
def calling(state: HelperState, position: int) -> Iterator[PeerStub]:
    """For calls outside a run. One that fails raises an IpaError."""
    card = peer_card(state, position)
    with peer_channel(state, card) as channel:
        try:
            yield PeerStub(channel)
        except grpc.RpcError as failure:
            raise error_from_call(failure, card) from None


@dataclass(frozen=True)
class Parties:
    """All that a process needs to make a run's links."""

    query_id: str
    run_id: str
    peers: Mapping[int, HelperCard]  # by position: the left, then the right
    tls_pair: tuple[bytes, bytes] = field(repr=False)

    @classmethod
    def of(cls, state: HelperState, query_id: str, run_id: str) -> Self:
        peers = {peer: peer_card(state, peer) for peer in state.peers}
        return cls(query_id, run_id, peers, state.keyring.tls_pair())


class PeerLink:
    def __init__(self, parties: Parties, peer: int, lane: int) -> None:
        self.card = parties.peers[peer]
        self.name = f"helper {self.card.origin}"
        self._tls_pair = parties.tls_pair
        self._window_bytes = _WINDOW_BYTES
        self._waiting_since: float | None = None
        self._channel: grpc.Channel | None = None
        self._listen = pb.ListenRequest(
            protocol_version=PROTOCOL_VERSION,
            query_id=parties.query_id,
            run_id=parties.run_id,
            lane=lane,
        )
        self._incoming: Iterator[pb.Frame] = iter(())
        self._outgoing: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()
        self._listener = threading.Lock()
        self._failure: IpaError | None = None

    @cached_property
    def stub(self) -> PeerStub:
        self._channel = _channel(self.card, self._tls_pair, self._window_bytes)
        stub = PeerStub(self._channel)
        self._check_unbroken()  # a break that came just now found no channel to close
        return stub

    def connect(self, address: str | None = None, lanes_here: int = 1) -> None:
        """To the peer itself, or to one of its workers, which has the same certificate."""
        self.card = self.card.model_copy(update={"address": address or self.card.address})
        self._window_bytes //= lanes_here
        stub = self.stub
        with suppress(ValueError):  # already broken off, as the first use will say
            self._incoming = stub.Listen(self._listen)

    def send(self, frame: Frame) -> None:
        self._check_unbroken()
        self._outgoing.put(frame)

    def receive(self) -> Frame:
        self._waiting_since = time.monotonic()
        try:
            frame = next(self._incoming)
        except grpc.RpcError as failure:
            self._check_unbroken()
            raise error_from_call(failure, self.card) from None
        except (StopIteration, ValueError):
            self._check_unbroken()
            raise VerificationFailed(f"{self.name} left the run early") from None
        finally:
            self._waiting_since = None
        return Frame(frame.step, frame.payload)

    def frames_to_send(self) -> Iterator[pb.Frame]:
        """The answer to the neighbour's Listen call. It ends with the run's failure, if any."""
        if not self._listener.acquire(blocking=False):
            raise InvalidInput("this link already has its listener")
        while (frame := self._outgoing.get()) is not None and not self._failure:
            yield pb.Frame(step=frame.step, payload=frame.payload)
        self._check_unbroken()

    def break_off(self, failure: IpaError) -> None:
        """From any thread: wake and fail the computation here, and tell the neighbour why."""
        self._failure = self._failure or copy(failure)
        self._hang_up()

    def close(self) -> None:
        """From the computing thread. Frames that are queued still go out, unless it failed."""
        self._hang_up()
        # gRPC frees a call that is read without a thread only once its last event is taken.
        with suppress(grpc.RpcError, ValueError):
            for _ in self._incoming:
                pass
        if self._failure:
            self._outgoing = queue.SimpleQueue()  # lets go of the frames that were never sent
            self._outgoing.put(None)

    def check_alive(self, patience: float) -> None:
        since = self._waiting_since
        if since is not None and time.monotonic() - since > patience:
            raise HelperUnavailable(f"{self.name} has sent nothing for {patience:g} seconds")

    def _hang_up(self) -> None:
        self._outgoing.put(None)
        if self._channel:
            self._channel.close()

    def _check_unbroken(self) -> None:
        if self._failure:
            # Only copies are raised: a traceback kept here would keep the run's tables alive.
            raise copy(self._failure)


class Links:
    """Those of one run that one process serves: a pair for each lane."""

    def __init__(self, parties: Parties) -> None:
        self.parties = parties
        self.lanes = 0  # of the whole run, besides its own
        self.broken = threading.Event()
        self._links: dict[tuple[int, int], PeerLink] = {}

    def add(self, lane: int) -> tuple[PeerLink, PeerLink]:
        left, right = (
            self._links.setdefault((peer, lane), PeerLink(self.parties, peer, lane))
            for peer in self.parties.peers
        )
        return left, right

    def frames_for(self, peer: int, request: pb.ListenRequest) -> Iterator[pb.Frame]:
        if (request.query_id, request.run_id) != (self.parties.query_id, self.parties.run_id):
            raise UnknownQuery("this run has not begun here")
        if (peer, request.lane) not in self._links:
            raise InvalidInput(f"lane {request.lane} of this run is not served here")
        return self._links[peer, request.lane].frames_to_send()

    def break_off(self, failure: IpaError) -> None:
        self.broken.set()
        for link in list(self._links.values()):
            link.break_off(failure)

    def check_deadlines(self, patience: float) -> None:
        """A peer with one worker takes the lanes in turn, and so each may wait for the others."""
        try:
            for (_, lane), link in list(self._links.items()):
                link.check_alive(patience * (min(self.lanes, _MOST_PATIENCES) if lane else 1))
        except HelperUnavailable as failure:
            self.break_off(failure)

    def close(self) -> None:
        for link in self._links.values():
            link.close()
