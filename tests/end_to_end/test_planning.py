import json
from dataclasses import astuple

import pytest

from protos.errors import BudgetSpent
from report_collector import Query
from tests.support.report_files import ipa_collector

WHOLE_BUDGET = 10**12


def journey(shop, person, value, epoch):
    ad = shop.token(person, "news.example", epoch), 0, "spring"
    return ad, (shop.token(person, epoch=epoch), 60, value)


def test_a_plan_is_free_and_foretells_the_query(shop):
    now = shop.epoch
    ads, sales = zip(*(journey(shop, 1, 250, now - age) for age in (0, 15, -1)), strict=True)
    options = shop.options(ads, [*sales, ("cut off", 60, 1)], max_dropped=3)
    plan = shop.collector.plan(**options)
    assert [astuple(row) for row in plan.reports] == [
        ("news.example", now - 15, "expired_epoch", 1, 0),
        ("news.example", now, None, 1, 0),
        ("news.example", now + 1, "future_epoch", 1, 0),
        (shop.site, now - 15, "expired_epoch", 0, 1),
        (shop.site, now, None, 0, 1),
        (shop.site, now + 1, "future_epoch", 0, 1),
        (None, None, "malformed_token", 0, 1),
    ]
    assert [(budget.epoch, budget.available) for budget in plan.budgets] == [(now, WHOLE_BUDGET)]
    assert (plan.refusal, plan.link_reusable, plan.advice.settings[0].cut) == (None, False, 150)
    assert "dropped" in shop.collector.plan(**options | {"max_dropped": 2}).refusal
    assert "no whole token" in shop.collector.plan(**options | {"max_dropped": 0}).refusal
    assert shop.spent() == [0, 0, 0]

    noisy = options | {"epsilon": "0.5"}
    result = shop.collector.run(Query(**noisy))
    assert result.dropped == {"expired_epoch": 2, "future_epoch": 2, "malformed_token": 1}
    again = shop.collector.plan(**noisy)
    assert (again.advice.settings[0].margin, again.link_reusable) == (result.margin, True)


def test_a_plan_sees_a_wrong_fan_out_that_drops_could_hide(shop):
    ad, sale = journey(shop, 1, 5, shop.epoch)
    stray = shop.token(1, "rival.example"), 60, 1
    plan = shop.collector.plan(**shop.options([ad], [sale, stray], max_dropped="100%"))
    assert "fan-out" in plan.refusal


def test_reports_of_spent_epochs_are_left_out_and_counted_only_on_request(shop):
    old, new = journey(shop, 1, 7, shop.epoch - 1), journey(shop, 2, 5, shop.epoch)
    shop.collector.run(shop.query(*zip(old), epsilon=WHOLE_BUDGET))
    with pytest.raises(BudgetSpent):
        shop.collector.run(shop.query(*zip(old), skip_spent_epochs=True))
    options = shop.options(*zip(old, new, strict=True))
    with pytest.raises(BudgetSpent):
        shop.collector.run(Query(**options))
    assert "budget" in shop.collector.plan(**options).refusal

    plan = shop.collector.plan(**options, skip_spent_epochs=True)
    assert plan.refusal is None
    assert [row.dropped_as for row in plan.reports] == ["spent_epoch", None] * 2
    result = shop.collector.run(Query(**options, skip_spent_epochs=True))
    assert [row.value for row in result.rows] == [5]
    assert (result.charged_epochs, result.dropped) == ((shop.epoch,), {"spent_epoch": 2})


def test_a_recommended_query_is_saved_and_run(shop):
    ads, sales = zip(*(journey(shop, person, 40, shop.epoch) for person in range(5)), strict=True)
    options, saved = shop.options(ads, sales, cap=None, epsilon=None), shop.folder / "daily.toml"
    wanted = {"target_error": "10%", "every": "1d", "lookback": "28d"}
    planned = ipa_collector("plan", config=shop.config, save=saved, **wanted, **options)
    assert planned.returncode == 0, planned.stderr
    for expected in ("up to 35 times", "±20.00", "--cap 40.00", "would be admitted"):
        assert expected in planned.stdout
    shown = ipa_collector("plan", config=shop.config, saved=saved, format="json")
    (setting,) = json.loads(shown.stdout)["advice"]["settings"]
    assert (setting["name"], setting["margin"]) == ("as given", "20.00")

    words = "query", "--skip-spent-epochs"
    ran = ipa_collector(*words, config=shop.config, saved=saved, epsilon=10**6, format="json")
    assert [row["value"] for row in json.loads(ran.stdout)["rows"]] == [200]
