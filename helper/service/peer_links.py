"""Links to the other two helpers over gRPC, for one run.

Each direction is a server stream that its receiver opens. The computing thread reads its stream
itself, with no thread in between; it sends by queueing, for the handler of the neighbour's call.
Every run makes its own connections, so none is left idle for a middlebox to forget.
"""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy

import grpc
import grpc.experimental

from helper.mpc.link import Frame
from helper.service.state import HelperState
from protos.errors import (
    HelperUnavailable,
    IncompatibleVersion,
    InvalidInput,
    IpaError,
    VerificationFailed,
)
from protos.network import HelperCard
from protos.rpc import error_from_call, open_channel
from protos.v1 import peer_pb2 as pb
from protos.v1.peer_pb2_grpc import PeerStub

PROTOCOL_VERSION = 1
CALL_SECONDS = 10

_CHANNEL_OPTIONS = (
    (grpc.experimental.ChannelOptions.SingleThreadedUnaryStream, 1),
    # A fixed window: wide enough for a distant peer from the first message, and a bound on what
    # a peer can make this helper hold.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 16 << 20),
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
    return open_channel(card, *state.keyring.tls_pair(), _CHANNEL_OPTIONS)


@contextmanager
def calling(state: HelperState, position: int) -> Iterator[PeerStub]:
    """For calls outside a run. One that fails raises an IpaError."""
    card = peer_card(state, position)
    with peer_channel(state, card) as channel:
        try:
            yield PeerStub(channel)
        except grpc.RpcError as failure:
            raise error_from_call(failure, card) from None


class PeerLink:
    def __init__(self, state: HelperState, position: int, query_id: str, run_id: str) -> None:
        self.card = peer_card(state, position)
        self.name = f"helper {self.card.origin}"
        self._waiting_since: float | None = None
        self._channel = peer_channel(state, self.card)
        self.stub = PeerStub(self._channel)
        self._listen = pb.ListenRequest(
            protocol_version=PROTOCOL_VERSION, query_id=query_id, run_id=run_id
        )
        self._incoming: Iterator[pb.Frame] = iter(())
        self._outgoing: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()
        self._listener = threading.Lock()
        self._failure: IpaError | None = None

    def connect(self) -> None:
        with suppress(ValueError):  # already broken off, as the first use will say
            self._incoming = self.stub.Listen(self._listen)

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
        self._outgoing.put(None)
        self._channel.close()

    def close(self) -> None:
        """From the computing thread. Frames that are queued still go out, unless it failed."""
        self._outgoing.put(None)
        self._channel.close()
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

    def _check_unbroken(self) -> None:
        if self._failure:
            # Only copies are raised: a traceback kept here would keep the run's tables alive.
            raise copy(self._failure)
