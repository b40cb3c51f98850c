"""Users' files as tables of text. Every row is either read or named in an error.

DuckDB's sniffers can skip rows and guess types, so they stay off. A file's first bytes give its
format. In delimited text, the header is the first row that holds the wanted columns, and that
also settles the delimiter.
"""

import csv
import gzip
import json
import secrets
import shutil
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO

import duckdb

from protos.errors import InvalidInput
from report_collector.database import (
    Database,
    file_literal,
    literal,
    scratch_database,
    scratch_file,
)
from report_collector.reading import File, Reading, plain_name

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 50
MAX_LINE_BYTES = 2_000_000
MAX_JSON_KEYS = 1000

_NOT_UTF8 = "the text is not UTF-8; name its encoding, as in --encoding cp1252 or utf-16"
_REMEDIES = {
    "INVALID ENCODING": _NOT_UTF8,
    "MISSING COLUMNS": "the row has fewer cells than the header",
    "TOO MANY COLUMNS": "the row has more cells than the header; quote any that hold the delimiter",
    "UNQUOTED VALUE": "a quotation mark is not closed, or not doubled inside a quoted cell",
}
_BLANKS = " \t\u00a0"

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass
class TableFile(ABC):
    path: Path
    reading: Reading
    header: tuple[str, ...] = ()
    delimiter: str = ","
    _copy: Path | None = field(default=None, repr=False)

    @staticmethod
    def open(path: File, required: Sequence[str], reading: Reading | None = None) -> "TableFile":
        """Find the header that has all the `required` columns."""
        path, reading = Path(path), reading or Reading()
        if not path.is_file():
            cause = "it is not a regular file" if path.exists() else "there is no such file"
            raise InvalidInput(f"can't read {path}: {cause}")
        start = _first_bytes(path)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InvalidInput(f"{path} is a workbook or an archive; save its table as CSV")
        file: TableFile = _Delimited(path, reading)
        if start == b"PAR1":
            file = _Parquet(path, reading)
        else:
            with file._open_text() as text:
                if text.read(4096).lstrip()[:1] == "{":
                    file = _JsonLines(path, reading)
        file = file._with_header(required)
        for name in required:
            file.position(name)
        return file

    def has(self, name: str) -> bool:
        return bool(self._positions(name))

    def position(self, name: str) -> int:
        positions = self._positions(name)
        if len(positions) > 1:
            raise InvalidInput(f"{self.path} has {len(positions)} columns named {name!r}")
        if not positions:
            found = ", ".join(self.header)
            if "\0" in found or "\ufffd" in found:
                raise InvalidInput(f"{self.path}: {_NOT_UTF8}")
            raise InvalidInput(
                f"{self.path} has no column {name!r}; its header is: {found:.300}\n"
                f"If it goes by another name, give --column {name}=HEADER"
            )
        return positions[0]

    @property
    def cells(self) -> list[str]:
        """The SQL name of each column, in the header's order."""
        return [f"cell_{position}" for position in range(len(self.header))]

    def text(self, column: str | int) -> str:
        """SQL for a column's text without the spaces around it; never NULL."""
        cell = self.cells[column if isinstance(column, int) else self.position(column)]
        # `trim` walks the whole string, which is slow on tokens.
        padded = " OR ".join(
            f"{end}_with({cell}, '{blank}')" for end in ("starts", "ends") for blank in _BLANKS
        )
        return f"CASE WHEN {padded} THEN trim({cell}, '{_BLANKS}') ELSE coalesce({cell}, '') END"

    def load(self, database: Database, statement: str) -> None:
        """Run `statement`, an INSERT or CREATE that ends in a select list, on the file's rows in
        their order."""
        with self._explaining():
            database.execute(f"{statement} FROM {self.rows(database)}")

    def error_at(self, row: int, problem: str) -> InvalidInput:
        """An error that names the line of a loaded row, counted from 0."""
        return self._error(next(islice(self._row_lines(), row, None), row + 1), problem)

    @abstractmethod
    def rows(self, database: Database) -> str:
        """SQL for the rows, as `cells`. Only `load` checks them all, and leaves out blank ones."""

    @abstractmethod
    def _with_header(self, required: Sequence[str]) -> "TableFile": ...

    def _row_lines(self) -> Iterator[int]:
        return iter(())

    def _error(self, line: int, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.path}, line {line}: {problem}")

    def _positions(self, name: str) -> list[int]:
        for wanted in [*self.reading.headers_of(name), name]:
            if not wanted:
                break
            for same in (str, plain_name):
                if found := [at for at, t in enumerate(self.header) if same(t) == same(wanted)]:
                    return found
        return []

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException:
            raise
        except UnicodeError:
            cause = f"the text is not {self.reading.encoding or 'UTF-8'}; see --encoding"
            raise InvalidInput(f"can't read {self.path}: {cause}") from None
        except (duckdb.Error, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InvalidInput(f"can't read {self.path}: {str(error).splitlines()[0]}") from None

    @contextmanager
    def _open_text(self, errors: str = "replace") -> Iterator[IO[str]]:
        opener = gzip.open if self._is_gzipped() else open
        with (
            self._explaining(),
            opener(self.path, "rt", encoding=self.reading.codec, errors=errors) as text,
        ):
            yield text

    def _is_gzipped(self) -> bool:
        return _first_bytes(self.path).startswith(b"\x1f\x8b")

    def _plain_text(self, database: Database, *, copy: bool = False) -> str:
        """The file, or a copy of it as plain UTF-8 with one kind of line ending. Unlike DuckDB,
        Python's gzip checks that a file is whole."""
        if self._copy is None or not self._copy.exists():
            if not (copy or self._is_gzipped() or self.reading.codec != "utf-8-sig"):
                return file_literal(self.path)
            self._copy = scratch_file(database, secrets.token_hex(8))
            with self._open_text("strict") as text, self._copy.open("w", encoding="utf-8") as out:
                shutil.copyfileobj(text, out, 1 << 20)
        return file_literal(self._copy)


@dataclass
class _Delimited(TableFile):
    title_rows: int = 0

    def rows(self, database: Database, on_error: str = "ignore_errors") -> str:
        columns = ", ".join(f"{cell}: 'VARCHAR'" for cell in self.cells)
        return f"""read_csv(
            {self._plain_text(database)}, columns = {{{columns}}}, auto_detect = false,
            header = true, skip = {self.title_rows}, delim = {literal(self.delimiter)},
            quote = '"', escape = '"', comment = '', strict_mode = true, {on_error} = true,
            hive_partitioning = false, compression = 'none', max_line_size = {MAX_LINE_BYTES},
            buffer_size = 4194304
        )"""

    def load(self, database: Database, statement: str) -> None:
        filled = " OR ".join(f"regexp_matches({cell}, '[^ ]')" for cell in self.cells)

        def run() -> None:
            rows = self.rows(database, "store_rejects")
            database.execute(f"{statement} FROM {rows} WHERE {filled}")

        with self._explaining():
            try:
                run()
            except duckdb.InvalidInputException:  # as for mixed line endings
                self._plain_text(database, copy=True)
                run()
        rejected = database.execute(
            "SELECT line, error_type, error_message FROM reject_errors "
            "WHERE trim(csv_line, $blank) <> '' ORDER BY line LIMIT 1",
            {"blank": f" \t\r\n{self.delimiter}"},
        ).fetchone()
        database.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
        if rejected:
            number, kind, message = rejected
            line, _ = next(islice(self._records(self.delimiter), number - 1, None), (number, []))
            raise self._error(line, _REMEDIES.get(kind, message))

    def _with_header(self, required: Sequence[str]) -> TableFile:
        for rows in (1, MAX_TITLE_ROWS):  # most files start with their header
            candidates = [
                replace(self, delimiter=delimiter, header=tuple(cells), title_rows=number)
                for delimiter in DELIMITERS
                for number, (_, cells) in enumerate(islice(self._records(delimiter), rows))
                if any(cells)
            ]
            best = max(candidates, key=lambda file: file._fit(required), default=None)
            if best and best._fit(required) == (len(required), True, 0):
                break
        if best is None:
            raise InvalidInput(f"{self.path} is empty; it needs at least a header row")
        return best

    def _fit(self, required: Sequence[str]) -> tuple[int, bool, int]:
        return sum(map(self.has, required)), len(self.header) > 1, -self.title_rows

    def _row_lines(self) -> Iterator[int]:
        body = islice(self._records(self.delimiter), self.title_rows + 1, None)
        return (line for line, cells in body if any(cell.strip(" ") for cell in cells))

    def _records(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line that it starts on. Only for the header and for errors."""
        with self._open_text() as text:
            lines = iter(lambda: text.readline(MAX_LINE_BYTES), "")
            reader, line = csv.reader(lines, delimiter=delimiter), 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error:  # an endless cell, which DuckDB reports if the delimiter is right
                return


class _JsonLines(TableFile):
    """The header is every key that any line has."""

    def rows(self, database: Database) -> str:
        pointers = ("/" + key.replace("~", "~0").replace("/", "~1") for key in self.header)
        texts = f"json_extract_string(json, [{', '.join(map(literal, pointers))}])"
        cells = ", ".join(f"texts[{at}] AS {cell}" for at, cell in enumerate(self.cells, 1))
        return f"(SELECT {cells} FROM (SELECT {texts} AS texts FROM {self._objects(database)}))"

    def _with_header(self, required: Sequence[str]) -> TableFile:
        with scratch_database() as database, self._explaining():
            try:
                keys = database.execute(f"""
                    SELECT DISTINCT unnest(json_keys(json)) FROM {self._objects(database)}
                    ORDER BY ALL LIMIT {MAX_JSON_KEYS + 1}""").fetchall()
            except duckdb.InvalidInputException:
                self._refuse_bad_line()
                raise
        if len(keys) > MAX_JSON_KEYS:
            raise InvalidInput(f"{self.path} is past the limit of {MAX_JSON_KEYS:,} distinct keys")
        return replace(self, header=tuple(key for (key,) in keys))

    def _objects(self, database: Database) -> str:
        text = self._plain_text(database, copy=_first_bytes(self.path).startswith(b"\xef\xbb\xbf"))
        return f"read_ndjson_objects({text}, hive_partitioning = false, compression = 'none')"

    def _row_lines(self) -> Iterator[int]:
        with self._open_text() as text:
            yield from (number for number, line in enumerate(text, 1) if line.strip())

    def _refuse_bad_line(self) -> None:
        with self._open_text("strict") as text:
            for number, line in enumerate(text, 1):
                try:
                    json.loads(line.strip() or "{}")
                except (ValueError, RecursionError):
                    raise self._error(number, "this is not one whole JSON object") from None


class _Parquet(TableFile):
    def rows(self, database: Database) -> str:
        cells = ", ".join(f"#{at}::VARCHAR AS {cell}" for at, cell in enumerate(self.cells, 1))
        return f"(SELECT {cells} FROM {self._scan()})"

    def _with_header(self, required: Sequence[str]) -> TableFile:
        with scratch_database() as database, self._explaining():
            return replace(self, header=tuple(database.sql(f"FROM {self._scan()}").columns))

    def _scan(self) -> str:
        path = file_literal(self.path)
        return f"read_parquet({path}, hive_partitioning = false, binary_as_string = true)"

    def _error(self, line: int, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.path}, row {line}: {problem}")


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)
