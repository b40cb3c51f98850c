"""The worked examples, through the command line and three real helpers."""

import csv
import json
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.report_files import ipa_collector

CASES = json.loads((Path(__file__).parents[1] / "cases/attribution.json").read_text())["cases"]


def totals_in(done):
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout, parse_float=Decimal)["rows"]
    assert all(row["low"] == row["value"] == row["high"] for row in rows)
    return {row["breakdown"]["campaign"]: row["value"] for row in rows}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case_gives_its_exact_totals(new_shop, case):
    shop, window = new_shop(sweep=True), case["window_seconds"]
    options = shop.options(
        [(shop.ad(int(person[6:])), *rest) for person, *rest in case["sources"]],
        [(shop.token(int(person[6:])), *rest) for person, *rest in case["triggers"]],
        cap=case["cap"],
        epsilon=10**12,
        window=window and f"{window}s",
        constraint="product",
    )
    done = ipa_collector("query", config=shop.config, format="json", **options)
    assert totals_in(done) == case["totals"]
    reports = json.loads(done.stdout)["reports"]
    assert (reports["used"], reports["dropped"]) == (len(case["sources"] + case["triggers"]), {})


def test_plain_logs_are_encrypted_then_queried_in_each_format(shop):
    logs = {
        "news.example": "user,timestamp,campaign\nann,2027-01-01T10:00:00+02:00,007\nbo,5,=7\n",
        shop.site: "user,timestamp,value\nann,2027-01-01T08:00:01Z,19.99\nbo,4,5\n",
    }
    for site, text in logs.items():
        (shop.folder / "plain.csv").write_text(text)
        files = shop.folder / "plain.csv", shop.folder / f"{site}.csv"
        done = ipa_collector("encrypt", *files, network=shop.helpers.network_path, site=site)
        assert done.returncode == 0, done.stderr
    sources, triggers = (shop.folder / f"{site}.csv" for site in logs)
    options = shop.options([], [], config=shop.config) | {"sources": sources, "triggers": triggers}

    table = ipa_collector("query", **options)
    assert [line.split()[:2] for line in table.stdout.splitlines()[2:]] == [
        ["007", "19.99"],
        ["=7", "0.00"],
    ]
    for stage in ("read", "order", "upload", "decrypt"):
        assert f" s  {stage}\n" in table.stderr
    rows = csv.reader(ipa_collector("query", format="csv", **options).stdout.split())
    assert [row[:4] for row in rows] == [
        ["campaign", "value", "low", "high"],
        ["007", "19.99", "19.99", "19.99"],
        ["'=7", "0.00", "0.00", "0.00"],
    ]
    counted = ipa_collector("query", "--count", format="json", **options)
    assert totals_in(counted) == {"007": 1, "=7": 0}


def test_simulated_traffic_gives_its_true_answer(shop):
    network = shop.helpers.network_path
    made = ipa_collector("simulate", network=network, dir=shop.folder, site=shop.site, people=300)
    words = made.stdout.split()[1:]
    truth = json.loads((shop.folder / "truth.json").read_text(), parse_float=Decimal)["totals"]
    totals = totals_in(ipa_collector(*words, epsilon=10**6, format="json"))
    assert totals == {campaign: Decimal(total) for campaign, total in truth.items()}
    assert sum(totals.values()) > 0
