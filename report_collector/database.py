"""A DuckDB database for one job: offline, bounded in memory, and gone afterwards."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from protos.errors import InvalidInput, LimitExceeded
from report_collector.scratch import scratch_folder

if TYPE_CHECKING:
    from numpy.typing import NDArray

Database = duckdb.DuckDBPyConnection
Columns = dict[str, "NDArray[Any]"]

MEMORY_VARIABLE = "IPA_COLLECTOR_MEMORY"
# Past this DuckDB spills to disk, which keeps the whole process to about 2 GB.
DEFAULT_MEMORY = "1500MB"
# A thread holds a whole row group of a Parquet file, which can't be spilled.
_MEMORY_A_THREAD, _MAX_THREADS = 375 * 10**6, 8
# A batch and the arrays made from it then take about a tenth of the limit.
_MEMORY_A_ROW = 1400


def memory_limit() -> int:
    text = os.environ.get(MEMORY_VARIABLE) or DEFAULT_MEMORY
    parts = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]{1,9})?) ?([MG])(I?)B?", text.strip().upper())
    limit = 0
    if parts:
        limit = int(float(parts[1]) * (1024 if parts[3] else 1000) ** " KMG".index(parts[2]))
    if limit < _MEMORY_A_THREAD:
        raise InvalidInput(f"{MEMORY_VARIABLE} is a size from 375MB up, such as 4GB, not {text!r}")
    return limit


@contextmanager
def scratch_database() -> Iterator[Database]:
    limit = memory_limit()
    with scratch_folder() as spill:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{limit}B",
            "temp_directory": str(spill),
        }
        with duckdb.connect(config=settings) as database:
            (threads,) = one_row(database, "SELECT current_setting('threads')")
            threads = min(threads, _MAX_THREADS, limit // _MEMORY_A_THREAD)
            database.execute(f"SET threads = {threads}")
            database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
            database.execute("SET enable_progress_bar = false")
            try:
                yield database
            except duckdb.OutOfMemoryException:
                raise LimitExceeded(
                    "the events fit neither in memory nor in the temporary folder; "
                    f"point TMPDIR at a disk with more room, or raise {MEMORY_VARIABLE}"
                ) from None


def make_large_table(database: Database, name: str, sql: str) -> None:
    """Threads that spill wide rows can together overrun the limit, where one alone doesn't."""
    statement = f"CREATE OR REPLACE TABLE {name} AS {sql}"
    try:
        database.execute(statement)
    except duckdb.OutOfMemoryException:
        (threads,) = one_row(database, "SELECT current_setting('threads')")
        database.execute(f"SET threads = 1; SET read_ahead_depth = 0; {statement}")
        database.execute(f"SET threads = {threads}")


def in_batches(database: Database, sql: str, rows: int, weight: int = 1) -> Iterator[Columns]:
    """The `rows` rows of a query, in its order. A row takes `weight` times an event's memory."""
    most = memory_limit() // (_MEMORY_A_ROW * weight)
    if rows <= most:
        yield _arrays(database, sql)
        return
    # Without Arrow, DuckDB hands over only whole results as arrays.
    make_large_table(database, "batched", sql)
    for first in range(0, rows, most):
        yield _arrays(database, f"FROM batched WHERE rowid >= {first} AND rowid < {first + most}")
    database.execute("DROP TABLE batched")


def _arrays(database: Database, sql: str) -> Columns:
    arrays: Any = database.execute(sql).fetchnumpy()
    return dict(arrays)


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
