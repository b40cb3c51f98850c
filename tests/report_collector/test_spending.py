from collections import Counter
from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from protos.epochs import EPOCH_SECONDS, epoch_at, epoch_start
from report_collector.inquiries import Budget
from report_collector.spending import recurrence, spent_epochs

HOUR, DAY, NOW = 3600, 86_400, 100


def budgets(*left):
    """Ending at the current epoch, with an allowance of 1."""
    return [
        Budget("shop.example", e, epoch_start(e), 2, 0, Decimal(1), Decimal(amount), None, True)
        for e, amount in enumerate(left, NOW + 1 - len(left))
    ]


def test_a_daily_query_on_four_weeks_charges_an_epoch_35_times():
    plan = recurrence(budgets(1), DAY, 28 * DAY, NOW * EPOCH_SECONDS)
    assert (plan.runs_an_epoch, plan.epsilon) == (35, Decimal("0.028571"))


@given(st.integers(1, 400), st.integers(0, 600), st.integers(0, 167), st.integers(0, 10))
def test_running_on_schedule_never_overspends(every, lookback, hour, tenths):
    every, lookback, start = every * HOUR, lookback * HOUR, NOW * EPOCH_SECONDS + hour * HOUR
    ledger = budgets(1, 1, 1, Decimal(tenths) / 10, "0.5")
    plan = recurrence(ledger, every, lookback, start)
    runs = Counter(
        epoch
        for now in range(start, start + 30 * EPOCH_SECONDS, every)
        for epoch in range(epoch_at(now - lookback), epoch_at(now) + 1)
    )
    assert plan.runs_an_epoch - 1 <= max(runs.values()) <= plan.runs_an_epoch
    assert plan.runs_an_epoch * plan.epsilon <= 1
    for budget in ledger:
        assert runs[budget.epoch] * plan.epsilon_from_now <= budget.available


def test_an_epoch_is_spent_when_it_has_less_than_the_query_needs():
    assert spent_epochs(budgets(0, "0.499999", "0.5"), 0.5) == {NOW - 2, NOW - 1}
