"""Real helpers with one, two and three workers, on seven shards."""

import stat
from ipaddress import ip_network

import pytest

from helper.service.keyring import Keyring
from helper.service.peer_links import PROTOCOL_VERSION
from helper.service.workers.addresses import lane_addresses
from helper.service.workers.spill import SPILL_FOLDER
from protos import errors
from protos.rpc import open_channel
from protos.v1 import collector_pb2 as pb
from protos.v1.peer_pb2 import LaneAddresses, ListenRequest
from protos.v1.peer_pb2_grpc import PeerStub
from tests.support.separate_helpers import SeparateHelpers, eventually, has_ended
from tests.support.wire_query import NOW, Caller, connected, spent, token, totals


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    environments = [{"IPA_HELPER_SHARDS": "7"}, {}, {}]
    options = [(), ["--workers=2"], ["--workers=3"]]
    with SeparateHelpers(tmp_path_factory.mktemp("workers"), environments, options) as network:
        yield network


@pytest.fixture
def helpers(mixed):
    with connected(mixed) as callers:
        yield callers


def nothing_is_spilled(network):
    return not any((folder / SPILL_FOLDER).exists() for folder in network.folders)


def test_a_query_with_drops_is_exact_and_its_link_table_is_reused(mixed, helpers):
    expired = (token(mixed.network, 1, "shop.example", NOW + 1), True, 3)
    query, expected = mixed.query(500, [expired] * 3000, max_dropped_triggers=3000)
    assert totals(query.run(helpers)) == expected
    query.id = query.request.query_id = query.ref.query_id = query.id[::-1]
    link_id = helpers[0].CreateQuery(query.request).link_id
    results = query.run(helpers, link_id=link_id)
    assert totals(results) == expected and results[0].cost.link_seconds == 0
    assert nothing_is_spilled(mixed)


@pytest.mark.parametrize("fault", ["worker killed", "cancelled", "helper killed"])
def test_a_run_that_is_cut_off_costs_nothing_and_leaves_nothing(mixed, helpers, fault):
    before, (query, _) = spent(helpers), mixed.query(repeats=500)
    worker = mixed.start_and_freeze(query, helpers, lambda: mixed.workers(1)[0])
    workers, spill = mixed.workers(1), mixed.folders[1] / SPILL_FOLDER
    assert stat.S_IMODE(spill.stat().st_mode) == 0o700
    if fault == "worker killed":
        worker.kill()
        for helper in helpers:
            assert "helper-1.localhost lost a worker" in str(query.outcome(helper))
    elif fault == "cancelled":
        helpers[2].CancelQuery(query.ref)
        assert {type(query.outcome(helper)) for helper in helpers} == {errors.Cancelled}
    else:
        mixed.processes[1].kill()
        worker.resume()
        assert isinstance(query.outcome(helpers[0]), errors.HelperUnavailable)
        assert spill.exists()
        mixed.start(1)
    eventually(lambda: all(map(has_ended, workers)) and nothing_is_spilled(mixed))
    with connected(mixed) as helpers:
        eventually(lambda: spent(helpers) == before)
        query, expected = mixed.query()
        assert totals(query.run(helpers)) == expected


def test_a_worker_serves_only_its_peers_and_its_run(mixed, helpers):
    query, _ = mixed.query(repeats=500)
    frozen = mixed.start_and_freeze(query, helpers, lambda: mixed.workers(2)[0])
    try:
        (port,) = {
            c.laddr.port for c in mixed.workers(1)[0].net_connections() if c.status == "LISTEN"
        }
        card = mixed.network.helpers[1].model_copy(update={"address": f"127.0.0.1:{port}"})
        request = ListenRequest(protocol_version=PROTOCOL_VERSION, query_id=query.id, lane=1)
        collector = [(mixed.directory / f"collector.{end}").read_bytes() for end in ("key", "pem")]
        for credentials, refusal in (
            (collector, errors.HelperUnavailable),
            (Keyring(mixed.folders[1]).tls_pair(), errors.HelperUnavailable),
            (Keyring(mixed.folders[0]).tls_pair(), errors.UnknownQuery),
        ):
            with open_channel(card, *credentials) as channel, pytest.raises(refusal):
                Caller(PeerStub(channel), card).Listen(request)
    finally:
        frozen.resume()  # a stopped worker would outlive a failed test
    assert isinstance(query.outcome(helpers[0]), pb.QueryResult)


def test_a_peer_can_name_only_its_own_host_or_an_allowed_network(mixed):
    card = mixed.network.helpers[0].model_copy(update={"address": "a.example:7443"})

    def address(host, port=9):
        message = LaneAddresses(lanes=[{"host": host, "port": port}]).SerializeToString()
        return lane_addresses(message, 1, card, [ip_network("192.0.2.0/24")])[0]

    assert address("", 0) == "a.example:7443"
    assert address("") == "a.example:9"
    assert address("192.0.2.7") == "192.0.2.7:9"
    with pytest.raises(errors.NotAuthorised, match="peer_worker_networks"):
        address("198.51.100.7")
    for host in ("b.example", "unix:/socket"):
        with pytest.raises(errors.VerificationFailed, match="malformed"):
            address(host)
    for message in (b"\xff", b""):
        with pytest.raises(errors.VerificationFailed, match="malformed"):
            lane_addresses(message, 1, card, [])
