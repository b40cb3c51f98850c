"""Calls to the three helpers, all at once, and which of their errors to believe."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from threading import Event
from typing import Any, TypeVar

import grpc

from protos.errors import Cancelled, HelperUnavailable, IpaError, UnknownQuery, UploadAgain
from protos.network import HelperCard
from protos.rpc import error_from_call, open_channel
from protos.v1.collector_pb2_grpc import CollectorStub
from report_collector.credentials import Credentials

Answer = TypeVar("Answer")

QUICK_CALL_SECONDS = 15
BULK_CALL_SECONDS = 300
# After one helper fails, how long the others have to give their own account.
_GRACE_SECONDS = 1.5
_CALLS_IN_FLIGHT = 4
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
# How long to try again with a helper that was answering. One that never did is refused at once.
RECONNECT_SECONDS = 10
_RETRY_SECONDS = 0.25
_CHANNEL_OPTIONS = (("grpc.max_reconnect_backoff_ms", 1000),)


class Unreachable(HelperUnavailable):
    """The collector itself got no answer, as opposed to a helper that reports a lost peer."""

    timed_out = False


# When one helper stops, the others see only its effect. From the likeliest cause to the least:
_SYMPTOMS = (UploadAgain, Unreachable, UnknownQuery, HelperUnavailable, Cancelled)


def root_cause(errors: Iterable[IpaError]) -> IpaError:
    return min(errors, key=lambda e: _SYMPTOMS.index(type(e)) if type(e) in _SYMPTOMS else -1)


class Helper:
    def __init__(self, position: int, card: HelperCard, credentials: Credentials) -> None:
        self.position = position
        self.card = card
        self.channel = open_channel(
            card, credentials.private_key, credentials.certificate, _CHANNEL_OPTIONS
        )
        self.stub = CollectorStub(self.channel)
        self._has_answered = False
        self._abandoned = Event()
        self._calls: set[Any] = set()

    def call(self, method: Any, request: Any, timeout: float = QUICK_CALL_SECONDS) -> Any:
        (answer,) = self.call_each(method, [request], timeout)
        return answer

    def call_once(self, method: Any, request: Any, timeout: float) -> Any:
        return self._finish(self._begin(method.future(request, timeout=timeout)))

    def call_each(
        self,
        method: Any,
        requests: Iterable[Any],
        timeout: float,
        repeat: Callable[[Any], Any] | None = None,
    ) -> Iterator[Any]:
        """Answers in order, with a few calls in flight to hide the round trips. A request whose
        connection is lost goes to `repeat`, or else is sent again as it is."""
        again = repeat or partial(self.call_once, method, timeout=timeout)

        def answer(request: Any, call: Any) -> Any:
            return self.persist(partial(self._finish, call), partial(again, request))

        pending: deque[tuple[Any, Any]] = deque()
        for request in requests:
            pending.append((request, self._begin(method.future(request, timeout=timeout))))
            if len(pending) == _CALLS_IN_FLIGHT:
                yield answer(*pending.popleft())
        while pending:
            yield answer(*pending.popleft())

    def read_stream(self, method: Any, request: Any, limit: int) -> bytes:
        """The `data` of a stream's messages, cut off once it is longer than `limit`."""

        def read() -> bytes:
            data = bytearray()
            call = self._begin(method(request, timeout=BULK_CALL_SECONDS))
            with self._ending(call):
                for chunk in call:
                    data += chunk.data
                    if len(data) > limit:
                        break
            return bytes(data)

        return self.persist(read, read)

    def abandon_calls(self) -> None:
        """End this helper's calls, present and future, until `accept_calls`."""
        self._abandoned.set()
        for call in self._calls.copy():
            call.cancel()

    def accept_calls(self) -> None:
        self._calls.clear()
        self._abandoned.clear()

    def persist(self, first: Callable[[], Answer], again: Callable[[], Answer]) -> Answer:
        """Every call may be repeated, so a lost connection need not cost the query."""
        attempt, give_up = first, float("inf")
        while True:
            try:
                answer = attempt()
            except Unreachable as error:
                give_up = min(give_up, time.monotonic() + RECONNECT_SECONDS)
                hopeless = error.timed_out or not self._has_answered or time.monotonic() > give_up
                if hopeless or self._abandoned.wait(_RETRY_SECONDS):
                    raise
                attempt = again
            else:
                self._has_answered = True
                return answer

    def _begin(self, call: Any) -> Any:
        self._calls.add(call)
        if self._abandoned.is_set():
            call.cancel()
        return call

    def _finish(self, call: Any) -> Any:
        with self._ending(call):
            return call.result()

    @contextmanager
    def _ending(self, call: Any) -> Iterator[None]:
        try:
            yield
        except grpc.FutureCancelledError:
            raise Cancelled("the call was abandoned") from None
        except grpc.RpcError as failure:
            error = error_from_call(failure, self.card)
            if isinstance(error, HelperUnavailable) and not failure.trailing_metadata():
                error = Unreachable(str(error))
                error.timed_out = failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            raise error from None
        finally:
            call.cancel()
            self._calls.discard(call)


class Helpers:
    """The three helpers of a network, for one query at a time."""

    def __init__(self, credentials: Credentials) -> None:
        cards = credentials.network.helpers
        self._all = [Helper(position, card, credentials) for position, card in enumerate(cards)]
        self.leader = self._all[0]

    def each(self, work: Callable[[Helper], Answer]) -> list[Answer]:
        """Do `work` with all three at once. If any fails, raise the root cause."""
        with ThreadPoolExecutor(len(self._all)) as pool:
            futures = [pool.submit(work, helper) for helper in self._all]
            try:
                wait(futures, return_when=FIRST_EXCEPTION)
                wait(futures, timeout=_GRACE_SECONDS)
                errors = [e for future in futures if future.done() and (e := future.exception())]
            finally:
                for helper in self._all:
                    helper.abandon_calls()
                wait(futures)
                for helper in self._all:
                    helper.accept_calls()
        for error in errors:
            if not isinstance(error, IpaError):
                raise error
        if errors:
            raise root_cause(error for error in errors if isinstance(error, IpaError))
        return [future.result() for future in futures]

    def connect(self) -> None:
        """Start the handshakes, so that they are over by the first real call."""
        self._greetings: list[Any] = [
            helper.channel.unary_unary(_HEALTH_CHECK, bytes).future(b"", timeout=QUICK_CALL_SECONDS)
            for helper in self._all
        ]

    def close(self) -> None:
        for helper in self._all:
            helper.channel.close()
