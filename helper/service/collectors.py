"""The collectors that an operator has registered, and the sites that each may act for."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from helper.service.database import Database
from protos.certificates import fingerprint
from protos.errors import InvalidInput, NotAuthorised
from protos.parameters import check_limit

_MAX_CHAIN_BYTES = 1 << 16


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


def read_certificate(path: Path) -> bytes:
    """A collector's certificate and its issuers', in plain PEM, if TLS could accept them."""
    with path.open("rb") as file:
        data = file.read(_MAX_CHAIN_BYTES + 1)
    check_limit("certificate file size", len(data), _MAX_CHAIN_BYTES)
    try:
        chain = x509.load_pem_x509_certificates(data)
    except ValueError:
        raise InvalidInput(f"{path} holds no certificate in PEM, saved as UTF-8") from None
    if (expiry := chain[0].not_valid_after_utc) < datetime.now(UTC):
        raise InvalidInput(f"the certificate in {path} expired on {expiry:%F}")
    if chain[-1].issuer != chain[-1].subject:
        raise InvalidInput(f"{path} must end with the self-signed certificate of its authority")
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in chain)


class Collectors:
    def __init__(self, database: Database) -> None:
        self._database = database

    def register(self, collector: Collector, certificate: bytes) -> None:
        """Add a collector, or replace the certificate and sites of one."""
        database, name = self._database, collector.name
        digest = fingerprint(x509.load_pem_x509_certificate(certificate))
        with database.transaction():
            self.revoke(name)
            if other := self.name_of(digest):
                raise InvalidInput(f"this certificate is already collector {other}'s")
            database.execute("INSERT INTO collectors VALUES (?, ?, ?)", name, digest, certificate)
            for site, part in collector.parts.items():
                database.execute("INSERT INTO collector_sites VALUES (?, ?, ?)", name, site, part)

    def revoke(self, name: str) -> None:
        """What it has spent stays in the ledger."""
        with self._database.transaction():
            self._database.execute("DELETE FROM collectors WHERE name = ?", name)
            self._database.execute("DELETE FROM collector_sites WHERE collector = ?", name)

    def named(self, name: str) -> Collector:
        parts = self._database.execute(
            "SELECT site, part_units FROM collector_sites WHERE collector = ?", name
        )
        return Collector(name, dict(parts))

    def name_of(self, certificate_fingerprint: str) -> str | None:
        name: str | None = self._database.value(
            "SELECT name FROM collectors WHERE fingerprint = ?", certificate_fingerprint
        )
        return name

    def holder_of(self, certificate: x509.Certificate) -> Collector:
        name = self.name_of(fingerprint(certificate))
        if name is None:
            raise NotAuthorised("this certificate is revoked, or was never a collector's")
        return self.named(name)

    def certificates(self) -> dict[str, bytes]:
        """By name: the collector's certificate in PEM, followed by its issuers', if any."""
        return dict(self._database.execute("SELECT name, certificate FROM collectors ORDER BY 1"))
