"""From a query's files to one table of events, with every cell that it needs checked."""

from dataclasses import dataclass

from protos.token import PREFIX
from report_collector import cells
from report_collector.database import Database, one_row
from report_collector.progress import Progress
from report_collector.query import Query
from report_collector.table_files import TableFile

TOKEN, TIMESTAMP, VALUE = "encrypted_match_key", "timestamp", "value"


@dataclass(frozen=True)
class Events:
    """Describes the table `events`: token, is_trigger, second, fraction, constraint_label,
    steps (of a trigger's value, at most the cap) and the `labels` columns (of a source)."""

    labels: list[str]
    counts_triggers: bool


def read_events(database: Database, query: Query, progress: Progress) -> Events:
    shared = [TOKEN, TIMESTAMP, *([] if query.constraint is None else [query.constraint])]
    sources = [
        TableFile.open(path, [*shared, *query.breakdown_columns]) for path in query.source_files
    ]
    triggers = [TableFile.open(path, shared) for path in query.trigger_files]
    counts = query.count or not any(file.has(VALUE) for file in triggers)
    if counts and not query.count:
        progress.note(f"The triggers have no column {VALUE!r}, so each counts 1.")

    # Without a breakdown, all sources share one empty label.
    labels = [f"label_{number}" for number in range(len(query.breakdown_columns) or 1)]
    database.execute(f"""
        CREATE TABLE events (
            file INTEGER, token VARCHAR, is_trigger BOOLEAN, swallows_rows BOOLEAN,
            timestamp VARCHAR, second BIGINT, fraction BIGINT,
            constraint_label VARCHAR, value VARCHAR, steps BIGINT DEFAULT 0,
            {", ".join(f"{label} VARCHAR DEFAULT ''" for label in labels)}
        )""")
    for number, file in enumerate([*sources, *triggers]):
        progress.stage("read", number / (len(sources) + len(triggers)))
        loader = _Loader(database, query, file, number)
        if number < len(sources):
            columns = zip(labels, query.breakdown_columns, strict=False)
            loader.insert(is_trigger="false", **{label: file.text(by) for label, by in columns})
        elif counts:
            loader.insert(is_trigger="true", steps=loader.steps("'1'", "."))
        else:
            loader.insert(is_trigger="true", value=file.text(VALUE))
            loader.read_values()
    return Events(labels, counts)


@dataclass(frozen=True)
class _Loader:
    database: Database
    query: Query
    file: TableFile
    number: int

    def insert(self, **columns: str) -> None:
        file, constraint = self.file, self.query.constraint
        # Two stray quotation marks make valid CSV in which all the rows between are one cell.
        swallows_rows = " OR ".join(
            f"((contains({cell}, chr(10)) OR contains({cell}, chr(13))) "
            f"AND contains({cell}, '{PREFIX}.'))"
            for cell in file.cells
        )
        columns |= {
            "file": str(self.number),
            "token": file.text(TOKEN),
            "constraint_label": "''" if constraint is None else file.text(constraint),
            "timestamp": file.text(TIMESTAMP),
            "second": cells.second(file.text(TIMESTAMP)),
            "fraction": cells.fraction(file.text(TIMESTAMP)),
            "swallows_rows": swallows_rows,
        }
        selected = ", ".join(f'{sql} AS "{name}"' for name, sql in columns.items())
        file.load(self.database, f"INSERT INTO events BY NAME SELECT {selected}")
        self._refuse_first("swallows_rows", "'a quoted cell runs on over other reports'")
        self._refuse_first(
            "second IS NULL",
            """format('the timestamp "{}" is neither Unix seconds nor ISO 8601 '
                      || '(such as 2027-01-31T09:30:00Z)', left(timestamp, 60))""",
        )

    def steps(self, text: str, decimal_mark: str) -> str:
        return cells.steps(text, decimal_mark, self.query.step, self.query.cap_steps)

    def read_values(self) -> None:
        mark = self.query.decimal_mark or self._decimal_mark()
        self._refuse_first(
            f"NOT {cells.is_amount('value', mark)}",
            rf"""CASE
                WHEN value = '' THEN 'the value is empty; write 0 if the trigger is worth nothing'
                WHEN regexp_matches(value, '^[-−(].*\d') THEN
                    format('the value {{}} is negative; leave refunds out', left(value, 60))
                ELSE format('the value "{{}}" is not a number like 1234{mark}56', left(value, 60))
            END""",  # noqa: RUF001
        )
        self.database.execute(
            f"UPDATE events SET steps = {self.steps('value', mark)} WHERE file = {self.number}"
        )

    def _decimal_mark(self) -> str:
        """The mark under which most of the file's values are numbers."""
        with_point, with_comma, rows = one_row(
            self.database,
            f"""SELECT count(*) FILTER ({cells.is_amount("value", ".")}),
                       count(*) FILTER ({cells.is_amount("value", ",")}), count(*)
                FROM events WHERE file = {self.number}""",
        )
        if with_point == with_comma == rows:
            # Spreadsheets use semicolons where the comma is the decimal mark.
            doubtful = "[.,]" if self.file.delimiter == ";" else ","
            self._refuse_first(
                f"regexp_matches(value, '{doubtful}')",
                """format('the mark in the value {} could set off decimals or thousands; '
                          || 'say which with --decimal-mark . or --decimal-mark ,', value)""",
            )
        return "," if with_comma > with_point else "."

    def _refuse_first(self, condition: str, message: str) -> None:
        rows = f"FROM events WHERE file = {self.number}"
        first = self.database.execute(
            f"SELECT rowid, {message} {rows} AND {condition} ORDER BY rowid LIMIT 1"
        ).fetchone()
        if first is not None:
            (row,) = one_row(self.database, f"SELECT count(*) {rows} AND rowid < {first[0]}")
            raise self.file.error_at(row, first[1])
