"""The privacy budget of each site and epoch.

The ledger is a list of charges, one for each query and epoch. A balance is their sum, and the
provider of a site's epoch is theirs, so a refund undoes a reservation whole. A reserved charge
counts like a debited one: concurrent queries can't overspend. Debited charges are never pruned.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from helper.service.collectors import Collector
from helper.service.database import Database
from protos.epochs import epoch_start
from protos.epsilon import format_epsilon
from protos.errors import BudgetSpent, InvalidInput, IpaError
from protos.parameters import QueryParameters


@dataclass(frozen=True)
class Balance:
    site: str
    epoch: int
    total_units: int
    spent_units: int
    available_units: int  # to the collector that asked
    provider: str | None

    def refusal(self, parameters: QueryParameters) -> IpaError | None:
        """Why a query can't be charged to this balance, if it can't."""
        if self.provider not in (None, parameters.provider):
            return InvalidInput(
                f"{self.site} has queried epoch {self.epoch} with provider {self.provider}, "
                f"which rules out {parameters.provider} for that epoch"
            )
        if parameters.epsilon_units > self.available_units:
            return BudgetSpent(
                f"the budget of {self.site} for epoch {self.epoch} has epsilon "
                f"{format_epsilon(self.available_units)} left for this collector, and the query "
                f"needs {format_epsilon(parameters.epsilon_units)}; lower epsilon or leave out "
                f"that epoch's reports. Reports made from {epoch_start(self.epoch + 1):%F %R} UTC "
                "have a budget of their own"
            )
        return None


class Ledger:
    def __init__(self, database: Database, site_total_units: int) -> None:
        self._database = database
        self._total = site_total_units

    def balance(self, collector: Collector, site: str, epoch: int) -> Balance:
        collector.check_acts_for(site)
        ((spent, own, provider),) = self._database.execute(
            "SELECT ifnull(sum(units), 0), ifnull(sum(units * (collector = ?)), 0), min(provider)"
            " FROM charges WHERE site = ? AND epoch = ?",
            collector.name,
            site,
            epoch,
        )
        available, part = self._total - spent, collector.parts[site]
        if part is not None:
            available = min(available, part - own)
        return Balance(site, epoch, self._total, spent, max(available, 0), provider)

    def reserve(
        self,
        query_id: str,
        collector: Collector,
        parameters: QueryParameters,
        epochs: Iterable[int],
    ) -> None:
        """Set the query's epsilon aside in every epoch, or in none."""
        with self._database.transaction():
            for epoch in epochs:
                if refusal := self.balance(collector, parameters.site, epoch).refusal(parameters):
                    raise refusal
                self._database.execute(
                    "INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, 0)",
                    query_id,
                    parameters.site,
                    epoch,
                    collector.name,
                    parameters.provider,
                    parameters.epsilon_units,
                )

    def debit(self, query_id: str) -> None:
        self._database.execute("UPDATE charges SET debited = 1 WHERE query_id = ?", query_id)

    def refund_reservation(self, query_id: str) -> None:
        self._database.execute("DELETE FROM charges WHERE query_id = ? AND NOT debited", query_id)
