"""`ipa-helper local`: its folder, its processes, and what survives them."""

import signal
import stat
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from protos import errors
from protos.v1 import collector_pb2 as pb
from tests.support.local_network import LocalNetwork
from tests.support.wire_query import (
    NOISELESS,
    TOTALS,
    WireQuery,
    connected,
    spent,
    totals,
    two_journeys,
)


def survivors_of(local, signal_number):
    family = psutil.Process(local.process.pid).children(recursive=True)
    assert len(family) >= 6
    local.process.send_signal(signal_number)
    local.process.wait(20)
    for _ in range(100):
        survivors = []
        for process in psutil.wait_procs(family, 0.1)[1]:
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    survivors.append(process)
        if not survivors:
            break
    return survivors


def start_long_query(helpers, network):
    """Returns once the budget is reserved and the computation is under way."""
    query = WireQuery(network, two_journeys(network), breakdowns=200_000)
    query.submit(helpers)
    helpers[0].StartQuery(query.ref)
    request = pb.GetStatusRequest(query_id=query.id, wait_milliseconds=10_000)
    while (status := helpers[1].GetStatus(request)).stage in ("", "admit"):
        assert status.state <= pb.STATE_RUNNING
        request.seen_revision = status.revision
    return query


def check_blames(card, outcomes):
    for outcome in outcomes:
        assert isinstance(outcome, errors.HelperUnavailable)
        assert f"helper {card.origin}" in str(outcome)


def test_budget_keys_and_results_outlive_a_kill(tmp_path):
    with LocalNetwork(tmp_path, budget=5 * 10**5) as local, connected(local) as helpers:
        network, reports = local.network, two_journeys(local.network)
        queries = [WireQuery(network, reports) for _ in range(20)]
        with ThreadPoolExecutor(len(queries)) as threads:
            list(threads.map(lambda query: query.submit(helpers), queries))
            outcomes = list(threads.map(lambda query: query.finish(helpers), queries))
        paid = [i for i, outcome in enumerate(outcomes) if isinstance(outcome[0], pb.QueryResult)]
        assert [totals(outcomes[i]) for i in paid] == [TOTALS] * 5
        kinds = Counter(type(each) for outcome in outcomes for each in outcome)
        assert kinds == {pb.QueryResult: 15, errors.BudgetSpent: 45}
        assert survivors_of(local, signal.SIGKILL) == []

    with LocalNetwork(tmp_path, sites=(), budget=None) as local, connected(local) as helpers:
        assert local.network.id == network.id
        assert spent(helpers) == [5 * NOISELESS] * 3
        assert queries[paid[0]].run(helpers) == outcomes[paid[0]]
        with pytest.raises(errors.BudgetSpent, match=r"shop\.example .* has epsilon 0 left"):
            helpers[0].CreateQuery(WireQuery(network, reports).request)
        unsent = two_journeys(network)
        assert totals(WireQuery(network, unsent, site="news.example").run(helpers)) == TOTALS
        assert survivors_of(local, signal.SIGTERM) == []
        assert local.process.returncode == 0


def test_an_absent_helper_is_named_and_costs_nothing(tmp_path):
    with LocalNetwork(tmp_path) as local:
        network, reports = local.network, two_journeys(local.network)
        with connected(local) as helpers:
            query = WireQuery(network, reports)
            query.submit(helpers)
            local.kill_helper(2)
            check_blames(network.helpers[2], query.finish(helpers[:2]))
        local.restart_helper(2)
        with connected(local) as helpers:
            assert spent(helpers) == [0, 0, 0]
            query = start_long_query(helpers, network)
            local.kill_helper(1)
            check_blames(network.helpers[1], [query.outcome(helper) for helper in helpers[::2]])
        local.restart_helper(1)
        with connected(local) as helpers:
            assert spent(helpers) == [0, 0, 0]
            for worker in local.helpers[0].children():
                worker.kill()
            assert totals(WireQuery(network, two_journeys(network)).run(helpers)) == TOTALS


def test_only_the_network_file_is_readable_by_others(local_network, helpers, network):
    WireQuery(network, two_journeys(network)).run(helpers)
    shared = []
    for path in local_network.directory.rglob("*"):
        with suppress(FileNotFoundError):
            if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                shared.append(path)
    assert shared == [local_network.network_path]


def refusal(local):
    finished = subprocess.run(local.command, capture_output=True, text=True, timeout=60)
    assert (finished.returncode, finished.stdout) == (errors.InvalidInput.exit_code, "")
    return finished.stderr


def test_a_folder_in_use_is_refused(local_network):
    assert "in use" in refusal(LocalNetwork(local_network.directory))


def test_another_networks_file_is_left_alone(tmp_path):
    (tmp_path / "network.toml").write_text("theirs")
    assert "another folder" in refusal(LocalNetwork(tmp_path))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_a_bad_budget_makes_nothing(tmp_path):
    assert "epsilon" in refusal(LocalNetwork(tmp_path / "new", budget="lots"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.full
def test_a_frozen_helper_is_named_and_the_next_query_works(tmp_path):
    with LocalNetwork(tmp_path) as local, connected(local) as helpers:
        network, reports = local.network, two_journeys(local.network)
        query = start_long_query(helpers, network)
        local.helpers[2].suspend()
        try:
            check_blames(network.helpers[2], [query.outcome(helper) for helper in helpers[:2]])
        finally:
            local.helpers[2].resume()
        assert isinstance(query.outcome(helpers[2]), errors.HelperUnavailable)
        assert spent(helpers) == [0, 0, 0]
        assert totals(WireQuery(network, reports).run(helpers)) == TOTALS
