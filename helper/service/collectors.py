"""The collectors that an operator has registered, and the sites that each may act for."""

from collections.abc import Mapping
from dataclasses import dataclass

from cryptography import x509

from helper.service.certificates import fingerprint
from helper.service.database import Database
from protos.errors import NotAuthorised


@dataclass(frozen=True)
class Collector:
    name: str
    # Its part of each site's budget for an epoch, in ledger units. None is the whole.
    parts: Mapping[str, int | None]

    def check_acts_for(self, site: str) -> None:
        if site not in self.parts:
            raise NotAuthorised(
                f"collector {self.name} may not act for {site[:253]!r}, only for "
                f"{', '.join(sorted(self.parts)) or 'no site'}; ask the operators to add the site"
            )


class Collectors:
    def __init__(self, database: Database) -> None:
        self._database = database

    def register(self, collector: Collector, certificate: bytes) -> None:
        """Add a collector, or replace the certificate and sites of one."""
        database, name = self._database, collector.name
        with database.transaction():
            database.execute("DELETE FROM collectors WHERE name = ?", name)
            database.execute("DELETE FROM collector_sites WHERE collector = ?", name)
            digest = fingerprint(x509.load_pem_x509_certificate(certificate))
            database.execute("INSERT INTO collectors VALUES (?, ?, ?)", name, digest, certificate)
            for site, part in collector.parts.items():
                database.execute("INSERT INTO collector_sites VALUES (?, ?, ?)", name, site, part)

    def named(self, name: str) -> Collector:
        parts = self._database.execute(
            "SELECT site, part_units FROM collector_sites WHERE collector = ?", name
        )
        return Collector(name, dict(parts))

    def holder_of(self, certificate: x509.Certificate) -> Collector:
        name = self._database.value(
            "SELECT name FROM collectors WHERE fingerprint = ?", fingerprint(certificate)
        )
        if name is None:
            raise NotAuthorised("this certificate is not registered as a collector's")
        return self.named(name)

    def certificates(self) -> list[bytes]:
        return [pem for (pem,) in self._database.execute("SELECT certificate FROM collectors")]
