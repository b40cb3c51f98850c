"""`budget`, `status`, `result` and `cancel`, and what a collector does when a link falters."""

import json
import time
from contextlib import closing
from dataclasses import replace

import pytest

from client_sdk.sealing import seal_match_key
from protos import errors
from protos.epochs import epoch_at
from report_collector import Collector, HelperStatus, Progress, Status
from report_collector.exchange import Exchange
from tests.helper.service.test_faults import FaultyNetwork
from tests.support.proxy import Proxy
from tests.support.report_files import ipa_collector, write_reports


class Listener(Progress):
    def __init__(self, **at_stage):
        self.at_stage = at_stage

    def query_id(self, query_id):
        self.id = query_id

    def stage(self, name, fraction):
        self.at_stage.pop(name, lambda: None)()


def small_query(shop, **changes):
    return shop.query([(shop.ad(1), 0, "a")] * 30, [(shop.token(1), 1, 5)], **changes)


def test_a_finished_query_shows_in_every_command(shop):
    result = shop.collector.run(small_query(shop, epsilon="0.3"))

    def command(*words, **named):
        return ipa_collector(*words, config=shop.config, **named)

    budgets = json.loads(command("budget", site=shop.site, format="json").stdout)["budgets"]
    assert [row["spent"] for row in budgets[-2:]] == ["0", "0.3"]
    assert (budgets[-1]["epoch"], budgets[-1]["available"]) == (shop.epoch, "999999999999.7")
    assert "fresh budget" in command("budget", site=shop.site).stdout
    assert command("status").stdout.startswith(f"{result.query_id} done\n")
    assert command("status", result.query_id).stdout.count("done, charged") == 3

    late = command("cancel", result.query_id)
    assert (late.returncode, "too late" in late.stderr) == (2, True)
    again = command("result", result.query_id, format="csv").stdout.split()[1]
    assert again.split(",")[1] == str(result.rows[0].value)
    assert shop.spent() == [0.3] * 3
    assert command("status", "0" * 32).returncode == errors.UnknownQuery.exit_code
    with pytest.raises(errors.NotAuthorised):
        shop.collector.budget("rival.example")


def test_a_cancel_from_another_process_stops_all_three(shop, monkeypatch):
    listener, finish = Listener(), Exchange.finish

    def cancel_first(self, legend):
        assert shop.collector.status(listener.id).state == "queued"
        done = ipa_collector("cancel", listener.id, config=shop.config)
        assert done.returncode == 0, done.stderr
        return finish(self, legend)

    monkeypatch.setattr(Exchange, "finish", cancel_first)
    with pytest.raises(errors.Cancelled, match="nothing was spent"):
        shop.collector.run(small_query(shop), listener)
    assert [helper.state for helper in shop.collector.status(listener.id).helpers] == [
        "cancelled"
    ] * 3
    assert shop.spent() == [0] * 3


@pytest.mark.parametrize(
    ("third", "free"),
    [
        (HelperStatus("c", "unknown"), True),
        (HelperStatus("c", "failed", charged=True), False),
        (HelperStatus("c", "settling"), False),
        (HelperStatus("c", "unreachable"), False),
    ],
)
def test_a_query_is_run_again_only_if_all_three_say_it_was_free(third, free):
    helpers = (HelperStatus("a", "failed"), HelperStatus("b", "cancelled"), third)
    assert Status("0" * 32, helpers).ended_free == free


def test_after_a_timeout_the_query_goes_on(shop):
    listener = Listener()
    with pytest.raises(errors.HelperUnavailable, match=r"(?s)timeout.*`result [0-9a-f]{32}`"):
        shop.collector.run(small_query(shop), listener, timeout="0s")
    assert shop.collector.result(listener.id).rows[0].value == 5
    assert shop.spent() == [10**6] * 3


def test_result_never_runs_a_query_that_did_not_start(shop):
    listener = Listener(upload=lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        shop.collector.run(small_query(shop), listener)
    with pytest.raises(errors.InvalidInput, match="--resume"):
        shop.collector.result(listener.id)
    assert shop.spent() == [0] * 3


def test_resets_of_the_collectors_own_connections_cost_nothing(shop):
    network = shop.helpers.network
    with closing(Proxy(0, int(network.helpers[0].address.split(":")[1]))) as proxy:
        cards = (
            network.helpers[0].model_copy(update={"address": f"127.0.0.1:{proxy.port}"}),
            *network.helpers[1:],
        )
        detour = network.model_copy(update={"helpers": cards})
        shop.collector._credentials = replace(shop.collector._credentials, network=detour)
        stages = ("decrypt", "queued", "admit", "sort", "aggregate")
        listener = Listener(**dict.fromkeys(stages, proxy.reset_connections))
        assert shop.collector.run(small_query(shop), listener).rows[0].value == 5
    assert len(listener.at_stage) < len(stages) - 1
    assert shop.spent() == [10**6] * 3
    status = shop.collector.status(listener.id)
    assert [helper.state for helper in status.helpers] == ["unreachable", "done", "done"]


@pytest.mark.full
def test_a_release_cut_off_by_a_helpers_crash_is_fetched_after_its_restart(tmp_path):
    helpers = FaultyNetwork(tmp_path)
    config, epoch = tmp_path / "collector.toml", epoch_at(time.time())
    token = seal_match_key(1, helpers.network, "shop.example", epoch)
    files = write_reports(tmp_path, [(token, 0, "a")], [(token, 1, 5)])
    helpers.start(0, 1, 2)
    try:
        helpers.arm(1, "kill", "after storing")
        cut_off = ipa_collector(
            "query", config=config, site="shop.example", cap=9, epsilon=10**6, **files
        )
        assert cut_off.returncode == errors.HelperUnavailable.exit_code
        query_id = cut_off.stderr.partition("`result ")[2][:32]
        assert Collector(config).status(query_id).state == "settling"
        helpers.kill(1)
        helpers.start(1)
        fetched = ipa_collector("result", query_id, config=config, format="csv")
        assert [row.split(",")[0] for row in fetched.stdout.split()] == ["value", "5.00"]
        assert Collector(config).budget("shop.example")[-1].spent == 10**6
    finally:
        for position in range(3):
            helpers.kill(position)
