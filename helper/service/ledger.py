"""The privacy budget of each site and epoch.

The ledger is a list of charges, one for each query and epoch. A balance is their sum, and the
provider of a site's epoch is theirs, so a refund undoes a reservation whole. A reserved charge
counts like a debited one: concurrent queries can't overspend. Debited charges are never pruned.

A sequence number rises before each release. The peers remember it, and so can tell a helper that
its ledger has gone back in time.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

from helper.service.collectors import Collector
from helper.service.database import Database
from protos.epochs import epoch_at, epoch_start
from protos.epsilon import format_epsilon
from protos.errors import BudgetSpent, InvalidInput, IpaError
from protos.parameters import QueryParameters

# The collector of a charge that was learnt from a peer and can't be traced. It counts against all.
UNKNOWN_COLLECTOR = ""


@dataclass(frozen=True)
class Balance:
    site: str
    epoch: int
    total_units: int
    spent_units: int
    allowance_units: int  # for the collector that asked, before anything was spent
    available_units: int  # to that collector now
    providers: frozenset[str]  # more than one only if the peers of a restored helper disagreed
    more_comes: datetime

    def refusal(self, parameters: QueryParameters) -> IpaError | None:
        """Why a query can't be charged to this balance, if it can't."""
        if others := self.providers - {parameters.provider}:
            return InvalidInput(
                f"{self.site} has queried epoch {self.epoch} with provider {min(others)}, "
                f"which rules out {parameters.provider} for that epoch"
            )
        if parameters.epsilon_units > self.available_units:
            return BudgetSpent(
                f"the budget of {self.site} for epoch {self.epoch} has epsilon "
                f"{format_epsilon(self.available_units)} left for this collector, and the query "
                f"needs {format_epsilon(parameters.epsilon_units)}; lower epsilon or leave out "
                f"that epoch's reports. More comes at {self.more_comes:%F %R} UTC, for reports "
                "made from then on"
            )
        return None


class Ledger:
    def __init__(
        self, database: Database, site_total_units: Callable[[], int], clock: Callable[[], float]
    ) -> None:
        self._clock = clock
        self._database = database
        self._total = site_total_units

    def balance(self, collector: Collector, site: str, epoch: int) -> Balance:
        collector.check_acts_for(site)
        charges = self._database.execute(
            "SELECT units, collector IN (?, ?), provider FROM charges WHERE site = ? AND epoch = ?",
            collector.name,
            UNKNOWN_COLLECTOR,
            site,
            epoch,
        )
        total, spent = self._total(), sum(units for units, _, _ in charges)
        available, part = total - spent, collector.parts[site]
        if part is not None:
            available = min(available, part - sum(units for units, is_own, _ in charges if is_own))
        providers = frozenset(provider for _, _, provider in charges)
        more_comes = epoch_start(epoch_at(self._clock()) + 1)
        allowance = total if part is None else min(part, total)
        return Balance(
            site, epoch, total, spent, allowance, max(available, 0), providers, more_comes
        )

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

    def is_debited(self, query_id: str) -> bool:
        statement = "SELECT max(debited) FROM charges WHERE query_id = ?"
        return bool(self._database.value(statement, query_id))

    def refund(self, query_id: str) -> None:
        self._database.execute("DELETE FROM charges WHERE query_id = ?", query_id)

    def sequence(self) -> int:
        return self._database.mark("sequence")

    def next_sequence(self) -> int:
        with self._database.transaction():
            return self._database.raise_mark("sequence", self.sequence() + 1)

    def raise_sequence(self, sequence: int) -> None:
        self._database.raise_mark("sequence", sequence)

    def sequence_of(self, peer: int, just_heard: int = 0) -> int:
        """The highest sequence number that a peer has given."""
        return self._database.raise_mark(f"sequence of helper {peer}", just_heard)
