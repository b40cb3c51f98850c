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
from report_collector.event_columns import (
    EventColumns,
    needed_columns,
    source_labels,
    trigger_labels,
)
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
    """Describes the table `events`: key, is_trigger, active, second, fraction, constraint_label
    and the breakdowns' labels; for a source click and cost; for a trigger steps.

    An event that a filter excludes stays, but inactive, and as a trigger of no value. The list
    of reports is then the same as without the filter, and so is its link table.
    """

    counts_triggers: bool
    tokens: str  # SQL for a column `token` that holds every event's


def read_events(database: Database, query: Query, progress: Progress, key: Key) -> Events:
    labels = [*source_labels(query), *trigger_labels(query)]
    database.execute(f"""
        CREATE OR REPLACE TABLE events (
            key UBIGINT, is_trigger BOOLEAN, second BIGINT, fraction BIGINT,
            constraint_label VARCHAR DEFAULT '', active BOOLEAN, click BOOLEAN DEFAULT false,
            cost DOUBLE, steps BIGINT DEFAULT 0,
            {", ".join(f"{label} VARCHAR DEFAULT ''" for label in labels)}
        )""")
    reader = _Reader(database, query, progress, key)
    progress.stage("read", 0)
    counts, tokens = reader.from_files() if query.store is None else reader.from_store()
    if counts and query.first_measure == "value" and not query.count:
        progress.note(f"The triggers have no column {VALUE!r}, so each counts 1.")
    if (
        query.source_filter.columns
        and not one_row(database, "SELECT bool_or(active AND NOT is_trigger) FROM events")[0]
    ):
        raise InvalidInput("no source matches --where; check its spelling and case")
    return Events(counts, tokens)


@dataclass(frozen=True)
class _Reader:
    database: Database
    query: Query
    progress: Progress
    key: Key

    def from_files(self) -> tuple[bool, str]:
        query = self.query
        costs = [] if query.cost_column is None else [query.cost_column]
        sources, triggers = (
            [TableFile.open(path, [TOKEN, TIMESTAMP, *needed], query) for path in expand(files)]
            for files, needed in (
                (query.source_files, needed_columns(query, False) + costs),
                (query.triggers, needed_columns(query, True)),
            )
        )
        valued = any(query.headers_of(VALUE)) or any(file.has(VALUE) for file in triggers)
        counts, files, currencies = self._counts(valued), sources + triggers, set()
        controls = expand(query.control)
        for number, file in enumerate(files):
            is_trigger = number >= len(sources)
            money = (None if counts else VALUE) if is_trigger else query.cost_column
            needed = needed_columns(query, is_trigger)
            names = {name: f"text_{at}" for at, name in enumerate(needed)}
            columns = {"key": self.key(file.text(TOKEN)), "timestamp": file.text(TIMESTAMP)}
            columns |= {column: file.text(name) for name, column in names.items()}
            sheet = Sheet.load(
                self.database, file, columns | ({"money": file.text(money)} if money else {})
            )
            read_times(sheet)
            amount = sheet.amounts("money", "value" if is_trigger else "cost") if money else None
            currencies.add(sheet.currency)
            arm = "control" if file.path in controls else "test"
            events = EventColumns(query, is_trigger, names.__getitem__, amount, arm)
            in_range = f"rowid IN (SELECT rowid FROM times WHERE {self._in_range()})"
            for fault, message in events.faults():
                sheet.refuse_first(f"{fault} AND {in_range}", message)
            self._insert("sheet POSITIONAL JOIN times", "key", events)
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
        counts = self._counts(bool(valued))
        if not counts:
            _check_one_currency(set(currencies))
            if valued < total:
                raise InvalidInput(
                    f"{total - valued:,} of {total:,} stored triggers have no value; "
                    "count them all with --count, or narrow the range"
                )
        cost = None if query.cost_column is None else self._stored_cost(sources, text_of)
        for rows, events in (
            (sources, EventColumns(query, False, text_of, cost)),
            (triggers, EventColumns(query, True, text_of, None if counts else "amount")),
        ):
            for fault, message in events.faults():
                self._refuse_stored(f"{rows} AND {fault}", message)
            self._insert(f"(FROM {rows})", self.key("token"), events)
        return counts, union([f"SELECT token FROM {rows}" for rows in (sources, triggers)])

    def _counts(self, valued: bool) -> bool:
        """Whether each trigger counts 1."""
        query = self.query
        if query.count or query.first_measure != "value":
            return True
        if not valued and (query.measure or query.proportional):
            asked = "--measure value" if query.measure else "--capping proportional"
            raise InvalidInput(
                f"{asked} needs the triggers' column {VALUE!r}; "
                f"if it goes by another name, give --column {VALUE}=HEADER"
            )
        return not valued

    def _refuse_stored(self, rows: str, message: str) -> None:
        found = self.database.execute(
            f"SELECT id, site, {message} FROM {rows} ORDER BY ALL LIMIT 1"
        ).fetchone()
        if found:
            event, site, problem = found
            raise InvalidInput(f"{self.query.store}, event {event!r:.60} of {site}: {problem}")

    def _check_stored(self, rows: str, kind: str, is_trigger: bool) -> None:
        """A query that a slip has emptied would still spend its budget."""
        if self.database.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchone() is None:
            raise InvalidInput(f"{self.query.store} has no {kind} in this range; nothing was spent")
        for name in needed_columns(self.query, is_trigger):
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

    def _insert(self, rows: str, key: str, events: EventColumns) -> None:
        columns = {"key": key, "second": "second", "fraction": "fraction"} | events.selected()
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
