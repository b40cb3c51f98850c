"""Users' files as tables of text. Every row is either read or named in an error.

DuckDB's sniffer can skip rows and guess types, so it stays off: the header is the first row
that holds the wanted columns, and that also settles the delimiter.
"""

import csv
import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Self

import duckdb

from protos.errors import InvalidInput
from report_collector.database import Database, literal

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 50
MAX_LINE_BYTES = 2_000_000

_REMEDIES = {
    "INVALID ENCODING": "the text is not UTF-8; save the file as CSV UTF-8",
    "MISSING COLUMNS": "the row has fewer cells than the header",
    "TOO MANY COLUMNS": "the row has more cells than the header; quote any that hold the delimiter",
    "UNQUOTED VALUE": "a quotation mark is not closed, or not doubled inside a quoted cell",
}

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass(frozen=True)
class TableFile:
    path: Path
    delimiter: str
    header: tuple[str, ...]
    title_rows: int

    @classmethod
    def open(cls, path: str | PathLike[str], required: Sequence[str]) -> Self:
        """Find the header that has all the `required` columns."""
        path = Path(path)
        if not path.is_file():
            cause = "it is not a regular file" if path.exists() else "there is no such file"
            raise InvalidInput(f"can't read {path}: {cause}")
        candidates = [
            cls(path, delimiter, tuple(cells), number)
            for delimiter in DELIMITERS
            for number, (_, cells) in enumerate(islice(_rows(path, delimiter), MAX_TITLE_ROWS))
            if any(cells)
        ]
        if not candidates:
            raise InvalidInput(f"{path} is empty; it needs at least a header row")
        best = max(
            candidates,
            key=lambda file: (sum(map(file.has, required)), len(file.header) > 1, -file.title_rows),
        )
        for name in required:
            best.position(name)
        return best

    def has(self, name: str) -> bool:
        return bool(self._positions(name))

    def position(self, name: str) -> int:
        positions = self._positions(name)
        if len(positions) > 1:
            raise InvalidInput(f"{self.path} has {len(positions)} columns named {name!r}")
        if not positions:
            found = ", ".join(self.header)
            if "\0" in found or "\ufffd" in found:
                raise InvalidInput(f"{self.path}: {_REMEDIES['INVALID ENCODING']}")
            raise InvalidInput(f"{self.path} has no column {name!r}; its header is: {found:.300}")
        return positions[0]

    @property
    def cells(self) -> list[str]:
        """The SQL name of each column, in the header's order."""
        return [f"cell_{position}" for position in range(len(self.header))]

    def text(self, name: str) -> str:
        """SQL for a column's text without the spaces around it; never NULL."""
        cell = self.cells[self.position(name)]
        # `trim` walks the whole string, which is slow on tokens.
        padded = f"starts_with({cell}, ' ') OR ends_with({cell}, ' ')"
        return f"CASE WHEN {padded} THEN trim({cell}) ELSE coalesce({cell}, '') END"

    def load(self, database: Database, statement: str) -> None:
        """Run `statement`, an INSERT or CREATE that ends in a select list, on all rows but the
        blank ones, in the file's order."""
        columns = ", ".join(f"{cell}: 'VARCHAR'" for cell in self.cells)
        filled = " OR ".join(f"regexp_matches({cell}, '[^ ]')" for cell in self.cells)
        try:
            database.execute(f"""
                {statement} FROM read_csv(
                    {literal(glob.escape(str(self.path.absolute())))}, columns = {{{columns}}},
                    auto_detect = false, header = true, skip = {self.title_rows},
                    delim = {literal(self.delimiter)}, quote = '"', escape = '"', comment = '',
                    strict_mode = true, store_rejects = true, hive_partitioning = false,
                    compression = 'none', max_line_size = {MAX_LINE_BYTES}, buffer_size = 4194304
                ) WHERE {filled}""")
        except (duckdb.InvalidInputException, duckdb.IOException) as error:
            cause = str(error).splitlines()[0]
            if "state machine" in cause:
                cause = "it mixes kinds of line ending, or has a stray quotation mark"
            raise InvalidInput(f"can't read {self.path}: {cause}") from None
        rejected = database.execute(
            "SELECT line, error_type, error_message FROM reject_errors "
            "WHERE trim(csv_line, $blank) <> '' ORDER BY line LIMIT 1",
            {"blank": f" \t\r\n{self.delimiter}"},
        ).fetchone()
        database.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
        if rejected:
            number, kind, message = rejected
            lines = (line for line, _ in _rows(self.path, self.delimiter))
            raise self._error(
                next(islice(lines, number - 1, None), number), _REMEDIES.get(kind, message)
            )

    def error_at(self, row: int, problem: str) -> InvalidInput:
        """An error that names the line of a loaded row, counted from 0."""
        body = islice(_rows(self.path, self.delimiter), self.title_rows + 1, None)
        lines = (line for line, cells in body if any(cell.strip(" ") for cell in cells))
        return self._error(next(islice(lines, row, None), self.title_rows + row + 2), problem)

    def _error(self, line: int, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.path}, line {line}: {problem}")

    def _positions(self, name: str) -> list[int]:
        exact = [at for at, title in enumerate(self.header) if title == name]
        return exact or [
            at for at, title in enumerate(self.header) if plain_name(title) == plain_name(name)
        ]


def plain_name(title: str) -> str:
    """What is left of a column's name without case, spaces, hyphens and underscores."""
    return "".join(title.casefold().replace("-", " ").replace("_", " ").split())


def _rows(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on. Only for the header and for errors."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.reader(iter(lambda: file.readline(MAX_LINE_BYTES), ""), delimiter=delimiter)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error:  # an endless cell, which DuckDB reports if the delimiter is right
            return
