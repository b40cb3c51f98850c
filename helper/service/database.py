"""A helper's durable state: owner-only SQLite files whose commits survive a power cut."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from protos.errors import IncompatibleVersion, InvalidInput

STATE_FILE = "state.sqlite"

# A schema is a list of steps, and a file's format version is how many it has been through.
STATE_SCHEMA = (
    """
    CREATE TABLE collectors (
        name TEXT PRIMARY KEY, fingerprint TEXT NOT NULL UNIQUE, certificate BLOB NOT NULL
    );
    CREATE TABLE collector_sites (
        collector TEXT NOT NULL, site TEXT NOT NULL, part_units INTEGER,
        PRIMARY KEY (collector, site)
    );
    CREATE TABLE queries (
        id TEXT PRIMARY KEY, collector TEXT NOT NULL, phase INTEGER NOT NULL,
        changed REAL NOT NULL, bytes INTEGER NOT NULL DEFAULT 0, submission_digest BLOB,
        run_id TEXT NOT NULL DEFAULT '', digest BLOB NOT NULL DEFAULT x'',
        failure_kind TEXT, failure_message TEXT, request BLOB NOT NULL
    );
    CREATE INDEX queries_by_phase ON queries (phase, collector);
    CREATE INDEX queries_by_size ON queries (collector, bytes) WHERE bytes > 0;
    CREATE TABLE results (query_id TEXT PRIMARY KEY, result BLOB NOT NULL);
    CREATE TABLE charges (
        query_id TEXT NOT NULL, site TEXT NOT NULL, epoch INTEGER NOT NULL,
        collector TEXT NOT NULL, provider TEXT NOT NULL, units INTEGER NOT NULL,
        debited INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (query_id, site, epoch, provider)
    );
    CREATE INDEX charges_by_site ON charges (site, epoch);
    CREATE TABLE link_tables (
        id TEXT PRIMARY KEY, binding BLOB NOT NULL, expires REAL NOT NULL,
        oldest_epoch INTEGER NOT NULL, collector TEXT NOT NULL, bytes INTEGER NOT NULL
    );
    CREATE TABLE marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
    """,
)


class Database:
    """One connection, which threads use in turn."""

    def __init__(self, path: Path, schema: Sequence[str]) -> None:
        path.touch(0o600)  # SQLite gives its journal the same mode
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
        try:
            version = self.value("PRAGMA user_version")
        except sqlite3.DatabaseError as error:
            raise InvalidInput(f"can't read {path}: {error}") from None
        if version > len(schema):
            raise IncompatibleVersion(
                f"{path} has format {version} and this release reads {len(schema)}; upgrade"
            )
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
            self.execute(f"PRAGMA {pragma}")
        for number, step in enumerate(schema[version:], version + 1):
            with self._connection:
                self._connection.executescript(f"BEGIN; {step}; PRAGMA user_version = {number}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One that is opened inside another is part of it."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(statement, values).fetchall()

    def value(self, statement: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(statement, *values)
        return rows[0][0] if rows else None

    def mark(self, name: str) -> int:
        """A named number that only rises, from 0."""
        return int(self.value("SELECT value FROM marks WHERE name = ?", name) or 0)

    def raise_mark(self, name: str, value: int) -> int:
        """Lift a mark to at least `value`, and return it."""
        with self._lock:
            if value > self.mark(name):
                self.execute("REPLACE INTO marks VALUES (?, ?)", name, value)
            return self.mark(name)

    def erase_deleted(self) -> None:
        """Deleted rows are overwritten in the file, but linger in its journal until this."""
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def open_state(helper_directory: Path) -> Database:
    return Database(helper_directory / STATE_FILE, STATE_SCHEMA)
