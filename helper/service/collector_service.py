"""The gRPC face that a helper shows to collectors. collector.proto explains each call."""

from collections.abc import Iterator

import numpy as np
from grpc import ServicerContext as Context

from helper.service.callers import caller_certificate
from helper.service.collectors import Collector
from helper.service.intake import Intake
from helper.service.recovery import Recovery
from helper.service.runner import Runner
from helper.service.state import HelperState
from protos.errors import Cancelled
from protos.rpc import CHUNK_BYTES
from protos.v1 import collector_pb2 as pb
from protos.v1.collector_pb2_grpc import CollectorServicer

_LONGEST_WAIT_SECONDS = 30


class CollectorService(CollectorServicer):
    def __init__(
        self, state: HelperState, intake: Intake, runner: Runner, recovery: Recovery
    ) -> None:
        self._recovery = recovery
        self._state = state
        self._queries = state.queries
        self._intake = intake
        self._runner = runner

    def CheckQuery(self, request: pb.CreateQueryRequest, context: Context) -> pb.CheckQueryResponse:
        collector = self._caller(context)
        self._recovery.check_ledger()
        return self._intake.check(collector, request)

    def CreateQuery(
        self, request: pb.CreateQueryRequest, context: Context
    ) -> pb.CreateQueryResponse:
        collector = self._caller(context)
        self._runner.check_open()
        self._recovery.check_ledger()
        self._intake.create(collector, request)
        link_ids = self._state.link_tables.live_ids(collector.name, request)
        return pb.CreateQueryResponse(link_id=link_ids[0] if link_ids else "")

    def FindTokens(self, request: pb.FindTokensRequest, context: Context) -> pb.FindTokensResponse:
        collector = self._caller(context)
        missing = self._intake.missing_tokens(collector, request.labels, request.names)
        return pb.FindTokensResponse(missing=np.packbits(missing, bitorder="little").tobytes())

    def SendTokens(self, request: pb.SendTokensRequest, context: Context) -> pb.SendTokensResponse:
        collector = self._caller(context)
        opened = self._intake.open_tokens(collector, request.query_id, request.batches)
        return pb.SendTokensResponse(opened=opened)

    def Upload(self, request: pb.UploadRequest, context: Context) -> pb.UploadResponse:
        collector = self._caller(context)
        return pb.UploadResponse(received=self._intake.upload(collector, request))

    def SubmitQuery(self, request: pb.SubmitQueryRequest, context: Context) -> pb.QueryStatus:
        collector = self._caller(context)
        self._intake.submit(collector, request)
        return self._queries.status(request.query_id)

    def StartQuery(self, request: pb.QueryRef, context: Context) -> pb.QueryStatus:
        collector = self._caller(context)
        query = self._queries.get(request.query_id, collector)
        self._runner.start(query.id)
        return self._queries.status(query.id)

    def GetStatus(self, request: pb.GetStatusRequest, context: Context) -> pb.QueryStatus:
        collector = self._caller(context)
        query = self._queries.get(request.query_id, collector)
        wait = min(request.wait_milliseconds / 1000, _LONGEST_WAIT_SECONDS)
        return self._queries.status(query.id, request.seen_revision, wait)

    def GetResult(self, request: pb.QueryRef, context: Context) -> Iterator[pb.ResultChunk]:
        collector = self._caller(context)
        self._recovery.check_ledger()
        query = self._queries.get(request.query_id, collector)
        result = self._queries.result(query)
        collector.check_acts_for(query.parameters.site)
        for start in range(0, len(result), CHUNK_BYTES):
            yield pb.ResultChunk(data=result[start : start + CHUNK_BYTES])

    def CancelQuery(self, request: pb.QueryRef, context: Context) -> pb.QueryStatus:
        collector = self._caller(context)
        query = self._queries.get(request.query_id, collector)
        self._runner.abort(query.id, Cancelled("the collector cancelled the query"))
        return self._queries.status(query.id)

    def GetBudget(self, request: pb.GetBudgetRequest, context: Context) -> pb.GetBudgetResponse:
        collector = self._caller(context)
        self._recovery.check_ledger()
        self._queries.record_failures()
        response = pb.GetBudgetResponse()
        for epoch in self._state.retained_epochs():
            balance = self._state.ledger.balance(collector, request.site, epoch)
            response.epochs.add(
                epoch=epoch,
                total_units=balance.total_units,
                spent_units=min(balance.spent_units, 2**64 - 1),
                allowance_units=balance.allowance_units,
                available_units=balance.available_units,
                provider=min(balance.providers, default=""),
            )
        return response

    def _caller(self, context: Context) -> Collector:
        return self._state.collectors.holder_of(caller_certificate(context))
