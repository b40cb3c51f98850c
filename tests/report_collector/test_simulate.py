import csv
import json
from collections import Counter
from datetime import datetime
from decimal import Decimal

import pytest

from protos.epochs import epoch_at
from protos.errors import InvalidInput, LimitExceeded
from protos.token import Token
from report_collector.simulate import Event, simulate_traffic, true_totals
from tests.support.paper_network import NETWORK, match_key_in


@pytest.fixture(scope="module")
def simulation(tmp_path_factory):
    return simulate_traffic(NETWORK, tmp_path_factory.mktemp("logs"), people=400, seed=1)


@pytest.fixture(scope="module")
def rows(simulation):
    """The logs, as someone who held all three helpers' keys would read them."""
    paths = [*simulation.sources, simulation.triggers]
    rows = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
    for row in rows:
        row["labels"] = Token.parse(row["encrypted_match_key"]).labels
        row["person"] = match_key_in(row["encrypted_match_key"])
        row["seconds"] = int(datetime.fromisoformat(row["timestamp"]).timestamp())
    return rows


def source(seconds, campaign, site="a.example"):
    return Event(seconds, False, site, campaign)


def trigger(seconds, cents):
    return Event(seconds, True, "shop.example", cents=cents)


@pytest.mark.parametrize(
    ("history", "totals"),
    [
        ([trigger(3, 4), source(1, "x"), source(2, "y")], {"x": 0, "y": 4}),
        ([trigger(0, 9), source(1, "x"), trigger(1, 5)], {"x": 5}),
        ([source(0, "x"), trigger(60, 1), trigger(61, 2)], {"x": 1}),
        ([source(0, "x"), trigger(1, 7), source(2, "y"), trigger(3, 7)], {"x": 7, "y": 3}),
        ([source(0, "x", "b.example"), source(0, "y"), trigger(1, 1)], {"x": 1, "y": 0}),
    ],
    ids=["last touch", "a source wins a tie", "window", "cap", "sites break a tie"],
)
def test_the_true_answer_follows_the_rules_for_each_person(history, totals):
    twice = {campaign: 2 * cents for campaign, cents in totals.items()}
    assert true_totals([history, history], cap_cents=10, window_seconds=60) == twice


def test_the_logs_hold_the_traffic_that_the_truth_describes(simulation, rows):
    histories = {row["person"]: [] for row in rows}
    for row in rows:
        histories[row["person"]].append(
            trigger(row["seconds"], int(Decimal(row["value"]) * 100))
            if "value" in row
            else source(row["seconds"], row["campaign"], row["labels"].site)
        )
    totals = true_totals(histories.values(), 10_000, simulation.window_seconds)
    assert totals == {campaign: 100 * amount for campaign, amount in simulation.truth.items()}
    assert sum(totals.values()) < sum(true_totals(histories.values(), 10**9, None).values())
    assert len(rows) == simulation.source_count + simulation.trigger_count
    saved = (simulation.triggers.parent / "truth.json").read_text()
    assert json.loads(saved, parse_float=Decimal)["totals"] == simulation.truth


def test_tokens_are_as_devices_would_make_them(rows):
    assert all(row["labels"].epoch == epoch_at(row["seconds"]) for row in rows)
    assert {row["labels"].site for row in rows if "value" in row} == {"shop.example"}
    visits = {(row["person"], row["labels"]) for row in rows}
    assert len({row["encrypted_match_key"] for row in rows}) == len(visits) < len(rows)


def test_the_traffic_is_spread_and_skewed(rows):
    assert len({row["labels"].epoch for row in rows}) == 3
    assert len({row["labels"].site for row in rows}) == 5
    busiest = Counter(row["person"] for row in rows).most_common(40)
    assert sum(count for _, count in busiest) > len(rows) / 3


def test_a_seed_fixes_the_traffic_but_not_the_match_keys(tmp_path):
    def run():
        made = simulate_traffic(NETWORK, tmp_path, people=50, seed=2)
        lines = made.sources[0].read_text().splitlines()[1:]
        return made.truth, {match_key_in(line.split(",")[0]) for line in lines}

    (truth, keys), (same_truth, other_keys) = run(), run()
    assert truth == same_truth
    assert keys and keys.isdisjoint(other_keys)


def test_a_real_log_is_never_replaced(tmp_path):
    (tmp_path / "purchases.csv").write_text("mine")
    with pytest.raises(InvalidInput, match="not from a simulation"):
        simulate_traffic(NETWORK, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        ({"people": 0}, InvalidInput),
        ({"people": 10**9}, LimitExceeded),
        ({"epochs": NETWORK.retention_epochs}, LimitExceeded),
        ({"cap": Decimal("1.005")}, InvalidInput),
        ({"window_seconds": -1}, InvalidInput),
    ],
)
def test_a_bad_request_is_refused(tmp_path, request_, error):
    with pytest.raises(error):
        simulate_traffic(NETWORK, tmp_path, **request_)
