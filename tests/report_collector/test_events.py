"""Files as people save them give the same events as clean ones, or an error with the line."""

import gzip
import os

import duckdb
import pytest

from protos.errors import InvalidInput
from report_collector import Progress, Query
from report_collector.database import scratch_database
from report_collector.events import read_events
from report_collector.prepare import quick_key

HEADER = "encrypted_match_key,timestamp,value\n"
CLEAN = HEADER + "ipa1.a,10,1234.5\nipa1.b,11,0\n"


JSON = (
    '{"encrypted_match_key": "ipa1.a", "timestamp": 10, "value": 1234.5}\n\n'
    '{"value": "0", "extra": {"a": [1]}, "timestamp": "11", "encrypted_match_key": "ipa1.b"}\n'
)
EXPECTED = [("ipa1.a", 10, 123450), ("ipa1.b", 11, 0)]


@pytest.fixture(scope="module")
def database():
    with scratch_database() as shared:
        yield shared


@pytest.fixture
def read(tmp_path, database):
    def read_triggers(text, select="token, second, steps", name="sales.csv", **changes):
        (tmp_path / "ads.csv").write_text("encrypted_match_key,timestamp\n")
        if text is not None:
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        files = {"sources": tmp_path / "ads.csv", "triggers": tmp_path / name}
        query = Query(**{"site": "shop.example", "cap": 10**6, "epsilon": 1} | files | changes)
        tokens = read_events(database, query, Progress(), quick_key).tokens
        return database.execute(
            f"SELECT {select} FROM events JOIN (SELECT DISTINCT token FROM ({tokens})) "
            f"ON key = {quick_key('token')} ORDER BY events.rowid"
        ).fetchall()

    return read_triggers


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,50"),
        CLEAN.replace("1234.5", '"1,234.50"'),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n \n"),
        "Sales, January\n\n" + CLEAN,
        CLEAN.replace("1234.5", '"$1,234.50"'),
        CLEAN.replace(",", ";").replace("1234.5", "1\u00a0234,50 €"),
        CLEAN.replace("1234.5\n", "1.2345E+03\r\n"),
        gzip.compress(CLEAN.replace(",", "\t").encode(), mtime=0),
        JSON,
        "\ufeff" + JSON.replace("\n", "\r\n"),
        gzip.compress(JSON.encode(), mtime=0),
        "sep=;\n" + CLEAN.replace(",", ";"),
        'Value,Note,TIMESTAMP,Encrypted Match Key\n1234.5,"a\nb",10,"ipa1.a"\n0,#,11,ipa1.b\n',
    ],
)
def test_forms_of_one_file(read, text):
    assert read(text) == EXPECTED


def test_parquet_with_typed_columns(read, tmp_path):
    duckdb.execute(f"""COPY (
        FROM (VALUES ('ipa1.a', to_timestamp(10), 1234.5::DOUBLE), ('ipa1.b', to_timestamp(11), 0))
        t(encryptedMatchKey, "Timestamp", value)) TO '{tmp_path}/sales.parquet'""")
    assert read(None, name="sales.parquet", timezone="Asia/Tokyo") == EXPECTED


def test_globs_and_columns_that_each_file_names_in_its_own_way(read, tmp_path):
    (tmp_path / "part-1").write_text("tok,when,Revenue,value\nipa1.a,10,1234.5,9\n")
    (tmp_path / "part-2").write_text("tok,timestamp,total\nipa1.b,11,0\n")
    columns = ["encrypted_match_key=tok", "timestamp=when", "value=revenue", "value=total"]
    assert read(None, name="part-*", columns=columns) == EXPECTED
    with pytest.raises(InvalidInput, match="no column 'value'"):
        read("encrypted_match_key,timestamp\n", columns="value=typo")
    with pytest.raises(InvalidInput, match="named twice"):
        read(None, triggers=[tmp_path / "part-*", tmp_path / "part-2"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_when_named(read, encoding, tmp_path):
    text = f"{HEADER}é,1,5 €\n".encode(encoding)
    rows = read(text, encoding=encoding, sources=tmp_path / "sales.csv")
    assert rows == [("é", 1, 0), ("é", 1, 500)]


NEW_YEAR = 1798761600
PARIS = {"timezone": "Europe/Paris"}


@pytest.mark.parametrize(
    ("text", "changes", "seconds"),
    [
        ("2027/1/1 1:02:03 AM", {}, 3723),
        ("Fri, 01 Jan 2027 12:15:00 +0200", {}, 36900),
        ("January 2nd, 2027 at 12:00 am", {}, 86400),
        ("2-Jan-2027 1:00\u202fPM GMT-1", {}, 86400 + 14 * 3600),
        ("31.01.2027", {}, 30 * 86400),
        ("01/01/2027", {}, 0),
        ("20270101T000005Z", PARIS, 5),
        ("2027-01-01 01:00:00 +01:00", {}, 0),
        ("01/02/2027", {"date_order": "mdy"}, 86400),
        ("02/01/27", {"date_order": "dmy"}, 86400),
        ("2027-01-01T01:00:00", PARIS, 0),
        ("2026-10-25 02:30", PARIS | {"repeated_hour": "first"}, -68 * 86400 + 1800),
        ("2026-10-25 02:30", PARIS | {"repeated_hour": "second"}, -68 * 86400 + 5400),
        ("46388.25", {"numeric_time": "spreadsheet"}, 21600),
        ("20270102", {"numeric_time": "yyyymmdd"}, 86400),
        ("20270102", {"numeric_time": "unix"}, 20270102 - NEW_YEAR),
    ],
)
def test_other_spellings_of_a_time(read, text, changes, seconds):
    assert read(f'{HEADER}x,"{text}",1\n', "second", **changes) == [(NEW_YEAR + seconds,)]


def test_one_date_settles_the_order_of_the_others(read):
    text = f"{HEADER}x,02/01/2027 0:00:01.5,1\nx,5,1\nx,13/01/2027,1\n"
    assert read(text, f"second % {NEW_YEAR}, fraction") == [
        (86401, 5 * 10**17),
        (5, 0),
        (12 * 86400, 0),
    ]


@pytest.mark.parametrize(
    ("rows", "changes", "cause"),
    [
        (["01/02/2027"], {}, "line 2: .*2027-02-01 .--date-order dmy. or 2027-01-02"),
        (["13/01/2027", "01/13/2027"], {}, "line 3: .*another order"),
        (["2026-10-25 02:30"], PARIS, "--repeated-hour"),
        (["2027-03-28 02:30"], PARIS, "clocks skip"),
        (["2027-01-01 10:00 CST"], {}, "offset"),
        (["2027-01-01 13:00 PM"], {}, "no such hour"),
        (["46388.25", "46389"], {}, "--numeric-time spreadsheet"),
        (["20270102"], {}, "--numeric-time yyyymmdd"),
    ],
)
def test_a_doubtful_time_names_the_option_that_settles_it(read, rows, changes, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(HEADER + "".join(f"x,{row},1\n" for row in rows), **changes)


def test_a_files_name_is_never_a_pattern_or_sql(read):
    read(CLEAN, name="it's 1.csv")
    assert read(HEADER + "x,1,1\n", name="it's [1].csv") == [("x", 1, 100)]


@pytest.mark.parametrize(
    ("text", "second", "nanoseconds"),
    [
        ("1798761600", 1798761600, 0),
        ("-5", -5, 0),
        ("1798761600.999999999", 1798761600, 999999999),
        ("1798761600250", 1798761600, 250000000),
        ("2027-01-01", 1798761600, 0),
        ("2027-01-01 00:00", 1798761600, 0),
        ("2027-01-01T02:00:00+02:00", 1798761600, 0),
        ("2026-12-31T18:30:00.999999999-0530", 1798761600, 999999999),
        ("1969-12-31T23:59:59.5Z", -1, 500000000),
    ],
)
def test_times_keep_their_precision(read, text, second, nanoseconds):
    assert read(f"{HEADER}x,{text},1\n", "second, fraction") == [(second, nanoseconds * 10**9)]


@pytest.mark.parametrize(
    ("text", "changes", "steps"),
    [
        ("1.005", {}, 101),
        ("1.00499999999999999999999999", {}, 100),
        (".5", {}, 50),
        ("9" * 60, {}, 10**8),
        ("1.125", {"resolution": "0.05"}, 23),
        ("149", {"resolution": 100}, 1),
        ('"1,234"', {"decimal_mark": ","}, 123),
        ('"1,234"', {"decimal_mark": "."}, 123400),
        ("junk", {"count": True}, 100),
    ],
)
def test_values_round_exactly(read, text, changes, steps):
    assert read(f"{HEADER}x,1,{text}\n", "steps", **changes) == [(steps,)]


def test_without_a_value_column_each_trigger_counts_one(read):
    assert read("encrypted_match_key,timestamp\nx,1\n", "steps") == [(100,)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x,1,", "value is empty"),
        ("x,1,-3", "negative"),
        ("x,1,($3.00)", "negative"),
        ("x,1,NaN", "not a number"),
        ("x,1,0x10", "not a number"),
        ('x,1,"1,234"', "--decimal-mark"),
        ("x,,1", "timestamp"),
        ("x,01/02/2027,1", "--date-order"),
        ("x,2027-02-30,1", "timestamp"),
        ("x,1.79876E+09,1", "timestamp"),
        ("x,1", "fewer cells"),
        ("x,1,2,3", "more cells"),
        ('x,1,"2', "quotation mark"),
        ('"x,1,2\nipa1.y",1,2', "runs on"),
        ("\udce9,1,2", "UTF-8"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, row, cause):
    text = f'Title\n{HEADER}"two\nlines",1,1\n\n,,\n{row}\nz,1,1\n'
    with pytest.raises(InvalidInput, match=rf"sales\.csv, line 7: .*{cause}"):
        read(text.encode(errors="surrogateescape"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("user,timestamp\nann,1\n", "no column 'encrypted_match_key'; its header is: user, time"),
        ("encrypted_match_key,timestamp,value,value\n", "2 columns named 'value'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (gzip.compress((CLEAN + "x,1,1\n" * 99_999).encode(), mtime=0)[:-20], "ended before"),
        (JSON + '{"timestamp": 1\n', "line 4: .*JSON"),
        (JSON + "{}\n", "line 4: the timestamp"),
        (b"PK\x03\x04", "workbook"),
        (HEADER + "x,1,$5\nx,1,6 EUR\n", "line 3: .*one currency"),
        (HEADER.replace(",", ";") + "x;1;1.234\n", "--decimal-mark"),
    ],
)
def test_a_bad_file_is_refused(read, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(text)


def test_a_pipe_is_refused_because_finding_its_header_would_lose_rows(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InvalidInput, match="not a regular file"):
        read(CLEAN, sources=tmp_path / "pipe")
