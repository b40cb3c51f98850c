"""A query made call by call, so that a test can make any of the calls wrongly."""

import time
from contextlib import ExitStack, contextmanager

import grpc
import numpy as np

from client_sdk.sealing import seal_match_key
from helper.audit.submission import Submission
from protos.epochs import epoch_at
from protos.epsilon import epsilon_units
from protos.errors import error_of_kind
from protos.parameters import QueryParameters
from protos.payload import PayloadLayout
from protos.rpc import error_from_call, open_channel
from protos.v1 import collector_pb2 as pb
from protos.v1.collector_pb2_grpc import CollectorStub

NOW = epoch_at(time.time())
NOISELESS = epsilon_units(10**5)
TOTALS = [7, 5]  # of `two_journeys`


def token(network, person, site, epoch=NOW, **options):
    return seal_match_key(person, network, site, epoch, **options)


def two_journeys(network, site="shop.example", epoch=NOW):
    """Reports as (token, is a trigger, breakdown or value). The third person saw no ad."""
    return [
        (token(network, 1, "news.example", epoch), False, 0),
        (token(network, 2, "news.example", epoch), False, 1),
        (token(network, 1, site, epoch), True, 7),
        (token(network, 2, site, epoch), True, 5),
        (token(network, 3, site, epoch), True, 3),
    ]


class Caller:
    """A stub whose failed calls raise the project's errors."""

    def __init__(self, stub, card):
        self._stub, self._card = stub, card

    def __getattr__(self, name):
        def call(request):
            try:
                response = getattr(self._stub, name)(request, timeout=60)
                return list(response) if name in ("GetResult", "Listen", "ReadLedger") else response
            except grpc.RpcError as failure:
                raise error_from_call(failure, self._card) from None

        return call


@contextmanager
def connected(local, credentials=None, stub=CollectorStub):
    credentials = credentials or [
        (local.directory / name).read_bytes() for name in ("collector.key", "collector.pem")
    ]
    with ExitStack() as stack:
        yield [
            Caller(stub(stack.enter_context(open_channel(card, *credentials))), card)
            for card in local.network.helpers
        ]


def spent(helpers, site="shop.example", epoch=NOW):
    budgets = (helper.GetBudget(pb.GetBudgetRequest(site=site)) for helper in helpers)
    return [next(e.spent_units for e in budget.epochs if e.epoch == epoch) for budget in budgets]


class WireQuery(Submission):
    def __init__(self, network, reports, **changes):
        usual = {"site": "shop.example", "epsilon_units": NOISELESS, "cap": 10, "breakdowns": 2}
        parameters = QueryParameters(**usual | changes, value_bits=4)
        is_trigger = np.array([trigger for _, trigger, _ in reports], np.bool_)
        amounts = np.array([amount for _, _, amount in reports], np.uint64)
        source = {"breakdown": amounts, "active": np.ones_like(amounts)}
        payload = PayloadLayout.of(parameters).pack(is_trigger, source, {"value": amounts})
        super().__init__(network, parameters, [report[:2] for report in reports], payload)
        self.ref = pb.QueryRef(query_id=self.id)

    def token_request(self):
        return pb.SendTokensRequest(query_id=self.id, batches=self.batches)

    def submit_to(self, helper, position, link_id="", send_tokens=True):
        helper.CreateQuery(self.request)
        if send_tokens and not link_id:
            helper.SendTokens(self.token_request())
        for piece in self.pieces(position, link_id):
            helper.Upload(piece)
        helper.SubmitQuery(self.submission(position, link_id))

    def submit(self, helpers, **options):
        for position, helper in enumerate(helpers):
            self.submit_to(helper, position, **options)

    def outcome(self, helper):
        """The helper's result, or the error that ended the query there."""
        request = pb.GetStatusRequest(query_id=self.id, wait_milliseconds=30_000)
        ends = pb.STATE_DONE, pb.STATE_FAILED, pb.STATE_CANCELLED
        while (status := helper.GetStatus(request)).state not in ends:
            request.seen_revision = status.revision
        if status.state != pb.STATE_DONE:
            return error_of_kind(status.failure.kind, status.failure.message)
        return pb.QueryResult.FromString(b"".join(c.data for c in helper.GetResult(self.ref)))

    def finish(self, helpers):
        helpers[0].StartQuery(self.ref)
        return [self.outcome(helper) for helper in helpers]

    def run(self, helpers, **options):
        self.submit(helpers, **options)
        return self.finish(helpers)


def totals(results):
    for result in results:
        if isinstance(result, Exception):
            raise result
    first, second, third = (np.frombuffer(result.left_share, "<i8") for result in results)
    return (first ^ second ^ third).tolist()
