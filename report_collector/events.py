"""From a query's files, or its store, to one narrow table of events.

A token is most of a row's bytes, and most rows repeat one. So an event keeps only a 64-bit key
of its token, and the distinct tokens are read in a pass of their own.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from protos.errors import InvalidInput
from report_collector import amounts
from report_collector.database import Database, literal, one_row
from report_collector.progress import Progress
from report_collector.query import Query
from report_collector.reading import expand, plain_name
from report_collector.sheet import Sheet
from report_collector.table_files import TableFile
from report_collector.times import read_times

TOKEN, TIMESTAMP, VALUE = "encrypted_match_key", "timestamp", "value"
TOKEN_SITE = "token_site"  # a column that every stored event has

Key = Callable[[str], str]  # from SQL for a token to SQL for its key


@dataclass(frozen=True)
class Events:
    """Describes the table `events`: key, is_trigger, second, fraction and constraint_label; for
    a source active, cost and the `labels` columns; for a trigger steps, at most the cap.

    An event that a filter excludes stays, as an inactive source or a trigger of no value. The
    list of reports is then the same as without the filter, and so is its link table.
    """

    labels: list[str]
    counts_triggers: bool
    tokens: str  # SQL for a column `token` that holds every event's


def read_events(database: Database, query: Query, progress: Progress, key: Key) -> Events:
    # Without a breakdown, all sources share one empty label.
    labels = [f"label_{number}" for number in range(len(query.breakdown_columns) or 1)]
    database.execute(f"""
        CREATE OR REPLACE TABLE events (
            key UBIGINT, is_trigger BOOLEAN, second BIGINT, fraction BIGINT,
            constraint_label VARCHAR DEFAULT '', active BOOLEAN DEFAULT false, cost DOUBLE,
            steps BIGINT DEFAULT 0, {", ".join(f"{label} VARCHAR DEFAULT ''" for label in labels)}
        )""")
    reader = _Reader(database, query, progress, key, labels)
    progress.stage("read", 0)
    counts, tokens = reader.from_files() if query.store is None else reader.from_store()
    if counts and not query.count:
        progress.note(f"The triggers have no column {VALUE!r}, so each counts 1.")
    if (
        query.source_filter.columns
        and not one_row(database, "SELECT bool_or(active) FROM events")[0]
    ):
        raise InvalidInput("no source matches --where; check its spelling and case")
    return Events(labels, counts, tokens)


@dataclass(frozen=True)
class _Reader:
    database: Database
    query: Query
    progress: Progress
    key: Key
    labels: list[str]

    def from_files(self) -> tuple[bool, str]:
        query = self.query
        costs = [] if query.cost_column is None else [query.cost_column]
        sources, triggers = (
            [TableFile.open(path, [TOKEN, TIMESTAMP, *needed], query) for path in expand(files)]
            for files, needed in (
                (query.sources, self._label_columns(False) + costs),
                (query.triggers, self._label_columns(True)),
            )
        )
        valued = any(query.headers_of(VALUE)) or any(file.has(VALUE) for file in triggers)
        counts, files, currencies = query.count or not valued, sources + triggers, set()
        for number, file in enumerate(files):
            is_trigger = number >= len(sources)
            money = (None if counts else VALUE) if is_trigger else query.cost_column
            names = {name: f"text_{at}" for at, name in enumerate(self._label_columns(is_trigger))}
            columns = {"key": self.key(file.text(TOKEN)), "timestamp": file.text(TIMESTAMP)}
            columns |= {column: file.text(name) for name, column in names.items()}
            sheet = Sheet.load(
                self.database, file, columns | ({"money": file.text(money)} if money else {})
            )
            read_times(sheet)
            amount = sheet.amounts("money", "value" if is_trigger else "cost") if money else None
            currencies.add(sheet.currency)
            self._insert(
                "sheet POSITIONAL JOIN times", "key", is_trigger, names.__getitem__, amount
            )
            self.progress.stage("read", (number + 1) / len(files))
        self.database.execute("DROP TABLE sheet; DROP TABLE times")
        _check_one_currency(currencies)
        return counts, union(
            [f"SELECT {f.text(TOKEN)} AS token FROM {f.rows(self.database)}" for f in files]
        )

    def from_store(self) -> tuple[bool, str]:
        from report_collector.event_store import EventStore

        query, database = self.query, self.database
        with closing(EventStore(str(query.store))) as store:
            store.show(database)

        def text_of(name: str) -> str:
            return (
                "site" if _is_site(name) else f"coalesce(labels[{literal(plain_name(name))}], '')"
            )

        # Helpers see each report's site, so a filter on it takes reports off the list.
        in_range = f"stored WHERE {self._in_range()} AND"
        sources = f"{in_range} NOT is_trigger AND {query.source_filter.sql(text_of, _is_site)}"
        triggers = f"{in_range} is_trigger AND {query.trigger_filter.sql(text_of, _is_site)}"
        for is_trigger, rows in enumerate((sources, triggers)):
            self._check_stored(rows, "triggers" if is_trigger else "sources", bool(is_trigger))
        total, valued, currencies = one_row(
            database, f"SELECT count(*), count(amount), list(DISTINCT currency) FROM {triggers}"
        )
        counts = query.count or not valued
        if not counts:
            _check_one_currency(set(currencies))
            if valued < total:
                raise InvalidInput(
                    f"{total - valued:,} of {total:,} stored triggers have no value; "
                    "count them all with --count, or narrow the range"
                )
        cost = None if query.cost_column is None else self._stored_cost(sources, text_of)
        key = self.key("token")
        self._insert(f"(FROM {sources})", key, False, text_of, cost)
        self._insert(f"(FROM {triggers})", key, True, text_of, None if counts else "amount")
        return counts, union([f"SELECT token FROM {rows}" for rows in (sources, triggers)])

    def _check_stored(self, rows: str, kind: str, is_trigger: bool) -> None:
        """A query that a slip has emptied would still spend its budget."""
        if self.database.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchone() is None:
            raise InvalidInput(f"{self.query.store} has no {kind} in this range; nothing was spent")
        for name in self._label_columns(is_trigger):
            having = f"SELECT 1 FROM {rows} AND map_contains(labels, {literal(plain_name(name))})"
            if not _is_site(name) and not self.database.execute(f"{having} LIMIT 1").fetchone():
                raise InvalidInput(f"none of the stored {kind} in this range has a column {name!r}")

    def _stored_cost(self, sources: str, text_of: Callable[[str], str]) -> str:
        """Costs are stored as the labels that they came as, so they must be plain or agree with
        the query's decimal mark."""
        text, mark = text_of(str(self.query.cost_column)), self.query.decimal_mark or "."
        number = amounts.number(text)
        bad = f"NOT {amounts.is_amount(number, mark)}"
        if self.query.decimal_mark is None:
            bad += f" OR (regexp_matches({number}, '[.,]') AND {amounts.is_amount(number, ',')})"
        found = self.database.execute(
            f"SELECT {text} FROM {sources} AND ({bad}) LIMIT 1"
        ).fetchone()
        if found:
            raise InvalidInput(
                f'a stored source has the cost "{found[0]:.60}", which is not a number like '
                f"1234{mark}56; see --decimal-mark"
            )
        return amounts.amount(number, mark)

    def _label_columns(self, is_trigger: bool) -> list[str]:
        query = self.query
        own = [*query.breakdown_columns, *query.source_filter.columns]
        own = query.trigger_filter.columns if is_trigger else own
        return list(dict.fromkeys([*own, *filter(None, [query.constraint])]))

    def _insert(
        self,
        rows: str,
        key: str,
        is_trigger: bool,
        cell_of: Callable[[str], str],
        amount: str | None,
    ) -> None:
        def text_of(name: str) -> str:
            # Systems store an accented letter in two ways, and both are one label.
            return f"nfc_normalize({cell_of(name)})"

        query = self.query
        columns = {
            "key": key,
            "is_trigger": str(is_trigger),
            "second": "second",
            "fraction": "fraction",
        }
        if query.constraint:
            columns["constraint_label"] = text_of(query.constraint)
        if is_trigger:
            steps = amounts.steps(amount or "1", query.step, query.cap_steps)
            columns["steps"] = (
                f"CASE WHEN {query.trigger_filter.sql(text_of)} THEN {steps} ELSE 0 END"
            )
        else:
            columns |= {"active": query.source_filter.sql(text_of), "cost": amount or "NULL"}
            columns |= zip(self.labels, map(text_of, query.breakdown_columns), strict=False)
        self.database.execute(
            f"INSERT INTO events ({', '.join(columns)}) "
            f"SELECT {', '.join(columns.values())} FROM {rows} WHERE {self._in_range()}"
        )

    def _in_range(self) -> str:
        since, until = self.query.time_range()
        return (
            " AND ".join(
                f"second {sign} {bound}"
                for sign, bound in ((">=", since), ("<", until))
                if bound is not None
            )
            or "true"
        )


def _is_site(column: str) -> bool:
    return plain_name(column) == plain_name(TOKEN_SITE)


def _check_one_currency(currencies: set[str]) -> None:
    if len(named := sorted(currencies - {""})) > 1:
        raise InvalidInput(f"the amounts are in {' and '.join(named)}; convert all to one currency")


def union(queries: Sequence[str]) -> str:
    """As a balanced tree, since DuckDB limits how deeply a statement nests."""
    if len(queries) == 1:
        return queries[0]
    half = len(queries) // 2
    return f"({union(queries[:half])}) UNION ALL ({union(queries[half:])})"
