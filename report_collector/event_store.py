"""A collector's events on disk, which any number of processes may add to and read at once.

Most events are in immutable Parquet segments, among which no identity occurs twice. Live reports
wait in an inbox until there are enough for a segment. One SQLite file holds the inbox and the
list of segments, so a reader sees both as of one moment, and a crash leaves both or neither.
"""

import json
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock, Timeout

from client_sdk.reports import SourceReport, TriggerReport
from protos.errors import IncompatibleVersion, InvalidInput, IpaError
from protos.private_files import private_directory, replacing_privately
from protos.token import Labels
from report_collector import amounts
from report_collector.database import (
    Database,
    file_literal,
    literal,
    one_row,
    scratch_database,
    scratch_file,
)
from report_collector.reading import plain_name

FORMAT_VERSION = 1
SEGMENT_EVENTS = 100_000
IDENTITY = "site, is_trigger, id"
LIVE = "live"
# `export` is the digest of the file that an event came from, and its id is that and its row
# unless `has_id`. `labels` go by `plain_name`. `site` is empty where the token doesn't parse.
COLUMNS = {
    "site": "VARCHAR",
    "is_trigger": "BOOLEAN",
    "id": "VARCHAR",
    "has_id": "BOOLEAN",
    "export": "VARCHAR",
    "token": "VARCHAR",
    "second": "BIGINT",
    "fraction": "BIGINT",
    "amount": amounts.AMOUNT,
    "currency": "VARCHAR",
    "labels": "MAP(VARCHAR, VARCHAR)",
}
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS inbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT, site, is_trigger, id, line, UNIQUE ({IDENTITY})
    );
    CREATE TABLE IF NOT EXISTS segments (name TEXT PRIMARY KEY);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT"""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_parse_labels = lru_cache(4096)(Labels.parse)


class Event(NamedTuple):
    """A live report, ready to store."""

    site: str
    is_trigger: bool
    id: str
    line: bytes

    @classmethod
    def of(cls, report: SourceReport | TriggerReport) -> Self:
        """Raises InvalidInput for a report that can't be stored."""
        token, is_trigger = str(report.token), isinstance(report, TriggerReport)
        site = _parse_labels(token.split(".")[1]).site
        labels = report.labels
        if not all(isinstance(text, str) for text in (report.id, *labels.values())):
            raise InvalidInput("a report's id and labels are text")
        plain = {plain_name(name): text.strip(" ") for name, text in labels.items()}
        if len(plain) < len(labels) or not (event_id := report.id.strip(" ")):
            raise InvalidInput("a report needs an id, and labels whose names differ")
        second, rest = divmod(report.timestamp - _EPOCH, timedelta(seconds=1))
        value = amounts.storable(report.value) if isinstance(report, TriggerReport) else None
        fraction = rest.microseconds * 10**12
        row = (site, is_trigger, event_id, True, LIVE, token, second, fraction, value, "", plain)
        try:
            line = json.dumps(dict(zip(COLUMNS, row, strict=True)), ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise InvalidInput("a report's id or label is not valid Unicode") from None
        return cls(site, is_trigger, event_id, line)


class EventStore:
    """One thread at a time may use an instance. `create` makes the store if there is none."""

    def __init__(self, directory: str | PathLike[str], *, create: bool = False) -> None:
        self.directory = Path(directory)
        path = self.directory / "events.sqlite"
        if not path.exists():
            if not create:
                raise InvalidInput(f"{directory} is no event store; `ingest` or `listen` makes one")
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(0o600)
        self._segments = private_directory(self.directory / "segments")
        self._writing = FileLock(self.directory / "lock")
        self._index = sqlite3.connect(path, timeout=120, check_same_thread=False)
        with self._transaction():
            (version,) = self._index.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise IncompatibleVersion(
                    f"{path} has format {version} and this release reads {FORMAT_VERSION}; upgrade"
                )
            self._index.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
            if version == 0:
                with FileLock(self.directory / "lock"):
                    self._index.executescript(f"PRAGMA journal_mode = WAL; {_SCHEMA}")

    def append(self, events: Iterable[Event]) -> None:
        """Returns once all are on disk. One whose identity is already stored changes nothing."""
        with self._transaction():
            self._index.executemany(
                f"INSERT OR IGNORE INTO inbox ({IDENTITY}, line) VALUES (?, ?, ?, ?)", events
            )
            (waiting,) = self._index.execute(
                "SELECT (SELECT max(number) FROM inbox) - (SELECT min(number) FROM inbox)"
            ).fetchone()
        if (waiting or 0) >= SEGMENT_EVENTS:
            # Whoever holds the lock empties the inbox too.
            with (
                suppress(Timeout),
                self._writing.acquire(blocking=False),
                scratch_database() as database,
            ):
                self._empty_inbox(database)

    def show(self, database: Database) -> int:
        """Make the view `stored`: each event once, as of now. Returns the inbox's last number."""
        inbox, last = scratch_file(database, "inbox.jsonl"), 0
        with self._transaction(), inbox.open("wb") as file:
            self._index.execute("BEGIN")
            names = [name for (name,) in self._index.execute("SELECT name FROM segments")]
            for last, line in self._index.execute("SELECT number, line FROM inbox"):  # noqa: B007
                file.write(line + b"\n")
        types = ", ".join(f"{name}: {literal(kind)}" for name, kind in COLUMNS.items())
        live = (
            f"read_json({file_literal(inbox)}, format = 'newline_delimited', columns = {{{types}}})"
        )
        segments = self._scan(names) if names else f"(FROM {live} LIMIT 0)"
        # The inbox is the small side, so only it is held in memory.
        known = f"SELECT {IDENTITY} FROM {segments} SEMI JOIN {live} USING ({IDENTITY})"
        fresh = f"ANTI JOIN ({known}) USING ({IDENTITY})" if last else ""
        database.execute(f"""
            CREATE OR REPLACE TABLE inbox AS FROM {live} {fresh};
            CREATE OR REPLACE VIEW stored AS FROM {segments} UNION ALL FROM inbox""")
        return last

    def tokens_outside(self, database: Database, known: set[str]) -> tuple[str, set[str]]:
        """SQL for the tokens in the inbox and in segments not yet known, and all segments."""
        self.show(database)
        names = set(self._names())
        tables = ["inbox", *([self._scan(sorted(names - known))] if names - known else [])]
        return " UNION ALL ".join(f"SELECT token FROM {table}" for table in tables), names

    def count(self) -> int:
        with self.reading() as database:
            return int(one_row(database, "SELECT count(*) FROM stored")[0])

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with scratch_database() as database:
            self.show(database)
            yield database

    @contextmanager
    def writing(self, database: Database) -> Iterator[None]:
        """The right to change segments, with the view `stored`. Appends and queries go on."""
        with self._writing:
            self._empty_inbox(database)
            self.show(database)
            yield

    def add(self, database: Database, rows: str) -> None:
        """While `writing`, store the rows of a query. Their identities must be new."""
        self._commit(add=self._write_segment(database, rows))
        self.show(database)

    def remove(self, condition: str) -> int:
        """Delete the events that meet an SQL condition, from the disk too. Returns how many."""
        removed, old, new = 0, [], []
        with scratch_database() as database, self.writing(database):
            for name in self._names():
                rows = f"FROM {self._scan([name])}"
                (count,) = one_row(database, f"SELECT count(*) {rows} WHERE {condition}")
                if count:
                    removed += count
                    old.append(name)
                    new += self._write_segment(database, f"{rows} WHERE NOT ({condition})")
            self._commit(add=new, drop=old)
            # This takes what a crash has left behind too.
            for path in set(self._segments.iterdir()) - {self._segments / n for n in self._names()}:
                path.unlink()
            with self._transaction():
                self._index.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return removed

    def close(self) -> None:
        self._index.close()

    def _empty_inbox(self, database: Database) -> None:
        if last := self.show(database):
            self._commit(add=self._write_segment(database, "FROM inbox"), inbox_through=last)

    def _write_segment(self, database: Database, rows: str) -> list[str]:
        """Its name, unless there are no rows."""
        name = f"{secrets.token_hex(12)}.parquet"
        columns = ", ".join(f"{column}::{kind} AS {column}" for column, kind in COLUMNS.items())
        with replacing_privately(self._segments / name) as draft:
            (count,) = one_row(
                database,
                f"""COPY (SELECT {columns} FROM ({rows})) TO {literal(str(draft.absolute()))}
                (FORMAT parquet, USE_TMP_FILE false)""",
            )
        if not count:
            (self._segments / name).unlink()
        return [name] if count else []

    def _commit(self, add: list[str], drop: Iterable[str] = (), inbox_through: int = 0) -> None:
        with self._transaction():
            self._index.executemany("INSERT INTO segments VALUES (?)", zip(add))
            self._index.executemany("DELETE FROM segments WHERE name = ?", zip(drop))
            self._index.execute("DELETE FROM inbox WHERE number <= ?", (inbox_through,))

    def _names(self) -> list[str]:
        with self._transaction():
            return [name for (name,) in self._index.execute("SELECT name FROM segments")]

    def _scan(self, names: list[str]) -> str:
        paths = ", ".join(file_literal(self._segments / name) for name in names)
        return f"read_parquet([{paths}], hive_partitioning = false)"

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._index:
                yield
        except sqlite3.Error as error:
            raise IpaError(f"can't use the event store in {self.directory}: {error}") from None
