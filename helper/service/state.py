"""Everything that one helper knows and keeps, apart from its connections."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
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
from protos.errors import Cancelled, InvalidInput, IpaError
from protos.network import HelperCard, Network

log = logging.getLogger(__name__)


class HelperState:
    def __init__(self, directory: Path, clock: Callable[[], float] = time.time) -> None:
        self.directory = directory
        self.clock = clock
        self.settings = Settings.load(directory)
        self.keyring = Keyring(directory)
        self._network_path = directory / self.settings.network
        self._reloading = threading.Lock()
        self._files_read = self._files()
        self.network = Network.load(self._network_path)
        self.position = self.keyring.position_in(self.network)
        self.peers = (self.position - 1) % 3, (self.position + 1) % 3  # left, right
        self.round_trip_milliseconds: int | None = None  # as agreed in the last run
        self.database = database = open_state(directory)
        self._adopt(self.network)
        self.collectors = Collectors(database)
        self.ledger = Ledger(database, lambda: self.network.site_budget_units, clock)
        self.queries = Queries(database, self.ledger, clock)
        self.spool = Spool(directory / "spool", self.position)
        self.tokens = TokenStore(directory / "tokens.sqlite")
        self.link_tables = LinkTables(
            database, directory / "links", clock, lambda: self.retained_epochs().start
        )

    @property
    def card(self) -> HelperCard:
        return self.network.helpers[self.position]

    def reload(self) -> None:
        """Take up a changed network file or keys. If they are unusable, go on as before."""
        with self._reloading:
            try:
                if (files := self._files()) != self._files_read:
                    self._files_read = files
                    self._adopt(Network.load(self._network_path))
                    log.info("read the keys again, and network file %d", self.network.serial)
            except (IpaError, OSError) as error:
                log.warning("keeping the keys and network file read earlier: %s", error)
            except sqlite3.OperationalError:
                self._files_read = []  # to try again when the disk has room

    def _files(self) -> list[tuple[Path, int]]:
        changed = []
        for path in (self._network_path, *sorted(self.directory.glob("keys/*"))):
            with suppress(FileNotFoundError):
                changed.append((path, path.stat().st_ctime_ns))
        return changed

    def _adopt(self, network: Network) -> None:
        network.check_follows(self.network, "this helper")
        oldest_epoch = self._oldest_epoch(network)
        keys = self.keyring.sealing_keys(network.helpers[self.position], oldest_epoch)
        if (newest := self.database.raise_mark("network serial", network.serial)) > network.serial:
            raise InvalidInput(
                f"{self._network_path} has serial {network.serial}, and this helper has already "
                f"served {newest}; put the newer file back"
            )
        self.sealing_keys, self.network = keys, network

    def retained_epochs(self) -> range:
        return range(self._oldest_epoch(self.network), epoch_at(self.clock()) + 1)

    def _oldest_epoch(self, network: Network) -> int:
        """It never moves back, whatever happens to the clock or the network file."""
        oldest = network.oldest_epoch(epoch_at(self.clock()))
        return self.database.raise_mark("oldest epoch", oldest)

    def fail(self, query_id: str, error: IpaError) -> bool:
        """End and refund a query, unless it has ended or stored its result."""
        failed = self.queries.fail(query_id, error)
        if failed:
            self.spool.delete(query_id)
        return failed

    def delete_expired(self) -> None:
        patience = self.settings.limits.unstarted_query_seconds
        for query_id in self.queries.ids(Phase.UPLOADING, Phase.SUBMITTED, patience):
            self.fail(query_id, Cancelled(f"the query was not started within {patience:g} seconds"))
        # Listed first, so that a query made in between is not taken for one that has ended.
        spooled = self.spool.query_ids()
        for query_id in spooled.difference(self.queries.ids(Phase.UPLOADING, Phase.RUNNING)):
            self.spool.delete(query_id)
        self.tokens.delete_before(self.retained_epochs().start)
        self.keyring.delete_retired(self.card, self.retained_epochs().start)
        self.reload()
        self.link_tables.delete_expired()
        self.queries.delete_old_results()

    def close(self) -> None:
        self.tokens.close()
        self.database.close()
