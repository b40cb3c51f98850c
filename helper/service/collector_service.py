"""The gRPC face that a helper shows to collectors. collector.proto explains each call."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from grpc import ServicerContext as Context

from helper.service.callers import caller_certificate
from helper.service.collectors import Collector
from helper.service.failures import answering
from helper.service.intake import Intake
from helper.service.runner import Runner
from helper.service.state import HelperState
from protos.errors import Cancelled
from protos.rpc import CHUNK_BYTES
from protos.v1 import collector_pb2 as pb
from protos.v1.collector_pb2_grpc import CollectorServicer

_LONGEST_WAIT_SECONDS = 30


class CollectorService(CollectorServicer):
    def __init__(self, state: HelperState, intake: Intake, runner: Runner) -> None:
        self._state = state
        self._queries = state.queries
        self._intake = intake
        self._runner = runner

    def CreateQuery(
        self, request: pb.CreateQueryRequest, context: Context
    ) -> pb.CreateQueryResponse:
        with self._caller(context) as collector:
            link_ids = self._state.link_tables.live_ids(self._intake.create(collector, request))
            return pb.CreateQueryResponse(link_id=link_ids[0] if link_ids else "")

    def FindTokens(self, request: pb.FindTokensRequest, context: Context) -> pb.FindTokensResponse:
        with self._caller(context) as collector:
            missing = self._intake.missing_tokens(collector, request.labels, request.names)
            return pb.FindTokensResponse(missing=np.packbits(missing, bitorder="little").tobytes())

    def SendTokens(self, request: pb.SendTokensRequest, context: Context) -> pb.SendTokensResponse:
        with self._caller(context) as collector:
            opened = self._intake.open_tokens(collector, request.query_id, request.batches)
            return pb.SendTokensResponse(opened=opened)

    def Upload(self, request: pb.UploadRequest, context: Context) -> pb.UploadResponse:
        with self._caller(context) as collector:
            return pb.UploadResponse(received=self._intake.upload(collector, request))

    def SubmitQuery(self, request: pb.SubmitQueryRequest, context: Context) -> pb.QueryStatus:
        with self._caller(context) as collector:
            self._intake.submit(collector, request)
            return self._queries.status(request.query_id)

    def StartQuery(self, request: pb.QueryRef, context: Context) -> pb.QueryStatus:
        with self._caller(context) as collector:
            query = self._queries.get(request.query_id, collector)
            self._runner.start(query.id)
            return self._queries.status(query.id)

    def GetStatus(self, request: pb.GetStatusRequest, context: Context) -> pb.QueryStatus:
        with self._caller(context) as collector:
            query = self._queries.get(request.query_id, collector)
            wait = min(request.wait_milliseconds / 1000, _LONGEST_WAIT_SECONDS)
            return self._queries.status(query.id, request.seen_revision, wait)

    def GetResult(self, request: pb.QueryRef, context: Context) -> Iterator[pb.ResultChunk]:
        with self._caller(context) as collector:
            query = self._queries.get(request.query_id, collector)
            collector.check_acts_for(query.parameters.site)
            result = self._queries.result(query)
            for start in range(0, len(result), CHUNK_BYTES):
                yield pb.ResultChunk(data=result[start : start + CHUNK_BYTES])

    def CancelQuery(self, request: pb.QueryRef, context: Context) -> pb.QueryStatus:
        with self._caller(context) as collector:
            query = self._queries.get(request.query_id, collector)
            self._runner.abort(query.id, Cancelled("the collector cancelled the query"))
            return self._queries.status(query.id)

    def GetBudget(self, request: pb.GetBudgetRequest, context: Context) -> pb.GetBudgetResponse:
        with self._caller(context) as collector:
            response = pb.GetBudgetResponse()
            for epoch in self._state.retained_epochs():
                balance = self._state.ledger.balance(collector, request.site, epoch)
                response.epochs.add(
                    epoch=epoch,
                    total_units=balance.total_units,
                    spent_units=balance.spent_units,
                    available_units=balance.available_units,
                    provider=balance.provider,
                )
            return response

    @contextmanager
    def _caller(self, context: Context) -> Iterator[Collector]:
        with answering(context):
            yield self._state.collectors.holder_of(caller_certificate(context))
