"""Who may call what, over real TLS."""

import time
from contextlib import closing
from datetime import timedelta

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
from tests.support.local_network import helper_command
from tests.support.wire_query import NOISELESS, WireQuery, connected, spent, two_journeys

ID = "0" * 32
BUDGET = pb.GetBudgetRequest(site="shop.example")
BEGIN = peer_pb2.BeginRequest(query_id=ID, run_id=ID)


def issued_by(local_network, position, name):
    keys, key = local_network.helper_directory(position) / "keys", new_tls_key()
    authority = [(keys / file).read_bytes() for file in ("authority.pem", "authority.key")]
    return key, certificates.helper_certificate(name, key, *authority)


def helper_credentials(local_network, position):
    return Keyring(local_network.helper_directory(position)).tls_pair()


def register(local_network, position, collector, credentials):
    with closing(open_state(local_network.helper_directory(position))) as database:
        Collectors(database).register(collector, credentials[1])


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
            (helper.Settle, peer_pb2.SettleRequest(query_id=ID)),
            (helper.ReadLedger, peer_pb2.ReadLedgerRequest()),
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
    register(local_network, 0, Collector("rival", {"shop.example": 10**12}), credentials)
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


def test_a_collector_is_added_and_revoked_while_the_helpers_serve(
    local_network, network, helpers, tmp_path
):
    key, folder = new_tls_key(), local_network.helper_directory(0)
    credentials = key, collector_certificate("agency", key)
    (tmp_path / "agency.pem").write_bytes(b"\xef\xbb\xbf" + credentials[1].replace(b"\n", b"\r\n"))
    add = "collector", "add", f"--dir={folder}", f"--certificate={tmp_path / 'agency.pem'}"
    helper_command(*add, "agency", "--site", "https://www.Shop.example=150000")
    assert "shop.example: epsilon 150000" in helper_command("collector", "list", "--dir", folder)
    assert "already" in helper_command(*add, "twin", "--site", "shop.example", fails=True)
    for position in (1, 2):
        register(local_network, position, Collector("agency", {"shop.example": None}), credentials)

    with connected(local_network, credentials) as agency:
        before = spent(helpers)[0]
        query = WireQuery(network, two_journeys(network))
        query.run(agency)
        with pytest.raises(errors.BudgetSpent, match="50000 left"):
            WireQuery(network, two_journeys(network)).run(agency)
        helper_command(*add, "agency", "--site", "news.example")
        with pytest.raises(errors.NotAuthorised, match="may not act"):
            agency[0].GetResult(query.ref)
        helper_command("collector", "revoke", "--dir", folder, "agency")
        with pytest.raises(errors.NotAuthorised, match="revoked"):
            agency[0].GetResult(query.ref)
    with connected(local_network, credentials) as agency, pytest.raises(errors.HelperUnavailable):
        agency[0].GetBudget(BUDGET)
    assert spent(helpers) == [before + NOISELESS] * 3


def test_a_certificate_that_expires_is_refused_on_an_open_connection_too(
    local_network, monkeypatch
):
    monkeypatch.setattr("protos.certificates.LIFETIME", timedelta(seconds=3))
    key, expiry = new_tls_key(), time.time() + 3
    credentials = key, collector_certificate("brief", key)
    register(local_network, 0, Collector("brief", {"shop.example": None}), credentials)
    with connected(local_network, credentials) as helpers:
        helpers[0].GetBudget(BUDGET)
        time.sleep(expiry + 1 - time.time())
        with pytest.raises(errors.NotAuthorised, match="expired"):
            helpers[0].GetBudget(BUDGET)
    with connected(local_network, credentials) as helpers, pytest.raises(errors.HelperUnavailable):
        helpers[0].GetBudget(BUDGET)
