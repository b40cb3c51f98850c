"""Every connection here, the collector's and the peers', passes through a faulty proxy."""

import time

import pytest

from client_sdk.sealing import Sealer, random_match_key
from protos.epochs import epoch_at
from protos.errors import HelperUnavailable
from protos.rpc import KEEPALIVE_MILLISECONDS
from report_collector import Collector, Progress, Query
from tests.support.proxied_network import proxied_network
from tests.support.report_files import write_reports

KEEPALIVE_SECONDS = KEEPALIVE_MILLISECONDS / 1000
# A ping and its timeout, and then the collector's own attempts to clean up.
DEADLINE_SECONDS = 6 * KEEPALIVE_SECONDS


class Trial(Progress):
    """One query, with a fault that strikes once the helpers are sorting."""

    def __init__(self, directory, network, folder, fault=None):
        self.collector, self.fault = Collector(directory / "collector.toml"), fault
        key, epoch = random_match_key(), epoch_at(time.time())
        ad, sale = (Sealer(network, f"{s}.example", epoch).seal(key) for s in ("news", "shop"))
        files = write_reports(folder, [(ad, t, "spring") for t in range(50)], [(sale, 60, 7)])
        self.asked = {"site": "shop.example", "by": "campaign", "cap": 10, "epsilon": 10**6} | files

    def query_id(self, query_id):
        self.id = query_id

    def stage(self, name, fraction):
        if name == "sort" and self.fault:
            self.fault()
            self.fault, self.struck = None, time.monotonic()

    def run(self):
        return [row.value for row in self.collector.run(Query(**self.asked), self).rows]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    directory = tmp_path_factory.mktemp("proxied")
    with proxied_network(directory) as (network, proxies, _):
        yield directory, network, proxies


@pytest.fixture
def proxies(running):
    for proxy in running[2]:
        proxy.delay = 0.003  # so that a fault lands well before the query's end
    yield running[2]
    for proxy in running[2]:
        proxy.idle_limit = float("inf")
        proxy.flowing.set()


@pytest.fixture
def trial(running, tmp_path):
    return lambda fault=None: Trial(*running[:2], tmp_path, fault)


POSITIONS = [1, *(pytest.param(position, marks=pytest.mark.full) for position in (0, 2))]


@pytest.mark.parametrize("position", POSITIONS)
def test_a_reset_ends_the_query_and_the_next_one_works(trial, proxies, position):
    faulty = trial(proxies[position].reset_connections)
    with pytest.raises(HelperUnavailable, match=f"helper-{position}"):
        faulty.run()
    assert time.monotonic() - faulty.struck < DEADLINE_SECONDS
    assert trial().run() == [7]


@pytest.mark.full
@pytest.mark.parametrize("position", range(3))
def test_a_frozen_link_is_named_in_time_and_the_next_query_works(trial, proxies, position):
    faulty = trial(proxies[position].flowing.clear)
    with pytest.raises(HelperUnavailable, match=f"helper-{position}"):
        faulty.run()
    assert time.monotonic() - faulty.struck < DEADLINE_SECONDS
    proxies[position].flowing.set()
    assert trial().run() == [7]


def test_a_plan_allows_for_the_round_trip_of_the_last_run(trial, proxies):
    distant = trial()
    assert distant.run() == [7]
    plan = distant.collector.plan(**distant.asked)
    assert plan.round_trip_milliseconds >= 2000 * proxies[0].delay
    assert plan.further_query.seconds > 100 * proxies[0].delay


def test_a_short_freeze_only_delays_the_result(trial, proxies):
    def freeze_for_a_second():
        proxies[2].flowing.clear()
        time.sleep(1)
        proxies[2].flowing.set()

    faulty = trial(freeze_for_a_second)
    assert faulty.run() == [7]
    assert faulty.fault is None


@pytest.mark.full
def test_queries_work_after_a_nat_has_forgotten_idle_connections(trial, proxies):
    first = trial()
    assert first.run() == [7]
    for proxy in proxies:
        proxy.idle_limit = KEEPALIVE_SECONDS + 2
    time.sleep(KEEPALIVE_SECONDS + 3)
    assert first.run() == [7]


@pytest.mark.full
def test_a_link_forgotten_during_a_query_ends_it_in_time(trial, proxies):
    faulty = trial(lambda: setattr(proxies[1], "idle_limit", 0))
    with pytest.raises(HelperUnavailable, match="helper-1"):
        faulty.run()
    assert time.monotonic() - faulty.struck < DEADLINE_SECONDS
    assert proxies[1].forgotten
    proxies[1].idle_limit = float("inf")
    assert trial().run() == [7]
