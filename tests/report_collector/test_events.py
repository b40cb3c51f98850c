"""Files as people save them give the same events as clean ones, or an error with the line."""

import os

import pytest

from protos.errors import InvalidInput
from report_collector import Progress, Query
from report_collector.database import scratch_database
from report_collector.events import read_events

HEADER = "encrypted_match_key,timestamp,value\n"
CLEAN = HEADER + "ipa1.a,10,1234.5\nipa1.b,11,0\n"


@pytest.fixture
def read(tmp_path):
    def read_triggers(text, columns="token, second, steps", name="sales.csv", **changes):
        (tmp_path / "ads.csv").write_text("encrypted_match_key,timestamp\n")
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        files = {"sources": tmp_path / "ads.csv", "triggers": tmp_path / name}
        query = Query(**{"site": "shop.example", "cap": 10**6, "epsilon": 1} | files | changes)
        with scratch_database() as database:
            read_events(database, query, Progress())
            return database.execute(f"SELECT {columns} FROM events").fetchall()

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
        "sep=;\n" + CLEAN.replace(",", ";"),
        'Value,Note,TIMESTAMP,Encrypted Match Key\n1234.5,"a\nb",10,"ipa1.a"\n0,#,11,ipa1.b\n',
    ],
)
def test_forms_of_one_file(read, text):
    assert read(text) == [("ipa1.a", 10, 123450), ("ipa1.b", 11, 0)]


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
        ("x,1,NaN", "not a number"),
        ("x,1,0x10", "not a number"),
        ('x,1,"1,234"', "--decimal-mark"),
        ("x,,1", "timestamp"),
        ("x,01/02/2027,1", "timestamp"),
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
        (HEADER + "x,1,1\r\nx,1,1\nx,1,1\n", "line ending"),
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
