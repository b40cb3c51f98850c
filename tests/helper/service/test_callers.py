"""Who may call what, over real TLS."""

from contextlib import closing

import pytest

from helper.service import certificates
from helper.service.collectors import Collector, Collectors
from helper.service.database import open_state
from helper.service.keyring import Keyring
from protos import errors
from protos.certificates import collector_certificate, new_tls_key
from protos.v1 import collector_pb2 as pb
from protos.v1 import peer_pb2
from protos.v1.peer_pb2_grpc import PeerStub
from tests.support.wire_query import WireQuery, connected, two_journeys

ID = "0" * 32
BUDGET = pb.GetBudgetRequest(site="shop.example")
BEGIN = peer_pb2.BeginRequest(query_id=ID, run_id=ID)


def issued_by(local_network, position, name):
    keys, key = local_network.helper_directory(position) / "keys", new_tls_key()
    authority = [(keys / file).read_bytes() for file in ("authority.pem", "authority.key")]
    return key, certificates.helper_certificate(name, key, *authority)


def helper_credentials(local_network, position):
    return Keyring(local_network.helper_directory(position)).tls_pair()


def test_an_unknown_certificate_gets_no_connection(local_network):
    key = new_tls_key()
    stranger = key, collector_certificate("local", key)
    with connected(local_network, stranger) as helpers, pytest.raises(errors.HelperUnavailable):
        helpers[0].GetBudget(BUDGET)


def test_a_helper_is_no_collector(local_network):
    credentials = helper_credentials(local_network, 1)
    with connected(local_network, credentials) as helpers, pytest.raises(errors.NotAuthorised):
        helpers[0].GetBudget(BUDGET)


def test_a_collector_is_no_helper(local_network):
    with connected(local_network, stub=PeerStub) as (_, helper, _):
        for call, request in (
            (helper.Begin, BEGIN),
            (helper.Listen, peer_pb2.ListenRequest()),
            (helper.Abort, peer_pb2.AbortRequest(query_id=ID)),
        ):
            with pytest.raises(errors.NotAuthorised):
                call(request)


def test_only_helper_0_sets_the_order_and_no_other_can_take_its_name(local_network, network):
    for credentials, error in (
        (helper_credentials(local_network, 0), errors.UnknownQuery),
        (helper_credentials(local_network, 2), errors.NotAuthorised),
        (issued_by(local_network, 2, network.helpers[0].tls_name), errors.NotAuthorised),
        (issued_by(local_network, 0, "another.localhost"), errors.NotAuthorised),
    ):
        with connected(local_network, credentials, PeerStub) as helpers, pytest.raises(error):
            helpers[1].Begin(BEGIN)


def test_a_protocol_mismatch_names_both_versions(local_network):
    with (
        connected(local_network, helper_credentials(local_network, 0), PeerStub) as helpers,
        pytest.raises(errors.IncompatibleVersion, match=r"protocol 1 .* speaks 99"),
    ):
        helpers[1].Listen(peer_pb2.ListenRequest(protocol_version=99))


def test_a_collector_sees_nothing_of_another(local_network, network, helpers):
    query = WireQuery(network, two_journeys(network))
    query.run(helpers)
    credentials = issued_by(local_network, 0, "rival.example")
    with closing(open_state(local_network.helper_directory(0))) as database:
        Collectors(database).register(Collector("rival", {"shop.example": 10**12}), credentials[1])
    with connected(local_network, credentials) as (rival, _, _):
        for call in (rival.GetResult, rival.CancelQuery, rival.StartQuery):
            with pytest.raises(errors.UnknownQuery):
                call(query.ref)
        with pytest.raises(errors.InvalidInput, match="new id"):
            rival.CreateQuery(query.request)
        with pytest.raises(errors.NotAuthorised):
            rival.GetBudget(pb.GetBudgetRequest(site="news.example"))
        names = query.list.names[:2].tobytes()
        find = pb.FindTokensRequest(labels=query.batches[0].labels, names=names)
        assert rival.FindTokens(find).missing == b"\x03"
        query.request.query_id = "1" * 32
        assert rival.CreateQuery(query.request).link_id == ""
