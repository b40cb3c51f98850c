"""The cells that a command needs from one file, as a table whose rowid is the file's row."""

from collections.abc import Mapping
from typing import Self

from protos.token import PREFIX
from report_collector import amounts
from report_collector.database import Database, one_row
from report_collector.table_files import TableFile


class Sheet:
    def __init__(self, database: Database, file: TableFile, table: str = "sheet") -> None:
        self.database, self.file, self.table = database, file, table
        self.currency = ""  # of the amounts, if they name one

    @classmethod
    def load(cls, database: Database, file: TableFile, columns: Mapping[str, str]) -> Self:
        """`columns` gives SQL over the file's cells for each column of the table `sheet`."""
        # Two stray quotation marks make valid CSV in which all the rows between are one cell.
        runs_on = " OR ".join(
            f"((contains({cell}, chr(10)) OR contains({cell}, chr(13))) "
            f"AND contains({cell}, '{PREFIX}.'))"
            for cell in file.cells
        )
        selected = "".join(f', {sql} AS "{name}"' for name, sql in columns.items())
        file.load(
            database, f"CREATE OR REPLACE TABLE sheet AS SELECT {runs_on} AS runs_on{selected}"
        )
        sheet = cls(database, file)
        sheet.refuse_first("runs_on", "'a quoted cell runs on over other reports'")
        return sheet

    def refuse_first(self, condition: str, message: str) -> None:
        """Raise the SQL `message` of the first row that meets the condition, with its line."""
        first = self.database.execute(
            f"SELECT rowid, {message} FROM {self.table} WHERE {condition} ORDER BY rowid LIMIT 1"
        ).fetchone()
        if first is not None:
            raise self.file.error_at(*first)

    def amounts(self, column: str, noun: str = "value") -> str:
        """Check that a column holds amounts of one currency. Returns SQL for their values."""
        plain = r"\d+(\.\d{1,2})?"
        if self.file.reading.decimal_mark != "," and self.all(
            f"regexp_full_match({column}, '{plain}')"
        ):
            return amounts.amount(column, ".")
        number, currency = amounts.number(column), amounts.currency(column)
        mark = self.file.reading.decimal_mark or self._decimal_mark(column, noun)
        shown = f"left({column}, 60)"
        self.refuse_first(
            f"NOT {amounts.is_amount(number, mark)}",
            rf"""CASE
                WHEN {column} = '' THEN 'the {noun} is empty; write 0 if it is nothing'
                WHEN regexp_matches({column}, '^\D*[-\x{{2212}}(]\D*\d|\d-$') THEN
                    format('the {noun} {{}} is negative; leave refunds out', {shown})
                ELSE format('the {noun} "{{}}" is not a number like 1234{mark}56; '
                            || 'if its decimal mark is the other one, see --decimal-mark', {shown})
            END""",
        )
        (self.currency,) = one_row(
            self.database,
            f"SELECT coalesce(arg_min({currency}, rowid), '') FROM {self.table} "
            f"WHERE {currency} <> ''",
        )
        self.refuse_first(
            f"{currency} NOT IN ('', '{self.currency}')",
            f"format('the {noun} {{}} is not in {self.currency} as earlier ones are; "
            f"convert all to one currency', {shown})",
        )
        return amounts.amount(number, mark)

    def all(self, condition: str) -> bool:
        """Whether there are rows, and all meet the condition."""
        return bool(one_row(self.database, f"SELECT bool_and({condition}) FROM {self.table}")[0])

    def _decimal_mark(self, column: str, noun: str) -> str:
        """The mark under which most of the column's cells are numbers."""
        number = amounts.number(column)
        with_point, with_comma, rows = one_row(
            self.database,
            f"""SELECT count(*) FILTER ({amounts.is_amount("number", ".")}),
                       count(*) FILTER ({amounts.is_amount("number", ",")}), count(*)
                FROM (SELECT {number} AS number FROM {self.table})""",
        )
        if with_point == with_comma == rows:
            # Semicolons, and the euro, go with a comma as the decimal mark.
            pointless = (
                "true" if self.file.delimiter == ";" else f"{amounts.currency(column)} = 'EUR'"
            )
            self.refuse_first(
                f"contains({number}, ',') OR (contains({number}, '.') AND {pointless})",
                f"""format('the mark in the {noun} {{}} could set off decimals or thousands; '
                          || 'say which with --decimal-mark . or --decimal-mark ,', {column})""",
            )
        return "," if with_comma > with_point else "."
