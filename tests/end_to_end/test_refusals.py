"""A query that can't succeed says why, with its own exit code, and spends nothing."""

import pytest

from protos import errors
from tests.support.report_files import ipa_collector


def refusal(shop, kind, triggers=None, **changes):
    triggers = triggers or [(shop.token(1), 1, 5)]
    options = shop.options([(shop.ad(1), 0, "a")], triggers, **changes)
    done = ipa_collector("query", **{"config": shop.config} | options)
    assert (done.returncode, done.stdout) == (kind.exit_code, ""), done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr.partition("error: ")[2]


def test_spent_budget(shop):
    shop.collector.run(shop.query([(shop.ad(1), 0, "a")], [], epsilon=10**12 - 1))
    message = refusal(shop, errors.BudgetSpent, epsilon=2)
    assert shop.site in message
    assert str(shop.epoch) in message
    (status,) = shop.collector.recent(1)
    assert (status.state, status.refusal) == ("failed", message.strip())
    assert shop.spent() == [10**12 - 1] * 3


def test_wrong_fan_out(shop):
    triggers = [(shop.token(1), 1, 5), (shop.token(1, "rival.example"), 1, 5)]
    assert shop.site in refusal(shop, errors.WrongFanOut, triggers)
    assert shop.spent() == [0] * 3


def test_another_collectors_site(shop):
    triggers = [(shop.token(1, "rival.example"), 1, 5)]
    assert "rival.example" in refusal(shop, errors.NotAuthorised, triggers, site="rival.example")


def test_absent_helper(shop):
    shop.helpers.kill_helper(2)
    try:
        message = refusal(shop, errors.HelperUnavailable)
    finally:
        shop.helpers.restart_helper(2)
    assert shop.helpers.network.helpers[2].origin in message
    assert shop.spent() == [0] * 3
    assert shop.collector.run(shop.query([(shop.ad(1), 0, "a")], [])).used == 1


@pytest.mark.parametrize(
    ("changes", "kind", "cause"),
    [
        ({"cap": 2**32}, errors.LimitExceeded, "cap limit"),
        ({"epsilon": None}, errors.InvalidInput, "needs --epsilon"),
        ({"by": "colour"}, errors.InvalidInput, "no column 'colour'"),
        ({"config": "absent.toml"}, errors.InvalidInput, "absent.toml: No such file"),
        ({"resume": "0" * 32}, errors.InvalidInput, "can't be changed"),
    ],
)
def test_bad_options(new_shop, changes, kind, cause):
    assert cause in refusal(new_shop(sweep=True), kind, **changes)
