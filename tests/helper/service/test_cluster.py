"""Three operators, each with a Ray cluster of two workers."""

from contextlib import ExitStack, suppress
from ipaddress import ip_address

import psutil
import pytest

from protos import errors
from tests.support.ray_cluster import RayCluster
from tests.support.separate_helpers import SeparateHelpers, eventually
from tests.support.wire_query import connected, spent, totals


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    with ExitStack() as stack:
        clusters = [stack.enter_context(RayCluster(workers=2)) for _ in range(3)]
        for cluster in clusters:
            cluster.wait_until_ready()
        environments = [cluster.environment | {"IPA_HELPER_SHARDS": "3"} for cluster in clusters]
        network = stack.enter_context(SeparateHelpers(tmp_path_factory.mktemp("ray"), environments))
        yield clusters, network


@pytest.fixture
def helpers(operators):
    with connected(operators[1]) as callers:
        yield callers


def listening_hosts(cluster):
    hosts = set()
    for process in cluster.processes():
        with suppress(psutil.Error):
            listening = (c for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
            hosts |= {ip_address(c.laddr.ip.removeprefix("::ffff:")) for c in listening}
    return hosts


def test_a_lost_worker_costs_nothing_and_the_next_query_works(operators, helpers):
    clusters, network = operators
    before, (query, _) = spent(helpers), network.query(repeats=500)
    worker = network.start_and_freeze(query, helpers, lambda: clusters[1].actors()[0])
    for cluster in clusters:
        assert len(cluster.actors()) == 2
        assert {host.is_loopback for host in listening_hosts(cluster)} == {True}
    worker.kill()
    for helper in helpers:
        failure = query.outcome(helper)
        assert isinstance(failure, errors.HelperUnavailable)
        assert "helper-1.localhost lost a worker" in str(failure)
    assert spent(helpers) == before

    query, expected = network.query(repeats=500)
    assert totals(query.run(helpers)) == expected
    eventually(lambda: not any(cluster.actors() for cluster in clusters))


@pytest.mark.full
def test_a_killed_helper_leaves_no_worker_behind(operators, helpers):
    clusters, network = operators
    query, _ = network.query(repeats=500)
    frozen = network.start_and_freeze(query, helpers, lambda: clusters[0].actors()[0])
    network.processes[1].kill()
    frozen.resume()
    eventually(lambda: not any(cluster.actors() for cluster in clusters))
    network.start(1)


@pytest.mark.full
def test_a_lost_cluster_fails_the_query_and_leaves_its_helper_serving(operators, helpers):
    clusters, network = operators
    before, (query, _) = spent(helpers), network.query(repeats=500)
    network.start_and_freeze(query, helpers, lambda: clusters[2].actors()[0])
    clusters[2].kill()
    assert {type(query.outcome(helper)) for helper in helpers} == {errors.HelperUnavailable}
    for failure in network.query()[0].run(helpers):
        assert "can't reach its cluster" in str(failure)
    assert spent(helpers) == before
