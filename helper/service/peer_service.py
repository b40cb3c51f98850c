"""The gRPC face that a helper shows to the other two."""

from collections.abc import Iterator

import grpc

from helper.service.callers import caller_certificate, peer_position
from helper.service.failures import MAX_MESSAGE_CHARACTERS
from helper.service.peer_links import check_version
from helper.service.probe import answer_probe
from helper.service.recovery import Recovery
from helper.service.release import answer
from helper.service.restore import ledger_pages
from helper.service.runner import LEADER, Runner
from helper.service.state import HelperState
from protos.errors import HelperUnavailable, NotAuthorised, error_of_kind
from protos.v1 import peer_pb2 as pb
from protos.v1.peer_pb2_grpc import PeerServicer


class PeerService(PeerServicer):
    def __init__(self, state: HelperState, runner: Runner, recovery: Recovery) -> None:
        self._recovery = recovery
        self._state = state
        self._runner = runner

    def Begin(self, request: pb.BeginRequest, context: grpc.ServicerContext) -> pb.BeginResponse:
        if self._caller(context) != LEADER:
            raise NotAuthorised(f"only helper {LEADER} sets the order of queries")
        self._runner.begin(request.query_id, request.run_id)
        return pb.BeginResponse()

    def Listen(
        self, request: pb.ListenRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.Frame]:
        peer = self._caller(context)
        check_version(request.protocol_version)
        yield from self._runner.links_of(request.query_id).frames_for(peer, request)

    def Abort(self, request: pb.AbortRequest, context: grpc.ServicerContext) -> pb.AbortResponse:
        origin = self._state.network.helpers[self._caller(context)].origin
        message = f"{origin}: {request.message[:MAX_MESSAGE_CHARACTERS]}"
        failure = error_of_kind(request.kind, message)
        self._runner.abort(request.query_id, failure, tell_peers=False)
        return pb.AbortResponse()

    def Settle(self, request: pb.SettleRequest, context: grpc.ServicerContext) -> pb.SettleResponse:
        peer = self._caller(context)
        origin = self._state.network.helpers[peer].origin
        self._recovery.check_ledger()
        # The caller has left the run. Unless this helper has stored already, it never will.
        failure = HelperUnavailable(f"helper {origin} was cut off during the release")
        self._runner.abort(request.query_id, failure, tell_peers=False)
        self._recovery.wake()
        return answer(self._state, peer, request)

    def CompareLedgers(
        self, request: pb.CompareLedgersRequest, context: grpc.ServicerContext
    ) -> pb.CompareLedgersResponse:
        peer, ledger = self._caller(context), self._state.ledger
        check_version(request.protocol_version)
        self._recovery.wake()  # it may be the peer that we were waiting for
        return pb.CompareLedgersResponse(
            sequence_seen=ledger.sequence_of(peer), sequence=ledger.sequence()
        )

    def ReadLedger(
        self, request: pb.ReadLedgerRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.LedgerPage]:
        yield from ledger_pages(self._state)

    def Probe(self, request: pb.ProbeRequest, context: grpc.ServicerContext) -> pb.ProbeResponse:
        return answer_probe(self._state, request)

    def _caller(self, context: grpc.ServicerContext) -> int:
        return peer_position(caller_certificate(context), self._state.network, self._state.position)
