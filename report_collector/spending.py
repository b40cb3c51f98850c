"""What a site's budget can pay for: one query, or one that is run again and again."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from protos.epochs import EPOCH_SECONDS
from protos.epsilon import UNITS_PER_EPSILON, epsilon_units, format_epsilon
from report_collector.inquiries import Budget


@dataclass(frozen=True)
class Recurrence:
    """A query that runs every so often, each time on the reports of the last so long."""

    every_seconds: int
    lookback_seconds: int
    runs_an_epoch: int  # the most that charge one epoch
    epsilon: Decimal  # what each run can spend, for ever
    epsilon_from_now: Decimal  # the same if it starts now, with what has been spent already


def spent_epochs(budgets: Sequence[Budget], epsilon: Decimal | float | str) -> set[int]:
    """The epochs in retention that have less than `epsilon` left."""
    needed = epsilon_units(epsilon)
    return {budget.epoch for budget in budgets if units_of(budget.available) < needed}


def recurrence(budgets: Sequence[Budget], every: int, lookback: int, now: float) -> Recurrence:
    """A run charges an epoch from the epoch's start until `lookback` after its end."""

    def runs_within(seconds: int) -> int:
        return -(-seconds // every)

    runs = runs_within(EPOCH_SECONDS + lookback)
    steady = from_now = units_of(budgets[-1].allowance) // runs
    for budget in budgets:
        charged_for = (budget.epoch + 1) * EPOCH_SECONDS + lookback - int(now)
        if charged_for > 0:
            from_now = min(from_now, units_of(budget.available) // runs_within(charged_for))
    return Recurrence(every, lookback, runs, epsilon_of(steady), epsilon_of(from_now))


def units_of(epsilon: Decimal) -> int:
    return int(epsilon * UNITS_PER_EPSILON)


def epsilon_of(units: int) -> Decimal:
    return Decimal(format_epsilon(units))
