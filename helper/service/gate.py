"""What every call passes before its request is read: who is calling, and is there room.

A request takes memory only once its caller is known and it has one of that caller's few places.
So no caller can fill the helper's memory or its threads, or hold up another.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from helper.service.callers import caller_certificate, peer_position
from helper.service.failures import answering
from helper.service.state import HelperState
from protos.errors import InvalidInput, LimitExceeded, NotAuthorised
from protos.parameters import check_limit

CALLS_PER_CALLER = 256
_BULK_CALLS = 4  # at once, for each caller and method; others wait with their request unread
_LARGE_REQUESTS = ("CheckQuery", "CreateQuery", "FindTokens", "SendTokens", "Upload")
_BULK = (*_LARGE_REQUESTS, "SubmitQuery", "GetResult")
_SMALL_REQUEST_BYTES = 4096
_NO_POSITION = -1


class _Places:
    def __init__(self) -> None:
        self.calls = threading.Semaphore(CALLS_PER_CALLER)
        self.bulk_calls = {method: threading.Semaphore(_BULK_CALLS) for method in _BULK}


class Gate(grpc.ServerInterceptor):
    def __init__(self, state: HelperState) -> None:
        self._state = state
        self._places: dict[str | int, _Places] = defaultdict(_Places)

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Any], details: Any
    ) -> Any:
        handler = continuation(details)
        service, _, method = details.method.rpartition("/")
        if handler is None:
            return None

        @contextmanager
        def admitted(context: grpc.ServicerContext) -> Iterator[None]:
            with answering(context), self._place(self._caller(service, context), method):
                yield

        # On the wire, one request is the same as a stream of one, which gRPC reads when asked.
        def answer(requests: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            with admitted(context):
                return handler.unary_unary(_only(read(requests), method), context)

        def stream(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
            with admitted(context):
                if handler.request_streaming:
                    yield from handler.stream_stream(read(requests), context)
                else:
                    yield from handler.unary_stream(_only(read(requests), method), context)

        read = partial(_parsed, handler.request_deserializer, method)
        if handler.response_streaming:
            return grpc.stream_stream_rpc_method_handler(stream, None, handler.response_serializer)
        return grpc.stream_unary_rpc_method_handler(answer, None, handler.response_serializer)

    def _caller(self, service: str, context: grpc.ServicerContext) -> str | int:
        state, certificate = self._state, caller_certificate(context)
        state.reload()
        if service.endswith(".Peer"):
            return peer_position(certificate, state.network, state.position)
        if not service.endswith(".Collector"):  # health and reflection: also the operator's own
            with suppress(NotAuthorised):
                return peer_position(certificate, state.network, _NO_POSITION)
        return state.collectors.holder_of(certificate).name

    @contextmanager
    def _place(self, caller: str | int, method: str) -> Iterator[None]:
        places = self._places[caller]
        if not places.calls.acquire(blocking=False):
            raise LimitExceeded(f"this call is past the limit of {CALLS_PER_CALLER} at once")
        with ExitStack() as held:
            held.callback(places.calls.release)
            if method in _BULK:
                held.enter_context(places.bulk_calls[method])
            yield


def _parsed(parse: Callable[[bytes], Any], method: str, requests: Iterator[bytes]) -> Iterator[Any]:
    with suppress(grpc.RpcError):  # the caller has gone
        for data in requests:
            if method not in _LARGE_REQUESTS:
                check_limit("request bytes", len(data), _SMALL_REQUEST_BYTES)
            try:
                request = parse(data)
            except DecodeError:
                raise InvalidInput(f"the {method} request is malformed") from None
            del data
            yield request


def _only(requests: Iterator[Any], method: str) -> Any:
    for request in requests:
        return request
    raise InvalidInput(f"the {method} request was cut off")
