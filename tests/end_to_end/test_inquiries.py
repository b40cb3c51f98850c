"""`budget`, `status`, `result` and `cancel`, and what a collector does when a link falters."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from protos import errors
from report_collector import Progress
from report_collector.exchange import Exchange
from tests.support.proxy import Proxy
from tests.support.report_files import ipa_collector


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
    assert command("status", result.query_id).stdout.split()[1::2] == ["done"] * 4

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
    with pytest.raises(errors.Cancelled):
        shop.collector.run(small_query(shop), listener)
    assert [helper.state for helper in shop.collector.status(listener.id).helpers] == [
        "cancelled"
    ] * 3
    assert shop.spent() == [0] * 3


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
