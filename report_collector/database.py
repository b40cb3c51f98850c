"""A DuckDB database for one job: offline, bounded in memory, and gone afterwards."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from protos.errors import LimitExceeded

Database = duckdb.DuckDBPyConnection

# Past this DuckDB spills to disk, which keeps a ten-million-event query under 4 GB in all.
MEMORY_LIMIT = "2GB"
# Each thread needs its own part of that memory.
MAX_THREADS = 8


@contextmanager
def scratch_database() -> Iterator[Database]:
    with TemporaryDirectory(prefix="ipa-collector-") as spill:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": spill,
        }
        with duckdb.connect(config=settings) as database:
            (threads,) = one_row(database, "SELECT current_setting('threads')")
            database.execute(f"SET threads = {min(threads, MAX_THREADS)}")
            database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
            database.execute("SET enable_progress_bar = false")
            try:
                yield database
            except duckdb.OutOfMemoryException:
                raise LimitExceeded(
                    "the events fit neither in memory nor in the temporary folder; "
                    "point TMPDIR at a disk with more room"
                ) from None


def scratch_file(database: Database, name: str) -> Path:
    """A path that goes when the database does."""
    return Path(one_row(database, "SELECT current_setting('temp_directory')")[0], name)


def one_row(database: Database, sql: str) -> tuple[Any, ...]:
    (row,) = database.execute(sql).fetchall()
    return row


def literal(text: str) -> str:
    """`text` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """A path as DuckDB's readers take it, which is never a pattern or a URL."""
    return literal(glob.escape(str(path.absolute())))
