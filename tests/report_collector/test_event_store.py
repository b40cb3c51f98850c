"""Each event is stored once, whichever way and however often it arrives."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp

import pytest

from client_sdk.reports import SourceReport, TriggerReport
from protos.errors import IncompatibleVersion, InvalidInput
from protos.token import Labels, Token
from report_collector import Query, Reading, event_store, ingest, prune
from report_collector.database import scratch_database
from report_collector.event_store import Event, EventStore
from report_collector.prepare import read_and_prepare
from tests.support.prepared import payload_of

NEWS, BLOG, SHOP = (
    str(Token(Labels(f"{site}.example", "null", 2900, (0, 0, 0)), bytes(192)))
    for site in ("news", "blog", "shop")
)
DAY = 86_400
ADS = "encrypted_match_key,timestamp,id,Campaign\n"
SALES = "encrypted_match_key,timestamp,id,value\n"


class Folder:
    def __init__(self, path):
        self.path, self.store = path, path / "store"

    def add(self, text, kind="sources", **options):
        (self.path / f"{kind}.csv").write_text(text)
        (done,) = ingest(self.store, **{kind: self.path / f"{kind}.csv"}, **options)
        return done

    def count(self):
        with closing(EventStore(self.store)) as store:
            return store.count()

    def prepared(self, **changes):
        fields = {"site": "shop.example", "cap": 10, "epsilon": 1, "by": "campaign"}
        with scratch_database() as database:
            query = Query(**fields | {"store": self.store} | changes)
            return read_and_prepare(database, query, folder=Path(mkdtemp(dir=self.path)))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_identity_is_site_type_and_id_and_spans_live_reports(folder):
    live = SourceReport(NEWS, id="1", timestamp=datetime.fromtimestamp(5.5, UTC))
    with closing(EventStore(folder.store, create=True)) as store:
        store.append([Event.of(live)] * 2)
        first = folder.add(f"{ADS}{NEWS},5,1,a\n{BLOG},5,1,a\n{BLOG},5,1,a\n{NEWS},5,2,a\n")
        store.append([Event.of(live)])
    assert (first.added, first.known, first.overlaps) == (2, 2, {})
    assert folder.add(f"{SALES}{NEWS},5,1,3\n", "triggers").added == 1
    assert folder.count() == 4


def test_without_ids_a_file_is_known_again_and_an_overlap_is_pointed_out(folder):
    monday = f"{ADS}{NEWS},1,,a\n{NEWS},1,,a\ncut,2,7,a\n"
    first, again = folder.add(monday), folder.add(monday)
    assert (first.added, first.malformed, again.added, again.overlaps) == (3, 1, 0, {})
    week = folder.add(f"{monday}{NEWS},9,,a\n")
    assert (week.added, week.overlaps) == (4, {first.export: 2})
    assert (prune(folder.store, export=first.export), folder.count()) == (3, 4)


def test_one_id_for_two_events_is_refused_and_nothing_is_half_stored(folder):
    items = f"{SALES}{SHOP},1,6,1\n{SHOP},1,7,2\n{SHOP},1,7,3\n"
    with pytest.raises(InvalidInput, match=r"line 3: .*--column id="):
        folder.add(items, "triggers")
    assert folder.count() == 0
    assert folder.add(items, "triggers", reading=Reading(columns="id=")).added == 3

    folder.add(f"{SALES}{SHOP},5,8,2\n", "triggers")
    changed = f"{SALES}{SHOP},5,8,2.5\n{SHOP},6,9,1\n"
    with pytest.raises(InvalidInput, match=r"line 2: .*--keep-stored"):
        folder.add(changed, "triggers")
    done = folder.add(changed, "triggers", keep_stored=True)
    assert (done.added, done.differing) == (1, 1)


def test_a_query_takes_a_range_and_filters_and_agrees_with_the_files(folder):
    ads = "".join(
        f"{(NEWS, BLOG)[n % 2]},{n * DAY},{n},{'007' if n < 3 else 7}\n" for n in range(5)
    )
    folder.add(ADS + ads)
    folder.add(f'{SALES}{SHOP},{2 * DAY}.5,1,"$1,000.50"\n{SHOP},{3 * DAY},2,0.015\n', "triggers")
    whole = folder.prepared(window="1d")
    files = {kind: folder.path / f"{kind}.csv" for kind in ("sources", "triggers")}
    direct = folder.prepared(window="1d", store=None, **files)
    assert whole.list_digest == direct.list_digest
    assert (payload_of(whole) == payload_of(direct)).all()
    assert (whole.legend.labels, whole.legend.impressions) == ([["007", "7"]], [3, 2])

    assert folder.prepared(since="1970-01-02", until="1970-01-04").legend.impressions == [2, 1]
    filtered = folder.prepared(where="campaign!=7")
    assert filtered.list_digest == whole.list_digest
    assert filtered.legend.labels == [["007"]]
    by_site = folder.prepared(by="token_site", where="token_site=blog.example").legend
    assert (by_site.labels, len(by_site.reports)) == ([["blog.example"]], 4)
    for slip in ({"since": "1d"}, {"by": "campain"}, {"where": "campaign=8"}):
        with pytest.raises(InvalidInput, match=r"no sources|column 'campain'|--where"):
            folder.prepared(**slip)


def test_pruning_takes_old_events_off_the_disk(folder):
    folder.add(f"{ADS}{NEWS},1,1,forgotten\n{NEWS},{DAY},2,kept\n")
    with closing(EventStore(folder.store)) as store:
        then = datetime.fromtimestamp(2, UTC)
        store.append([Event.of(TriggerReport(SHOP, timestamp=then, labels={"a": "forgotten"}))])
        assert (prune(folder.store, before="1970-01-02"), folder.count()) == (2, 1)
        files = [path for path in folder.store.rglob("*") if path.is_file()]
        assert not any(b"forgotten" in path.read_bytes() for path in files)
    assert folder.store.stat().st_mode & 0o077 == 0


def test_readers_see_whole_batches_while_two_writers_work(folder, monkeypatch):
    monkeypatch.setattr(event_store, "SEGMENT_EVENTS", 25)
    EventStore(folder.store, create=True).close()

    def listen():
        with closing(EventStore(folder.store)) as store:
            for batch in range(12):  # each overlaps the last, as redeliveries do
                ids = range(10 * batch, 10 * batch + 20)
                store.append(Event.of(SourceReport(NEWS, id=str(n))) for n in ids)

    def add_files():
        for batch in range(3):
            folder.add(ADS + "".join(f"{BLOG},1,{batch}-{n},a\n" for n in range(10)))

    with ThreadPoolExecutor(2) as pool:
        writers, seen = [pool.submit(listen), pool.submit(add_files)], []
        while not all(writer.done() for writer in writers):
            seen.append(folder.count())
        assert [writer.result() for writer in writers] == [None, None]
    assert seen == sorted(seen)
    assert all(count % 10 == 0 for count in seen)
    assert folder.count() == 160


def test_a_newer_or_absent_store_is_refused(folder):
    with pytest.raises(InvalidInput, match="no event store"):
        folder.prepared()
    EventStore(folder.store, create=True).close()
    with closing(sqlite3.connect(folder.store / "events.sqlite")) as index:
        index.execute("PRAGMA user_version = 99")
    with pytest.raises(IncompatibleVersion):
        folder.prepared()
