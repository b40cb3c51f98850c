"""The gRPC face that a helper shows to the other two."""

from collections.abc import Iterator

import grpc

from helper.service.callers import caller_certificate, peer_position
from helper.service.failures import MAX_MESSAGE_CHARACTERS, answering
from helper.service.peer_links import PROTOCOL_VERSION
from helper.service.runner import LEADER, Runner
from helper.service.state import HelperState
from protos.errors import IncompatibleVersion, InvalidInput, NotAuthorised, error_of_kind
from protos.v1 import peer_pb2 as pb
from protos.v1.peer_pb2_grpc import PeerServicer


class PeerService(PeerServicer):
    def __init__(self, state: HelperState, runner: Runner) -> None:
        self._state = state
        self._runner = runner

    def Begin(self, request: pb.BeginRequest, context: grpc.ServicerContext) -> pb.BeginResponse:
        with answering(context):
            if self._caller(context) != LEADER:
                raise NotAuthorised(f"only helper {LEADER} sets the order of queries")
            self._runner.begin(request.query_id, request.run_id)
            return pb.BeginResponse()

    def Listen(
        self, request: pb.ListenRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.Frame]:
        with answering(context):
            peer = self._caller(context)
            if request.protocol_version != PROTOCOL_VERSION:
                raise IncompatibleVersion(
                    f"this helper speaks protocol {PROTOCOL_VERSION} and helper {peer} speaks "
                    f"{request.protocol_version}; upgrade the older one"
                )
            if request.shard:
                raise InvalidInput(f"this run has no shard {request.shard}")
            yield from self._runner.link_to(peer, request.query_id, request.run_id).frames_to_send()

    def Abort(self, request: pb.AbortRequest, context: grpc.ServicerContext) -> pb.AbortResponse:
        with answering(context):
            origin = self._state.network.helpers[self._caller(context)].origin
            message = f"{origin}: {request.message[:MAX_MESSAGE_CHARACTERS]}"
            failure = error_of_kind(request.kind, message)
            self._runner.abort(request.query_id, failure, tell_peers=False)
            return pb.AbortResponse()

    def _caller(self, context: grpc.ServicerContext) -> int:
        return peer_position(caller_certificate(context), self._state.network, self._state.position)
