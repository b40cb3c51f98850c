from contextlib import closing

import pytest

from helper.service.collectors import Collector
from helper.service.database import open_state
from helper.service.ledger import Ledger
from protos.epochs import EPOCH_SECONDS
from protos.errors import BudgetSpent, InvalidInput
from protos.parameters import QueryParameters

SITE = "shop.example"
WHOLE, PART = Collector("whole", {SITE: None}), Collector("part", {SITE: 4})


@pytest.fixture
def ledger(tmp_path):
    with closing(open_state(tmp_path)) as database:
        yield Ledger(database, lambda: 10, clock=lambda: 5 * EPOCH_SECONDS)


def costing(units, **more):
    return QueryParameters(
        site=SITE, epsilon_units=units, cap=1, breakdowns=1, value_bits=1, **more
    )


def test_every_epoch_is_charged_or_none(ledger):
    ledger.reserve("a", WHOLE, costing(10), [2])
    with pytest.raises(BudgetSpent, match=r"shop\.example for epoch 2 .* 0 left .* at 1970-02-12"):
        ledger.reserve("b", WHOLE, costing(1), [1, 2])
    assert ledger.balance(WHOLE, SITE, 1).spent_units == 0


def test_a_query_must_fit_its_collectors_part_and_the_sites_total(ledger):
    with pytest.raises(BudgetSpent):
        ledger.reserve("a", PART, costing(5), [1])
    ledger.reserve("b", WHOLE, costing(7), [1])
    assert ledger.balance(PART, SITE, 1).available_units == 3


def test_the_first_charge_fixes_the_provider_unless_it_is_refunded(ledger):
    provided = costing(1, provider="https://id.example")
    ledger.reserve("a", WHOLE, costing(1), [1])
    with pytest.raises(InvalidInput, match="provider"):
        ledger.reserve("b", WHOLE, provided, [1])
    ledger.refund("a")
    ledger.reserve("b", WHOLE, provided, [1])
    balance = ledger.balance(WHOLE, SITE, 1)
    assert (balance.spent_units, balance.providers) == (1, {provided.provider})
