"""Everything that one helper knows and keeps, apart from its connections."""

import time
from collections.abc import Callable
from pathlib import Path

from helper.service.collectors import Collectors
from helper.service.database import open_state
from helper.service.keyring import Keyring
from helper.service.ledger import Ledger
from helper.service.link_tables import LinkTables
from helper.service.queries import Phase, Queries
from helper.service.settings import Settings
from helper.service.spool import Spool
from helper.service.token_store import TokenStore
from protos.epochs import epoch_at
from protos.errors import Cancelled, HelperUnavailable, IpaError
from protos.network import Network


class HelperState:
    def __init__(self, directory: Path, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.settings = Settings.load(directory)
        self.network = Network.load(directory / self.settings.network)
        self.keyring = Keyring(directory)
        self.position = self.keyring.position_in(self.network)
        self.card = self.network.helpers[self.position]
        self.sealing_keys = self.keyring.sealing_keys(self.card)
        self._database = database = open_state(directory)
        self.collectors = Collectors(database)
        self.ledger = Ledger(database, self.network.site_budget_units)
        self.queries = Queries(database, self.ledger, clock)
        self.spool = Spool(directory / "spool", self.position)
        self.tokens = TokenStore(directory / "tokens.sqlite")
        self.link_tables = LinkTables(
            database, directory / "links", clock, lambda: self.retained_epochs().start
        )

    def retained_epochs(self) -> range:
        """Its start never moves back, whatever happens to the clock or the network file."""
        current = epoch_at(self.clock())
        oldest = self.network.oldest_epoch(current)
        recorded = self._database.value("SELECT oldest_epoch FROM retention")
        if oldest > recorded:
            self._database.execute(
                "UPDATE retention SET oldest_epoch = max(oldest_epoch, ?)", oldest
            )
        return range(max(oldest, recorded), current + 1)

    def fail(self, query_id: str, error: IpaError) -> bool:
        """End and refund a query, unless it has ended or stored its result."""
        failed = self.queries.fail(query_id, error)
        if failed:
            self.spool.delete(query_id)
        return failed

    def end_interrupted_runs(self) -> None:
        error = HelperUnavailable(f"helper {self.card.origin} was restarted during the query")
        for query_id in self.queries.ids(Phase.STARTED, Phase.STORED):
            if not self.fail(query_id, error):
                self.queries.hold(query_id, error)

    def delete_expired(self) -> None:
        patience = self.settings.limits.unstarted_query_seconds
        for query_id in self.queries.ids(Phase.UPLOADING, Phase.SUBMITTED, patience):
            self.fail(query_id, Cancelled(f"the query was not started within {patience:g} seconds"))
        # Listed first, so that a query made in between is not taken for one that has ended.
        spooled = self.spool.query_ids()
        for query_id in spooled.difference(self.queries.ids(Phase.UPLOADING, Phase.RUNNING)):
            self.spool.delete(query_id)
        self.tokens.delete_before(self.retained_epochs().start)
        self.link_tables.delete_expired()
        self.queries.delete_old_results()

    def close(self) -> None:
        self.tokens.close()
        self._database.close()
