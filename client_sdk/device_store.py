"""What a device remembers, in SQLite: its network, its match keys and this epoch's tokens."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from client_sdk.sealing import MATCH_KEY_BITS, random_match_key
from protos.errors import IncompatibleVersion, InvalidInput, IpaError
from protos.network import Network
from protos.token import Token

FORMAT_VERSION = 1
FILE_NAME = "device.sqlite"
_APPLICATION_ID = int.from_bytes(b"IPAd")
_LOCK_WAIT_SECONDS = 30
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE device (match_key BLOB NOT NULL, opted_out INTEGER NOT NULL, network TEXT)",
    # A null key means that the provider has none from that epoch on.
    """CREATE TABLE provider_keys (provider TEXT, first_epoch INTEGER, match_key BLOB,
        PRIMARY KEY (provider, first_epoch)) WITHOUT ROWID""",
    """CREATE TABLE tokens (epoch INTEGER, site TEXT, provider TEXT, token TEXT NOT NULL,
        PRIMARY KEY (epoch, site, provider)) WITHOUT ROWID""",
)


@dataclass(frozen=True)
class DeviceState:
    """The store's contents, for the length of one transaction."""

    _db: sqlite3.Connection

    def network_file(self) -> str | None:
        text: str | None = self._db.execute("SELECT network FROM device").fetchone()[0]
        return text

    def set_network(self, network: Network) -> None:
        self._db.execute("UPDATE device SET network = ?", [network.to_toml()])

    def opted_out(self) -> bool:
        return bool(self._db.execute("SELECT opted_out FROM device").fetchone()[0])

    def set_opted_out(self, opted_out: bool) -> None:
        self._db.execute("UPDATE device SET opted_out = ?", [opted_out])

    def match_key(self, provider: str, epoch: int) -> int:
        """The provider's key in this epoch or, if it has none, the device's own."""
        (key,) = self._db.execute(
            """SELECT coalesce(
                (SELECT match_key FROM provider_keys WHERE provider = ? AND first_epoch <= ?
                 ORDER BY first_epoch DESC LIMIT 1),
                match_key) FROM device""",
            [provider, epoch],
        ).fetchone()
        return int.from_bytes(key)

    def providers(self) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT DISTINCT provider FROM provider_keys")]

    def schedule_match_key(self, provider: str, first_epoch: int, match_key: int | None) -> None:
        self._db.execute(
            "DELETE FROM provider_keys WHERE provider = ? AND first_epoch >= ?",
            [provider, first_epoch],
        )
        self._db.execute(
            "INSERT INTO provider_keys VALUES (?, ?, ?)",
            [provider, first_epoch, None if match_key is None else _key_bytes(match_key)],
        )

    def token(self, site: str, provider: str, epoch: int) -> Token | None:
        row = self._db.execute(
            "SELECT token FROM tokens WHERE epoch = ? AND site = ? AND provider = ?",
            [epoch, site, provider],
        ).fetchone()
        return None if row is None else Token.parse(row[0])

    def keep_token(self, token: Token) -> None:
        labels = token.labels
        self._db.execute(
            "INSERT INTO tokens VALUES (?, ?, ?, ?)",
            [labels.epoch, labels.site, labels.provider, str(token)],
        )

    def forget_tokens(self, site: str) -> None:
        self._db.execute("DELETE FROM tokens WHERE site = ?", [site])

    def forget_before(self, epoch: int) -> None:
        """Drop old tokens, which are a history of visits, and keys that have been replaced."""
        self._db.execute("DELETE FROM tokens WHERE epoch < ?", [epoch])
        self._db.execute(
            """DELETE FROM provider_keys AS old WHERE EXISTS (
                SELECT 1 FROM provider_keys WHERE provider = old.provider
                AND first_epoch > old.first_epoch AND first_epoch <= ?)""",
            [epoch],
        )


class DeviceStore:
    """Any number of threads and processes may share one. `None` keeps it in memory."""

    def __init__(self, storage: str | PathLike[str] | None) -> None:
        self._lock = threading.Lock()
        self._path = None if storage is None else _store_file(Path(storage))
        if self._path is None:
            self._memory = sqlite3.connect(":memory:", check_same_thread=False)
            weakref.finalize(self, self._memory.close)

    def __str__(self) -> str:
        return f"the device store {self._path or 'in memory'}"

    @contextmanager
    def transaction(self) -> Iterator[DeviceState]:
        """Exclusive, and on disk before it returns."""
        try:
            with self._lock, self._connection() as db, db:
                db.execute("PRAGMA secure_delete = ON")  # a cleared site leaves no trace
                db.execute("BEGIN IMMEDIATE")
                self._check_or_create(db)
                yield DeviceState(db)
        except sqlite3.OperationalError as error:
            raise IpaError(f"can't use {self}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise InvalidInput(f"{self} is damaged or is another kind of file: {error}") from None

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if self._path is None:
            yield self._memory
        else:  # a new one each time, because a connection must not cross a fork
            with closing(sqlite3.connect(self._path, _LOCK_WAIT_SECONDS)) as db:
                yield db

    def _check_or_create(self, db: sqlite3.Connection) -> None:
        application, version, tables = db.execute(
            """SELECT *, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version"""
        ).fetchone()
        is_new = application == version == tables == 0
        if not is_new and application != _APPLICATION_ID:
            raise InvalidInput(f"{self} is another program's database; choose another path")
        if not is_new and version != FORMAT_VERSION:
            raise IncompatibleVersion(
                f"{self} has format {version} and this release reads {FORMAT_VERSION}; upgrade"
            )
        # A copy, or an empty file that the caller made, may have been open to others.
        if self._path is not None and self._path.stat().st_mode & 0o077:
            self._path.chmod(0o600)
        if is_new:
            for statement in _SCHEMA:
                db.execute(statement)
            db.execute("INSERT INTO device VALUES (?, 0, NULL)", [_key_bytes(random_match_key())])


def _store_file(storage: Path) -> Path:
    path = storage.expanduser().absolute()
    if path.is_dir():
        path /= FILE_NAME
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # SQLite would make it readable by all. Its journal takes this file's permissions.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    return path


def _key_bytes(match_key: int) -> bytes:
    return match_key.to_bytes(MATCH_KEY_BITS // 8)
