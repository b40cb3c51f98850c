"""Adding files to an event store, and taking old events out."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from protos.errors import InvalidInput
from report_collector.database import Database, literal, one_row, scratch_database
from report_collector.event_store import IDENTITY, EventStore
from report_collector.events import TIMESTAMP, TOKEN, VALUE
from report_collector.reading import File, Files, Reading, expand, listed, plain_name
from report_collector.selection import Moment, second_of
from report_collector.sheet import Sheet
from report_collector.table_files import TableFile
from report_collector.times import read_times
from report_collector.token_table import LABELS_OF_TOKEN, number_groups

ID = "id"
# Exports differ in their other columns and in how finely they give a time.
_CONTENT = "(token, second, amount)"


@dataclass(frozen=True)
class Ingested:
    path: Path
    export: str  # the start of the file's digest, by which `prune` can take its events out again
    added: int
    known: int
    differing: int  # of the known, those whose stored version was kept though it differs
    malformed: int  # of the added, those whose token doesn't parse
    overlaps: dict[str, int]  # by export, added events that look like ones stored from it


def ingest(
    store: File,
    *,
    sources: Files = (),
    triggers: Files = (),
    reading: Reading | None = None,
    keep_stored: bool = False,
) -> Iterator[Ingested]:
    """Add each file whole or not at all, and yield what became of it."""
    files = [
        (TableFile.open(path, [TOKEN, TIMESTAMP], reading), is_trigger)
        for is_trigger, paths in ((False, sources), (True, triggers))
        for path in expand(paths)
    ]
    if not files:
        raise InvalidInput("name the files to ingest with --sources and --triggers")
    with closing(EventStore(store, create=True)) as events:
        for file, is_trigger in files:
            with scratch_database() as database:
                export = _read(database, file, is_trigger)
                with events.writing(database):
                    done = _compare(database, file, export, keep_stored)
                    events.add(
                        database, "FROM incoming SEMI JOIN new_rows USING (row) ORDER BY row"
                    )
            yield done


def prune(store: File, *, before: Moment | None = None, export: str | None = None) -> int:
    """Delete the events older than a time, or those from one file. Returns how many."""
    conditions = [] if before is None else [f"second < {second_of(before)}"]
    conditions += [] if export is None else [f"export = {literal(export)}"]
    if not conditions:
        raise InvalidInput("say what to prune with --before or --export")
    with closing(EventStore(store)) as events:
        return events.remove(" AND ".join(conditions))


def _read(database: Database, file: TableFile, is_trigger: bool) -> str:
    """Make the view `incoming`, with the store's columns and `row`. Returns the export's name."""
    with file.path.open("rb") as data:
        export = hashlib.file_digest(data, "sha256").hexdigest()[:24]
    own = [TOKEN, TIMESTAMP]
    own += [
        name
        for name in ([ID, VALUE] if is_trigger else [ID])
        if file.has(name) or (name == VALUE and any(file.reading.headers_of(name)))
    ]
    labels = _label_positions(file, own)
    columns = {name: file.text(name) for name in own} | {"token": file.text(TOKEN)}
    del columns[TOKEN]
    texts = {f"text_{at}": file.text(at) for at in labels.values()}
    sheet = Sheet.load(database, file, {ID: "''"} | columns | texts)
    read_times(sheet)
    amount = sheet.amounts(VALUE) if VALUE in own else "NULL"
    database.execute(f"CREATE TABLE token_labels AS SELECT {LABELS_OF_TOKEN} AS labels FROM sheet")
    number_groups(database, "token_labels")
    pairs = ", ".join(f"{literal(name)}: text_{at}" for name, at in labels.items())
    database.execute(f"""
        CREATE VIEW incoming AS
        SELECT sheet.rowid AS row, coalesce(site, '') AS site, {is_trigger} AS is_trigger,
               sheet.id <> '' AND site IS NOT NULL AS has_id,
               CASE WHEN has_id THEN sheet.id ELSE '{export}:' || sheet.rowid END AS id,
               '{export}' AS export, token, second, fraction, {amount} AS amount,
               {literal(sheet.currency)} AS currency, MAP {{{pairs}}} AS labels
        FROM sheet JOIN times ON times.rowid = sheet.rowid
            JOIN token_labels ON token_labels.rowid = sheet.rowid
            LEFT JOIN groups ON groups.labels = token_labels.labels""")
    return export


def _label_positions(file: TableFile, own: list[str]) -> dict[str, int]:
    """Every other column that has a name, under the names that --column gives too."""
    taken = {file.position(name) for name in own}
    renamed = [mapping.partition("=")[0] for mapping in listed(file.reading.columns)]
    positions = {
        plain_name(name): file.position(name) for name in [*file.header, *renamed] if file.has(name)
    }
    return {name: at for name, at in positions.items() if name and at not in taken}


def _compare(database: Database, file: TableFile, export: str, keep_stored: bool) -> Ingested:
    """Make the table `new_rows`, and refuse a file of which something would be lost."""
    content = f"hash{_CONTENT} AS content"
    database.execute(f"""
        CREATE TABLE keys AS SELECT row, {IDENTITY}, has_id, second, {content},
            hash(is_trigger, token, second) AS likeness FROM incoming;
        CREATE TABLE firsts AS
            SELECT {IDENTITY}, min(row) AS row, count(DISTINCT content) > 1 AS varies
            FROM keys GROUP BY ALL;
        CREATE TABLE known AS SELECT row, s.export, s.content <> keys.content AS differs
            FROM (SELECT {IDENTITY}, export, {content}
                  FROM stored SEMI JOIN keys USING ({IDENTITY})) s
            JOIN keys USING ({IDENTITY});
        CREATE TABLE new_rows AS SELECT row FROM firsts ANTI JOIN known USING (row)""")
    if repeat := database.execute(
        "SELECT row, id FROM firsts WHERE varies ORDER BY row"
    ).fetchone():
        raise file.error_at(
            repeat[0],
            f"a later row has the id {repeat[1]!r:.60} too, but is another event; name a column "
            "that tells events apart with --column id=HEADER, or do without by --column id=",
        )
    differing = database.execute(
        "SELECT row, export FROM known WHERE differs ORDER BY row"
    ).fetchall()
    if differing and not keep_stored:
        row, other = differing[0]
        raise file.error_at(
            row,
            f"this event is already stored with another token, time or value ({len(differing):,} "
            f"in the file are). Give --keep-stored, or to replace them `prune --export {other}`",
        )
    total, added, malformed, earliest, latest = one_row(
        database,
        """SELECT (SELECT count(*) FROM keys), count(*), count(*) FILTER (site = ''),
                  coalesce(min(second), 0), coalesce(max(second), 0)
           FROM keys SEMI JOIN new_rows USING (row)""",
    )
    # Two ids tell two events apart. Otherwise, the same token at the same second is suspect.
    overlaps = database.execute(f"""
        SELECT export, count(DISTINCT row) FROM (
            SELECT DISTINCT export, has_id AS had_id, hash(is_trigger, token, second) AS likeness
            FROM stored WHERE second BETWEEN {earliest} AND {latest} AND site <> ''
        ) JOIN (FROM keys SEMI JOIN new_rows USING (row)) USING (likeness)
        WHERE NOT (had_id AND has_id) GROUP BY export ORDER BY export""").fetchall()
    return Ingested(
        file.path, export, added, total - added, len(differing), malformed, dict(overlaps)
    )
